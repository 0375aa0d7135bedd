"""A replay buffer: one array with a row per transition, so that a batch is a single gather."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar, UInt32

from rcai.envs.acting import COST, Transition, View

Buffer = Float[Array, "capacity row"]


@dataclass(frozen=True)
class Replay:
    """It keeps the networks' inputs, the action, the cost, the next inputs, and `terminated` as 0 or 1."""

    capacity: int
    """A multiple of the number of transitions that are added at once."""
    input_size: int
    action_size: int
    mask_size: int = 0
    """If not 0, both masks follow."""

    @property
    def _widths(self) -> tuple[int, ...]:
        return (
            self.input_size,
            self.action_size,
            1,
            self.input_size,
            1,
            *[self.mask_size] * (2 if self.mask_size else 0),
        )

    def empty(self) -> Buffer:
        return jnp.zeros((self.capacity, sum(self._widths)), jnp.float32)

    def add(self, buffer: Buffer, added: Array | int, new: Transition, only_if: Scalar | None = None) -> Buffer:
        """Store `new` after the `added` that came before, over the oldest once the buffer is full."""
        parts = new.obs, new.action, new.cost, new.next_obs, new.terminated
        masks = (new.view.mask, new.next_view.mask) if self.mask_size else ()
        rows = jnp.concatenate([part.reshape(len(new.cost), -1).astype(jnp.float32) for part in parts + masks], axis=1)
        place = added % self.capacity
        if only_if is not None:
            rows = jnp.where(only_if, rows, jax.lax.dynamic_slice_in_dim(buffer, place, len(rows)))
        return jax.lax.dynamic_update_slice_in_dim(buffer, rows, place, 0)

    def sample(self, buffer: Buffer, added: Array | int, bits: UInt32[Array, " n"]) -> Transition:
        """One transition for each random number in `bits`, after `added` have been stored."""
        rows = bits % jnp.minimum(added, self.capacity).astype(jnp.uint32)
        batch = buffer.at[rows].get(mode="promise_in_bounds")
        obs, action, cost, next_obs, terminated, *masks = jnp.split(batch, np.cumsum(self._widths[:-1]), axis=1)
        mask, next_mask = (masks[0] > 0.5, masks[1] > 0.5) if masks else (None, None)
        return Transition(
            View(obs, mask=mask), action, {COST: cost[:, 0]}, terminated[:, 0], View(next_obs, mask=next_mask)
        )
