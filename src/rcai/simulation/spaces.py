"""Action spaces: how a learner encodes an action, and the map to the environment's units.

A learner sees a box as [−1, 1]ⁿ, and a discrete choice as a one-hot vector.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError

LARGEST_VALUE = 1e30  # gymnax writes "unbounded" as float32's maximum
MAX_COMBINATIONS = 1024
"""The most combinations that a MultiDiscrete action may have, since a network has an output for each."""


@dataclass(frozen=True)
class Box:
    """Real actions between bounds. `low` and `high` are flat."""

    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def between(cls, low: Any, high: Any, shape: tuple[int, ...]) -> Box:
        """Make a box from bounds that broadcast to `shape`, or refuse them."""
        low, high = (np.broadcast_to(np.asarray(bound, float), shape).ravel() for bound in (low, high))
        if not (math.prod(shape) and np.all(np.abs([low, high]) < LARGEST_VALUE) and np.all(low <= high)):
            raise InputError(
                f"action_space has bounds {low} to {high}. "
                "Actions are squashed into the box, so give it finite bounds with low ≤ high."
            )
        return cls(shape, tuple(low.tolist()), tuple(high.tolist()))

    @property
    def size(self) -> int:
        """How many numbers an action has."""
        return math.prod(self.shape)

    def decode(self, encoded: jax.Array) -> jax.Array:
        """Map a flat action in [−1, 1] to one in the space's shape, between its bounds."""
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        return ((high + low) / 2 + (high - low) / 2 * encoded).reshape(self.shape)

    def conform(self, action: Any) -> jax.Array:
        """The action in the space's own shape, since some tasks take a wrong one silently."""
        return jnp.asarray(action, jnp.float32).reshape(self.shape)

    def idle(self) -> jax.Array:
        """The action nearest to zero."""
        return self.conform(np.clip(0.0, self.low, self.high))

    def disturb(self, key: jax.Array, action: jax.Array, level: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """Add Gaussian noise of standard deviation `level`, and clip to the bounds."""
        return self.clip(action + level * jax.random.normal(key, self.shape))

    def clip(self, action: jax.Array) -> jax.Array:
        """The nearest action within the bounds."""
        return jnp.clip(self.conform(action), self.conform(self.low), self.conform(self.high))


@dataclass(frozen=True)
class WholeBox(Box):
    """A box of whole numbers. A learner treats it as any box, and its actions are rounded."""

    whole: bool = True

    def decode(self, encoded: jax.Array) -> jax.Array:
        return jnp.round(super().decode(encoded))

    def conform(self, action: Any) -> jax.Array:
        return jnp.round(super().conform(action))


@dataclass(frozen=True)
class Discrete:
    """A choice among `size` actions, which are the whole numbers from 0."""

    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        return ()

    @property
    def table(self) -> np.ndarray:
        """Every action [size, *shape], in the order of a network's outputs."""
        return np.arange(self.size, dtype=np.int32)

    def numbered(self, number: jax.Array) -> jax.Array:
        """The action in that row of `table`."""
        return number

    def number(self, action: Any) -> jax.Array:
        """The row of `table` that holds this action."""
        return self.conform(action)

    def allowed(self, mask: jax.Array) -> jax.Array | None:
        """A task's mask as a flag for each row of `table`; None if it does not fit."""
        return mask.ravel() if mask.size == self.size else None

    def decode(self, encoded: jax.Array) -> jax.Array:
        """The action whose entry in `encoded` is largest."""
        return self.numbered(jnp.argmax(encoded))

    def conform(self, action: Any) -> jax.Array:
        """The action in the space's own shape and type."""
        return jnp.asarray(action, jnp.int32).reshape(self.shape)

    def idle(self) -> jax.Array:
        """The first action."""
        return self.conform(self.table[0])

    def disturb(self, key: jax.Array, action: jax.Array, level: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        """With probability `level`, replace the action by a uniformly random one of those allowed."""
        whether, which = jax.random.split(key)
        if mask is None:
            number = jax.random.randint(which, (), 0, self.size, jnp.int32)
        else:
            number = jax.random.categorical(which, jnp.where(mask, 0.0, -jnp.inf)).astype(jnp.int32)
        return jnp.where(jax.random.bernoulli(whether, level), self.numbered(number), action)


@dataclass(frozen=True)
class MultiDiscrete(Discrete):
    """Several choices at once, each among `counts` whole numbers from `first`. A learner picks one combination."""

    counts: tuple[int, ...]
    first: tuple[int, ...]
    layout: tuple[int, ...]

    @classmethod
    def of(cls, counts: Any, first: Any) -> MultiDiscrete:
        flat = tuple(np.ravel(counts).tolist())
        size = math.prod(flat)
        if not (flat and min(flat) >= 1):
            raise InputError(f"action_space has {list(flat)} choices. Give each part at least one.")
        if len(flat) > 1 and size > MAX_COMBINATIONS:
            raise InputError(
                f"action_space has {size:.4g} combinations of choices, and rcai takes at most {MAX_COMBINATIONS:,}. "
                "Offer fewer, or make it a Box of whole numbers."
            )
        return cls(size, flat, tuple(np.broadcast_to(first, np.shape(counts)).ravel().tolist()), np.shape(counts))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout

    @cached_property
    def _places(self) -> np.ndarray:
        """Each combination's choices [size, parts], counted from 0. The last part changes fastest."""
        return np.indices(self.counts).reshape(len(self.counts), -1).T

    @property
    def table(self) -> np.ndarray:
        return (self._places + np.array([self.first])).astype(np.int32).reshape(self.size, *self.layout)

    def numbered(self, number: jax.Array) -> jax.Array:
        return jnp.asarray(self.table)[number]

    def number(self, action: Any) -> jax.Array:
        places = self.conform(action).ravel() - np.array(self.first, np.int32)
        return jnp.ravel_multi_index(tuple(places), self.counts, mode="clip")

    def allowed(self, mask: jax.Array) -> jax.Array | None:
        """The mask has the flags of each part in turn, as in sb3-contrib, or else a flag for each combination."""
        if mask.shape == self.counts == (2, 2):
            raise InputError(
                "A 2 × 2 action mask for MultiDiscrete([2, 2]) may have a row for each part, or a flag for each "
                "combination, and rcai cannot tell which. Give the parts' four flags in one row. "
                "To forbid single combinations, make the space Discrete(4)."
            )
        if mask.size != sum(self.counts) or mask.shape == self.counts:
            return super().allowed(mask)
        return mask.ravel()[self._flags].all(1)

    @cached_property
    def _flags(self) -> np.ndarray:
        """[size, parts]: for each combination, where the flags of its choices lie in a mask of each part in turn."""
        return self._places + np.cumsum([0, *self.counts[:-1]])[None]


Actions = Box | Discrete


def actions_from(record: Mapping[str, Any]) -> Actions:
    """The space whose fields variant.json holds."""
    if "counts" in record:
        return MultiDiscrete(record["size"], tuple(record["counts"]), tuple(record["first"]), tuple(record["layout"]))
    if "size" in record:
        return Discrete(**record)
    kind = WholeBox if record.get("whole") else Box
    return kind(tuple(record["shape"]), tuple(record["low"]), tuple(record["high"]))
