"""Read the spaces of Gymnasium, Gym and gymnax. A space is recognised by its fields, since suites define their own."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rcai.errors import InputError
from rcai.simulation.observations import Declared
from rcai.simulation.spaces import Actions, Box, Discrete, MultiDiscrete, WholeBox

MAX_VALUES = 10_000
"""The longest one-hot vector. A larger part of a space, such as a counter, is read as a magnitude."""


def is_discrete(space: Any) -> bool:
    """Whether it is a Discrete. A MultiBinary has an `n` too, but that is its length."""
    return hasattr(space, "n") and np.ndim(space.n) == 0 and _shape(space) != (space.n,)


def is_box(space: Any) -> bool:
    """Whether it is a Box."""
    return hasattr(space, "low") and hasattr(space, "high") and not is_discrete(space)


def is_whole_box(space: Any) -> bool:
    """Whether it is a Box of whole numbers."""
    return is_box(space) and np.dtype(getattr(space, "dtype", float)).kind in "iub"


def actions_of(space: Any) -> Actions:
    """Return an action space in rcai's terms, or refuse it."""
    if is_discrete(space):
        if space.n < 1:
            raise InputError(f"action_space has {space.n} actions. Give it at least one.")
        if getattr(space, "start", 0) != 0:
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


def declared_categories(space: Any) -> tuple[Declared, ...]:
    """The parts of an observation space, with the range of each `Discrete` and `MultiDiscrete` among them.

    The result is plain data, so it can pass between processes. It is empty if `space` is None or has no category.
    """
    if is_discrete(space) and space.n > MAX_VALUES:
        raise InputError(
            f"observation_space has {space.n:,} values, and a one-hot vector has at most {MAX_VALUES:,}. "
            "Observe the numbers that make up the state, as a Box."
        )
    parts = tuple(_parts(space, (), is_ordered=True))
    return parts if any(part.ranges for part in parts) else ()


def _parts(space: Any, path: tuple[str, ...], is_ordered: bool) -> Iterator[Declared]:
    inner = getattr(space, "spaces", None)
    if isinstance(inner, Mapping):
        for key, each in inner.items():
            yield from _parts(each, (*path, str(key)), is_ordered=False)
    elif isinstance(inner, tuple | list):
        for position, each in enumerate(inner):
            yield from _parts(each, (*path, str(position)), is_ordered)
    elif is_discrete(space) or (hasattr(space, "nvec") and not is_box(space)):
        values = np.asarray(space.n if is_discrete(space) else space.nvec, int)
        first = np.broadcast_to(np.asarray(getattr(space, "start", 0), int), values.shape)
        ranges = tuple(zip(first.ravel().tolist(), values.ravel().tolist(), strict=True))
        fits = (values >= 1).all() and values.sum() <= MAX_VALUES
        yield Declared(path, values.size, ranges if fits else (), is_ordered)
    else:
        shape = getattr(space, "shape", None)  # text has none, and gives no number
        yield Declared(path, 0 if shape is None else math.prod(np.atleast_1d(shape).astype(int)), (), is_ordered)
