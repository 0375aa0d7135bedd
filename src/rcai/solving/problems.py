"""The kinds of problem that a file can hold. Each knows the tables of its solution before it is solved."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from rcai.errors import InputError
from rcai.exact import checks, lqg
from rcai.exact.outcomes import Outcomes, from_arrays
from rcai.exact.tabular import solve_outcomes
from rcai.inputs import check_keys, distinct_etas, explained, read_toml
from rcai.solving.long_tables import LongTable
from rcai.solving.transition_csv import Label, read_transitions

_TABULAR = ("transitions", "costs", "transition_costs")
_LQG = ("A", "B", "Q", "R", "Sigma", "N")


class Options(BaseModel):
    horizon: int | None = None
    gamma: float = 1.0
    epsilon: float = 1.0
    regularizer: str = "log-prob"

    def time(self, extra: int = 0) -> dict[str, range]:
        """A table's axis of time. A stationary solution has none."""
        return {} if self.horizon is None else {"t": range(self.horizon + extra)}


@dataclass(frozen=True)
class TabularProblem:
    outcomes: Outcomes
    terminal_cost: Any
    options: Options
    states: Sequence[Label]
    acting: int
    """The first so many states have a policy."""
    actions: Sequence[Label]
    notes: list[str] = field(default_factory=list)
    signals: dict[str, np.ndarray] = field(default_factory=dict)
    """Each info.KEY that a limit names, laid out as the costs are."""

    def layouts(self) -> dict[str, LongTable]:
        choices = {"state": self.states[: self.acting], "action": self.actions}
        return {
            "values": LongTable(self.options.time(1) | {"state": self.states}, "value"),
            "policy": LongTable(self.options.time() | choices, "probability"),
        }

    def solve(self, eta: float) -> dict[str, np.ndarray]:
        solution = solve_outcomes(self.outcomes, eta, terminal_cost=self.terminal_cost, **self.options.model_dump())
        return {"values": solution.values[..., : len(self.states)], "policy": solution.policy[..., : self.acting, :]}


@dataclass(frozen=True)
class LQGProblem:
    matrices: dict[str, Any]
    options: Options
    nx: int
    nu: int
    notes: list[str] = field(default_factory=list)

    def layouts(self) -> dict[str, LongTable]:
        states, inputs = range(self.nx), range(self.nu)
        return {
            "gains": LongTable(self.options.time() | {"row": inputs, "column": states}, "gain"),
            "covariances": LongTable(self.options.time() | {"row": inputs, "column": inputs}, "covariance"),
            "values": LongTable(self.options.time(1) | {"row": states, "column": states}, "value"),
        }

    def solve(self, eta: float) -> dict[str, np.ndarray]:
        solution = lqg.solve_lqg(**self.matrices, eta=eta, **self.options.model_dump())
        return {"gains": solution.gains, "covariances": solution.covariances, "values": solution.value_matrices}

    def breakdown(self) -> float:
        return lqg.breakdown_eta(**self.matrices, horizon=self.options.horizon, gamma=self.options.gamma)


def read_problem(
    path: Path, overrides: Mapping[str, Any], terminal: Sequence[Label], signals: Sequence[str] = ()
) -> tuple[TabularProblem | LQGProblem, tuple[float, ...]]:
    """The problem in a file, and the values of η to solve it at. `overrides` replace the file's settings."""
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
        labels = table.states, table.acting, table.actions
        return TabularProblem(table.outcomes, None, options, *labels, table.notes, table.signals), etas
    if signals:
        raise InputError(f"{path} has no {signals[0]}. Only a CSV file of transitions has columns for signals.")
    if terminal:
        raise InputError("--terminal is for a CSV file. Here, let an end lead only to itself, at no cost.")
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
    notes = []
    if options.horizon == states == actions > 1 and np.ndim(given.get("costs", 0)) == 3:
        notes.append(
            "costs was read as [time, state, action]. If it is [state, action, next state], name it transition_costs."
        )
    return TabularProblem(outcomes, given.get("terminal_cost"), options, range(states), states, range(actions), notes)


def _lqg(given: Mapping[str, Any], options: Options) -> LQGProblem:
    matrices: dict[str, Any] = {key: given.get(key) for key in (*_LQG, "terminal_cost")}
    nx, nu = lqg.checked(**matrices, horizon=options.horizon, gamma=options.gamma).B.shape[1:]
    return LQGProblem(matrices, options, nx, nu)


def _refuse_booleans(name: str, value: Any) -> None:
    """Python would count true as 1. Only an array of transitions may be a mask."""
    is_mask = isinstance(value, np.ndarray) and value.dtype == bool and not name.endswith(": transitions")
    if isinstance(value, bool | np.bool_) or is_mask:
        raise InputError(f"{name} is true or false, where a number belongs. Write the number.")
    if isinstance(value, list | tuple):
        for i, item in enumerate(value):
            if type(item) not in (int, float):
                _refuse_booleans(f"{name}[{i}]", item)


def _read_keys(path: Path) -> dict[str, Any]:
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
