"""A task's scenarios, split into those that training meets and those that it holds back for its choices."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rcai.deferred import jax, jnp


def in_order(name: int | str) -> tuple[bool, int | str]:
    """Return the key by which scenarios sort. Dates such as 2024-03-01 sort by time."""
    return isinstance(name, str), name


def is_held_back(name: int | str, first_held: int | str) -> bool:
    """Say whether a scenario sorts at or after the first that is held back."""
    return in_order(name) >= in_order(first_held)


@dataclass(frozen=True)
class Split:
    """A simulator that has a split plays one side of it alone.

    Attributes:
        first_held: This scenario is held back, and so is each that sorts after it.
        starts: On a JAX task, the bits of some keys for its reset: those that lead to scenarios of training, and those
            that lead to held-back ones. A Gym task instead leaves an episode of the wrong side, and starts another.
        plays_held: Whether episodes are of the held-back side.
    """

    first_held: int | str
    starts: tuple[bytes, ...] = ()
    plays_held: bool = False

    def side(self, held: bool) -> Split:
        """Return the split that plays the held-back scenarios, or else those of training."""
        return replace(self, plays_held=held)

    def admits(self, name: int | str) -> bool:
        """Say whether this scenario is on the side that is played."""
        return is_held_back(name, self.first_held) == self.plays_held

    def start(self, key: jax.Array) -> jax.Array:
        """Draw a key for a JAX task's reset, among those of the side that is played."""
        keys = np.frombuffer(self.starts[self.plays_held], np.uint32).reshape(-1, *jax.random.key_data(key).shape)
        return jax.random.wrap_key_data(jnp.asarray(keys)[jax.random.randint(key, (), 0, len(keys))])
