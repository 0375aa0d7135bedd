"""`robustness`: evaluate every agent at every setting, each training seed on episodes of its own."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from rcai.errors import InputError
from rcai.evaluation.behaviour import record_behaviour
from rcai.evaluation.evaluator import Evaluator
from rcai.evaluation.held_out import EvaluationTask, evaluation_task, task_of
from rcai.evaluation.recording import record_worst_scenarios
from rcai.evaluation.rollouts import EPISODES, check_episodes, usual_episodes, variant_evaluator
from rcai.evaluation.scoring import is_reusable, packages, score
from rcai.inputs import distinct
from rcai.limits import COST, SCENARIO, check_signal, parse_limits
from rcai.notices import Notice, kinds
from rcai.progress import OnProgress, Progress, counted, silent
from rcai.reporting.text import notebook
from rcai.reporting.text.tables import evaluation_tables
from rcai.simulation.notes import setting_notes, unnamed_scenarios
from rcai.simulation.protocol import COST_SIGNAL
from rcai.simulation.simulator import PERTURBATIONS, prepare
from rcai.simulation.task import HORIZON, Task
from rcai.stats.formatting import Words
from rcai.stats.summary import cells_of, summarise
from rcai.stats.variants import is_controller, limits_of
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.certificates import attempts
from rcai.store.claims import claiming
from rcai.store.episodes import (
    Evaluation,
    EvaluationProtocol,
    evaluation_path,
    evaluations_of,
    list_evaluations,
    save_evaluation,
)
from rcai.store.folder import Folder, Variant
from rcai.store.steps import worst_steps
from rcai.tasks import built_in

MAX_SETTINGS = 2_500
MAX_ROWS_PER_SETTING = 20_000_000
MAX_ROWS = 1_000_000_000

Setting = dict[str, float]


@dataclass(frozen=True)
class Evaluated:
    """The outcome of `robustness`."""

    summary: pd.DataFrame
    """A row per variant, setting and η, with the columns of `report`'s summary."""
    notes: list[Notice]
    words: Words
    """How to show the summary, which itself always holds costs."""

    def _repr_html_(self) -> str:
        return notebook.html(tables=evaluation_tables(self.summary, self.words), notes=self.notes)


@dataclass(frozen=True)
class _Point:
    """One setting of a variant's grid."""

    setting: Setting
    evaluator: Evaluator
    asked: int
    """The episodes that were asked for, or the usual number."""
    episodes: int
    """Those, or as many as the earlier evaluation has if that is more."""
    earlier: list[Evaluation]
    """The evaluations that played the same episodes."""


@dataclass(frozen=True)
class _Work:
    """All that `robustness` is to do for one variant."""

    store: BatchStore
    agents: tuple[Agent, ...]
    target: EvaluationTask
    protocol: EvaluationProtocol
    points: list[_Point]


def robustness(
    dir: files.StrPath = "results",
    *,
    lengths: Iterable[float] | None = None,
    vary: Mapping[str, Iterable[float]] | None = None,
    episodes: int | None = None,
    eval_seed: int = 0,
    deterministic: bool = False,
    variant: str | Sequence[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    signal: str | Sequence[str] | None = None,
    rewards: bool = False,
    unit: str = "",
    progress: OnProgress = silent,
) -> Evaluated:
    """Evaluate every agent under changed conditions, without retraining, and store the episodes in robustness.parquet.

    Rows that the folder has are not computed again, and a setting never loses episodes.
    For a task of your own, this runs the copy of its code in the folder.

    Args:
        dir: The results folder.
        lengths: The pendulum's lengths. If nothing is varied, it gets the paper's 1, 1.25 and 1.5.
        vary: The values of a parameter of the task, or of action_noise, obs_noise or action_delay. Several make a grid.
        episodes: How many episodes each agent plays at each setting. By default 1,000, or fewer on a Gym task.
            Where the task names scenarios, the default is a whole number of passes through them.
        eval_seed: The seed of the episodes' starts and noise.
        deterministic: Take each policy's most likely action, and do not sample.
        variant: Only these variants. By default, all.
        env_args: Build the task with these arguments, as for held-out data.
        signal: Also store the sums of these numbers in a step's info, named as info.KEY. Those that a limit names,
            and info.cost, are always stored.
        rewards: Show rewards, which are minus the costs. The tables always hold costs.
        unit: The unit of a cost, such as EUR, to show beside the numbers.
        progress: A function that is told how far the work has come.
    """
    words = Words(rewards, unit)
    check_episodes(EPISODES if episodes is None else episodes, eval_seed)
    signals = [check_signal(name) for name in ([signal] if isinstance(signal, str) else signal or ())]
    folder = Folder.open(dir)
    selected = folder.select(variant)
    if not (variants := [each for each in selected if not each.is_results]):
        kept = Notice("results-kept", "Nothing was played: results from elsewhere stay as `rcai add` stored them.")
        return Evaluated(summarise(cells_of(list_evaluations(folder, selected))), [kept], words)
    stores = {each.name: BatchStore(folder, each) for each in variants}
    seeds = {env: _trained_seeds(folder, env) for env in {each.env for each in variants if not each.is_trained}}
    agents = {name: _to_evaluate(store, seeds) for name, store in stores.items()}
    notes = [
        _unfinished(store)
        for name, store in stores.items()
        if not agents[name] or not all(batch.finished for batch in store.all())
    ]
    targets = {name: evaluation_task(folder, store.variant, env_args) for name, store in stores.items() if agents[name]}
    if not targets:
        raise InputError(f"No agent in {folder.path} has finished. Repeat `rcai train`, which continues them.")
    tasks = {name: target.task for name, target in targets.items()}
    usual = max(map(usual_episodes, tasks.values()))
    grids = plan_grids(tasks, {name: len(agents[name]) for name in tasks}, lengths, vary, episodes or usual)
    notes += [
        Notice("left-out", f"{name} is left out: its task lacks a varied parameter.")
        for name in tasks
        if name not in grids
    ]

    works = []
    limited = _limited_signals(folder)
    for name, grid in grids.items():
        store, target = _with_findings(stores[name]), targets[name]
        protocol = target.protocol(eval_seed, deterministic)
        stored = _signals(store.variant, target.task, signals, limited[store.variant.task_key])
        points = _points(store, target.task, grid, protocol, episodes, len(agents[name]), stored)
        notes += [*store.variant.notices, *target.notes, *_notes(store.variant, target.task, points)]
        works.append(_Work(store, agents[name], target, protocol, points))

    folder.create()
    written = []
    with claiming(folder, [work.store.variant for work in works], "evaluating"):
        for work in works:
            with folder.locked():
                folder.register(work.store.variant)
            work.target.keep(folder, work.store.variant)
            written += _evaluate(work, progress, notes)
    cells = cells_of(written)
    notes += [_doubtful_mean(cell.lacking) for cell in cells if cell.rests_on_few("mean")]
    return Evaluated(summarise(cells), list(dict.fromkeys(notes)), words)


def _doubtful_mean(lacking: str) -> Notice:
    cure = "Evaluate on more data." if lacking == "scenarios" else "Raise --episodes."
    return Notice("doubtful-mean", f"A mean marked † rests on too few {lacking}, so its interval is unreliable.", cure)


def _unfinished(store: BatchStore) -> Notice:
    can_resume = all(batch.can_resume for batch in store.all())
    cure = "Repeat its `rcai train` to finish them." if can_resume else "They cannot resume under this release."
    return Notice("unfinished", f"{store.variant.name} has unfinished agents, which are left out.", cure)


def _with_findings(store: BatchStore) -> BatchStore:
    """The variant, with what its record lacks of its task: further parameters, and what is wrong with it."""
    variant = store.variant
    task = task_of(variant, store.folder.source(variant))
    notices = list(variant.notices)
    if variant.is_trained and not variant.policy.get("masked") and task.reading.masks and task.info.has_mask:
        fact = f"It was trained without the action mask of {task.name}, and does not obey it."
        notices.append(Notice("ignores-mask", fact, "Train it again under another --name.", variant.name))
    parameters = task.parameters | variant.parameters
    return BatchStore(store.folder, replace(variant, parameters=parameters, notices=tuple(dict.fromkeys(notices))))


def _limited_signals(folder: Folder) -> dict[str, set[str]]:
    """For each task, the signals that any limit names, so that every policy can be held to every limit."""
    certified = attempts(folder)
    found: dict[str, set[str]] = {}
    for variant in folder.variants().values():
        asked = [text for attempt in certified if attempt.variant == variant.name for text in attempt.limits]
        limits = (*limits_of(variant), *parse_limits(asked))
        found.setdefault(variant.task_key, set()).update(limit.signal for limit in limits)
    return found


def _signals(variant: Variant, task: Task, asked: Sequence[str], limited: set[str]) -> set[str]:
    """The signals to store beside the cost. A controller in Python may be slow, so it stores all at once."""
    reported = set(task.info.signals)
    usual = reported if task.is_gym and variant.config.controller else reported & {COST_SIGNAL, *limited}
    names = {*asked, *(limit.signal for limit in limits_of(variant)), *usual} - {COST}
    task.check_signals(sorted(names))
    return names


def _trained_seeds(folder: Folder, env: str) -> set[int]:
    """The seeds that any variant has trained on this task. With other arguments, it may still meet the same data."""
    trained = [variant for variant in folder.variants().values() if variant.is_trained and variant.env == env]
    return {seed for variant in trained for _, seed in BatchStore(folder, variant).ended()}


def _to_evaluate(store: BatchStore, trained_seeds: Mapping[str, set[int]]) -> tuple[Agent, ...]:
    """A policy that was not trained meets the episodes of every seed that was, so that it can be paired with each."""
    if store.variant.is_trained:
        return store.ended()
    seeds = sorted(trained_seeds[store.variant.env]) or [0]
    return tuple((eta, seed) for eta, _ in store.ended() for seed in seeds)


def _points(
    store: BatchStore,
    task: Task,
    grid: Sequence[Setting],
    protocol: EvaluationProtocol,
    episodes: int | None,
    agents: int,
    signals: set[str],
) -> list[_Point]:
    """What to play at each setting. Making the evaluators refuses what cannot be played, before anything is written."""
    existing = {evaluation.path: evaluation for evaluation in evaluations_of(store)}
    alike = [protocol]
    if is_controller(store.variant):  # it acts the same either way
        alike.append(protocol._replace(deterministic=not protocol.deterministic))
    points = []
    for setting in grid:
        found = [existing.get(evaluation_path(store.folder, store.variant, each, setting)) for each in alike]
        replaced = found[0]
        stored = signals.union(replaced.recorded if replaced else ()) - {SCENARIO}
        evaluator = variant_evaluator(store, task, setting, protocol.deterministic, tuple(sorted(stored)))
        asked = episodes or usual_episodes(evaluator.rollout.simulator.task, evaluator.passes)
        count = max(asked, replaced.episodes if replaced else 0)
        if replaced and not replaced.is_repeatable and evaluator.passes and episodes is None:
            count = evaluator.passes.whole(count)
        points.append(_Point(setting, evaluator, asked, count, [each for each in found if each]))
    if (most := max(point.episodes for point in points)) * agents > MAX_ROWS_PER_SETTING:
        raise InputError(
            f"{store.variant.name} has {most:,} episodes an agent, and as many for all its {agents:,} agents are over "
            f"the limit of {MAX_ROWS_PER_SETTING:,} rows at one setting. Use another --eval-seed."
        )
    return points


def _notes(variant: Variant, task: Task, points: Sequence[_Point]) -> list[Notice]:
    notes = [note for point in points for note in setting_notes(task, point.setting)]
    if larger := [point.episodes for point in points if point.episodes > point.asked]:
        fact = (
            f"{variant.name} already had more episodes at {counted(len(larger), 'setting')}. "
            f"It keeps up to {max(larger):,} an agent there, and not {points[0].asked:,}."
        )
        notes.append(Notice("more-episodes", fact, "For a smaller evaluation, use another --eval-seed."))
    expected = int(variant.parameters[HORIZON])
    horizons = sorted({point.evaluator.rollout.simulator.task.horizon for point in points} - {expected})
    if horizons and "time" in variant.policy.get("needs", ()):
        fact = (
            f"{variant.name} acts on the time, and expects episodes of {expected} steps. "
            f"It is not told that they now last {' or '.join(map(str, horizons))}."
        )
        notes.append(Notice("other-horizon", fact))
    return notes


def _partial_pass(point: _Point) -> list[Notice]:
    """A notice if the episodes are too few to meet every scenario."""
    passes = point.evaluator.passes
    if passes is None or point.episodes >= len(passes.names):
        return []
    fact = f"Only {point.episodes:,} of the task's {len(passes.names):,} scenarios were played."
    return [Notice("partial-pass", fact, f"Evaluate with --episodes {len(passes.names)}.")]


def _evaluate(work: _Work, progress: OnProgress, notices: list[Notice]) -> list[Evaluation]:
    """Evaluate and store one variant's share. `notices` gains what playing finds wrong with its task."""
    store, agents, task, points = work.store, work.agents, work.target.task, work.points
    folder, variant, eval_seed = store.folder, store.variant, work.protocol.eval_seed
    title = f"Evaluating {counted(len(agents), 'agent')} of {variant.name} at {counted(len(points), 'setting')}"
    nominal = dict(task.parameters.items() - variant.parameters.items()) if work.protocol.env_args else {}
    nominal |= {name: task.value_of(name) for name in points[0].setting if name not in variant.parameters}

    def tell(settings_done: int, share: float) -> None:
        progress(Progress(title, (settings_done + share) / len(points)))

    written = []
    for i, point in enumerate(points):
        tell(i, 0.0)
        earlier = [each for each in point.earlier if is_reusable(each, point.evaluator, point.episodes)]
        rows, is_new = score(point.evaluator, store, agents, eval_seed, point.episodes, earlier, partial(tell, i))
        found = point.evaluator.notices
        repeats = work.target.reads_data and SCENARIO not in rows
        if repeats and all(notice.kind != "unnamed-scenarios" for notice in variant.notices):
            found.append(unnamed_scenarios(variant.env))
        if found:
            folder.add_notices(variant.name, found)
            notices += found

        costs = rows.pop(COST)
        about: dict[str, Any] = {"packages": packages(), "recorded": rows, "repeats": repeats, "nominal": nominal}
        about["own_episodes"] = "ignores-seed" not in kinds(found) and all(each.own_episodes for each in earlier)
        about["notices"] = (work.target.doubts if work.protocol.env_args else []) + _partial_pass(point)
        written.append(save_evaluation(folder, variant, work.protocol, point.setting, agents, costs, **about))
        if is_new or worst_steps(written[-1]) is None:
            record_worst_scenarios(store, task, written[-1])
    record_behaviour(store, task, work.protocol)
    progress(Progress(title, 1.0))
    return written


def plan_grids(
    tasks: Mapping[str, Task],
    agents: Mapping[str, int],
    lengths: Iterable[float] | None,
    vary: Mapping[str, Iterable[float]] | None,
    episodes: int,
) -> dict[str, list[Setting]]:
    """The checked settings of each variant whose task has all the varied parameters."""
    given = [*([] if lengths is None else [("length", lengths)]), *(vary or {}).items()]
    axes = [(name, distinct(name, values)) for name, values in given]
    if (size := math.prod(len(values) for _, values in axes)) > MAX_SETTINGS:
        raise InputError(f"That grid has {size:,} settings, over the limit of {MAX_SETTINGS:,}. Use fewer values.")
    grids, refusals = {}, []
    for variant, task in tasks.items():
        usual = known.varied if (known := built_in(task.name)) else {}
        grid_axes = axes or [(name, tuple(values)) for name, values in usual.items()]
        try:
            names = [task.canonical(name, also=PERTURBATIONS) for name, _ in grid_axes]
        except InputError as error:
            refusals.append(error)
            continue
        if len(set(names)) < len(names):
            raise InputError(f"{max(names, key=names.count)} is varied twice. Give its values in one place.")
        grids[variant] = [
            dict(zip(names, point, strict=True)) for point in itertools.product(*(v for _, v in grid_axes))
        ]
    if not grids:
        raise refusals[0]

    rows = {variant: agents[variant] * episodes for variant in grids}
    total = sum(rows[variant] * len(grid) for variant, grid in grids.items())
    if max(rows.values()) > MAX_ROWS_PER_SETTING or total > MAX_ROWS:
        raise InputError(
            f"That is {total:,} rows, and {max(rows.values()):,} for one variant at one setting; the limits are "
            f"{MAX_ROWS:,} and {MAX_ROWS_PER_SETTING:,}. Lower --episodes, or use fewer settings."
        )
    for variant, grid in grids.items():
        for setting in grid:
            prepare(tasks[variant], setting)
    return grids
