"""Tasks in the many ways that people write them, for simulation/test_as_written.py."""

from functools import partial
from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax import wrappers
from gymnax.environments import environment, spaces
from gymnax.wrappers.purerl import GymnaxWrapper


@struct.dataclass
class State(environment.EnvState):
    x: jax.Array


@struct.dataclass
class Params:
    drift: float = 0.5
    max_steps_in_episode: int = 4


class Walk(environment.Environment):
    """A noisy walk that ends past 1, and costs 1 a step and the distance."""

    default_params = property(lambda self: Params())

    def reset_env(self, key, params):
        x = 0.1 * jax.random.normal(key, (1,))
        return x, State(0, x)

    def move(self, key, state, action, params):
        return State(state.time + 1, state.x + params.drift * (action - 0.5) + 0.3 * jax.random.normal(key, (1,)))

    def step_env(self, key, state, action, params):
        state = self.move(key, state, action, params)
        return state.x, state, -1 - jnp.abs(state.x[0]), jnp.abs(state.x[0]) > 1, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-9.0, 9.0, (1,))


class Rescaled(Walk):
    def step(self, key, state, action, params=None):
        obs, state, reward, *rest = super().step(key, state, action, params)
        return obs, state, reward / 50, *rest


class Restarting(Walk):
    """Has its own copy of gymnax's step."""

    def step(self, key, state, action, params=None):
        return environment.Environment.step(self, key, state, action, params)


def wrapped():
    return wrappers.LogWrapper(wrappers.FlattenObservationWrapper(Walk()))


def sticky(chance=0.5):
    env, params = gymnax.make("CartPole-v1")
    return wrappers.StickyActionWrapper(env, chance), params.replace(max_steps_in_episode=4)


@struct.dataclass
class RichParams(Params):
    lanes: int = 2
    calm: bool = True
    tolls: np.ndarray = struct.field(default_factory=lambda: np.array([1.0, 3.0], np.float32))


class Negated(Walk):
    default_params = property(lambda self: RichParams())

    def step_env(self, key, state, action, params):
        obs, state, reward, done, info = super().step_env(key, state, action, params)
        return obs, state, jnp.where(~params.calm, 100.0, reward), done, info


class ArrayMethods(Negated):
    def step_env(self, key, state, action, params):
        obs, state, reward, done, info = super().step_env(key, state, action, params)
        return obs, state, reward * params.lanes.astype(float) - params.tolls[action], done, info


class TupleParams(NamedTuple):
    drift: float = 0.5
    max_steps_in_episode: int = 4


class Tupled(Walk):
    default_params = property(lambda self: TupleParams())


class OldWrapper(GymnaxWrapper):
    """For gymnax 0.0.x, whose step gave five values."""

    @partial(jax.jit, static_argnums=0)
    def step(self, key, state, action, params=None):
        obs, state, reward, done, info = self._env.step(key, state, action, params)
        return 2 * obs, state, 3 * reward, done, info


def old_wrapped():
    return OldWrapper(Walk())


class Queue(Walk):
    """Wait for 1 a step, or leave for 6. As in gymnax 0.0.x, `done` holds the time limit too."""

    def is_terminal(self, state, params):
        return (state.x[0] > 0) | (state.time >= params.max_steps_in_episode)

    def reset_env(self, key, params):
        return jnp.ones(1), State(0, jnp.zeros(1))

    def step_env(self, key, state, action, params):
        state = State(state.time + 1, state.x + action)
        info = {"discount": self.discount(state, params)}
        return jnp.ones(1), state, -1.0 - 5 * action, self.is_terminal(state, params), info


@struct.dataclass
class Unstated(environment.EnvParams):
    wage: float = 1.0
    overtime: float = 0.0


class Shift(Walk):
    """Its length is an argument, and its params inherit gymnax's limit of one step."""

    default_params = property(lambda self: Unstated())

    def __init__(self, hours=8):
        self.hours = hours

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return state.x, state, -params.wage, state.time >= self.hours + params.overtime, {}


class Tireless(Shift):
    def __init__(self):
        self.hours = np.inf


def with_defaults(year=2016, hub="SA", file=__file__, api_key="hunter2", shape=np.mean):
    return Walk()


@struct.dataclass
class Bare:
    wage: float = 1.0
    overtime: float = 0.0
    drift: float = 0.5


class BareShift(Shift):
    default_params = property(lambda self: Bare())


class Endless(Walk):
    default_params = property(lambda self: Bare())


class KnowsItsLength(Endless):
    max_steps_in_episode = 7


class InSeconds(Walk):
    def step_env(self, key, state, action, params):
        return state.x, state.replace(time=state.time + 60), -1.0, False, {}


class Pallets(Walk):
    """Costs its action, which must be a whole number to serve as an index."""

    def step_env(self, key, state, action, params):
        return state.x, state, -jnp.arange(4.0)[action[0]], True, {}

    def action_space(self, params):
        return spaces.Box(0, 3, (1,), jnp.int32)


@struct.dataclass
class BayParams:
    bays: int = 6
    max_steps_in_episode: int = 2


class Bays(Walk):
    """Observes the number of a bay, and orders whole crates for it. Odd bays need 30, and even ones none."""

    default_params = property(lambda self: BayParams())

    def reset_env(self, key, params):
        bay = jax.random.randint(key, (), 0, params.bays)
        return bay, State(0, bay)

    def step_env(self, key, state, action, params):
        return *self.reset_env(key, params), -jnp.abs(action[0] - 30 * (state.x % 2)), False, {}

    def action_space(self, params):
        return spaces.Box(0, 30, (1,), jnp.int32)

    def observation_space(self, params):
        return spaces.Discrete(params.bays)


class Needy(Walk):
    def __init__(self, what):
        self.what = what


@struct.dataclass
class Faults(Params):
    in_reward: float = 0.0
    ends: float = 0.0


class Broken(Walk):
    """Its third step has a NaN in the observation, or in the reward. That step may also be the end."""

    default_params = property(lambda self: Faults())

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        spoilt = jnp.where(state.time == 3, jnp.nan, 1.0)
        reward = jnp.where(params.in_reward > 0, spoilt, 1.0)
        obs = jnp.where(params.in_reward > 0, state.x, state.x * spoilt)
        return obs, state, reward, (state.time == 3) & (params.ends > 0), {}
