"""`solve FILE`: solve a user's own tabular or LQG problem, from a TOML, NPZ or CSV file, and write its tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa

from rcai.errors import InputError
from rcai.limits import COST, parse_limits
from rcai.notices import Notice
from rcai.reporting.text import notebook
from rcai.solving import objectives
from rcai.solving.problems import LQGProblem, read_problem
from rcai.solving.transition_csv import Label
from rcai.store import files
from rcai.store.folder import Folder, check_name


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
    problem, etas = read_problem(path, overrides, _listed(terminal), signals)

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


def _listed(labels: Label | Iterable[Label]) -> list[Label]:
    return list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
