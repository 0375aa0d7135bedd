"""Tiny tasks whose right answers are known in closed form. The tests use them too."""

import math
from statistics import NormalDist

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


class Probe(environment.Environment):
    """One observation, the step number; one action in [−1, 1]."""

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def action_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,))

    def observation_space(self, params):
        return spaces.Box(0.0, jnp.inf, (1,))


@struct.dataclass
class LotteryParams(environment.EnvParams):
    chance: float = 0.1
    loss: float = 10.0


class Lottery(Probe):
    """One step that costs `loss` at `chance`, and else nothing, whatever the action."""

    @property
    def default_params(self):
        return LotteryParams()

    def step_env(self, key, state, action, params):
        cost = params.loss * jax.random.bernoulli(key, params.chance)
        return jnp.ones(1), state.replace(time=1), -cost, True, {}


def lottery_value(chance, loss, eta):
    return math.log1p(chance * math.expm1(eta * loss)) / eta


class Fare(Probe):
    """One choice: pay 3, or dodge that and pay 10 one time in five."""

    def step_env(self, key, state, action, params):
        cost = jnp.where(action == 0, 3.0, 10.0 * jax.random.bernoulli(key, 0.2))
        return jnp.ones(1), state.replace(time=1), -cost, True, {}

    def action_space(self, params):
        return spaces.Discrete(2)


class Treadmill(Probe):
    """Every step costs 1 and looks the same; the time limit is 3. Its value is 1/(1 − γ)."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=3)

    def step_env(self, key, state, action, params):
        return jnp.zeros(1), state.replace(time=state.time + 1), -1.0, False, {}


@struct.dataclass
class GambleState(environment.EnvState):
    stake: jax.Array


@struct.dataclass
class SteeringState(environment.EnvState):
    x: jax.Array


class Gamble(Probe):
    """Stake u at a cost of 2(u − 1)²; a step later, pay u·w with w ∼ N(0, 1).

    The risk reaches the first step only through the value of the second, so a value network must
    carry it. Q(u) = 2(u − 1)² + γ²ηu²/2, so the optimal policy is Gaussian with mean 4/(4 + γ²η).
    """

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=2)

    def reset_env(self, key, params):
        return jnp.zeros(2), GambleState(time=0, stake=jnp.zeros(()))

    def step_env(self, key, state, action, params):
        first, u = state.time == 0, action[0]
        due = u * jax.random.normal(key)
        cost = jnp.where(first, 2 * (u - 1) ** 2, state.stake + 2 * u**2)
        return jnp.array([1.0, due]), GambleState(time=state.time + 1, stake=due), -cost, ~first, {}

    def action_space(self, params):
        return spaces.Box(-4.0, 4.0, (1,))

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (2,))


def gamble_optimum(eta, gamma):
    return 4 / (4 + gamma**2 * eta)


class Wager(Probe):
    """One step: stake u at a cost of 2(u − 1)², and pay u·w with w ∼ N(0, 1)."""

    def step_env(self, key, state, action, params):
        cost = 2 * (action[0] - 1) ** 2 + action[0] * jax.random.normal(key)
        return jnp.ones(1), state.replace(time=1), -cost, True, {}

    def action_space(self, params):
        return spaces.Box(-1.0, 2.0, (1,))


def wager_optimum(tail):
    """The stake of least CVaR. That of a standard normal is φ(z)/α, where z is its quantile at 1 − α."""
    normal = NormalDist()
    return 1 - normal.pdf(normal.inv_cdf(1 - tail)) / tail / 4


@struct.dataclass
class UnitsParams(environment.EnvParams):
    gain: float = 1.0
    offset: float = 0.0
    price: float = 1.0
    max_steps_in_episode: int = 5


class Steering(Probe):
    """Steer x to 0 through noise. It is observed as gain·x + offset, and x² + u²/10 is charged at `price`."""

    @property
    def default_params(self):
        return UnitsParams()

    def reset_env(self, key, params):
        x = jax.random.uniform(key, minval=-1, maxval=1)
        return params.gain * x[None] + params.offset, SteeringState(time=0, x=x)

    def step_env(self, key, state, action, params):
        x = state.x + action[0] + 0.2 * jax.random.normal(key)
        cost = params.price * (x**2 + action[0] ** 2 / 10)
        return params.gain * x[None] + params.offset, SteeringState(time=state.time + 1, x=x), -cost, False, {}

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))


@struct.dataclass
class LedgeParams(environment.EnvParams):
    fine: float = 0.0
    slope: float = 0.0
    edge: float = 0.2
    max_steps_in_episode: int = 3


class Ledge(Probe):
    """A step costs (u − 0.5)² + u·w/2 with w ∼ N(0, 1). Past the `edge` it also pays a `fine`, and a `slope`.

    Without those the best stake is 4/(8 + η).
    """

    @property
    def default_params(self):
        return LedgeParams()

    def step_env(self, key, state, action, params):
        u = action[0]
        cost = (u - 0.5) ** 2 + u * jax.random.normal(key) / 2
        cost += params.fine * (u > params.edge) + params.slope * jnp.maximum(u - params.edge, 0.0)
        return jnp.zeros(1), state.replace(time=state.time + 1), -cost, False, {}
