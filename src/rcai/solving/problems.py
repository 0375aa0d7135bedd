"""The two kinds of problem that a file can hold, tabular and LQG, how they are read, and their tables' layout."""

import math
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from rcai.errors import InputError
from rcai.exact import checks, lqg
from rcai.exact.outcomes import Outcomes, from_arrays
from rcai.exact.tabular import solve_outcomes
from rcai.inputs import check_keys, distinct_etas, explained, read_toml
from rcai.notices import Notice
from rcai.solving.transition_csv import Label, read_transitions

MAX_ROWS = 20_000_000
"""The most rows of a solution, over all its tables and all values of η. A row takes up to 40 bytes."""
_TABULAR = ("transitions", "costs", "transition_costs")
_LQG = ("A", "B", "Q", "R", "Sigma", "N")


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

    def layouts(self) -> dict[str, LongTable]:
        """Return the layout of each table of the solution at one η."""
        choices = {"state": self.states[: self.non_terminal], "action": self.actions}
        return {
            "values": LongTable(self.options.time_axis(1) | {"state": self.states}, "value"),
            "policy": LongTable(self.options.time_axis() | choices, "probability"),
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

    def layouts(self) -> dict[str, LongTable]:
        """Return the layout of each table of the solution at one η."""
        states, inputs = range(self.nx), range(self.nu)
        return {
            "gains": LongTable(self.options.time_axis() | {"row": inputs, "column": states}, "gain"),
            "covariances": LongTable(self.options.time_axis() | {"row": inputs, "column": inputs}, "covariance"),
            "values": LongTable(self.options.time_axis(1) | {"row": states, "column": states}, "value"),
        }

    def solve(self, eta: float) -> dict[str, np.ndarray]:
        """Solve the problem at this η, and return the array of each table."""
        solution = lqg.solve_lqg(**self.matrices, eta=eta, **self.options.model_dump())
        return {"gains": solution.gains, "covariances": solution.covariances, "values": solution.value_matrices}

    def breakdown(self) -> float:
        """Return the largest η at which the risk is finite."""
        return lqg.breakdown_eta(**self.matrices, horizon=self.options.horizon, gamma=self.options.gamma)


def read_problem(
    path: Path, overrides: Mapping[str, Any], terminal: Sequence[Label], signals: Sequence[str] = ()
) -> tuple[TabularProblem | LQGProblem, tuple[float, ...]]:
    """Read and check the problem in a file. Return it with the values of η to solve it at.

    `overrides` replace the file's settings. `terminal` and `signals` are for a CSV file: they name the states at which
    an episode ends, and the columns to read for limits.
    """
    is_csv = path.suffix.lower() in (".csv", ".tsv")
    given = ({} if is_csv else _read_keys(path)) | dict(overrides)
    for key, value in given.items():
        _refuse_booleans(f"{path}: {key}", value)
    with explained(f"{path}: "):
        options = Options(**given)
    etas = distinct_etas(given.get("eta", 0.0))
    for eta in etas:
        checks.check_risk(eta, options.epsilon, options.regularizer)
    checks.check_horizon(options.horizon, options.gamma, None, 0)

    if is_csv:
        table = read_transitions(path, terminal, signals)
        labels = table.states, table.non_terminal, table.actions
        return TabularProblem(table.outcomes, None, options, *labels, table.notices, table.signals), etas
    if signals:
        raise InputError(f"{path} has no {signals[0]}. Only a CSV file of transitions has columns for signals.")
    if terminal:
        raise InputError("--terminal is for a CSV file. In arrays, make a terminal state lead to itself at no cost.")
    is_tabular = bool(given.keys() & _TABULAR)
    check_keys(given, [*(_TABULAR if is_tabular else _LQG), "terminal_cost", "eta", *Options.model_fields], str(path))
    needed = ["transitions", "transition_costs" if "transition_costs" in given else "costs"] if is_tabular else _LQG[:5]
    if missing := [key for key in needed if key not in given]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. A tabular problem has transitions and costs; "
            "an LQG problem has A, B, Q, R and Sigma."
        )
    return (_tabular if is_tabular else _lqg)(given, options), etas


def _tabular(given: Mapping[str, Any], options: Options) -> TabularProblem:
    outcomes = from_arrays(given["transitions"], given.get("costs"), given.get("transition_costs"), options.horizon)
    states, actions = outcomes.shape
    notices = []
    if options.horizon == states == actions > 1 and np.ndim(given.get("costs", 0)) == 3:
        fact = "The shape of costs is ambiguous, and it was read as [time, state, action]."
        cure = "If it is [state, action, next state], name it transition_costs."
        notices.append(Notice("ambiguous-costs", fact, cure))
    terminal_cost = given.get("terminal_cost")
    return TabularProblem(outcomes, terminal_cost, options, range(states), states, range(actions), notices)


def _lqg(given: Mapping[str, Any], options: Options) -> LQGProblem:
    matrices: dict[str, Any] = {key: given.get(key) for key in (*_LQG, "terminal_cost")}
    nx, nu = lqg.checked(**matrices, horizon=options.horizon, gamma=options.gamma).B.shape[1:]
    return LQGProblem(matrices, options, nx, nu)


def _refuse_booleans(name: str, value: Any) -> None:
    """Refuse true or false in place of a number, which Python would take for 1 or 0.

    An array of transitions may be boolean, since that is a natural way to write deterministic dynamics.
    """
    is_mask = isinstance(value, np.ndarray) and value.dtype == bool and not name.endswith(": transitions")
    if isinstance(value, bool | np.bool_) or is_mask:
        raise InputError(f"{name} is true or false, but it must be a number. Write the number.")
    if isinstance(value, list | tuple):
        for i, item in enumerate(value):
            if type(item) not in (int, float):
                _refuse_booleans(f"{name}[{i}]", item)


def _read_keys(path: Path) -> dict[str, Any]:
    """Return the keys and values of a TOML or NPZ file."""
    if path.suffix.lower() == ".toml":
        return read_toml(path)
    if path.suffix.lower() != ".npz":
        cure = "Save a spreadsheet as CSV." if path.suffix else f"For a built-in task, use --env {path}."
        raise InputError(f"{path} must be a .toml, .npz or .csv file. {cure}")
    try:
        with np.load(path) as arrays:
            return {key: array.item() if array.ndim == 0 else array for key, array in arrays.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not an NPZ file of plain arrays. Write it with numpy.savez.") from error
