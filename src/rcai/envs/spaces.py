"""How a learner encodes actions and observations, and the map to the environment's units.

A learner sees a box as [−1, 1]ⁿ, and a discrete choice as a one-hot vector.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError

LARGEST_VALUE = 1e30  # gymnax writes "unbounded" as float32's maximum


@dataclass(frozen=True)
class Box:
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def between(cls, low: Any, high: Any, shape: tuple[int, ...]) -> Box:
        low, high = (np.broadcast_to(np.asarray(bound, float), shape).ravel() for bound in (low, high))
        if not (math.prod(shape) and np.all(np.abs([low, high]) < LARGEST_VALUE) and np.all(low <= high)):
            raise InputError(
                f"action_space has bounds {low} to {high}. "
                "Actions are squashed into the box, so give it finite bounds with low ≤ high."
            )
        return cls(shape, tuple(low.tolist()), tuple(high.tolist()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def decode(self, encoded: jax.Array) -> jax.Array:
        """[size] in [−1, 1] → [*shape] between the bounds."""
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        return ((high + low) / 2 + (high - low) / 2 * encoded).reshape(self.shape)

    def conform(self, action: Any) -> jax.Array:
        """The action in the space's own shape, since some tasks take a wrong one silently."""
        return jnp.asarray(action, jnp.float32).reshape(self.shape)

    def idle(self) -> jax.Array:
        """The action nearest to zero."""
        return self.conform(np.clip(0.0, self.low, self.high))

    def disturb(self, key: jax.Array, action: jax.Array, level: jax.Array) -> jax.Array:
        """Add Gaussian noise of standard deviation `level`, and clip to the bounds."""
        return self.clip(action + level * jax.random.normal(key, self.shape))

    def clip(self, action: jax.Array) -> jax.Array:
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
    size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def decode(self, encoded: jax.Array) -> jax.Array:
        return jnp.argmax(encoded)

    def conform(self, action: Any) -> jax.Array:
        return jnp.asarray(action, jnp.int32).reshape(())

    def idle(self) -> jax.Array:
        return self.conform(0)

    def disturb(self, key: jax.Array, action: jax.Array, level: jax.Array) -> jax.Array:
        """With probability `level`, replace the action by a uniformly random one."""
        whether, which = jax.random.split(key)
        replacement = jax.random.randint(which, (), 0, self.size, jnp.int32)
        return jnp.where(jax.random.bernoulli(whether, level), replacement, action)


Actions = Box | Discrete


def actions_from(record: Mapping[str, Any]) -> Actions:
    """The space whose fields variant.json holds."""
    if "size" in record:
        return Discrete(**record)
    kind = WholeBox if record.get("whole") else Box
    return kind(tuple(record["shape"]), tuple(record["low"]), tuple(record["high"]))


def flatten_observation(obs: Any, categories: int = 0) -> jax.Array:
    """One observation, of any shape or a dict of such, as the float32 vector that networks read.

    With `categories` it is one of that many whole numbers, and becomes one-hot. A noisy one counts as the nearest.
    """
    flat = jnp.concatenate([jnp.ravel(jnp.asarray(leaf, jnp.float32)) for leaf in jax.tree.leaves(obs)])
    if not categories:
        return flat
    return jax.nn.one_hot(jnp.clip(jnp.round(flat[0]), 0, categories - 1).astype(jnp.int32), categories)
