"""`frontier`: from a task to the setting that cuts its tail most, confirmed on fresh seeds.

It is a study that grows. Each stage adds variants, which the evaluations so far decide.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rcai.declared import Options
from rcai.errors import InputError
from rcai.evaluation.episodes import episodes
from rcai.evaluation.held_out import evaluation_task, task_of
from rcai.evaluation.robustness import robustness
from rcai.notices import Notice
from rcai.progress import OnProgress, counted, silent
from rcai.reporting import searches
from rcai.reporting.checks import beaten
from rcai.reporting.plot import plot
from rcai.reporting.report import Report, write_report
from rcai.simulation.notes import task_notes
from rcai.solving.solve import store_exact
from rcai.stats.comparisons import Pair
from rcai.stats.diagnostics import Diagnosis, training_warnings
from rcai.stats.metrics import TAIL
from rcai.stats.names import policy_name
from rcai.stats.suboptimal import Defeat, defeats
from rcai.stats.summary import Cell, summarise
from rcai.store import files
from rcai.store.batches import read_table
from rcai.store.claims import claiming
from rcai.store.folder import Folder
from rcai.studies.answer import MANY, Evidence, Faults, conclude, confirm, is_benefit, is_worse_everywhere
from rcai.studies.race import Candidate, in_common
from rcai.studies.search import METRICS, SEEDS, Course, Search, Stage, known_course
from rcai.tasks import DEFAULT
from rcai.training.slurm import Slurm, submitting
from rcai.training.train import Trained, carry_out

_BEATEN = "beaten on their own objective"
_WORSE = "worse than η = 0 in the mean, the tail and the worst episode"
_RECORDED = ("vary", "eval_seed", "deterministic", "rewards", "unit")


@dataclass(frozen=True)
class Frontier:
    """What `frontier` found. After a dry run only `study` is filled."""

    study: str
    """The work as a study file, as far as the folder's results decide it."""
    conclusion: str | None = None
    table: pd.DataFrame | None = None
    """What report/frontier.parquet holds."""
    confirmation: pd.DataFrame | None = None
    """The chosen setting against η = 0 on fresh seeds, in rows for the metric and "mean". None if η = 0 was chosen."""
    notes: list[str] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    report: Report | None = None

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_() if self.report else None


def frontier(
    dir: files.StrPath = "results",
    *,
    env: str = DEFAULT,
    tail: float = TAIL,
    seeds: int = SEEDS,
    algo: str | Iterable[str] | None = None,
    episodic: bool | None = None,
    episodes: int | None = None,
    metric: str = METRICS[0],
    threshold: float | None = None,
    test_args: Mapping[str, Any] | None = None,
    rewards: bool = False,
    unit: str = "",
    dry_run: bool = False,
    slurm: Slurm | None = None,
    progress: OnProgress = silent,
    **options: Any,
) -> Frontier:
    """Find the learner and η that cut a task's tail most, and confirm them against η = 0 on fresh seeds.

    Repeating the call continues where it stopped. docs/frontier.md gives the method.

    Args:
        dir: The results folder.
        env: The task, as in train.
        tail: The share of worst episodes for the CVaR, the VaR and the EVaR. It is 0.05 by default.
        seeds: The most seeds that a setting gets while choosing, 8 by default. As many fresh ones confirm the choice.
        algo: The learners to try beside rsac. By default, those that can take the task.
        episodic: Whether learners minimise the risk of a whole episode. By default they do, up to 100 steps an episode.
        episodes: How many episodes each agent plays. By default, enough to measure the tail.
        metric: What to choose by: cvar, evar, var or chance. By default, cvar.
        threshold: For the metric chance: the cost that an episode must pass.
        test_args: Confirm on the task built with these arguments, such as a file of held-out data.
        rewards: Show rewards, which are costs with the other sign. Stored tables still hold costs.
        unit: Write this unit beside the numbers.
        dry_run: Change nothing, and give the plan as a study file.
        slurm: Train on a Slurm cluster, with these options.
        progress: A function that is told how far the work has come.
        options: Any other settings of train, such as env_params or steps.
    """
    with submitting(slurm):
        asked = tail, seeds, algo, episodic, episodes, metric, threshold, test_args, rewards, unit
        search = Search(Folder(dir), *asked, env=env, **options)
        if dry_run:
            course, remarks = known_course(search)
            return Frontier(course.study(remarks))
        return carry_out_search(search, slurm, progress)


def carry_out_search(search: Search, slurm: Slurm | None, progress: OnProgress) -> Frontier:
    """Train, evaluate and report, as `frontier` does once its request is checked."""
    plan = search.neutral.plan
    _check_chance([*plan.variant.notices, *task_notes(task_of(plan.variant, plan.source), plan.variant.settings)])
    with ExitStack() as claims:
        return _search(search, slurm, progress, claims)


def _check_chance(notices: Iterable[Notice]) -> None:
    """Refuse a task on which no search could reach a verdict."""
    for notice in notices:
        if notice.kind == "ignores-seed":
            raise InputError(f"frontier cannot compare policies on a task that does not follow its seeds. {notice}")
        if notice.kind == "one-episode":
            raise InputError(f"frontier has no tail to cut on a task whose episodes are all the same. {notice}")


def _search(search: Search, slurm: Slurm | None, progress: OnProgress, claims: ExitStack) -> Frontier:
    """Run the search, and report on it. Its variants stay claimed between its stages, until `claims` closes."""
    folder, metric = search.folder, search.metric
    notes = list(search.notes)
    trained_names: dict[str, None] = {}

    def carry_on(stages: list[Stage]) -> None:
        plans = [stage.plan for stage in stages]
        for trained in carry_out(folder, plans, slurm and replace(slurm, wait=True), progress):
            notes.extend(_remarks(folder, trained))
        claims.enter_context(claiming(folder, [plan.variant for plan in plans], "searching with"))
        trained_names.update(dict.fromkeys(plan.variant.name for plan in plans))
        notes.extend(_evaluate(search, list(trained_names), progress, only=[plan.variant.name for plan in plans]))
        _check_chance(notice for variant in folder.select(list(trained_names)) for notice in variant.notices)

    course = Course(search, carry_on)
    best, race = course.take(), course.race

    solves, unsolved = search.exact(race.etas)
    solved = [store_exact(folder, plan, progress).variant for _, plan in solves]
    controllers, left_out = search.controllers()
    names = list(dict.fromkeys([*(search.name_of(each.learner) for each in race.candidates), *solved, *controllers]))
    claims.enter_context(claiming(folder, folder.select(names), "searching with"))
    notes += unsolved + left_out + _evaluate(search, names, progress)
    if search.test_args:
        notes += _evaluate(search, names, progress, is_held_out=True)

    found = {name: search.cells(name) for name in names}
    whole = {each: found[search.name_of(each.learner)][each.eta] for each in race.candidates}
    cells = {each: cell.on(race.cells[each].seeds) for each, cell in whole.items()}
    untrained = [cell for name in solved + controllers for cell in found[name].values() if cell.eta in (0, *race.etas)]
    lost = defeats([*whole.values(), *untrained])
    faults, warnings = _diagnosed(search, list(cells.values()), lost)
    dropped = {policy_name(cell.variant, cell.eta) for each, cell in cells.items() if each not in race.judged}
    warnings = [warning for warning in warnings if warning.subject not in dropped]  # the table has their faults

    fresh = confirmation = None
    if best != race.neutral:
        fresh = Pair(*(course.cell(each, is_held_out=True).on(search.fresh) for each in (best, race.neutral)))
        confirmation = confirm(fresh, metric)
    evidence = Evidence([cells[each] for each in race.judged], fresh, metric, search.seeds, faults, search.horizon)
    is_held_out = evaluation_task(folder, cells[best].variant, search.test_args).is_held_out
    sentence = conclude(evidence, confirmation, search.command, is_held_out)

    beside = [cell.on(cells[best].seeds) for cell in untrained]
    table = _table([*cells.values(), *beside], cells[best], metric, is_benefit(confirmation))
    table["fault"] = [*(_fault(cell, cells[race.neutral], faults) for cell in cells.values()), *("" for _ in beside)]
    notes += [*warnings, *beaten(lost, folder.select(names))]
    notes += _better_controllers(search, table, controllers)
    if is_benefit(confirmation):
        notes += _at_end_of_ladder(best, race.beyond(best))
    notes += _record(search, best, race.neutral, progress)
    figures = plot(folder.path, variant=names, metric=metric, **search.figures)
    searches.save(folder, table, sentence, search.measures)
    measures = replace(search.measures, asked=("mean", metric))
    written = write_report(folder, names, measures, search.name_of(race.neutral.learner), answer=sentence)
    return Frontier(course.study(), sentence, table, confirmation, list(dict.fromkeys(notes)), figures, written)


def _evaluate(
    search: Search, names: list[str], progress: OnProgress, only: Sequence[str] = (), is_held_out: bool = False
) -> list[Notice]:
    """Evaluate these variants. All get the same number of episodes, also where one of them already had more."""
    earlier = [search.evaluation(name, is_held_out) for name in names]
    episodes = max([search.episodes, *(evaluation.episodes for evaluation in earlier if evaluation)])
    grid: Options = search.grid | {"episodes": episodes, "env_args": search.test_args if is_held_out else None}
    return robustness(search.folder.path, variant=list(dict.fromkeys(only or names)), progress=progress, **grid).notes


def _record(search: Search, best: Candidate, neutral: Candidate, progress: OnProgress) -> list[Notice]:
    """Record the chosen setting's steps, on the episodes that confirmed it. The page shows them."""
    options = {key: value for key, value in (search.grid | search.figures).items() if key in _RECORDED}
    if best != neutral:
        options |= {"baseline": search.name_of(neutral.learner), "seed": search.fresh, "env_args": search.test_args}
    try:
        variant = search.name_of(best.learner)
        return episodes(search.folder.path, variant=variant, eta=best.eta, progress=progress, **options).notes
    except InputError as error:  # as when every seed diverged. The search's answer still stands.
        return [Notice("no-steps", f"No steps were recorded. {error}")]


def _remarks(folder: Folder, trained: Trained) -> list[Notice]:
    """What `train` says of a stage, less what its log shows. That is read at the end, with all the stages' agents."""
    (variant,) = folder.select(trained.variant)
    log = read_table(folder, "training", [variant]).merge(trained.agents[["eta", "seed"]])
    of_log = training_warnings(variant, log)
    remarks = [warning for warning in trained.warnings if warning not in of_log]
    if trained.diverged:
        fact = f"{counted(len(trained.diverged), 'agent')} of {trained.variant} diverged."
        remarks.append(Notice("diverged", fact, trained.cause))
    return remarks


def _diagnosed(search: Search, cells: Sequence[Cell], lost: Sequence[Defeat]) -> tuple[Faults, list[Notice]]:
    """How these settings failed to learn, and what their training warns of."""
    faults = {
        (defeat.cell.variant.name, defeat.cell.eta): _BEATEN
        for defeat in lost
        if len(defeat.seeds) >= MANY * len(defeat.cell.seeds) and not defeat.rival.variant.is_exact
    }
    warnings = []
    for name, variant in {cell.variant.name: cell.variant for cell in cells}.items():
        log = read_table(search.folder, "training", [variant])
        is_tried = log.eta.isin([cell.eta for cell in cells if cell.variant.name == name])
        diagnosis = Diagnosis(variant, log[is_tried & (log.seed < search.fresh.stop)], search.measures.words)
        faults |= {(name, eta): fault for eta, fault in diagnosis.unlearned(MANY).items()}
        warnings += diagnosis.warnings()
    return faults, warnings


def _better_controllers(search: Search, table: pd.DataFrame, controllers: Sequence[str]) -> list[Notice]:
    values = table[search.metric]
    lower = table.variant[table.variant.isin(controllers) & (values < values[table.chosen].item())]
    figure = search.measures.name_of(search.metric)
    fact = f"on these episodes this controller has a better {figure} than any learned setting."
    return [Notice("controller-ahead", fact, subject=name) for name in lower]


def _at_end_of_ladder(best: Candidate, beyond: float | None) -> list[Notice]:
    if beyond is None:
        return []
    end, further = ("largest", "Larger") if beyond > best.eta else ("smallest", "Smaller")
    fact = f"η = {best.eta:g} is the {end} that was tried."
    return [Notice("end-of-ladder", fact, f"{further} ones, with `rcai train`, may do better.")]


def _fault(cell: Cell, neutral: Cell, faults: Faults) -> str:
    """How a setting failed to learn, if it did. Costs that run away but stay finite do not count as diverged."""
    is_worse = is_worse_everywhere(*in_common(cell, neutral))
    return faults.get((cell.variant.name, cell.eta), _WORSE if is_worse else "")


def _table(cells: list[Cell], best: Cell, metric: str, is_confirmed: bool) -> pd.DataFrame:
    table = summarise(cells)
    table["algo"] = [cell.variant.config.algo for cell in cells]
    table["chosen"] = [cell is best for cell in cells]
    table["confirmed"] = table.chosen & is_confirmed
    figures = [f"{name}{end}" for name in dict.fromkeys(("mean", "cvar", metric)) for end in ("", "_low", "_high")]
    return table[["variant", "algo", "eta", *figures, "seeds", "diverged", "episodes", "chosen", "confirmed"]]
