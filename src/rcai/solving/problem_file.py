"""`solve FILE`: a user's own tabular or LQG problem, from TOML, NPZ or CSV, solved into tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rcai.errors import InputError
from rcai.limits import COST, parse_limits
from rcai.render import notebook
from rcai.solving.limit_tables import solve_evar, solve_limited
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
    """Solve the problem in `file` at each η. Its tables replace `dir`/solutions/`name`/.

    Arguments override the file's. `terminal` names the states of a CSV file at which an episode ends.
    With a `tail`, a tabular problem is solved for the least CVaR of that worst share of episodes instead; with
    `evar`, for the least EVaR of its discounted sum; and with a `limit`, for the least mean from the state `start`.
    """
    path, folder = Path(file).expanduser(), Folder(dir)
    check_name(name := path.stem if name is None else name)
    chosen = {"eta": eta, "gamma": gamma, "epsilon": epsilon, "horizon": horizon, "regularizer": regularizer}
    overrides = {key: value for key, value in chosen.items() if value is not None}
    limits = parse_limits(limit)
    if (tail is not None) + (evar is not None) + bool(limits) > 1:
        raise InputError("Give only one of --tail, --evar and --limit.")
    if start is not None and evar is None and not limits:
        raise InputError("--start is for --limit or --evar. Any other solution is for every first state.")
    problem, etas = read_problem(path, overrides, _listed(terminal), sorted({each.signal for each in limits} - {COST}))

    states_epsilon = "epsilon" in problem.options.model_fields_set
    if tail is None and evar is None and not limits:
        tables, notes = _solve_each(problem, etas), []
        if isinstance(problem, TabularProblem) and not states_epsilon:
            notes.append("ε is 1 by default, so the values include the policy's entropy. Give --epsilon 0 for none.")
    else:
        sought = "The least mean" if limits else "CVaR" if evar is None else "EVaR"
        if (eta is not None and any(etas)) or epsilon:
            raise InputError(f"{sought} has no eta and no epsilon. Leave those out.")
        if tail is not None:
            tables, notes = solve_tail(problem, tail)
        elif isinstance(problem, LQGProblem):
            raise InputError("--evar and --limit are for a tabular problem. Solve an LQG problem for an eta instead.")
        else:
            tables, notes = solve_limited(problem, limits, start) if evar is None else solve_evar(problem, evar, start)
        if any(etas) or (states_epsilon and problem.options.epsilon):
            notes.append(f"{sought} has no η and no ε, so the file's were not used.")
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
