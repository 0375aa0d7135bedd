"""Run a policy for whole episodes. An episode's starts and noise depend on its set and its number alone."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PyTree, UInt32

from rcai import devices
from rcai.errors import InputError
from rcai.evaluation.choosing import chosen_task
from rcai.evaluation.controllers import Controller
from rcai.evaluation.gym_episodes import HostEvaluation, Job
from rcai.evaluation.saved import SavedPolicy
from rcai.limits import COST, SCENARIO
from rcai.notices import Notice
from rcai.simulation.notes import setting_notes
from rcai.simulation.player import Play, Player, Policy, Total, Transition
from rcai.simulation.records import check_mask_is_obeyed, fit
from rcai.simulation.simulator import NO_SCENARIO, PERTURBATIONS, Simulator, TracedParameters, prepare
from rcai.simulation.task import HORIZON, Task
from rcai.tasks import DEFAULT, locate
from rcai.tasks.gym.making import PREFIX as GYM

EPISODES = 1000
MAX_EPISODES = 1_000_000
CPU_BLOCK = 250
"""This many episodes at once stay within a core's cache."""
# These set evaluation seed s apart from training seed s.
_COMMON = 0xE7A1
_PER_SEED = 0xE7A2


def usual_episodes(task: Task) -> int:
    """How many episodes to play by default. A Gym task gets about 100,000 steps, in 100 episodes or more."""
    return min(max(100_000 // task.horizon, 100), EPISODES) if task.is_gym else EPISODES


def check_episodes(episodes: int, seed: int) -> None:
    if isinstance(episodes, bool) or not (isinstance(episodes, int | np.integer) and 1 <= episodes <= MAX_EPISODES):
        raise InputError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes}.")
    _check_seed("evaluation", seed)


def _check_seed(kind: str, seed: int) -> None:
    if isinstance(seed, bool) or not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise InputError(f"The {kind} seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")


class EpisodeSet(NamedTuple):
    """Each training seed has a set of its own, so seeds are independent and agents of one seed are paired."""

    eval_seed: ArrayLike
    training_seed: ArrayLike | None = None
    """None for the set that belongs to no training seed."""

    def key(self) -> jax.Array:
        root = jax.random.key(jnp.uint32(self.eval_seed))
        if self.training_seed is None:
            return jax.random.fold_in(root, _COMMON)
        return jax.random.fold_in(jax.random.fold_in(root, _PER_SEED), self.training_seed)

    def keys(self, numbers: UInt32[Array, " block"]) -> jax.Array:
        return jax.vmap(partial(jax.random.fold_in, self.key()))(numbers)


class Trace(NamedTuple):
    """Episodes step by step. After an episode's end its observation stands still, and `alive` is false."""

    obs: PyTree
    """[episodes, horizon + 1, ...]"""
    actions: Array
    """[episodes, horizon, ...]"""
    alive: Bool[Array, "episodes horizon"]


class Endings(NamedTuple):
    """What is left of each episode in a block."""

    spent: Total
    memory: PyTree
    sums: dict[str, Total]
    scenario: PyTree


class Results(NamedTuple):
    """One number for each episode, on a last axis."""

    costs: np.ndarray
    """Undiscounted, in float64."""
    signals: dict[str, np.ndarray]
    """The sums of those that were asked for, likewise. They are NaN where the cost is, as after a blow-up."""
    scenarios: np.ndarray | None
    """What each episode's first step gives as `info["scenario"]`, if the task names one."""
    notices: tuple[Notice, ...] = ()
    """What playing them found wrong with a Gym task."""


@dataclass(frozen=True)
class Rollout:
    """What is fixed when a block of a set's episodes compiles."""

    simulator: Simulator
    policy: Policy
    sampled: bool
    signals: tuple[str, ...] = ()
    """The names `info.KEY` to sum."""

    def block(
        self, params: PyTree, episodes: EpisodeSet, task_params: TracedParameters, numbers: UInt32[Array, " block"]
    ) -> tuple[Play, Transition]:
        return jax.vmap(partial(self._player.episode, params, task_params, sampled=self.sampled))(
            episodes.keys(numbers)
        )

    def endings(
        self, params: PyTree, episodes: EpisodeSet, task_params: TracedParameters, numbers: UInt32[Array, " block"]
    ) -> Endings:
        """`block` without its transitions."""
        ending = partial(self._player.ending, params, task_params, sampled=self.sampled)
        plays, scenarios = jax.vmap(ending)(episodes.keys(numbers))
        return Endings(plays.spent, plays.memory, {name: plays.sums[name] for name in self.signals}, scenarios)

    @property
    def _player(self) -> Player:
        return Player(self.simulator, self.policy, self.signals)

    def results(self, blocks: Sequence[Endings], count: int) -> Results:
        """The results of the first `count` episodes in these blocks."""
        endings = jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., :count], *blocks)
        if isinstance(self.policy, Controller):
            self.policy.check(endings.memory)
        if endings.scenario is not None and (endings.scenario == NO_SCENARIO).any():
            raise InputError(
                f'{self.simulator.task.name}: info["scenario"] must be a whole number, below 2³¹ in size. '
                "Return it as an integer."
            )
        costs = endings.spent.in_float64()
        sums = {name: np.where(np.isnan(costs), np.nan, total.in_float64()) for name, total in endings.sums.items()}
        return Results(costs, sums, endings.scenario)

    def costs(self, blocks: Sequence[Endings], count: int) -> np.ndarray:
        return self.results(blocks, count).costs

    def costs_of(self, episodes: EpisodeSet, task_params: TracedParameters, count: int) -> np.ndarray:
        return self.results_of(episodes, task_params, count).costs

    def results_of(
        self, episodes: EpisodeSet, task_params: TracedParameters, count: int, params: PyTree = None
    ) -> Results:
        """The results of a set's first episodes, under one policy."""
        if self.simulator.task.is_gym:
            evaluation = HostEvaluation(self, task_params)
            *_, found = evaluation.sums([Job(None, params, episodes)], count)
            sums = found[None]
            signals = {name: sums[name] for name in self.signals}
            return Results(sums[COST], signals, sums.get(SCENARIO), tuple(evaluation.notices))
        blocks = episode_blocks(count)
        lanes = devices.lanes()
        lowered = jax.jit(self.endings).lower(params, episodes, task_params, blocks[0])
        program = lowered.compile(devices.compiler_options(lanes[0]))
        return self.results(
            devices.in_lanes(partial(program, params, episodes, task_params), blocks, len(lanes)), count
        )


@partial(jax.jit, static_argnums=(0, 4))
def traces(rollout: Rollout, params: PyTree, episodes: EpisodeSet, task_params: TracedParameters, count: int) -> Trace:
    """The first `count` episodes of a set."""
    _, steps = rollout.block(params, episodes, task_params, jnp.arange(count, dtype=jnp.uint32))
    obs = jax.tree.map(lambda before, after: jnp.concatenate([before[:, :1], after], 1), steps.obs, steps.next_obs)
    return Trace(obs, steps.action, steps.alive)


def episode_blocks(episodes: int, block: int = CPU_BLOCK) -> np.ndarray:
    """Episode numbers [blocks, size]; the last block may run over."""
    size = min(block, episodes)
    return np.arange(-(-episodes // size) * size, dtype=np.uint32).reshape(-1, size)


def evaluate(
    policy: Callable[..., Any],
    env: str | None = None,
    env_params: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    training_seed: int | None = None,
    *,
    deterministic: bool = False,
    **task_settings: Any,
) -> np.ndarray:
    """One undiscounted cost per episode, for any JAX function (obs, key) → action of one observation.

    `env` is the pendulum by default. A policy with a keyword-only argument `time`, `spent` or `mask` gets the
    steps taken, the cost so far, or the actions allowed. A loaded policy samples, unless `deterministic`.
    `env_params` may also hold `action_noise`, `obs_noise` and `action_delay`. With a `training_seed`, the
    episodes are those that `rcai robustness --eval-seed <seed>` gives the agents of that training seed.
    `task_settings` are those of `train` that describe the task: `env_args`, `horizon` and `hazard`.
    On its own task a loaded policy brings those and its `env_params` with it. Each value given here replaces one.
    """
    check_episodes(EPISODES if episodes is None else episodes, seed)
    if training_seed is not None:
        _check_seed("training", training_seed)
    setting = dict(env_params or {})
    if isinstance(policy, SavedPolicy) and _is_own_task(policy, DEFAULT if env is None else env):
        setting, task_settings = _inherited(policy, setting, task_settings)
    own = {name: value for name, value in setting.items() if name not in PERTURBATIONS}
    task = chosen_task(DEFAULT if env is None else env, task_settings | {"env_params": own}).task
    simulator, task_params = prepare(task, setting)
    notes = [*task.remarks, *setting_notes(task, setting)]
    if isinstance(policy, SavedPolicy):
        rollout = Rollout(_fitted(simulator, policy, env), policy.actor, not deterministic)
        if simulator.is_masked and not policy.actor.masked:
            fact = f"This policy was made without an action mask, and does not obey that of {task.name}."
            notes.append(Notice("policy-without-mask", fact, "Train a new one."))
    else:
        check_mask_is_obeyed(simulator.task)
        name = f"The policy {getattr(policy, '__name__', '')}".strip()
        rollout = Rollout(simulator, Controller(name, policy, simulator.task), sampled=True)
    for note in notes:
        warnings.warn(note, stacklevel=3)  # past the wrapper in `rcai/__init__.py`
    chosen = EpisodeSet(np.uint32(seed), None if training_seed is None else np.uint32(training_seed))
    weights = policy.weights if isinstance(policy, SavedPolicy) else None
    results = rollout.results_of(chosen, task_params, episodes or usual_episodes(simulator.task), weights)
    for notice in results.notices:
        if notice.kind not in [getattr(note, "kind", None) for note in notes]:
            warnings.warn(notice, stacklevel=3)
    return results.costs


def _is_own_task(policy: SavedPolicy, env: str) -> bool:
    """Whether `env` names the policy's task. A variant keeps that name without any folder."""
    where, colon, name = env.rpartition(":")
    if not colon:
        return bool(locate(env)[0]["env"] == policy.env)  # a built-in task may have two names
    if where.endswith(".py"):
        where = (GYM if where.startswith(GYM) else "") + Path(where.removeprefix(GYM)).name
    return f"{where}:{name}" == policy.env


def _inherited(
    policy: SavedPolicy, env_params: Mapping[str, Any], task_settings: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The caller's `env_params` and other settings of the task, completed by those that the policy was made with."""
    given = {name: value for name, value in task_settings.items() if value is not None}
    settings = dict(policy.task_settings) | given
    if isinstance(given.get("env_args"), Mapping):
        settings["env_args"] = policy.task_settings.get("env_args", {}) | dict(given["env_args"])
    # An inherited parameter would override an argument or a horizon that the caller has given for the same thing.
    replaced = {*given.get("env_args", ()), *([HORIZON] if "horizon" in given else [])}
    inherited = {name: value for name, value in settings.pop("env_params", {}).items() if name not in replaced}
    return inherited | dict(env_params), settings


def _fitted(simulator: Simulator, policy: SavedPolicy, env: str | None) -> Simulator:
    """The simulator for a loaded policy. One of another task is refused, unless the caller has named this one."""
    actor = policy.actor
    if env is None and policy.env != simulator.task.name:
        raise InputError(
            f"This policy was made for {policy.env}, and without env= the task is {DEFAULT}. "
            f"Give env={policy.env!r}, with the path of its file if it has one."
        )
    try:
        return fit(simulator, actor.actions, actor.obs_size, actor.encoding)
    except InputError as error:
        if policy.env == simulator.task.name:
            raise
        raise InputError(f"This policy is for {policy.env}, and does not fit env={env!r}. Name its task.") from error
