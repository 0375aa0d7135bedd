"""The one way to evaluate: play these episodes of these policies, and give their sums or their steps.

`jax_episodes` and `gym_episodes` implement `Evaluator`, and `rollouts.evaluator_of` chooses between them.
An episode's start and noise depend only on its `EpisodeSet` and its number, so any command can play it again.
Episode k is the set's draw k, unless `Passes` choose the draws so that every scenario comes equally often.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree, Scalar

from rcai.errors import InputError
from rcai.notices import Notice
from rcai.simulation.observations import flatten_observation
from rcai.simulation.player import AtRandom, Decision, Policy, View
from rcai.simulation.simulator import Simulator, TracedParameters, choose
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task
from rcai.tasks.gym.policies import refusal
from rcai.tasks.gym.worker import Steps
from rcai.usercode.controllers import asked_for, check_keeps_nothing, has_memory
from rcai.usercode.origins import blame
from rcai.usercode.running import Code

if TYPE_CHECKING:
    from rcai.evaluation.scenarios import Passes

CENSUS = 2**31
"""The draws from this number on are the same in every set. They serve to list a task's scenarios."""

Sums = dict[str, np.ndarray]
"""One policy's results [episodes], by name: the undiscounted cost and the sum of each signal, in float64.

They are NaN for an episode that blew up. There is also any `SCENARIO`, and on a Gym task the `RESET_SEED`.
"""


class EpisodeSet(NamedTuple):
    """An endless list of draws. Each training seed has its own, so seeds are independent and agents are paired."""

    eval_seed: int
    training_seed: int | None = None
    """None for the set that belongs to no training seed."""


class Job(NamedTuple):
    """One policy's weights, and the episodes that it is to meet."""

    params: PyTree
    episodes: EpisodeSet
    name: Hashable = None
    """The key under which its results come back."""
    played: int = 0
    """The caller has the results of so many of the first episodes, and an evaluator may leave those out."""


@dataclass(frozen=True)
class Rollout:
    """What all the jobs of one evaluation share. It is hashable, so it can key a compiled program."""

    simulator: Simulator
    policy: Policy
    sampled: bool
    signals: tuple[str, ...] = ()
    """The names `info.KEY` to sum."""
    is_stored: bool = False
    """Whether the task and the policy are a variant's. Those cannot change, so their programs can be kept."""


class Evaluator(ABC):
    """Plays the episodes of one kind of policy, on one task at one setting."""

    def __init__(self, rollout: Rollout, task_params: TracedParameters, passes: "Passes | None" = None) -> None:
        self.rollout = rollout
        self.task_params = task_params
        self.passes = passes
        self.notices: list[Notice] = []
        """What playing has found wrong with the task."""

    @abstractmethod
    def sums(self, jobs: Iterable[Job], count: int, in_turn: bool = False) -> Iterator[dict[Any, Sums]]:
        """The results of each job's first `count` episodes, a few jobs at a time.

        A job may come again, and its later result then replaces the earlier one.
        With `in_turn`, one copy of the task plays all of a job's episodes, just as a plain loop would.
        """

    @abstractmethod
    def steps(self, job: Job, numbers: Sequence[int], count: int) -> list[Steps]:
        """The steps of the episodes with these numbers, as `sums` played them among `count` episodes."""

    @abstractmethod
    def scan(self, episodes: EpisodeSet, draws: np.ndarray) -> np.ndarray:
        """The scenario of each of these draws. An episode is played only until it has named its scenario."""

    def draws(self, episodes: EpisodeSet, count: int) -> np.ndarray:
        """The draws that make the set's first `count` episodes."""
        return np.arange(count) if self.passes is None else self.passes.draws(episodes, count)

    def weights(self, eval_seed: int, scenarios: np.ndarray) -> np.ndarray:
        """The weights, with a mean of 1, of the episodes that `sums` played in these scenarios."""
        return np.ones(len(scenarios)) if self.passes is None else self.passes.weights(eval_seed, len(scenarios))

    def doubts(self, costs: np.ndarray) -> list[Notice]:
        """The reasons why the episodes that gave these costs may be no independent sample."""
        return self.notices

    def sums_of(self, job: Job, count: int, in_turn: bool = False) -> Sums:
        """The final result of `sums` for one job."""
        *_, last = self.sums([job], count, in_turn)
        return last[job.name]


def numbers_in_an_episode(task: Task) -> int:
    """The most numbers that an episode's `Steps` can hold."""
    return task.horizon * (task.info.obs_size + math.prod(task.actions.shape) + 1 + len(task.info.signals))


class SameRandomActions(AtRandom):
    """Random actions that are the same in every episode, so that episodes differ only by the task's own chance."""

    def act(self, params: None, memory: PyTree, view: View, noise: Array) -> Decision:
        return super().act(params, memory, view, jax.random.fold_in(jax.random.key(1), view.time))


class Misstep(NamedTuple):
    """A controller's memory: the first thing that it returned which is no allowed action."""

    step: Scalar
    """−1 while there is none."""
    values: tuple[Scalar, ...]


@dataclass(frozen=True)
class Controller:
    """A user's function (obs, key) → action, as a policy.

    It also gets `time`, `spent` and `mask`, if it takes them as keyword-only or without a default.
    """

    name: str
    function: Callable[..., ArrayLike]
    task: Task
    code: Code | None = None
    """The stored code that defines the function. A Gym task's workers run that themselves."""

    @property
    def has_memory(self) -> bool:
        """Whether it is called in Python at each step, and never through `act`."""
        return has_memory(self.function)

    def start(self) -> Misstep:
        """The memory before the first step."""
        return Misstep(jnp.int32(-1), (jnp.float32(0),) * math.prod(self.task.actions.shape))

    def act(self, params: object, memory: Misstep, view: View, noise: Array) -> Decision:
        """Call the function, and remember its first misstep, since a compiled program cannot raise an error."""
        actions = self.task.actions
        mask = None if view.mask is None else view.mask.reshape(getattr(actions, "counts", -1))
        shown = view._replace(mask=mask)
        asked = {name: getattr(shown, name) for name in asked_for(self.function)}

        def call(obs: PyTree, key: Array, asked: dict[str, Any]) -> Array:
            return jnp.asarray(self.function(obs, key, **asked))

        with blame(self.name, "calling it with (obs, key)") if self.code else nullcontext():
            check_keeps_nothing(self.name, self.function, call, view.obs, noise, asked)
            action = call(view.obs, noise, asked)
        if action.size != actions.idle().size:
            raise InputError(f"{self.task.name} takes actions of shape {actions.shape}, not {action.shape}.")

        values = action.astype(jnp.float32).ravel()
        wrong = jnp.isnan(values).any()
        if isinstance(actions, Discrete):
            fits = (actions.table.reshape(actions.size, -1) == values[None]).all(1)
            wrong = ~(fits if view.mask is None else fits & view.mask).any()
        is_to_blame = jnp.isfinite(flatten_observation(view.obs)).all()
        if view.mask is not None:
            is_to_blame &= view.mask.any()
        is_first = wrong & is_to_blame & (memory.step < 0)
        return Decision(action, choose(is_first, Misstep(view.time, tuple(values)), memory))

    def check(self, memory: Misstep) -> None:
        """Refuse episodes whose final memories these are, if it returned anything that is no action."""
        steps = np.ravel(memory.step)
        if (steps < 0).all():
            return
        first = np.argmax(steps >= 0)
        values = [np.ravel(part)[first] for part in memory.values]
        raise refusal(self.name, values, steps[first], self.task.name, self.task.actions)
