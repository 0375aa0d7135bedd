"""Static CVaR: minimise the mean of the worst share α of episodes, by giving the agent a budget.

CVaR_α(C) = min over b of b + E[(C − b)₊]/α (Rockafellar and Uryasev, 2000). For each b that is an expected
cost, once the state holds the overdraft: the cost so far, less b (Bäuerle and Ott, 2011). So one soft
actor-critic learns all budgets at once, and the best is chosen when it has finished.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rcai.agents.learner import Hyper, Learned, State
from rcai.agents.losses import eased_in
from rcai.agents.off_policy import Draw, TailSettings
from rcai.agents.replay import Transitions
from rcai.agents.rsac import RSAC
from rcai.agents.settings import Values
from rcai.deferred import jax, jnp
from rcai.envs.simulator import choose

if TYPE_CHECKING:
    from jaxtyping import Array, Float

MEAN_WEIGHT = 0.02
"""The objective is CVaR plus this much of the mean. With none, an agent far within its budget would waste it."""
CANDIDATES = 16
_TRIAL_STEPS = 150_000
"""Each candidate budget is tried for about this many steps."""
_MEMORY = 0.02
"""The recent episodes' costs are averaged over about this share of the run."""


class CVaRSettings(TailSettings):
    @classmethod
    def forced(cls, values: Values) -> Mapping[str, tuple[Any, str]]:
        reason = "cvar minimises the risk of the whole episode's cost"
        return {"episodic": (True, reason), "gamma": (1.0, reason)}

    def fixed(self) -> dict[str, Any]:
        """At η = 0 RSAC is plain soft actor-critic."""
        return super().fixed() | {"loss": "stable", "value_network": False}


def overdraft_growth(before: jax.Array, cost: jax.Array) -> jax.Array:
    """What a step adds to (cost so far − b)₊. Over an episode these sum to (C − b)₊, but for a constant."""
    return jnp.maximum(before + cost, 0.0) - jnp.maximum(before, 0.0)


def sampled_cvar(costs: Float[Array, " episodes"], tail: Any) -> jax.Array:
    weights = jnp.clip(tail * len(costs) - jnp.arange(len(costs)), 0, 1)
    return jnp.sort(costs, descending=True) @ weights / weights.sum()


class StaticCVaR(RSAC):
    """The buffer's last input is the cost so far. The networks see it less a budget."""

    Settings = CVaRSettings

    @property
    def needs(self) -> tuple[str, ...]:
        return "time", "spent"

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        learned, experience = super().init(key, hyper)
        recent = dict.fromkeys(("count", "mean", "variance"), jnp.float32(0))
        return State(learned | {"recent_episodes": recent}, experience)

    def budgets(self, hyper: Hyper, learned: Learned, shares: Float[Array, " n"]) -> Float[Array, " n"]:
        """Budgets across the range in which the best should lie: it is the costs' quantile at 1 − α."""
        recent = learned["recent_episodes"]
        spread = jnp.sqrt(recent["variance"] + (0.1 * learned["scales"].cost_unit) ** 2)
        quantile = jax.scipy.special.ndtri(1 - jnp.minimum(hyper.tail, 0.99))
        low, high = jnp.minimum(quantile - 1, -1.0), jnp.maximum(quantile + 1, 1.0)
        return recent["mean"] + spread * (low + (high - low) * shares)

    def noticing(self, hyper: Hyper, learned: Learned, new: Transitions, done: jax.Array, early: jax.Array) -> Learned:
        recent, costs, ended = learned["recent_episodes"], new.next_obs[:, -1], done.sum()
        count = recent["count"] * (1 - 1 / jnp.maximum(_MEMORY * hyper.iterations, 50.0)) + ended
        share = 1 / jnp.maximum(count, 1.0)
        mean = recent["mean"] + share * jnp.where(done, costs - recent["mean"], 0.0).sum()
        squares = jnp.where(done, (costs - recent["mean"]) * (costs - mean) - recent["variance"], 0.0).sum()
        recent = {"count": count, "mean": mean, "variance": jnp.maximum(recent["variance"] + share * squares, 0.0)}
        learned = learned | {"recent_episodes": recent}
        return super().noticing(
            hyper, learned, new._replace(obs=self._own_budgets(hyper, learned, new.obs)), done, early
        )

    def seen(self, hyper: Hyper, learned: Learned, obs: Float[Array, "envs inputs"]) -> Float[Array, "envs inputs"]:
        return super().seen(hyper, learned, self._own_budgets(hyper, learned, obs))

    def _own_budgets(self, hyper: Hyper, learned: Learned, obs: Float[Array, "envs inputs"]) -> jax.Array:
        """Each environment acts at its own place in the range."""
        return obs.at[:, -1].add(-self.budgets(hyper, learned, (jnp.arange(len(obs)) + 0.5) / len(obs)))

    def rescaled(self, hyper: Hyper, learned: Learned, batch: Transitions, draw: Draw) -> Transitions:
        """The task does not depend on the budget, so each stored step is replayed under a fresh one."""
        shares = jax.random.uniform(jax.random.fold_in(draw.reset_key, 2**31 - 1), batch.cost.shape)
        budgets = self.budgets(hyper, learned, shares)
        obs, next_obs = (inputs.at[:, -1].add(-budgets) for inputs in (batch.obs, batch.next_obs))
        scaled = super().rescaled(hyper, learned, batch._replace(obs=obs, next_obs=next_obs), draw)
        # The mean gives way to the tail. An agent that minds only the tail from the start never finds a rare success.
        mean_weight = (MEAN_WEIGHT * hyper.tail) ** eased_in(hyper.maturity)
        growth = overdraft_growth(obs[:, -1], batch.cost) / learned["scales"].cost_unit
        return scaled._replace(cost=mean_weight * scaled.cost + (1 - mean_weight) * growth)

    def entropy_unit(self, hyper: Hyper, cost_unit: jax.Array) -> jax.Array:
        """Only a share α of episodes overdraws, so an action matters less than it does to the mean."""
        return cost_unit * hyper.tail ** (eased_in(hyper.maturity) / 2)

    def policy(self, key: jax.Array, hyper: Hyper, learned: Learned) -> dict[str, jax.Array]:
        """Try budgets on episodes of the agent's own, which evaluation never uses, and build in the best."""
        weights = super().policy(key, hyper, learned)
        keys = jax.random.split(key, min(max(math.ceil(_TRIAL_STEPS / self.simulator.task.horizon), 200), 20_000))

        def with_budget(budget: jax.Array) -> dict[str, jax.Array]:
            return weights | {"b0": weights["b0"] - budget * weights["w0"][-1], "budget": budget}

        def objective(budget: jax.Array) -> jax.Array:
            costs = jax.vmap(lambda key: self._episode_cost(key, hyper, with_budget(budget)))(keys)
            return sampled_cvar(costs, hyper.tail) + MEAN_WEIGHT * costs.mean()

        candidates = self.budgets(hyper, learned, jnp.linspace(0, 1, CANDIDATES))
        return with_budget(candidates[jnp.nanargmin(jax.lax.map(objective, candidates))])

    def _episode_cost(self, key: jax.Array, hyper: Hyper, weights: dict[str, jax.Array]) -> jax.Array:
        """With deterministic actions, from the start that evaluation uses."""
        simulator = dataclasses.replace(self.simulator, training=False)
        reset_key, step_key = jax.random.split(key)

        def step(carry: Any, key: jax.Array) -> tuple[Any, None]:
            episode, spent, ended = carry
            action = self.distribution.mode(self.actor.at(weights, self.inputs(episode, spent)))
            after, outcome = self.step(key, hyper, episode, action)
            return choose(ended, carry, (after, spent + outcome.cost, outcome.done)), None

        start = simulator.reset(reset_key, hyper.physics), jnp.float32(0), jnp.array(False)
        return jax.lax.scan(step, start, jax.random.split(step_key, simulator.task.horizon))[0][1]
