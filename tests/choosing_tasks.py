"""JAX tasks with an action mask, several choices at once, or a cue to remember."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp


class Params(NamedTuple):
    max_steps_in_episode: int = 2


class Stalls:
    """Two stalls, each with a random stock that no observation shows. To sell more than it has costs 1,000."""

    default_params = Params()

    def reset(self, key, params):
        return jnp.zeros(1), jax.random.randint(key, (2,), 0, jnp.array([2, 3]))

    def step(self, key, stock, sold, params):
        reward = jnp.where((sold > stock).any(), -1000.0, sold.sum())
        return jnp.zeros(1), stock - sold, reward, False, {}

    def action_masks(self, stock):
        return jnp.arange(2) <= stock[0], jnp.arange(3) <= stock[1]

    def action_space(self, params):
        return gymnasium.spaces.MultiDiscrete([2, 3])


class Cue:
    """The first observation is ±1, and the second 0. The second action costs 1 unless it matches the first's sign."""

    default_params = Params()

    def reset(self, key, params):
        cue = jax.random.bernoulli(key)
        return jnp.array([2.0 * cue - 1]), (cue, 0)

    def step(self, key, state, action, params):
        cue, time = state
        return jnp.zeros(1), (cue, time + 1), -1.0 * (time == 1) * (action != cue), time == 1, {}

    def action_space(self, params):
        return gymnasium.spaces.Discrete(2)
