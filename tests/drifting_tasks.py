"""Tasks that replay 30 days and show which one it is, for Gym and in JAX. What pays changes on day 24."""

from typing import NamedTuple

import gymnasium
import numpy as np

DAYS, CHANGE = 30, 24


class Drifting(gymnasium.Env):
    """One step earns the action times the day's sign. That is shown, but wrongly from the `CHANGE` on."""

    action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, walks=False, names_at_reset=True):
        self._walks, self._names_at_reset, self._day = walks, names_at_reset, -1

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._day = (self._day + 1) % DAYS if self._walks else int(self.np_random.integers(DAYS))
        return self._observed(), self._named() if self._names_at_reset else {}

    def step(self, action):
        sign = (-1) ** self._day * (1 if self._day < CHANGE else -1)
        return self._observed(), sign * float(action[0]), True, False, self._named()

    def _observed(self):
        return np.array([self._day, (-1) ** self._day], np.float32)

    def _named(self):
        return {"scenario": f"2024-01-{self._day + 1:02}"}


class NamedLast(Drifting):
    """Its costs run away, so that training would cut its episodes short. Only the last step names the day."""

    def reset(self, seed=None, options=None):
        self._time = 0
        return super().reset(seed=seed)[0], {}

    def step(self, action):
        self._time += 1
        is_last = self._time == 20
        return self._observed(), -(2.0**self._time), is_last, False, self._named() if is_last else {}


def contrary(obs, key):
    """It is wrong until the change, and right from then on."""
    return -obs[1:]


def idle(obs, key):
    return np.zeros(1)


class Params(NamedTuple):
    max_steps_in_episode: int = 2


class InJax:
    """Each of two steps costs the day's number. With `late`, the day is drawn only in the first step."""

    default_params = Params()

    def __init__(self, late=False):
        self.late = late

    def reset(self, key, params):
        import jax

        day = jax.random.randint(key, (), 0, DAYS)
        return day[None] * 1.0, (day, 0)

    def step(self, key, state, action, params):
        import jax

        day, time = state
        day = jax.numpy.where(self.late & (time == 0), jax.random.randint(key, (), 0, DAYS), day)
        return day[None] * 1.0, (day, time + 1), -day - action[0] ** 2, time == 1, {"scenario": day}

    def action_space(self, params):
        return gymnasium.spaces.Box(-0.01, 0.01, (1,))
