"""Play a controller with memory on a JAX task, in a Python loop around the task's compiled step.

Compiling the controller too would freeze its attributes at the values that they had when JAX traced it.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from rcai.evaluation.evaluator import Controller, EpisodeSet, Job, Sums
from rcai.evaluation.jax_episodes import Ending, JaxEvaluator, key_of
from rcai.limits import COST
from rcai.simulation.observations import flatten_observation
from rcai.simulation.player import Decision, Play, Player, Transition, View
from rcai.simulation.simulator import TracedParameters
from rcai.tasks.gym import episode as gym
from rcai.tasks.gym.notices import ignores_seed
from rcai.tasks.gym.policies import Function, restoring_global_generators, seed_global_generators
from rcai.tasks.gym.worker import Steps


class _Given:
    """The policy whose parameters are the action to take."""

    def start(self) -> PyTree:
        return ()

    def act(self, params: Array, memory: PyTree, view: View, noise: PyTree) -> Decision:
        return Decision(params)


class _Now(NamedTuple):
    """What the loop needs of an episode under way."""

    play: Play
    flat: Array
    noise: Array
    """The key that a compiled controller would get at this step."""
    step: Transition | None = None
    """The costs and the scenario of the step before."""


class StepwiseEvaluator(JaxEvaluator):
    """It plays the episodes that a compiled controller would meet, one after another."""

    def sums(self, jobs: Iterable[Job], count: int, in_turn: bool = False) -> Iterator[dict[Any, Sums]]:
        for job in jobs:
            draws = self.draws(job.episodes, count)[job.played :]
            sums = self._sums_of(job.episodes, draws)
            suspects = sorted({0, int(sums[COST].argmax())})
            again = self._sums_of(job.episodes, draws[suspects])
            if not np.allclose(again[COST], sums[COST][suspects], rtol=1e-6, atol=0, equal_nan=True):
                self.notices.append(ignores_seed(self.rollout.simulator.task.name, with_controller=True))
            yield {job.name: sums}

    def steps(self, job: Job, numbers: Sequence[int], count: int, most: float = math.inf) -> list[Steps]:
        """An episode is cut off after `most` steps."""
        found = []
        for course, actions in self._played(job.episodes, self.draws(job.episodes, count)[list(numbers)], most):
            steps = [cast(Transition, now.step) for now in course[1:]]
            signals = {name: np.array([step.costs[name] for step in steps]) for name in steps[0].costs}
            obs = np.array([now.flat for now in course[:-1]])
            found.append(Steps(obs, np.array(actions, np.float32), signals.pop(COST), signals))
        return found

    def _sums_of(self, episodes: EpisodeSet, draws: np.ndarray) -> Sums:
        player = _programs(self.rollout.simulator, self.rollout.signals)[0]
        endings = []
        for course, _ in self._played(episodes, draws):
            play, last = course[-1].play, cast(Transition, course[-1].step)
            if last.scenario is not None:  # every episode gets the same shape, since each new one would compile
                named = np.array([cast(Transition, now.step).scenario for now in course[1:]])
                last = last._replace(scenario=np.resize(named, player.simulator.task.horizon), alive=True)
            ending = Ending({COST: play.spent} | play.sums, None, player.scenario_of(last))
            endings.append(jax.device_get(ending))
        return self._sums(jax.tree.map(lambda *leaves: np.array(leaves), *endings))

    def _played(
        self, episodes: EpisodeSet, draws: np.ndarray, most: float = math.inf
    ) -> Iterator[tuple[list[_Now], list[np.ndarray]]]:
        """The course of each episode, from its reset to its end, and the actions in between."""
        controller, task = cast(Controller, self.rollout.policy), self.rollout.simulator.task
        _, start, advance = _programs(self.rollout.simulator, self.rollout.signals)
        task_params, idle = jax.device_put(self.task_params), np.ravel(task.actions.idle())
        function = Function(controller.name, inspect.unwrap(controller.function), task.name, task.actions)
        for draw in draws:
            key, now = start(task_params, jax.tree.map(np.uint32, episodes), np.uint32(draw))
            course = [now]
            actions: list[np.ndarray] = []
            with restoring_global_generators(), controller.code.active() if controller.code else nullcontext():
                seed_global_generators(int(np.asarray(jax.random.key_data(key))[0]))
                while len(actions) < most and not np.asarray(now.play.over):
                    obs, mask = jax.tree.map(np.array, (now.play.episode.obs, now.play.episode.mask))
                    spent = float(np.asarray(now.play.spent.rounded))
                    view = gym.View(obs, np.asarray(now.flat), mask, len(actions), spent)
                    is_stuck = mask is not None and not mask.any()  # the simulator then makes the cost NaN
                    actions.append(idle if is_stuck else function.act(view, now.noise))
                    now = advance(task_params, key, now.play, actions[-1].astype(np.float32))
                    course.append(now)
            yield course, actions


@cache
def _programs(simulator: Any, signals: tuple[str, ...]) -> tuple[Player, Callable[..., Any], Callable[..., _Now]]:
    player = Player(simulator, _Given(), signals)
    return player, jax.jit(partial(_start, player)), jax.jit(partial(_advance, player))


def _start(player: Player, task_params: TracedParameters, episodes: EpisodeSet, draw: Array) -> tuple[Array, _Now]:
    key = key_of(episodes, draw)
    play, draw_at = player.opening(task_params, key, sampled=True)
    return key, _Now(play, flatten_observation(play.episode.obs), draw_at(play.episode.time).noise)


def _advance(player: Player, task_params: TracedParameters, key: Array, play: Play, action: Array) -> _Now:
    _, draw_at = player.opening(task_params, key, sampled=True)
    play, step = player.step(action, task_params, play, draw_at(play.episode.time))
    kept = Transition(None, None, step.costs, None, None, scenario=step.scenario)  # type: ignore[arg-type]
    return _Now(play, flatten_observation(play.episode.obs), draw_at(play.episode.time).noise, kept)
