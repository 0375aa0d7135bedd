"""Find the categories that an observation space declares. It may be Gymnasium's, Gym's or gymnax's."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rcai.errors import InputError
from rcai.simulation.observations import Declared
from rcai.tasks.spaces import is_box, is_discrete

MAX_VALUES = 10_000
"""The longest one-hot vector. A larger part of a space, such as a counter, is read as a magnitude."""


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
