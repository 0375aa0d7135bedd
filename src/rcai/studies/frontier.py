"""`frontier`: from a task to the setting that cuts its tail most, confirmed on fresh seeds.

It is a study that grows. Each stage adds variants, which the evaluations so far decide.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rcai.analysis.diagnostics import Diagnosis
from rcai.analysis.summary import RISK_ETA, TAIL, Cell, summarise
from rcai.errors import RunError
from rcai.evaluation.robustness import robustness
from rcai.progress import OnProgress, counted, silent
from rcai.reporting.plot import plot
from rcai.reporting.report import Report, report
from rcai.solving.solve import store_exact
from rcai.store import files
from rcai.store.claims import claiming
from rcai.store.folder import Folder
from rcai.store.tables import read_table
from rcai.studies import choice
from rcai.studies.doubts import Evidence
from rcai.studies.search import SEEDS, Phase, Search
from rcai.studies.sections import Table
from rcai.tasks import DEFAULT
from rcai.training.cluster import Slurm, submitting
from rcai.training.train import carry_out

_COLUMNS = (
    *("variant", "algo", "eta", "mean", "mean_low", "mean_high", "cvar", "cvar_low", "cvar_high"),
    *("seeds", "diverged", "episodes", "chosen", "confirmed"),
)


@dataclass(frozen=True)
class Frontier:
    """What `frontier` found. After a dry run only `study` is filled."""

    study: str
    """The work as a study file, as far as the folder's results decide it."""
    conclusion: str | None = None
    table: pd.DataFrame | None = None
    """What report/frontier.parquet holds."""
    confirmation: pd.DataFrame | None = None
    """The chosen setting against η = 0 on fresh seeds, in rows "cvar" and "mean". None if η = 0 was chosen."""
    notes: list[str] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    report: Report | None = None


def frontier(
    dir: files.StrPath = "results",
    *,
    env: str = DEFAULT,
    tail: float = TAIL,
    seeds: int = SEEDS,
    algo: str | Iterable[str] = "rsac",
    episodic: bool | None = None,
    episodes: int | None = None,
    dry_run: bool = False,
    slurm: Slurm | None = None,
    progress: OnProgress = silent,
    **options: Any,
) -> Frontier:
    """Find the η, or the other `algo`, with the lowest CVaR at `tail`, and confirm it against η = 0.

    `seeds` seeds of each setting choose, and as many fresh ones confirm. `options` are those of
    `train`, such as `env_params` or `steps`. A repeated call continues. docs/frontier.md has the method.
    """
    with submitting(slurm):
        search = Search(Folder(dir), tail, seeds, algo, episodic, episodes, env=env, **options)
        return Frontier(_planned(search)) if dry_run else carry_out_search(search, slurm, progress)


def carry_out_search(search: Search, slurm: Slurm | None, progress: OnProgress) -> Frontier:
    with ExitStack() as claims:
        return _search(search, slurm, progress, claims)


def _search(search: Search, slurm: Slurm | None, progress: OnProgress, claims: ExitStack) -> Frontier:
    """Its variants stay claimed between its stages, until `claims` closes."""
    folder = search.folder
    notes: list[str] = []

    def carry_on(stages: list[Phase]) -> None:
        plans = [stage.plan for stage in stages]
        for trained in carry_out(folder, plans, slurm and replace(slurm, wait=True), progress):
            notes.extend(trained.warnings)
            if trained.diverged:
                lost = counted(len(trained.diverged), "agent")
                notes.append(f"{lost} of {trained.variant} diverged. {trained.cause}")
        claims.enter_context(claiming(folder, [plan.variant for plan in plans], "searching with"))
        notes.extend(_evaluate(search, [plan.variant.name for plan in plans], progress))

    carry_on([search.neutral])
    etas = _ladder(search)
    candidates = search.candidates(etas)
    carry_on(candidates)
    best = choice.choose(search.cells(candidates), search.seeds)
    confirming = search.confirming(best)
    if confirming:
        carry_on(confirming)

    solves, unsolved = search.exact(etas)
    solved = [store_exact(folder, plan, progress).variant for _, plan in solves]
    controllers, left_out = search.controllers()
    names = list(dict.fromkeys([stage.plan.variant.name for stage in candidates] + solved + controllers))
    claims.enter_context(claiming(folder, folder.select(names), "searching with"))
    notes += unsolved + left_out + _evaluate(search, names, progress)

    cells = search.cells(candidates)
    best = next(cell for cell in cells if (cell.variant.name, cell.eta) == (best.variant.name, best.eta))
    confirmation = choice.confirm(best, cells[0], search.fresh) if confirming else None
    sentence = conclude(_evidence(search, cells, best), best, confirmation, search.command)
    if choice.is_benefit(confirmation) and etas and best.eta == etas[-1]:
        notes.append(f"η = {best.eta:g} is the largest that was tried. Larger ones, with `rcai train`, may do better.")
    untrained = [cell for name in solved + controllers for cell in search.cells_at(name, (0.0, *etas))]
    table = _table(cells + untrained, best, search.seeds, choice.is_benefit(confirmation))
    lower = table.variant[table.variant.isin(controllers) & (table.cvar < table.cvar[table.chosen].item())]
    notes += [f"On these episodes, the controller {name} has a lower CVaR than any learned setting." for name in lower]
    figures = plot(folder.path, variant=names, metric="cvar", tail=search.tail)
    written = report(
        folder.path,
        variant=names,
        baseline=cells[0].variant.name,
        tail=search.tail,
        risk_eta=min(etas, default=RISK_ETA),
        conclusion=sentence,
        extra_tables={"frontier": table},
    )
    return Frontier(_planned(search), sentence, table, confirmation, list(dict.fromkeys(notes)), figures, written)


def _evidence(search: Search, cells: list[Cell], best: Cell) -> Evidence:
    faults = {}
    for variant in {cell.variant.name: cell.variant for cell in cells}.values():
        log = read_table(search.folder, "training", [variant])
        for eta, fault in Diagnosis(variant, log[log.seed < search.fresh.stop]).unlearned():
            faults[variant.name, eta] = fault
    return Evidence(cells, best, search.seeds, search.fresh, faults, search.horizon)


def conclude(
    evidence: Evidence, best: Cell, confirmation: pd.DataFrame | None, repeat_with: Callable[[Table], str]
) -> str:
    """One of three answers. `repeat_with` gives the command that repeats the search with other options."""
    if confirmation is not None and choice.is_benefit(confirmation):
        return choice.benefit(best, confirmation)
    if doubts := evidence.doubts():
        reasons = "; and ".join(doubt.reason for doubt in doubts)
        cure = {option: value for doubt in doubts for option, value in doubt.cure.items()}
        if confirmation is not None:
            reasons += f". The best setting was {choice.setting_name(best)}, which fresh seeds did not confirm"
        return f"Cannot tell whether risk aversion helps here: {reasons}. Next: {repeat_with(cure)}"
    return f"{choice.no_benefit(best, confirmation, evidence.seeds)} {evidence.grounds()}"


def _evaluate(search: Search, names: list[str], progress: OnProgress) -> list[str]:
    """All variants get the same number of episodes, also where one of them already had more."""
    earlier = [search.evaluation(name) for name in (*names, search.neutral.plan.variant.name)]
    episodes = max([search.episodes, *(evaluation.episodes for evaluation in earlier if evaluation)])
    grid: dict[str, Any] = search.grid | {"episodes": episodes}
    return robustness(search.folder.path, variant=names, progress=progress, **grid).notes


def _ladder(search: Search) -> tuple[float, ...]:
    evaluation = search.evaluation(search.neutral.plan.variant.name)
    assert evaluation is not None
    etas, seeds, costs = evaluation.load()
    costs = costs[(etas == 0) & np.isin(seeds, search.seeds), : search.episodes]
    finite = np.isfinite(costs).all(1)
    if not finite.any():
        raise RunError(
            "Every risk-neutral agent diverged, so there is no spread of costs to take η from. "
            "Get `rcai train` to learn this task first."
        )
    return choice.ladder(costs[finite], search.horizon)


def known_stages(search: Search) -> tuple[list[Phase], list[str]]:
    """Every stage that the folder's evaluations already decide, and remarks on those still to come."""
    has_ladder = search.is_evaluated([search.neutral])
    stages, remarks = search.candidates(_ladder(search) if has_ladder else ()), []
    if not has_ladder:
        rungs = ", ".join(map(str, choice.RUNGS))
        remarks.append(f"After this, frontier adds η = {rungs} over the spread of the episode costs at η = 0.")
    if has_ladder and search.is_evaluated(stages):
        stages += search.confirming(choice.choose(search.cells(stages), search.seeds))
    else:
        remarks.append("It will confirm the best setting on fresh seeds. A dry run shows each stage once it is known.")
    return stages, remarks


def _planned(search: Search) -> str:
    stages, remarks = known_stages(search)
    solves, _ = search.exact(stages[0].plan.request.eta[1:])
    return search.study(stages, [table for table, _ in solves], remarks)


def _table(cells: list[Cell], best: Cell, seeds: range, is_confirmed: bool) -> pd.DataFrame:
    """Every row is over the seeds that chose, so that all rest on the same episodes."""
    table = summarise([cell.on(seeds) for cell in cells])
    table["algo"] = [cell.variant.settings["algo"] for cell in cells]
    table["chosen"] = [cell is best for cell in cells]
    table["confirmed"] = table.chosen & is_confirmed
    return table[list(_COLUMNS)]
