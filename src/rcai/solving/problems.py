"""The two kinds of problem that a file can hold, tabular and LQG, and the layout of their tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from rcai.errors import InputError, unknown
from rcai.exact import lqg
from rcai.exact.outcomes import Outcomes
from rcai.exact.tabular import solve_outcomes
from rcai.notices import Notice

MAX_ROWS = 20_000_000
"""The most rows of a solution, over all its tables and all values of η. A row takes up to 40 bytes."""

Label = int | str
"""The name of a state or an action in the file."""


Axes = Mapping[str, Sequence[Any]]
"""The name and the labels of each axis of an array."""


def long_table(axes: Axes, column: str, array: np.ndarray) -> pd.DataFrame:
    """Return an array as a table. Each axis becomes a column of labels, and the entries one more `column`."""
    levels = [labelled(np.arange(len(labels)), labels) for labels in axes.values()]
    return pd.MultiIndex.from_product(levels, names=list(axes)).to_frame(index=False).assign(**{column: array.ravel()})


def rows_of(axes: Axes) -> int:
    """Return the number of rows of such a table."""
    return math.prod(map(len, axes.values()))


def labelled(positions: np.ndarray, labels: Sequence[Any]) -> Any:
    """Return the `labels` at these `positions` as a column. Text becomes categorical, to save memory."""
    if isinstance(labels[0], str):
        return pd.Categorical.from_codes(positions, labels)
    return np.asarray(labels)[positions]


def find_state(given: Label, states: Sequence[Label], role: str) -> Label:
    """Return the state that a user means by `given`, which may be a number typed as text.

    `role` says what the state is for, in the message if there is no such state.
    """
    by_text = {str(state): state for state in states}
    if str(given) in by_text:
        return by_text[str(given)]
    if len(states) > 20:
        raise InputError(f"Unknown {role} '{given}'. Spell it as the file does.")
    raise unknown(role, str(given), by_text)


def check_rows(rows: int) -> None:
    """Refuse a solution whose tables would have too many `rows` to hold in memory."""
    if rows > MAX_ROWS:
        raise InputError(
            f"The solution's tables would have {rows:,} rows, and the limit is {MAX_ROWS:,}. "
            "Shorten the horizon, leave it out for the stationary solution, or solve fewer values of eta at a time."
        )


class Options(BaseModel):
    """The settings that both kinds of problem share. docs/exact.md describes them."""

    horizon: int | None = None
    gamma: float = 1.0
    epsilon: float = 1.0
    regularizer: str = "log-prob"

    @property
    def gives_epsilon(self) -> bool:
        """Whether the user gave ε, in the file or as an option."""
        return "epsilon" in self.model_fields_set

    def time_axis(self, extra: int = 0) -> dict[str, range]:
        """Return a table's time axis, with `extra` steps past the horizon. A stationary solution has none."""
        return {} if self.horizon is None else {"t": range(self.horizon + extra)}


@dataclass(frozen=True)
class TabularProblem:
    """A checked problem with finitely many states and actions, and with the labels that its file gave them."""

    outcomes: Outcomes
    terminal_cost: Any
    options: Options
    states: Sequence[Label]
    non_terminal: int
    """The number of non-terminal states. They come first in `states`, and only they have a policy."""
    actions: Sequence[Label]
    notices: list[Notice] = field(default_factory=list)
    signals: dict[str, np.ndarray] = field(default_factory=dict)
    """The amounts of each signal info.KEY that a limit names, laid out as the costs are."""

    def layouts(self) -> dict[str, tuple[Axes, str]]:
        """Return the axes and the last column of each table of the solution at one η."""
        choices = {"state": self.states[: self.non_terminal], "action": self.actions}
        return {
            "values": (self.options.time_axis(1) | {"state": self.states}, "value"),
            "policy": (self.options.time_axis() | choices, "probability"),
        }

    def solve(self, eta: float) -> dict[str, np.ndarray]:
        """Solve the problem at this η, and return the array of each table."""
        solution = solve_outcomes(self.outcomes, eta, terminal_cost=self.terminal_cost, **self.options.model_dump())
        return {
            "values": solution.values[..., : len(self.states)],
            "policy": solution.policy[..., : self.non_terminal, :],
        }


@dataclass(frozen=True)
class LQGProblem:
    """A checked linear-quadratic-Gaussian problem, with `nx` states and `nu` inputs."""

    matrices: dict[str, Any]
    options: Options
    nx: int
    nu: int
    notices: list[Notice] = field(default_factory=list)

    def layouts(self) -> dict[str, tuple[Axes, str]]:
        """Return the axes and the last column of each table of the solution at one η."""
        states, inputs = range(self.nx), range(self.nu)
        return {
            "gains": (self.options.time_axis() | {"row": inputs, "column": states}, "gain"),
            "covariances": (self.options.time_axis() | {"row": inputs, "column": inputs}, "covariance"),
            "values": (self.options.time_axis(1) | {"row": states, "column": states}, "value"),
        }

    def solve(self, eta: float) -> dict[str, np.ndarray]:
        """Solve the problem at this η, and return the array of each table."""
        solution = lqg.solve_lqg(**self.matrices, eta=eta, **self.options.model_dump())
        return {"gains": solution.gains, "covariances": solution.covariances, "values": solution.value_matrices}

    def breakdown(self) -> float:
        """Return the largest η at which the risk is finite."""
        return lqg.breakdown_eta(**self.matrices, horizon=self.options.horizon, gamma=self.options.gamma)
