"""Arrays as long tables, with one row for each entry. A table's size is known, and checked, before it is made."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rcai.errors import InputError

MAX_ROWS = 20_000_000
"""The most rows of a solution, over all its tables and all values of η. A row takes up to 40 bytes."""


class LongTable(NamedTuple):
    """The layout of an array as a table. Each axis becomes a column of labels, and the entries one more column."""

    axes: Mapping[str, Sequence[Any]]
    """The name and the labels of each axis of the array."""
    column: str
    """The name of the column that holds the entries."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return tuple(len(labels) for labels in self.axes.values())

    @property
    def rows(self) -> int:
        """The number of rows that the table will have."""
        return math.prod(self.shape)

    def with_first_axis(self, name: str, labels: Sequence[Any]) -> "LongTable":
        """Return this layout with one more axis in front."""
        return LongTable({name: labels, **self.axes}, self.column)

    def table(self, array: np.ndarray) -> pd.DataFrame:
        """Return an `array` of this layout's shape as a table."""
        columns = {}
        for axis, (name, labels) in enumerate(self.axes.items()):
            outer, inner = math.prod(self.shape[:axis]), math.prod(self.shape[axis + 1 :])
            positions = np.tile(np.arange(len(labels), dtype=np.int32).repeat(inner), outer)
            columns[name] = labelled(positions, labels)
        return pd.DataFrame(columns | {self.column: array.ravel()}, copy=False)


def labelled(positions: np.ndarray, labels: Sequence[Any]) -> Any:
    """Return the `labels` at these `positions` as a column. Text becomes categorical, to save memory."""
    if isinstance(labels[0], str):
        return pd.Categorical.from_codes(positions, labels)
    return np.asarray(labels)[positions]


def check_rows(rows: int) -> None:
    """Refuse a solution whose tables would have too many `rows` to hold in memory."""
    if rows > MAX_ROWS:
        raise InputError(
            f"The solution's tables would have {rows:,} rows, and the limit is {MAX_ROWS:,}. "
            "Shorten the horizon, leave it out for the stationary solution, or solve fewer values of eta at a time."
        )
