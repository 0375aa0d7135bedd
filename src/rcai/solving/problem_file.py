"""`solve FILE`: solve a user's own tabular or LQG problem, from a TOML, NPZ or CSV file, and write its tables."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rcai.errors import InputError
from rcai.exact import checks, lqg
from rcai.exact.outcomes import from_arrays
from rcai.inputs import check_keys, distinct_etas, explained, holds_boolean, read_toml
from rcai.limits import COST, parse_limits
from rcai.notices import Notice
from rcai.reporting.text import notebook
from rcai.solving import objectives
from rcai.solving.problems import Label, LQGProblem, Options, TabularProblem
from rcai.solving.transition_csv import read_transitions
from rcai.spreadsheet import SUFFIXES
from rcai.store import files
from rcai.store.folder import Folder, check_name

_TABULAR = ("transitions", "costs", "transition_costs")
_LQG = ("A", "B", "Q", "R", "Sigma", "N")


@dataclass(frozen=True)
class SolvedFile:
    """The solution of a problem file. docs/exact.md describes its tables."""

    tables: dict[str, pd.DataFrame]
    """The tables by name: "values" and "policy" for a tabular problem, with "limits" under a limit; or "gains",
    "covariances" and "values" for an LQG problem."""
    directory: Path
    """The folder to which the tables were written."""
    breakdown: float | None
    """For an LQG problem, the largest η at which the risk is finite."""
    notes: list[Notice] = field(default_factory=list)
    """What the reader should know, such as where the file was read in a way that its author may not have meant."""

    def _repr_html_(self) -> str:
        return notebook.html(tables=[notebook.table(*each) for each in self.tables.items()], notes=self.notes)


def solve_file(
    file: files.StrPath,
    dir: files.StrPath = "results",
    *,
    eta: float | Iterable[float] | None = None,
    gamma: float | None = None,
    epsilon: float | None = None,
    horizon: int | None = None,
    regularizer: str | None = None,
    terminal: Label | Iterable[Label] = (),
    tail: float | None = None,
    evar: float | None = None,
    limit: str | Iterable[str] = (),
    start: Label | None = None,
    name: str | None = None,
) -> SolvedFile:
    """Solve the problem in `file`, and write its tables to `dir`/solutions/`name`/ in place of any earlier ones.

    By default it minimises the entropic risk. One of `tail`, `evar` and `limit` chooses another objective for a tabular
    problem. A setting that is given here overrides the file's.

    Args:
        file: A TOML, NPZ or CSV file, as docs/exact.md describes.
        dir: The results folder.
        eta: The risk sensitivities η to solve at.
        gamma: The discount γ.
        epsilon: The weight ε of the entropy. 0 gives the ordinary optimum.
        horizon: The number of steps. Without one the solution is stationary.
        regularizer: The kind of entropy, "log-prob" or "renyi".
        terminal: The states of a CSV file at which an episode ends.
        tail: Minimise the CVaR, which is the mean cost of this worst share of episodes.
        evar: Minimise the EVaR of the discounted cost, at this level.
        limit: Minimise the mean cost under these limits.
        start: The first state, for `limit` or `evar`.
        name: The name of the solution's folder. By default it is the file's name.
    """
    path = Path(file).expanduser()
    folder = Folder(dir)
    name = path.stem if name is None else name
    check_name(name)
    chosen = {"eta": eta, "gamma": gamma, "epsilon": epsilon, "horizon": horizon, "regularizer": regularizer}
    overrides = {key: value for key, value in chosen.items() if value is not None}
    limits = parse_limits(limit)
    if (tail is not None) + (evar is not None) + bool(limits) > 1:
        raise InputError("--tail, --evar and --limit are different objectives. Give only one of them.")
    if start is not None and evar is None and not limits:
        raise InputError("--start is for --limit or --evar. Any other solution covers every first state.")
    signals = sorted({each.signal for each in limits} - {COST})
    ends = list(terminal) if isinstance(terminal, Iterable) and not isinstance(terminal, str) else [terminal]
    problem, etas = read_problem(path, overrides, ends, signals)

    if tail is None and evar is None and not limits:
        tables, notices = objectives.minimise_entropic_risk(problem, etas)
    else:
        objective = "The least mean" if limits else "CVaR" if evar is None else "EVaR"
        if (eta is not None and any(etas)) or epsilon:
            raise InputError(f"{objective} has no eta and no epsilon. Leave those out.")
        if isinstance(problem, LQGProblem):
            raise InputError(
                "--tail, --evar and --limit are for a tabular problem. Solve an LQG problem for an eta instead."
            )
        if tail is not None:
            tables, notices = objectives.minimise_cvar(problem, tail)
        elif evar is not None:
            tables, notices = objectives.minimise_evar(problem, evar, start)
        else:
            tables, notices = objectives.minimise_mean_under_limits(problem, limits, start)
        if any(etas) or (problem.options.gives_epsilon and problem.options.epsilon):
            fact = f"{objective} has no η and no ε, so the file's values of those were not used."
            notices.append(Notice("unused-settings", fact))
    breakdown = problem.breakdown() if isinstance(problem, LQGProblem) else None

    folder.create()
    directory = folder.path / "solutions" / files.slug(name)
    with folder.locked("solutions"), files.replacing_folder(directory) as fresh:
        for table, rows in tables.items():
            files.write_table(fresh / f"{table}.parquet", pa.Table.from_pandas(rows))
    return SolvedFile(tables, directory, breakdown, problem.notices + notices)


def read_problem(
    path: Path, overrides: Mapping[str, Any], terminal: Sequence[Label], signals: Sequence[str] = ()
) -> tuple[TabularProblem | LQGProblem, tuple[float, ...]]:
    """Read and check the problem in a file. Return it with the values of η to solve it at.

    `overrides` replace the file's settings. `terminal` and `signals` are for a CSV file: they name the states at which
    an episode ends, and the columns to read for limits.
    """
    is_csv = path.suffix.lower() in SUFFIXES
    given = ({} if is_csv else _read_keys(path)) | dict(overrides)
    for key, value in given.items():
        # An array of transitions may be boolean, since that is a natural way to write deterministic dynamics.
        if holds_boolean(value) or (key != "transitions" and getattr(value, "dtype", None) == np.bool_):
            raise InputError(f"{path}: {key} is true or false, or holds such an entry. Write the number.")
    with explained(f"{path}: "):
        options = Options(**given)
    etas = distinct_etas(given.get("eta", 0.0))
    for eta in etas:
        checks.check_risk(eta, options.epsilon, options.regularizer)
    checks.check_horizon(options.horizon, options.gamma, None, 0)

    if is_csv:
        return read_transitions(path, options, terminal, signals), etas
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
