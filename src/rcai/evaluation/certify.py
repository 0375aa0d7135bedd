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
from rcai.analysis.bounds import Bound, bound_of
from rcai.analysis.likeness import task_of
from rcai.analysis.limited import limits_of
from rcai.analysis.names import labelled
from rcai.analysis.words import Words
from rcai.compat.upgrade import upgrade
from rcai.envs.check import check_signals
from rcai.envs.simulator import prepare
from rcai.errors import InputError, exactly
from rcai.evaluation.costs import Sums, agent_costs, rollout_of
from rcai.evaluation.held_out import Arena, arena_of
from rcai.evaluation.repeats import episodes_repeat
from rcai.evaluation.robustness import MAX_ROWS
from rcai.evaluation.rollouts import MAX_EPISODES, check_episodes
from rcai.limits import CONFIDENCE, COST, FORMS, SCENARIO, Limit, parse_limits, signals_in
from rcai.progress import OnProgress, Progress, counted, silent
from rcai.render import notebook
from rcai.render.certificates import Trial, attempts_table, conclusion
from rcai.render.data_notes import unnamed_scenarios
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.certificates import Attempt, attempts, save_attempt
from rcai.store.claims import claiming
from rcai.store.episodes import Way
from rcai.store.folder import Folder, Variant

# No training seed is this large, so no other command meets the certifying episodes.
_CERTIFYING = 2**32 - 1
_CHOOSING = 2**32 - 2
_SAFE_CLEARANCE = 2.0
"""A policy that is this many margins inside its limits is likely to pass on other episodes too."""
_DRAWS_PER_SCENARIO = 12


@dataclass(frozen=True)
class Certificate:
    holds: bool
    bounds: list[float]
    """An upper bound for each limit, in their order. One that is withheld is infinite."""
    conclusion: str
    variant: str
    eta: float
    seed: int
    estimates: list[float]
    attempts: list[Attempt]
    """All those in the folder, the oldest first, and this one last."""
    notes: list[str]
    path: Path

    def _repr_html_(self) -> str:
        names = {attempt.fingerprint: attempt.variant for attempt in self.attempts}
        return notebook.html([self.conclusion], [], [attempts_table(self.attempts, names, "Attempts")], self.notes)


class _Candidate(NamedTuple):
    store: BatchStore
    agent: Agent


@dataclass(frozen=True)
class _Question:
    limits: tuple[Limit, ...]
    confidence: float
    episodes: int
    eval_seed: int

    @property
    def signals(self) -> tuple[str, ...]:
        return signals_in(self.limits)

    def run(
        self, store: BatchStore, agents: Sequence[Agent], arena: Arena, episodes: int, purpose: int
    ) -> Iterator[tuple[Agent, Sums]]:
        """Each agent's independent episodes: all of them, or the first of each scenario."""
        way = Way(self.eval_seed, deterministic=True)
        for wave in agent_costs(store, agents, arena.task, {}, way, episodes, self.signals, purpose):
            for agent, sums in wave.items():
                kept = np.unique(sums[SCENARIO], return_index=True)[1] if SCENARIO in sums else slice(None)
                yield agent, {name: values[kept] for name, values in sums.items()}

    def bounds(self, sums: Sums) -> list[Bound]:
        """The limits share the chance of a mistake equally (Bonferroni)."""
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

    The policy is chosen among the agents of `variant`, by default of all trained ones. The limits default to those
    that they were trained under. With `test_args` it is tried on the task built with those, as on held-out data.
    """
    words = Words(rewards, unit)
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.95; not {exactly(confidence)}.")
    limits = parse_limits(() if limit is None else limit)
    check_episodes(1 if episodes is None else episodes, eval_seed)
    folder = Folder.open(dir)
    attempts(folder)  # refuse a damaged record before any work
    stores = _stores(folder, variant)
    limits = limits or _own_limits([store.variant for store in stores])
    planned = [store.variant.settings.get("certifying", 0) for store in stores]
    usual = min(MAX_EPISODES, max(*planned, *(limit.usual_episodes for limit in limits)))
    question = _Question(limits, float(confidence), int(episodes or usual), int(eval_seed))
    candidates = [_Candidate(store, agent) for store in stores for agent in _with_a_policy(store)]
    if len(candidates) * question.episodes > MAX_ROWS:
        raise InputError(
            f"{len(candidates):,} agents of {question.episodes:,} episodes are over the limit of {MAX_ROWS:,} in all. "
            "Name a --variant, or lower --episodes."
        )
    own = {store.variant.name: _checked(store, None, question) for store in stores}
    tested = {store.variant.name: _checked(store, test_args, question) for store in stores}

    upgrade(folder)
    with claiming(folder, [store.variant for store in stores], "certifying"):
        store, agent = candidates[0] if len(candidates) == 1 else _choose(candidates, own, question, progress)
        arena = tested[store.variant.name]
        progress(Progress(title := f"Certifying {store.variant.name}", 0.0))
        drawn, sums = _fresh_episodes(store, agent, arena, question, may_draw_more=episodes is None)
        repeats = episodes_repeat(store, [agent], arena)
        progress(Progress(title, 1.0))

        way = arena.way(question.eval_seed, deterministic=True)
        fingerprint = store.owners().fingerprints[agent]
        (named,) = (each for each in labelled(folder.select(None)) if each.name == store.variant.name)
        trial = Trial(named, *agent, fingerprint, way, len(sums[COST]), SCENARIO in sums)
        bounds = question.bounds(sums)
        arena.keep(folder, store.variant)
        with folder.locked("certificates"):
            earlier = attempts(folder)
            sentence = conclusion(trial, bounds, question.confidence, len(earlier), words)
            attempt = _attempt(trial, question, bounds, sentence, drawn, len(candidates))
            path = save_attempt(folder, attempt)

    notes = [*arena.notes, *map(str, unnamed_scenarios([store.variant.env] if repeats else [])), *_notes(trial, drawn)]
    uppers, estimates = [bound.upper for bound in bounds], [bound.estimate for bound in bounds]
    return Certificate(
        attempt.holds, uppers, sentence, store.variant.name, *agent, estimates, [*earlier, attempt], notes, path
    )


def _stores(folder: Folder, names: str | Sequence[str] | None) -> list[BatchStore]:
    """Of the variants to choose from. They must share their task, or a limit would not mean one thing."""
    variants = folder.select(names)
    if not names:
        variants = [variant for variant in variants if variant.is_trained] or variants
    stores = [store for variant in variants if _with_a_policy(store := BatchStore(folder, variant))]
    if not stores:
        raise InputError(f"No such agent in {folder.path} has finished with a policy. `rcai status` says why.")
    tasks = {(task_of(store.variant), files.digest(store.variant.settings["env_params"])) for store in stores}
    if len(tasks) > 1:
        listed = ", ".join(store.variant.name for store in stores)
        raise InputError(f"These variants differ in their task or its parameters: {listed}. Choose with --variant.")
    return stores


def _with_a_policy(store: BatchStore) -> list[Agent]:
    pairs = (pair for batch in store.all() for pair in zip(batch.agents, batch.statuses(), strict=True))
    return sorted(agent for agent, status in pairs if status == "done")


def _own_limits(variants: Sequence[Variant]) -> tuple[Limit, ...]:
    found = {limits_of(variant) for variant in variants} - {()}
    if len(found) != 1:
        raise InputError(f"Give a --limit in quotes, like one of these: {FORMS}.")
    return found.pop()


def _checked(store: BatchStore, env_args: Mapping[str, Any] | None, question: _Question) -> Arena:
    arena = arena_of(store.folder, store.variant, env_args)
    check_signals(arena.task, question.signals)
    rollout_of(store, prepare(arena.task, {})[0], Way(0, deterministic=True))
    return arena


def _choose(
    candidates: Sequence[_Candidate], arenas: Mapping[str, Arena], question: _Question, progress: OnProgress
) -> _Candidate:
    """Of those that are safely inside all limits, the one with the least mean cost; or else the likeliest to pass."""
    title = f"Choosing among {counted(len(candidates), 'agent')}"
    ranks: dict[_Candidate, tuple[float, ...]] = {}
    for store in dict.fromkeys(candidate.store for candidate in candidates):
        progress(Progress(title, len(ranks) / len(candidates)))
        arena = arenas[store.variant.name]
        for agent, sums in question.run(store, _with_a_policy(store), arena, question.episodes, _CHOOSING):
            bounds = question.bounds(sums)
            clearance = min(_SAFE_CLEARANCE, *(bound.clearance for bound in bounds))
            excess = sum(max(0.0, bound.estimate - bound.limit.bound) for bound in bounds)
            cost = sums[COST].mean()
            is_sound = np.isfinite([excess, cost]).all()
            ranks[_Candidate(store, agent)] = (-clearance, excess, cost) if is_sound else (math.inf,) * 3
            progress(Progress(title, len(ranks) / len(candidates)))
    return min(ranks, key=ranks.__getitem__)


def _fresh_episodes(
    store: BatchStore, agent: Agent, arena: Arena, question: _Question, may_draw_more: bool
) -> tuple[int, Sums]:
    """How many were run, and those that count. Whether to run more depends on the scenarios met, never on a cost."""
    drawn = question.episodes
    ((_, sums),) = question.run(store, [agent], arena, drawn, _CERTIFYING)
    met = len(sums[COST])
    if may_draw_more and met < 0.9 * drawn and drawn < _DRAWS_PER_SCENARIO * met:
        drawn = min(_DRAWS_PER_SCENARIO * met, MAX_EPISODES)
        ((_, sums),) = question.run(store, [agent], arena, drawn, _CERTIFYING)
    return drawn, sums


def _notes(trial: Trial, drawn: int) -> list[str]:
    notes = []
    if trial.by_scenario and trial.variant.is_trained and not trial.way.env_args:
        notes.append("The policy has seen these scenarios. To certify it on other data, give --test-arg NAME=VALUE.")
    if trial.by_scenario and drawn < 3 * trial.counted:
        notes.append(f"{drawn:,} episodes met {counted(trial.counted, 'scenario')}. More --episodes would meet more.")
    return notes


def _attempt(
    trial: Trial, question: _Question, bounds: Sequence[Bound], sentence: str, drawn: int, candidates: int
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
        episodes=drawn,
        scenarios=trial.counted if trial.by_scenario else 0,
        eval_seed=question.eval_seed,
        test_args=trial.way.arguments,
        test_hash=trial.way.env_hash,
        candidates=candidates,
        packages={"rcai": rcai.__version__, "jax": version("jax")},
    )
