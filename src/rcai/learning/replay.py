"""A replay buffer: one array with a row per transition, so that a batch is a single gather."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar, UInt32

from rcai.simulation.player import COST, Transition, View

Buffer = Float[Array, "capacity row"]
Rows = UInt32[Array, " *n"]


@dataclass(frozen=True)
class Replay:
    """A row holds the networks' inputs, the action, the cost, the next inputs, and `terminated` as 0 or 1."""

    capacity: int
    """A multiple of the number of transitions that are added at once."""
    input_size: int
    action_size: int
    mask_size: int = 0
    """If not 0, both masks follow."""
    signals: tuple[str, ...] = ()
    """The signals to keep beside the cost."""

    @property
    def _widths(self) -> tuple[int, ...]:
        return (
            self.input_size,
            self.action_size,
            1 + len(self.signals),
            self.input_size,
            1,
            *[self.mask_size] * (2 if self.mask_size else 0),
        )

    def empty(self) -> Buffer:
        return jnp.zeros((self.capacity, sum(self._widths)), jnp.float32)

    def add(self, buffer: Buffer, added: Array | int, new: Transition, only_if: Scalar | None = None) -> Buffer:
        """Store `new` after the `added` that came before, over the oldest once the buffer is full."""
        costs = jnp.stack([new.costs[name] for name in (COST, *self.signals)], 1)
        parts = new.obs, new.action, costs, new.next_obs, new.terminated
        masks = (new.view.mask, new.next_view.mask) if self.mask_size else ()
        rows = jnp.concatenate([part.reshape(len(new.cost), -1).astype(jnp.float32) for part in parts + masks], axis=1)
        place = added % self.capacity
        if only_if is not None:
            rows = jnp.where(only_if, rows, jax.lax.dynamic_slice_in_dim(buffer, place, len(rows)))
        return jax.lax.dynamic_update_slice_in_dim(buffer, rows, place, 0)

    def rows(self, added: Array | int, bits: UInt32[Array, " *n"], forgotten: Array | int = 0) -> Rows:
        """Pick a row for each random number in `bits`, among the steps `added` so far but for the first `forgotten`."""
        added, forgotten = jnp.uint32(added), jnp.uint32(forgotten)
        return (forgotten + bits % jnp.minimum(added - forgotten, self.capacity)) % self.capacity

    def sample(self, buffer: Buffer, rows: Rows) -> Transition:
        batch = buffer.at[rows].get(mode="promise_in_bounds")
        obs, action, cost, next_obs, terminated, *masks = jnp.split(batch, np.cumsum(self._widths[:-1]), axis=1)
        mask, next_mask = (masks[0] > 0.5, masks[1] > 0.5) if masks else (None, None)
        costs = {name: cost[:, column] for column, name in enumerate((COST, *self.signals))}
        return Transition(View(obs, mask=mask), action, costs, terminated[:, 0], View(next_obs, mask=next_mask))
