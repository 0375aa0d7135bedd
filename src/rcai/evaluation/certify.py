"""`certify`: choose one policy, and bound its risk on episodes that played no part in making or choosing it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rcai
from rcai.errors import InputError, exactly
from rcai.evaluation.evaluator import Evaluator, Sums
from rcai.evaluation.held_out import EvaluationTask, changed_since, evaluation_task
from rcai.evaluation.robustness import MAX_ROWS
from rcai.evaluation.rollouts import MAX_EPISODES, check_episodes, jobs_of, variant_evaluator
from rcai.evaluation.scenarios import Passes
from rcai.limits import CONFIDENCE, COST, FORMS, SCENARIO, Limit, parse_limits, signals_in
from rcai.notices import Notice
from rcai.progress import OnProgress, Progress, counted, silent
from rcai.reporting.text import notebook
from rcai.reporting.text.certificates import Trial, attempts_table, conclusion
from rcai.simulation.task import HORIZON
from rcai.simulation.tracing import IGNORES_SEED, ONE_EPISODE
from rcai.stats.bounds import Bound, bound_of
from rcai.stats.formatting import Words
from rcai.stats.names import labelled
from rcai.stats.variants import limits_of, task_of
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.certificates import Attempt, attempts, save_attempt
from rcai.store.claims import claiming
from rcai.store.folder import Folder, Variant

# These stand in for training seeds. No real one is this large, so no other command meets their episodes.
_CERTIFYING = 2**32 - 1
_CHOOSING = 2**32 - 2
_SAFE_CLEARANCE = 2.0
"""A policy that is this many margins inside its limits is likely to pass on other episodes too."""
_NAME_SCENARIOS = 'Have its step return info["scenario"], which names the piece of data that the episode replays.'


@dataclass(frozen=True)
class Certificate:
    """The outcome of `certify`, whether or not it certified the policy.

    Attributes:
        holds: Whether every limit is certified.
        bounds: An upper bound for each limit, in their order. One that is withheld is infinite.
        conclusion: The sentence to quote.
        estimates: What the episodes gave for each limit, without a margin.
        attempts: All those in the folder, the oldest first, and this one last.
        notes: What a reader should know before trusting it.
        path: The file that records this attempt.
    """

    holds: bool
    bounds: list[float]
    conclusion: str
    variant: str
    eta: float
    seed: int
    estimates: list[float]
    attempts: list[Attempt]
    notes: list[Notice]
    path: Path

    def _repr_html_(self) -> str:
        names = {attempt.fingerprint: attempt.variant for attempt in self.attempts}
        return notebook.html([self.conclusion], [], [attempts_table(self.attempts, names, "Attempts")], self.notes)


class _Candidate(NamedTuple):
    store: BatchStore
    agent: Agent


class _Sample(NamedTuple):
    """The episodes on which a certificate rests."""

    played: int
    sums: Sums
    """The results of the independent episodes among them."""
    notices: list[Notice]
    """What playing them found wrong with the task."""


@dataclass(frozen=True)
class _Question:
    """What the user asks to have certified."""

    limits: tuple[Limit, ...]
    confidence: float
    episodes: int
    is_default: bool
    """Whether rcai chose that number of episodes."""
    eval_seed: int

    def episodes_for(self, evaluator: Evaluator) -> int:
        """A scenario counts only once, so one pass is enough."""
        return len(evaluator.passes.names) if self.is_default and evaluator.passes else self.episodes

    def bounds(self, sums: Sums) -> list[Bound]:
        """A bound for each limit. The limits share the chance of a mistake equally (Bonferroni)."""
        level = (1 - self.confidence) / len(self.limits)
        return [bound_of(limit, sums[limit.signal], level) for limit in self.limits]


def certify(
    dir: files.StrPath = "results",
    limit: str | Iterable[str] | None = None,
    *,
    variant: str | Sequence[str] | None = None,
    confidence: float = CONFIDENCE,
    episodes: int | None = None,
    eval_seed: int = 0,
    test_args: Mapping[str, Any] | None = None,
    rewards: bool = False,
    unit: str = "",
    progress: OnProgress = silent,
) -> Certificate:
    """Bound what each `limit` measures for one policy's deterministic actions, and keep the outcome in the folder.

    Args:
        dir: The results folder.
        limit: What must hold, such as "chance(cost > 500) <= 0.01". By default, the limits that the agents were
            trained under.
        variant: Choose the policy among these variants, or name a controller. By default, all the trained ones.
        confidence: The confidence that all the bounds hold together.
        episodes: How many episodes to play. By default each scenario once; or, where the task names none, at least
            3,000, and more for a small chance.
        eval_seed: The seed of the episodes' starts and noise.
        test_args: Certify on the task built with these arguments, as for held-out data.
        rewards: Show rewards, which are minus the costs. The tables always hold costs.
        unit: The unit of a cost, such as EUR, to show beside the numbers.
        progress: A function that is told how far the work has come.
    """
    words = Words(rewards, unit)
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.95; not {exactly(confidence)}.")
    limits = parse_limits(() if limit is None else limit)
    check_episodes(1 if episodes is None else episodes, eval_seed)
    folder = Folder.open(dir)
    attempts(folder)  # refuse a damaged record before any work

    stores = _stores(folder, variant)
    limits = limits or _trained_limits([store.variant for store in stores])
    planned = [store.variant.config.certifying for store in stores]
    usual = min(MAX_EPISODES, max(*planned, *(limit.usual_episodes for limit in limits)))
    question = _Question(limits, float(confidence), int(episodes or usual), episodes is None, int(eval_seed))
    candidates = [_Candidate(store, agent) for store in stores for agent in _with_a_policy(store)]
    if len(candidates) * question.episodes > MAX_ROWS:
        raise InputError(
            f"{len(candidates):,} agents of {question.episodes:,} episodes are over the limit of {MAX_ROWS:,} in all. "
            "Name a --variant, or lower --episodes."
        )
    for_choosing = {store: _evaluator(store, evaluation_task(folder, store.variant), question) for store in stores}
    test_tasks = {store: _test_task(store, test_args) for store in stores}
    for_testing = {store: _evaluator(store, test_tasks[store], question) for store in stores}

    folder.create()
    with claiming(folder, [store.variant for store in stores], "certifying"):
        chosen = candidates[0] if len(candidates) == 1 else _choose(candidates, for_choosing, question, progress)
        name = chosen.store.variant.name
        target = test_tasks[chosen.store]
        progress(Progress(f"Certifying {name}", 0.0))
        sample = _fresh_sample(chosen, for_testing[chosen.store], question)
        progress(Progress(f"Certifying {name}", 1.0))

        _keep_new(chosen.store, sample.notices)
        target.keep(folder, chosen.store.variant)
        trial = _trial(folder, chosen, target, question, sample)
        bounds = question.bounds(sample.sums)
        if trial.obstacle:
            bounds = [Bound(bound.limit, bound.estimate, math.inf, "no sample") for bound in bounds]
        with folder.locked("certificates"):
            earlier = attempts(folder)
            sentence = conclusion(trial, bounds, question.confidence, len(earlier), words)
            attempt = _attempt(trial, question, bounds, sentence, sample.played, len(candidates))
            path = save_attempt(folder, attempt)

    return Certificate(
        holds=attempt.holds,
        bounds=[bound.upper for bound in bounds],
        conclusion=sentence,
        variant=name,
        eta=trial.eta,
        seed=trial.seed,
        estimates=[bound.estimate for bound in bounds],
        attempts=[*earlier, attempt],
        notes=list(dict.fromkeys([*trial.notices, *target.notes, *_advice(trial, for_testing[chosen.store].passes)])),
        path=path,
    )


def _stores(folder: Folder, names: str | Sequence[str] | None) -> list[BatchStore]:
    """The agents of the variants to choose from. They must share their task, or a limit would not mean one thing."""
    variants = folder.acting(names)
    if not names:
        variants = [variant for variant in variants if variant.is_trained] or variants
    stores = [store for variant in variants if _with_a_policy(store := BatchStore(folder, variant))]
    if not stores:
        raise InputError(f"No such agent in {folder.path} has finished with a policy. `rcai status` says why.")
    held = [store.variant for store in stores]
    tasks = {(task_of(each), each.parameters.get(HORIZON), files.digest(each.settings["env_params"])) for each in held}
    if len(tasks) > 1:
        listed = ", ".join(each.name for each in held)
        raise InputError(f"These variants differ in their task or its parameters: {listed}. Choose with --variant.")
    return stores


def _with_a_policy(store: BatchStore) -> list[Agent]:
    """The agents that have finished without diverging."""
    return sorted(agent for agent, status in store.statuses().items() if status == "done")


def _trained_limits(variants: Sequence[Variant]) -> tuple[Limit, ...]:
    """The limits that these variants were trained under, if they agree."""
    found = {limits_of(variant) for variant in variants} - {()}
    if len(found) != 1:
        raise InputError(f"Give a --limit in quotes, like one of these: {FORMS}.")
    return found.pop()


def _test_task(store: BatchStore, test_args: Mapping[str, Any] | None) -> EvaluationTask:
    """The variant's task, built with any `test_args`."""
    target = evaluation_task(store.folder, store.variant, test_args)
    if test_args and target.reads_data and not target.task.info.names_scenario:
        raise InputError(
            f"{target.task.name} reads a data file and names no scenarios. Its episodes may replay a few days many "
            f"times, so rcai cannot count the evidence that --test-arg gives for other data. {_NAME_SCENARIOS}"
        )
    return target


def _evaluator(store: BatchStore, target: EvaluationTask, question: _Question) -> Evaluator:
    """The evaluator of a variant's deterministic actions. What can be refused is refused here, before any attempt."""
    signals = signals_in(question.limits)
    target.task.check_signals(signals)
    return variant_evaluator(store, target.task, {}, deterministic=True, signals=signals)


def _independent(sums: Sums) -> Sums:
    """The episodes that count as independent: all of them, or the first of each scenario."""
    kept = np.unique(sums[SCENARIO], return_index=True)[1] if SCENARIO in sums else slice(None)
    return {name: values[kept] for name, values in sums.items()}


def _choose(
    candidates: Sequence[_Candidate],
    evaluators: Mapping[BatchStore, Evaluator],
    question: _Question,
    progress: OnProgress,
) -> _Candidate:
    """Of those that are safely inside all limits, the one with the least mean cost; or else the likeliest to pass."""
    title = f"Choosing among {counted(len(candidates), 'agent')}"
    ranks: dict[_Candidate, tuple[float, ...]] = {}
    for store, evaluator in evaluators.items():
        progress(Progress(title, len(ranks) / len(candidates)))
        jobs = jobs_of(store, _with_a_policy(store), question.eval_seed, _CHOOSING)
        for wave in evaluator.sums(jobs, question.episodes_for(evaluator)):
            ranks |= {_Candidate(store, agent): _rank(_independent(sums), question) for agent, sums in wave.items()}
            progress(Progress(title, len(ranks) / len(candidates)))
        _keep_new(store, evaluator.notices)
    return min(ranks, key=ranks.__getitem__)


def _rank(sums: Sums, question: _Question) -> tuple[float, ...]:
    """A candidate's place, by its clearance from the limits, its excess over them, and its mean cost."""
    bounds = question.bounds(sums)
    clearance = min(_SAFE_CLEARANCE, *(bound.clearance for bound in bounds))
    excess = sum(max(0.0, bound.estimate - bound.limit.bound) for bound in bounds)
    cost = sums[COST].mean()
    return (-clearance, excess, cost) if np.isfinite([excess, cost]).all() else (math.inf,) * 3


def _fresh_sample(chosen: _Candidate, evaluator: Evaluator, question: _Question) -> _Sample:
    """Play the certifying episodes."""
    (job,) = jobs_of(chosen.store, [chosen.agent], question.eval_seed, _CERTIFYING)
    played = question.episodes_for(evaluator)
    sums = _independent(evaluator.sums_of(job, played, in_turn=True))
    return _Sample(played, sums, evaluator.doubts(sums[COST]))


def _keep_new(store: BatchStore, notices: Iterable[Notice]) -> None:
    """Store with the variant each of these notices whose kind it does not have yet."""
    known = {notice.kind for notice in store.variant.notices}
    store.folder.add_notices(store.variant.name, [notice for notice in notices if notice.kind not in known])


def _trial(folder: Folder, chosen: _Candidate, target: EvaluationTask, question: _Question, sample: _Sample) -> Trial:
    """What the certificate is about, with all that is known against it."""
    (variant,) = (each for each in labelled(folder.select(None)) if each.name == chosen.store.variant.name)
    # A task that has once ignored its seed may hide that in the next sample. Equal episodes show in every sample.
    obstacles = [each for each in variant.notices if each.kind == IGNORES_SEED]
    obstacles += [each for each in sample.notices if each.kind in (IGNORES_SEED, ONE_EPISODE)]
    eta, seed = chosen.agent
    return Trial(
        variant=variant,
        eta=eta,
        seed=seed,
        fingerprint=chosen.store.ended_agents().fingerprints[chosen.agent],
        way=target.protocol(question.eval_seed, deterministic=True),
        counted=len(sample.sums[COST]),
        by_scenario=SCENARIO in sample.sums,
        is_held_out=target.is_held_out,
        reads_data=target.reads_data,
        changed_files=tuple(changed_since(folder, variant)),
        notices=(*variant.notices, *target.doubts),
        obstacle=obstacles[0] if obstacles else None,
    )


def _advice(trial: Trial, passes: Passes | None) -> Iterator[Notice]:
    """How to get a certificate that covers more."""
    if trial.changed_files:
        fact = f"{', '.join(trial.changed_files)} changed after rcai copied it. The certificate covers the copy alone."
        yield Notice("edited-since", fact, "To certify the new version, train or add it again.")
    if trial.by_scenario and not trial.way.env_args:
        fact = "These are the scenarios that the policy was made with, so the certificate says nothing of other data."
        yield Notice("training-scenarios", fact, "To certify it on other data, give --test-arg NAME=VALUE.")
    if trial.reads_data and not trial.by_scenario:
        fact = f"{trial.variant.env} reads a data file and names no scenarios, so this is about that data alone."
        yield Notice("unnamed-scenarios", fact, _NAME_SCENARIOS)
    if passes and trial.counted < len(passes.names):
        fact = f"The episodes met {trial.counted:,} of the task's {counted(len(passes.names), 'scenario')}."
        yield Notice("scenarios-missed", fact, "Leave --episodes out to meet each one.")


def _attempt(
    trial: Trial, question: _Question, bounds: Sequence[Bound], sentence: str, played: int, candidates: int
) -> Attempt:
    def finite(value: float) -> float | None:
        return value if math.isfinite(value) else None

    return Attempt(
        made=datetime.now(UTC).isoformat(timespec="microseconds"),
        variant=trial.variant.name,
        eta=trial.eta,
        seed=trial.seed,
        fingerprint=trial.fingerprint,
        limits=[str(limit) for limit in question.limits],
        estimates=[finite(bound.estimate) for bound in bounds],
        bounds=[finite(bound.upper) for bound in bounds],
        holds=all(bound.holds for bound in bounds),
        conclusion=sentence,
        confidence=question.confidence,
        episodes=played,
        scenarios=trial.counted if trial.by_scenario else 0,
        eval_seed=question.eval_seed,
        test_args=trial.way.arguments,
        test_hash=trial.way.env_hash,
        candidates=candidates,
        packages={"rcai": rcai.__version__, "jax": version("jax")},
        held_out=trial.is_held_out,
        notices=[notice.record() for notice in trial.notices],
    )
