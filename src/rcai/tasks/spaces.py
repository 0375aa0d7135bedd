"""Recognise a space by its fields, since many suites have their own Box and Discrete."""

from typing import Any

import numpy as np

from rcai.errors import InputError
from rcai.simulation.spaces import Actions, Box, Discrete, MultiDiscrete, WholeBox


def is_discrete(space: Any) -> bool:
    """A MultiBinary has an `n` too, but that is its length."""
    return hasattr(space, "n") and np.ndim(space.n) == 0 and _shape(space) != (space.n,)


def is_box(space: Any) -> bool:
    return hasattr(space, "low") and hasattr(space, "high") and not is_discrete(space)


def is_whole_box(space: Any) -> bool:
    return is_box(space) and np.dtype(getattr(space, "dtype", float)).kind in "iub"


def starts_at_zero(space: Any) -> bool:
    return bool(getattr(space, "start", 0) == 0)


def actions_of(space: Any) -> Actions:
    if is_discrete(space):
        if space.n < 1:
            raise InputError(f"action_space has {space.n} actions. Give it at least one.")
        if not starts_at_zero(space):
            return MultiDiscrete.of(int(space.n), int(space.start))
        return Discrete(int(space.n))
    if hasattr(space, "nvec") and not is_box(space):
        return MultiDiscrete.of(np.asarray(space.nvec, int), np.asarray(getattr(space, "start", 0), int))
    if type(space).__name__ == "MultiBinary":
        return MultiDiscrete.of(np.full(space.shape, 2), 0)
    if not is_box(space):
        raise InputError(
            f"action_space returned {type(space).__name__}. Return a Box, with low, high and shape, "
            "a Discrete, with n, or a MultiDiscrete, with nvec."
        )
    low = np.asarray(space.low, float)
    high = np.asarray(space.high, float)
    shape = _shape(space)
    if shape is None:
        shape = np.broadcast_shapes(low.shape, high.shape)
    if is_whole_box(space):
        return WholeBox.between(np.ceil(low), np.floor(high), shape)
    return Box.between(low, high, shape)


def _shape(space: Any) -> tuple[int, ...] | None:
    shape = getattr(space, "shape", None)
    return None if shape is None else tuple(int(n) for n in np.atleast_1d(shape))
