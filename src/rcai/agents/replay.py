"""A replay buffer: one array with a row per transition, so that a batch is a single gather."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Transition(NamedTuple):
    obs: jax.Array
    action: jax.Array
    cost: jax.Array
    next_obs: jax.Array
    terminated: jax.Array


@dataclass(frozen=True)
class Replay:
    capacity: int
    obs_size: int
    action_size: int

    @property
    def _widths(self) -> tuple[int, ...]:
        return self.obs_size, self.action_size, 1, self.obs_size, 1

    def empty(self) -> jax.Array:
        return jnp.zeros((self.capacity, sum(self._widths)), jnp.float32)

    def add(self, buffer: jax.Array, step: jax.Array, transition: Transition) -> jax.Array:
        """Store the transition of step number `step`, over the oldest once the buffer is full."""
        row = jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in transition])
        return jax.lax.dynamic_update_index_in_dim(buffer, row, step % self.capacity, 0)

    def sample(self, buffer: jax.Array, added: jax.Array, bits: jax.Array) -> Transition:
        """One transition for each random uint32 in `bits`, after `added` have been stored."""
        rows = bits % jnp.minimum(added, self.capacity).astype(jnp.uint32)
        batch = buffer.at[rows].get(mode="promise_in_bounds")
        obs, action, cost, next_obs, terminated = jnp.split(batch, np.cumsum(self._widths[:-1]), axis=1)
        return Transition(obs, action, cost[:, 0], next_obs, terminated[:, 0])
