"""Arrays as tables with a row per entry, whose size is known and checked beforehand."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rcai.errors import InputError

MAX_ROWS = 20_000_000
"""Over all tables and values of η. A row takes up to 40 bytes."""


class LongTable(NamedTuple):
    axes: Mapping[str, Sequence[Any]]
    """The name and labels of each axis of the array."""
    column: str
    """The name of its entries."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.axes.values())

    def led_by(self, name: str, labels: Sequence[Any]) -> "LongTable":
        return LongTable({name: labels, **self.axes}, self.column)

    def table(self, array: np.ndarray) -> pd.DataFrame:
        columns = {}
        for axis, (name, labels) in enumerate(self.axes.items()):
            outer, inner = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 :])
            positions = np.tile(np.arange(len(labels), dtype=np.int32).repeat(inner), outer)
            columns[name] = labelled(positions, labels)
        return pd.DataFrame(columns | {self.column: array.ravel()}, copy=False)


def labelled(positions: np.ndarray, labels: Sequence[Any]) -> Any:
    """The column of `labels` at these positions. A text is held once, however many rows have it."""
    if isinstance(labels[0], str):
        return pd.Categorical.from_codes(positions, labels)
    return np.asarray(labels)[positions]


def check_size(layouts: Iterable[LongTable]) -> None:
    rows = sum(math.prod(layout.shape) for layout in layouts)
    if rows > MAX_ROWS:
        raise InputError(
            f"The solution's tables would have {rows:,} rows, and the limit is {MAX_ROWS:,}. "
            "Shorten the horizon, leave it out for the stationary solution, or solve fewer values of eta at a time."
        )
