"""`solve FILE`: a user's own tabular or LQG problem, from TOML, NPZ or CSV, solved into tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rcai.errors import InputError
from rcai.solving.long_tables import check_size
from rcai.solving.problems import LQGProblem, TabularProblem, read_problem
from rcai.solving.tail_tables import solve_tail
from rcai.solving.transition_csv import Label
from rcai.store import files
from rcai.store.folder import Folder, check_name


@dataclass(frozen=True)
class SolvedFile:
    tables: dict[str, pd.DataFrame]
    """"values" and "policy" for a tabular problem; "gains", "covariances" and "values" for LQG."""
    directory: Path
    breakdown: float | None
    notes: list[str] = field(default_factory=list)
    """How the file was read, where that may not be what its author meant."""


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
    name: str | None = None,
) -> SolvedFile:
    """Solve the problem in `file` at each η. Its tables replace `dir`/solutions/`name`/.

    Arguments override the file's. `terminal` names the states of a CSV file at which an episode ends.
    With a `tail`, a tabular problem is solved for the least CVaR of that worst share of episodes instead.
    """
    path, folder = Path(file).expanduser(), Folder(dir)
    check_name(name := path.stem if name is None else name)
    chosen = {"eta": eta, "gamma": gamma, "epsilon": epsilon, "horizon": horizon, "regularizer": regularizer}
    overrides = {key: value for key, value in chosen.items() if value is not None}
    problem, etas = read_problem(path, overrides, _listed(terminal))

    states_epsilon = "epsilon" in problem.options.model_fields_set
    if tail is None:
        tables, notes = _solve_each(problem, etas), []
        if isinstance(problem, TabularProblem) and not states_epsilon:
            notes.append("ε is 1 by default, so the values include the policy's entropy. Give --epsilon 0 for none.")
    else:
        if (eta is not None and any(etas)) or epsilon:
            raise InputError("A tail asks for the least CVaR, which has no eta and no epsilon. Leave those out.")
        tables, notes = solve_tail(problem, tail)
        if any(etas) or (states_epsilon and problem.options.epsilon):
            notes.append("CVaR has no η and no ε, so the file's were not used.")
    breakdown = problem.breakdown() if isinstance(problem, LQGProblem) else None

    folder.create()
    directory = folder.path / "solutions" / files.slug(name)
    with folder.locked("solutions"), files.replacing_folder(directory) as fresh:
        for table, rows in tables.items():
            files.write_table(fresh / f"{table}.parquet", pa.Table.from_pandas(rows))
    return SolvedFile(tables, directory, breakdown, problem.notes + notes)


def _listed(labels: Label | Iterable[Label]) -> list[Label]:
    return list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]


def _solve_each(problem: TabularProblem | LQGProblem, etas: Sequence[float]) -> dict[str, pd.DataFrame]:
    layouts = {table: layout.led_by("eta", etas) for table, layout in problem.layouts().items()}
    check_size(layouts.values())
    arrays = {table: np.empty(layout.shape) for table, layout in layouts.items()}
    for i, eta in enumerate(etas):
        for table, array in problem.solve(eta).items():
            arrays[table][i] = array
    return {table: layout.table(arrays[table]) for table, layout in layouts.items()}
