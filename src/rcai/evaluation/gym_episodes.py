"""Evaluate policies on a Gym task. The cores share out the episodes, as long as those follow from their seeds."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from rcai import devices
from rcai.errors import InputError
from rcai.evaluation.evaluator import CENSUS, Controller, EpisodeSet, Evaluator, Job, Rollout, SameRandomActions, Sums
from rcai.evaluation.scenarios import Passes, walked_weights
from rcai.limits import COST, SCENARIO
from rcai.policies.actor import Actor
from rcai.policies.networks import layers_of
from rcai.simulation.player import Policy, View
from rcai.simulation.protocol import COST_SIGNAL
from rcai.simulation.simulator import TracedParameters
from rcai.simulation.tracing import one_episode
from rcai.store.episodes import RESET_SEED
from rcai.tasks.gym import episode as gym
from rcai.tasks.gym import policies
from rcai.tasks.gym.notices import ignores_seed
from rcai.tasks.gym.policies import Function, InRcai, Network, restoring_global_generators, seed_global_generators
from rcai.tasks.gym.task import GymTask
from rcai.tasks.gym.trials import NO_SAMPLE, Seeding, suspects
from rcai.tasks.gym.worker import Steps, StoredController

T = TypeVar("T")

_REQUEST_SECONDS = 0.25
"""A worker is asked for about this much work at a time."""
_SHARED_SECONDS = 1.0
"""Less work than this is not worth starting more workers."""
_STEP_SECONDS = 1e-5
"""About what a policy adds to the task's own step."""
_SCAN_BLOCK = 500
_COMPARED_SCENARIOS = 64
_AGENTS_A_CORE = 4
"""So many agents' results are delivered at a time."""


class GymEvaluator(Evaluator):
    """A Gym task runs in worker processes. It may keep a state between episodes, so that is checked as it plays."""

    def __init__(self, rollout: Rollout, task_params: TracedParameters, passes: Passes | None = None) -> None:
        super().__init__(rollout, task_params, passes)
        self._task = cast(GymTask, rollout.simulator.task)
        self._conditions = self._task.conditions(rollout.simulator, task_params)
        self._signals = tuple(dict.fromkeys([*rollout.signals, COST_SIGNAL]))
        self._follows_seeds = self._task.findings.follows_seeds

    def sums(self, jobs: Iterable[Job], count: int, in_turn: bool = False) -> Iterator[dict[Any, Sums]]:
        if not (jobs := list(jobs)):
            return
        lanes = 1 if in_turn else self._lanes(sum(count - job.played for job in jobs))
        for start in range(0, len(jobs), _AGENTS_A_CORE * lanes):
            group = jobs[start : start + _AGENTS_A_CORE * lanes]
            if self._follows_seeds:
                played = self._shared_out(group, count, lanes)
                self._follows_seeds = self._come_again(group, played, lanes, on_a_new_copy=start == 0)
            if not self._follows_seeds:
                yield from self._each_on_its_own_copy(jobs, count)
                break
            yield {job.name: self._arrays(episodes) for job, episodes in zip(group, played, strict=True)}

        for name in self.rollout.signals:
            self._task.check_reports(name)

    def steps(self, job: Job, numbers: Sequence[int], count: int, most: float = math.inf) -> list[Steps]:
        """An episode is cut off after `most` steps."""
        signals = tuple(dict.fromkeys([*self._task.findings.signals, *self.rollout.signals]))
        seeds = _seeds(job.episodes, self.draws(job.episodes, count))
        if self._follows_seeds:
            return self._ask("steps", job, [seeds[number] for number in numbers], signals, most)
        with self._task.env.pool.lent(fresh=True):
            in_turn = self._ask("steps", job, seeds[: max(numbers) + 1], signals, most)
        return [in_turn[number] for number in numbers]

    def scan(self, episodes: EpisodeSet, draws: np.ndarray) -> np.ndarray:
        job, seeds = Job(None, episodes), _seeds(episodes, draws)
        if not self.seed_decides_scenario:  # it may move on to its next scenario only when an episode ends
            with self._task.env.pool.lent(fresh=True):
                return np.array([each.scenario for each in self._episodes(job, seeds)], object)
        blocks = [seeds[first : first + _SCAN_BLOCK] for first in range(0, len(seeds), _SCAN_BLOCK)]
        lanes = self._lanes(len(seeds) / self._task.horizon)
        found = _each(lambda block: self._ask("scenarios", job, block), blocks, lanes)
        return np.array(list(itertools.chain.from_iterable(found)), object)

    @cached_property
    def seed_decides_scenario(self) -> bool:
        """Whether the seed alone decides the scenario. It may, even if one episode leaves a state to the next."""
        if self._task.findings.follows_seeds:
            return True
        job, seeds = Job(None, EpisodeSet(0)), range(_COMPARED_SCENARIOS)
        with self._task.env.pool.lent(fresh=True):
            forwards, backwards = (self._ask("scenarios", job, order) for order in (seeds, seeds[::-1]))
        return forwards == backwards[::-1] and len(set(forwards)) > 1

    def weights(self, eval_seed: int, scenarios: np.ndarray) -> np.ndarray:
        is_dealt = self._task.findings.follows_seeds or (self.passes and self.passes.scan)
        return super().weights(eval_seed, scenarios) if is_dealt else walked_weights(scenarios)

    def _each_on_its_own_copy(self, jobs: Sequence[Job], count: int) -> Iterator[dict[Any, Sums]]:
        """What a plain loop gives, where episodes depend on those before them. The state may be a whole process's."""
        self.notices.append(ignores_seed(self._task.name, isinstance(self.rollout.policy, Controller)))

        def played(job: Job) -> Sums:
            seeds = _seeds(job.episodes, self.draws(job.episodes, count))
            with self._task.env.pool.lent(fresh=True):
                return self._arrays(self._episodes(job, seeds))

        lanes = self._lanes(math.inf)
        for start in range(0, len(jobs), lanes):
            group = jobs[start : start + lanes]
            yield dict(zip([job.name for job in group], _each(played, group, lanes), strict=True))

    def _shared_out(self, jobs: Sequence[Job], count: int, lanes: int) -> list[list[gym.Episode]]:
        size = max(1, min(int(_REQUEST_SECONDS / self._episode_seconds), math.ceil(count / lanes)))
        blocks = [
            (place, seeds[first : first + size])
            for place, job in enumerate(jobs)
            for seeds in [_seeds(job.episodes, self.draws(job.episodes, count))]
            for first in range(job.played, count, size)
        ]
        played: list[list[gym.Episode]] = [[] for _ in jobs]
        done = _each(lambda block: self._episodes(jobs[block[0]], block[1]), blocks, lanes)
        for (place, _), episodes in zip(blocks, done, strict=True):
            played[place] += episodes
        return played

    def _come_again(
        self, jobs: Sequence[Job], played: Sequence[list[gym.Episode]], lanes: int, on_a_new_copy: bool
    ) -> bool:
        """Whether the episodes follow from their seeds, as playing a few of them again shows."""

        def seeding(job: Job, episodes: list[gym.Episode]) -> Seeding:
            anew = on_a_new_copy and job is jobs[0]
            return self._ask("seeding", job, suspects(episodes, self._signals), self._signals, anew)

        found = _each(lambda pair: seeding(*pair), list(zip(jobs, played, strict=True)), lanes)
        if Seeding.NO_CHANCE in found:
            self.notices.append(one_episode(self._task.name))
        return NO_SAMPLE.isdisjoint(found)

    def _episodes(self, job: Job, seeds: Sequence[int]) -> list[gym.Episode]:
        return self._ask("episodes", job, seeds, self._signals)

    def _arrays(self, episodes: Sequence[gym.Episode]) -> Sums:
        costs = np.array([each.cost for each in episodes])
        reported = {name for each in episodes for name in each.sums}
        self._task.env.reported |= reported
        arrays = {COST: costs, RESET_SEED: np.array([each.seed for each in episodes])}
        for name in sorted(reported.union(self.rollout.signals)):
            arrays[name] = np.where(np.isnan(costs), np.nan, [each.sums.get(name, 0.0) for each in episodes])

        scenarios = [each.scenario for each in episodes]
        unnamed = [each for each in episodes if each.scenario is None and not math.isnan(each.cost)]
        if self._task.findings.names_scenario or any(each is not None for each in scenarios):
            if unnamed:
                raise InputError(
                    f'{self._task.name} returns info["scenario"] in some episodes, but not in that with seed '
                    f"{unnamed[0].seed}. Return it from reset, or at every step."
                )
            is_text = any(isinstance(each, str) for each in scenarios)
            arrays[SCENARIO] = np.array(scenarios, str if is_text else float)
        return arrays

    def _ask(self, request: str, job: Job, *more: Any) -> Any:
        with self._acting(job.params) as (policy, reply):
            return self._task.env.play(request, self._conditions, policy, *more, reply=reply)

    @contextmanager
    def _acting(self, params: PyTree) -> Iterator[tuple[Any, Callable[..., np.ndarray] | None]]:
        """The policy that a worker gets; and, if that only asks this process, the function that replies."""
        policy = self.rollout.policy
        if isinstance(policy, Actor) and policy.kind == "network" and policy.precision != "bfloat16":
            yield self._network(policy, params), None
        elif isinstance(policy, SameRandomActions):
            yield policies.AtRandom(self._task.actions, fixed_seed=1), None
        elif not isinstance(policy, Controller):
            yield InRcai(), _JaxPolicy(policy, params, self.rollout.sampled)
        elif policy.code is not None:
            yield StoredController(policy.name, str(id(policy.code)), policy.code.again), None
        else:
            with restoring_global_generators():
                yield InRcai(), partial(_called, Function(policy.name, policy.function, *self._task_and_actions))

    @property
    def _task_and_actions(self) -> tuple[str, Any]:
        return self._task.name, self._task.actions

    def _network(self, actor: Actor, weights: PyTree) -> Network:
        running = {"history": (), "time": ("time",), "spent": (COST,), "signals": actor.signals}
        return Network(
            actions=actor.actions,
            layers=layers_of(weights),
            activation=actor.activation,
            sampled=self.rollout.sampled,
            encoding=actor.encoding,
            history=actor.remembers,
            running=tuple(name for need in actor.needs for name in running[need]),
            masked=actor.masked,
            ignores_mask=self._task.findings.masked,
        )

    @property
    def _episode_seconds(self) -> float:
        found = self._task.findings
        is_network = isinstance(self.rollout.policy, Actor | SameRandomActions)
        step_seconds = found.step_seconds + (_STEP_SECONDS if is_network else 10 * _STEP_SECONDS)
        return step_seconds * float(np.mean([each.steps + 2 for each in found.totals]))

    def _lanes(self, episodes: float) -> int:
        """A caller's function may hold a state or use the global generators, so it meets one episode at a time."""
        policy = self.rollout.policy
        is_callers = isinstance(policy, Controller) and policy.code is None
        return 1 if is_callers or episodes * self._episode_seconds < _SHARED_SECONDS else len(devices.core_lanes())


def _each(work: Callable[[Any], T], items: Iterable[Any], lanes: int) -> list[T]:
    return list(map(work, items)) if lanes == 1 else devices.in_threads(work, items, lanes)


def _seeds(episodes: EpisodeSet, draws: np.ndarray) -> list[int]:
    """The seed for `reset` of each of these draws."""
    training = [] if episodes.training_seed is None else [1, episodes.training_seed]
    seeds = np.zeros(len(draws), int)
    for entropy, among in ([0xE7A1, episodes.eval_seed, *training], draws < CENSUS), ([0xE7A3], draws >= CENSUS):
        if among.any():
            first, last = int(draws[among].min()), int(draws[among].max())
            seeds[among] = np.array(gym.episode_seeds(entropy, first, last - first + 1))[draws[among] - first]
    return seeds.tolist()


def _called(function: Function, seed: int, view: gym.View) -> np.ndarray:
    """The action of a caller's function. The global generators follow from the episode's seed, as its key does."""
    if view.time == 0:
        seed_global_generators(seed)
        function.begin(seed, view)
    return function.act(view)


class _JaxPolicy:
    """Acts for a policy that only JAX can run, such as an exact one, or a learner's own Flax actor."""

    def __init__(self, policy: Policy, params: PyTree, sampled: bool) -> None:
        self._act = partial(_act_in_jax, policy, sampled, jax.device_put(params))
        self._signals = getattr(policy, "signals", ())
        self._history = None

    def __call__(self, seed: int, view: gym.View) -> np.ndarray:
        sums = {name: np.float32(view.sums.get(name, 0.0)) for name in self._signals}
        history = self._history if view.time else None
        shown = View(view.flat, np.int32(view.time), np.float32(view.spent), view.mask, sums or None, history)
        action, self._history = self._act(shown, np.uint32(seed))
        return np.ravel(action)


@partial(jax.jit, static_argnums=(0, 1))
def _act_in_jax(policy: Policy, sampled: bool, params: PyTree, view: View, seed: Array) -> tuple[Array, PyTree]:
    """The action, and any history after it."""
    history = getattr(policy, "history", None)
    if history and view.history is None:
        view = view._replace(history=history.start(view.obs))
    key = jax.random.fold_in(jax.random.key(seed), view.time) if sampled else None
    action = policy.act(params, policy.start(), view, key).action
    return action, history and history.after(view.history, view.obs, action)
