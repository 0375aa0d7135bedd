"""A replay buffer: one array with a row per transition, so that a batch is a single gather."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp

if TYPE_CHECKING:
    from jaxtyping import Array, Float, UInt32


class Transitions(NamedTuple):
    obs: Float[Array, "n inputs"]
    action: Float[Array, "n action"]
    cost: Float[Array, " n"]
    next_obs: Float[Array, "n inputs"]
    terminated: Float[Array, " n"]


@dataclass(frozen=True)
class Replay:
    capacity: int
    """A multiple of the number of transitions that are added at once."""
    obs_size: int
    action_size: int

    @property
    def _widths(self) -> tuple[int, ...]:
        return self.obs_size, self.action_size, 1, self.obs_size, 1

    def empty(self) -> Float[Array, "capacity row"]:
        return jnp.zeros((self.capacity, sum(self._widths)), jnp.float32)

    def add(self, buffer: jax.Array, added: jax.Array, new: Transitions, only_if: Any = None) -> jax.Array:
        """Store `new` after the `added` that came before, over the oldest once the buffer is full."""
        rows = jnp.concatenate([part.reshape(len(new.cost), -1).astype(jnp.float32) for part in new], axis=1)
        if only_if is not None:
            rows = jnp.where(only_if, rows, jax.lax.dynamic_slice_in_dim(buffer, added % self.capacity, len(rows)))
        return jax.lax.dynamic_update_slice_in_dim(buffer, rows, added % self.capacity, 0)

    def sample(self, buffer: jax.Array, added: jax.Array, bits: UInt32[Array, " n"]) -> Transitions:
        """One transition for each random number in `bits`, after `added` have been stored."""
        rows = bits % jnp.minimum(added, self.capacity).astype(jnp.uint32)
        batch = buffer.at[rows].get(mode="promise_in_bounds")
        obs, action, cost, next_obs, terminated = jnp.split(batch, np.cumsum(self._widths[:-1]), axis=1)
        return Transitions(obs, action, cost[:, 0], next_obs, terminated[:, 0])
