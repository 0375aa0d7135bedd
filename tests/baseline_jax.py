"""The market of baseline_tasks.py, in JAX."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
from baseline_tasks import DAYS, STEPS, prices


class Params(NamedTuple):
    max_steps_in_episode: int = STEPS


class Market:
    default_params = Params()

    def reset(self, key, params):
        day = jax.random.randint(key, (), 0, DAYS)
        return jnp.asarray(prices(2016))[day, :1], (day, 0)

    def step(self, key, state, share, params):
        day, time = state
        today = jnp.asarray(prices(2016))[day]
        return today[time + 1, None], (day, time + 1), today[time] * share[0], time + 1 == STEPS, {"scenario": day}

    def action_space(self, params):
        return gymnasium.spaces.Box(0, 1, (1,))
