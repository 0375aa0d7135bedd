"""`frontier`: from a task to the setting that cuts its tail most, confirmed on fresh seeds.

It is a study that grows. Each stage adds variants, which the evaluations so far decide.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from warnings import warn

import pandas as pd

from rcai.declared import Options
from rcai.errors import InputError
from rcai.evaluation.episodes import episodes
from rcai.evaluation.held_out import evaluation_task
from rcai.evaluation.robustness import robustness
from rcai.notices import Notice
from rcai.progress import Countdown, OnProgress, Progress, counted, in_rewards, silent
from rcai.reporting import searches
from rcai.reporting.checks import beaten
from rcai.reporting.plot import plot
from rcai.reporting.report import Report, write_report
from rcai.solving.solve import store_exact
from rcai.stats.comparisons import Pair
from rcai.stats.diagnostics import Diagnosis, mixed_code
from rcai.stats.metrics import TAIL, Measures
from rcai.stats.suboptimal import Defeat, defeats
from rcai.stats.summary import Cell, by_variant, summarise
from rcai.store import files
from rcai.store.batches import BatchStore, read_table
from rcai.store.claims import claiming
from rcai.store.folder import Folder
from rcai.studies.advice import advice
from rcai.studies.answer import MANY, Evidence, Faults, conclude, confirm, is_benefit
from rcai.studies.course import Course, in_words, known_course
from rcai.studies.race import Candidate, in_common, is_worse_everywhere
from rcai.studies.search import METRICS, SEEDS, Search, Stage
from rcai.tasks import DEFAULT
from rcai.training.constant_baseline import store_constant
from rcai.training.slurm import Slurm, submitting
from rcai.training.train import carry_out

_BEATEN = "beaten on their own objective"
_WORSE = "worse than η = 0 in the mean, the tail and the worst episode"


@dataclass(frozen=True)
class Frontier:
    """What `frontier` found. After a dry run only `study` and `measures` are filled."""

    study: str
    """The work as a study file, as far as the folder's results decide it."""
    measures: Measures
    """What it chose by, and in which words to show that."""
    conclusion: str | None = None
    table: pd.DataFrame | None = None
    """What report/frontier.parquet holds."""
    confirmation: pd.DataFrame | None = None
    """The chosen setting against η = 0 on fresh seeds, in rows for the metric and "mean". None if η = 0 was chosen."""
    notes: list[Notice] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    report: Report | None = None
    advice: list[str] = field(default_factory=list)
    """Paragraphs on the best policy that it found, beside the user's best controller and the best constant action."""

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
    options |= {"env": env, "tail": tail, "seeds": seeds, "algo": algo, "episodic": episodic, "episodes": episodes}
    options |= {"metric": metric, "threshold": threshold, "test_args": test_args, "rewards": rewards, "unit": unit}
    with submitting(slurm):
        search = Search(Folder(dir), **options)
        if dry_run:
            course, remarks = known_course(search)
            return Frontier(search.study(course.stages, course.race.etas, remarks), search.measures)
        return carry_out_search(search, slurm, progress)


def _check_chance(notices: Iterable[Notice]) -> None:
    """Refuse a task on which no search could reach a verdict."""
    for notice in notices:
        if notice.kind == "ignores-seed":
            raise InputError(f"frontier cannot compare policies on a task that does not follow its seeds. {notice}")
        if notice.kind == "one-episode":
            raise InputError(f"frontier has no tail to cut on a task whose episodes are all the same. {notice}")


def carry_out_search(search: Search, slurm: Slurm | None, progress: OnProgress) -> Frontier:
    """Train, evaluate and report, as `frontier` does once its request is checked."""
    _check_chance(search.neutral.plan.variant.notices)
    folder, notes = search.folder, list(search.notes)
    progress = countdown = Countdown(in_rewards(progress, search.asked.rewards), 0.0)
    if slurm is None:
        agents, foretold = known_course(search)[0].price()
        countdown(Progress(in_words(agents, foretold), 0.0))
        countdown.seconds = foretold.in_all
    else:
        slurm.check(folder)
    trained_names: dict[str, None] = {}
    claims = ExitStack()  # its variants stay claimed between its stages

    def carry_on(stages: list[Stage]) -> None:
        plans = [stage.plan for stage in stages]
        names = dict.fromkeys(plan.variant.name for plan in plans)
        notes.extend(note for plan in plans for note in plan.notes)
        if slurm is None:
            countdown.seconds = course.price()[1].running
        for trained in carry_out(folder, plans, slurm and replace(slurm, wait=True), progress):
            if trained.diverged:
                notes.append(Notice("diverged", "some of its agents diverged.", trained.cause, trained.variant))
        claims.enter_context(claiming(folder, folder.select(list(names)), "searching with"))
        trained_names.update(names)
        notes.extend(_evaluate(search, list(trained_names), progress, only=list(names)))
        _check_chance(notice for variant in folder.select(list(names)) for notice in variant.notices)

    with claims:
        baselines, left_out = search.controllers()
        if not search.neutral.plan.variant.policy.get("masked"):  # a mask may forbid any one action
            baselines.append(store_constant(folder, search.neutral.plan, search.asked.tail))
        claims.enter_context(claiming(folder, folder.select(baselines), "searching with"))
        _measure_first(search, baselines, progress)

        course = Course(search, carry_on)
        best = course.take()
        solves, unsolved = search.exact(course.race.etas)
        exact = [store_exact(folder, plan, progress).variant for _, plan in solves]
        claims.enter_context(claiming(folder, folder.select([*trained_names, *exact]), "searching with"))
        return _answer(course, best, exact, baselines, [*notes, *unsolved, *left_out], progress)


def _measure_first(search: Search, baselines: list[str], progress: OnProgress) -> None:
    """Before any training, tell what there is to beat, and whether the data can give a verdict."""
    if search.too_little_data:
        warn(search.too_little_data, stacklevel=1)
    if not baselines:
        return
    _check_chance(_evaluate(search, baselines, progress))
    metric, measures = search.asked.metric, search.measures
    for name in baselines:
        mean, risk = (search.cells(name)[0.0].estimate(each).centre for each in ("mean", metric))
        figure = measures.words_for(metric).amount(risk, abs(risk))
        progress(Progress(f"Measured {name}, whose {measures.name_of(metric)} is {figure}", 1.0, mean))
    if search.asked.test_args:
        _evaluate(search, baselines, progress, is_held_out=True)
    cells = [search.cells(name, is_held_out=True)[0.0] for name in baselines]
    thin = [cell.variant.name for cell in cells if cell.lacking == "scenarios" and cell.rests_on_few(metric)]
    if thin and not search.too_little_data:
        fact = (
            f"A few of the {'test' if search.asked.test_args else 'task'}'s {counted(cells[0].scenarios, 'scenario')} "
            f"decide the {measures.name_of(metric)} of {' and '.join(thin)}. So this search may end without a verdict."
        )
        warn(Notice("few-in-the-tail", fact, "Give more scenarios, or a larger --tail."), stacklevel=1)


def _answer(
    course: Course, best: Candidate, exact: list[str], baselines: list[str], notes: list[Notice], progress: OnProgress
) -> Frontier:
    """Judge the winner of a race, and report on it. The `exact` policies and `baselines` stand beside the agents."""
    beside = exact + baselines
    search, race = course.search, course.race
    folder, asked, metric = search.folder, search.asked, search.asked.metric
    names = list(dict.fromkeys([*(search.name_of(each.learner) for each in race.candidates), *beside]))
    notes += _evaluate(search, names, progress)
    if asked.test_args:
        tested = [search.name_of(each.learner) for each in (race.neutral, best)] + baselines
        notes += _evaluate(search, list(dict.fromkeys(tested)), progress, is_held_out=True)

    found = {name: search.cells(name) for name in names}
    whole = {each: found[search.name_of(each.learner)][each.eta] for each in race.candidates}
    cells = {each: cell.on(race.cells[each].seeds) for each, cell in whole.items()}
    untrained = [cell for name in beside for cell in found[name].values() if cell.eta in (0, *race.etas)]
    lost = defeats([*whole.values(), *untrained])
    faults = _faults(search, list(cells.values()), lost)

    fresh = confirmation = None
    if search.too_little_data:  # the lack shows in the cells that would have confirmed it
        fresh = in_common(*(course.cell(each, is_held_out=True) for each in (best, race.neutral)))
    elif best != race.neutral:
        fresh = Pair(*(course.cell(each, is_held_out=True).on(search.fresh) for each in (best, race.neutral)))
        confirmation = confirm(fresh, metric)
    evidence = Evidence([cells[each] for each in race.judged], fresh, metric, asked.seeds, faults, search.task.horizon)
    is_held_out = evaluation_task(folder, cells[best].variant, asked.test_args).is_held_out
    sentence = conclude(evidence, confirmation, search.command, is_held_out)
    is_confirmed = is_benefit(confirmation)

    rows = [*cells.values(), *(cell.on(cells[best].seeds) for cell in untrained)]
    table = _table(rows, cells[best], metric, is_confirmed)
    table["fault"] = [_fault(cell, cells[race.neutral], faults) if cell.variant.is_trained else "" for cell in rows]

    # The table has every setting's fault. Advice is given only on those that the answer rests on.
    at_stake = [race.neutral, best] if is_confirmed or evidence.rests_on_the_winner else race.judged
    notes += _warnings(search, [whole[each] for each in at_stake], lost)
    notes += _at_end_of_ladder(best, race.beyond(best) if is_confirmed else None)
    notes += _record(search, best, race.neutral, progress)
    figures = plot(folder.path, variant=names, metric=metric, **search.figures)
    searches.save(folder, table, sentence, search.measures)
    measures = replace(search.measures, asked=("mean", metric))
    added = [
        name for name, each in folder.variants().items() if each.is_results and each.env == cells[best].variant.env
    ]
    to_use = list(advice(search, best, race.neutral, baselines))
    written = write_report(
        folder, names + added, measures, search.name_of(race.neutral.learner), answer=[sentence, *to_use]
    )
    study, notes = search.study(course.stages, race.etas), list(dict.fromkeys(notes))
    return Frontier(study, search.measures, sentence, table, confirmation, notes, figures, written, to_use)


def _evaluate(
    search: Search, names: list[str], progress: OnProgress, only: Sequence[str] = (), is_held_out: bool = False
) -> list[Notice]:
    """Evaluate these variants. All get the same number of episodes, also where one of them already had more."""
    grid: Options = search.test_grid if is_held_out else search.grid
    earlier = [search.evaluation(name, is_held_out) for name in names]
    grid = grid | {"episodes": max([grid["episodes"], *(each.episodes for each in earlier if each)])}
    notes = robustness(search.folder.path, variant=only or names, progress=progress, **grid).notes
    return [note for note in notes if note.kind != "doubtful-mean"]  # the answer says if that bears on it


def _record(search: Search, best: Candidate, neutral: Candidate, progress: OnProgress) -> list[Notice]:
    """Record the chosen setting's steps, on the episodes that confirmed it. The page shows them."""
    grid = search.grid if best == neutral else search.test_grid
    options: Options = grid | {"episodes": None, "rewards": search.asked.rewards, "unit": search.asked.unit}
    if best != neutral:
        options |= {
            "baseline": search.name_of(neutral.learner),
            "seed": None if search.too_little_data else search.fresh,
        }
    try:
        variant = search.name_of(best.learner)
        return episodes(search.folder.path, variant=variant, eta=best.eta, progress=progress, **options).notes
    except InputError as error:  # as when every seed diverged. The search's answer still stands.
        return [Notice("no-steps", f"No steps were recorded. {error}")]


def _diagnoses(search: Search, cells: Sequence[Cell]) -> Iterator[Diagnosis]:
    """What the training log of each variant shows of these settings, on the seeds of this search."""
    for own in by_variant(cells).values():
        log = read_table(search.folder, "training", [own[0].variant])
        is_tried = log.eta.isin([cell.eta for cell in own]) & (log.seed < search.fresh.stop)
        yield Diagnosis(own[0].variant, log[is_tried], search.measures.words)


def _faults(search: Search, cells: Sequence[Cell], lost: Sequence[Defeat]) -> Faults:
    """How these settings failed to learn."""
    faults = {
        (defeat.cell.variant.name, defeat.cell.eta): _BEATEN
        for defeat in lost
        if len(defeat.seeds) >= MANY * len(defeat.cell.seeds) and not defeat.rival.variant.is_exact
    }
    for diagnosis in _diagnoses(search, cells):
        faults |= {(diagnosis.variant.name, eta): fault for eta, fault in diagnosis.unlearned(MANY).items()}
    return faults


def _warnings(search: Search, cells: Sequence[Cell], lost: Sequence[Defeat]) -> Iterator[Notice]:
    """What the training of these settings warns of, and which of them lost on their own objective."""
    for diagnosis in _diagnoses(search, cells):
        yield from diagnosis.warnings()
        yield from filter(None, [mixed_code(diagnosis.variant, BatchStore(search.folder, diagnosis.variant).all())])
    yield from beaten([defeat for defeat in lost if defeat.cell in cells], search.folder.select(None))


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
    counts = ["seeds", "diverged", "episodes", "scenarios"]
    return table[["variant", "algo", "eta", *figures, *counts, "chosen", "confirmed"]]
