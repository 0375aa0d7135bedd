"""Two tasks in the units of their trades, on which no rule of rcai's was tuned, each with its exact risk."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from scipy.special import logsumexp


@struct.dataclass
class State(environment.EnvState):
    level: jax.Array


SHARES, DAYS, IMPACT, VOLATILITY = 200_000.0, 10, 5e-5, 1.5


class Execution(environment.Environment):
    """Sell 200,000 shares in ten days, after Almgren and Chriss. Haste moves the price, and delay risks it."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=DAYS)

    def reset_env(self, key, params):
        return jnp.array([SHARES]), State(time=0, level=jnp.float32(SHARES))

    def step_env(self, key, state, action, params):
        sold = jnp.where(state.time == DAYS - 1, state.level, jnp.minimum(action[0], state.level))
        held = state.level - sold
        cost = IMPACT * sold**2 + VOLATILITY * held * jax.random.normal(key)
        return held[None], State(time=state.time + 1, level=held), -cost, False, {}

    def action_space(self, params):
        return spaces.Box(0.0, SHARES / 2, (1,))


def execution_risk(eta, act=None):
    """ρ_η of a policy, or of the best one. A schedule's cost is normal, so ρ_η is its mean + η/2 × its variance."""
    if act is None:
        coupling = (
            np.eye(DAYS - 1) * (2 + eta * VOLATILITY**2 / 2 / IMPACT) - np.eye(DAYS - 1, k=1) - np.eye(DAYS - 1, k=-1)
        )
        held = [SHARES, *np.linalg.solve(coupling, SHARES * np.eye(DAYS - 1)[0])]
    else:
        held = [SHARES]
        for day in range(DAYS - 1):
            held.append(max(held[-1] - act(np.array([held[-1]]), time=day).item(), 0))
    held = np.array([*held, 0])
    return IMPACT * (np.diff(held) ** 2).sum() + eta / 2 * VOLATILITY**2 * (held[1:] ** 2).sum()


MONTHS, HOURS, OLDEST, BREAKDOWN = 18, 700.0, 12, 900_000.0
PRICES = np.array([0.0, 45_000.0, 160_000.0])
"""Of running on, of a service that takes three months off the wear, and of a new turbine."""


def after_work(wear, action, xp=np):
    """The wear in months, the month's sure cost, and the chance of a breakdown."""
    wear = xp.where(action == 2, 0, xp.where(action == 1, xp.maximum(wear - 3, 0), wear))
    return wear, xp.asarray(PRICES)[action] + 20_000 + 1_500 * wear, 0.0012 * wear**2


class Turbine(environment.Environment):
    """Each month run on, service or replace. The observation is the hours of wear, and a breakdown renews it."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=MONTHS)

    def reset_env(self, key, params):
        return jnp.array([4 * HOURS]), State(time=0, level=jnp.int32(4))

    def step_env(self, key, state, action, params):
        wear, cost, chance = after_work(state.level, action, jnp)
        broken = jax.random.bernoulli(key, chance)
        wear = jnp.where(broken, 0, jnp.minimum(wear + 1, OLDEST))
        return HOURS * wear[None], State(time=state.time + 1, level=wear), -cost - BREAKDOWN * broken, False, {}

    def action_space(self, params):
        return spaces.Discrete(3)


def turbine_risk(eta, act=None):
    """ρ_η of a policy, or of the best one, by backward induction."""
    states, value = np.arange(OLDEST + 1), np.zeros(OLDEST + 1)
    wear, cost, chance = after_work(states[:, None], np.arange(3)[None])
    for month in reversed(range(MONTHS)):
        outcomes = np.stack([cost + value[np.minimum(wear + 1, OLDEST)], cost + BREAKDOWN + value[0]])
        chances = np.stack([1 - chance, chance])
        q = logsumexp(eta * outcomes, 0, chances) / eta if eta else (chances * outcomes).sum(0)
        value = q.min(1) if act is None else q[states, np.asarray(act(HOURS * states[:, None], time=month))]
    return value[4]
