"""Get the `Evaluator` for a stored variant or for a caller's policy, and `evaluate` the latter."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rcai.errors import InputError, unknown
from rcai.evaluation.controllers import stored_controller
from rcai.evaluation.evaluator import (
    Controller,
    EpisodeSet,
    Evaluator,
    Job,
    Rollout,
    SameRandomActions,
    numbers_in_an_episode,
)
from rcai.evaluation.gym_episodes import GymEvaluator
from rcai.evaluation.jax_episodes import JaxEvaluator
from rcai.evaluation.saved import SavedPolicy, actor_of
from rcai.evaluation.scenarios import Passes, census, walk
from rcai.evaluation.stepwise import StepwiseEvaluator
from rcai.inputs import explained
from rcai.limits import COST
from rcai.notices import Notice
from rcai.policies.actor import Actor
from rcai.simulation.notes import setting_notes
from rcai.simulation.records import check_mask_is_obeyed, fit
from rcai.simulation.simulator import PERTURBATIONS, Simulator, TracedParameters, prepare
from rcai.simulation.task import HORIZON, Task
from rcai.simulation.task_settings import TaskSettings
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source
from rcai.tasks import DEFAULT, load_task, locate
from rcai.tasks.gym import PREFIX as GYM
from rcai.tasks.gym.worker import Steps
from rcai.usercode.controllers import as_function
from rcai.usercode.running import run_source

EPISODES = 1000
MAX_EPISODES = 1_000_000
_TRIAL_EPISODES = 8
_RANDOM_STEPS, _RANDOM_NUMBERS = 30_000, 10_000_000
_CENSUS_DRAWS, _GYM_CENSUS_DRAWS = 40, 4
"""A census has at least this many draws for each episode of a usual evaluation."""

_passes: dict[Task, Passes | None] = {}


def usual_episodes(task: Task, passes: Passes | None = None) -> int:
    """How many episodes to play by default. A Gym task gets about 100,000 steps, in 100 episodes or more."""
    usual = min(max(100_000 // task.horizon, 100), EPISODES) if task.is_gym else EPISODES
    return usual if passes is None else passes.whole(usual)


def passes_of(task: Task, setting: Mapping[str, Any] | None = None) -> Passes | None:
    """The scenarios of `task` at this setting. None if it names none, or if they cannot be played in passes."""
    if not task.info.names_scenario:
        return None
    parameters = {name: value for name, value in (setting or {}).items() if name not in PERTURBATIONS}
    if (changed := task.with_parameters(parameters)) not in _passes:
        evaluator, usual = _random_evaluator(task, parameters), usual_episodes(changed)
        if isinstance(evaluator, GymEvaluator) and not evaluator.seed_decides_scenario:
            _passes[changed] = walk(lambda count: evaluator.scan(EpisodeSet(0), np.arange(count)), usual)
        else:
            _passes[changed] = census(evaluator.scan, usual * (_GYM_CENSUS_DRAWS if task.is_gym else _CENSUS_DRAWS))
    return _passes[changed]


def drawn_scenarios(task: Task, setting: Mapping[str, Any], count: int) -> tuple[list[int | str], int | None]:
    """The scenarios of so many episodes of a Gym task. If it walks through them, all of them, and their number too."""
    evaluator = _random_evaluator(task, setting)
    if isinstance(evaluator, GymEvaluator) and not evaluator.seed_decides_scenario:
        passes = passes_of(task, setting)
        return ([], None) if passes is None else (passes.names.tolist(), len(passes.names))
    return [name for name in evaluator.scan(EpisodeSet(0), np.arange(count)) if name is not None], None


def check_episodes(episodes: int, seed: int) -> None:
    """Refuse a number of episodes, or an evaluation seed, that cannot be played."""
    if isinstance(episodes, bool) or not (isinstance(episodes, int | np.integer) and 1 <= episodes <= MAX_EPISODES):
        raise InputError(f"episodes must be a whole number from 1 to {MAX_EPISODES:,}, not {episodes}.")
    _check_seed("evaluation", seed)


def _check_seed(kind: str, seed: int) -> None:
    if isinstance(seed, bool) or not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise InputError(f"The {kind} seed must be a whole number from 0 to {2**32 - 1}, not {seed}.")


def evaluator_of(rollout: Rollout, task_params: TracedParameters, passes: Passes | None = None) -> Evaluator:
    """The evaluator that suits the rollout's kind of task. Without `passes`, scenarios come as the task draws them."""
    if rollout.simulator.task.is_gym:
        return GymEvaluator(rollout, task_params, passes)
    is_stepwise = isinstance(rollout.policy, Controller) and rollout.policy.has_memory
    return (StepwiseEvaluator if is_stepwise else JaxEvaluator)(rollout, task_params, passes)


def _random_evaluator(task: Task, setting: Mapping[str, Any]) -> Evaluator:
    """The evaluator of random actions, for what a task shows under any policy."""
    simulator, task_params = prepare(task, setting)
    rollout = Rollout(simulator, SameRandomActions(simulator.task.actions), sampled=True, is_stored=True)
    return evaluator_of(rollout, task_params)


def random_episodes(task: Task, fewest: int) -> tuple[Sequence[Hashable], list[Steps]]:
    """The scenarios and the steps of some episodes. Where the task names none, each episode counts as one."""
    usual = min(_RANDOM_STEPS // task.horizon, _RANDOM_NUMBERS // numbers_in_an_episode(task), EPISODES)
    return _random_episodes(task, max(fewest, usual))


@cache
def _random_episodes(task: Task, count: int) -> tuple[Sequence[Hashable], list[Steps]]:
    evaluator, episodes, numbers = _random_evaluator(task, {}), EpisodeSet(0), np.arange(count)
    scenarios = evaluator.scan(episodes, numbers) if task.info.names_scenario else numbers
    return scenarios.tolist(), evaluator.steps(Job(None, episodes), range(count), count)


# A stored variant


def variant_evaluator(
    store: BatchStore, task: Task, setting: Mapping[str, float], deterministic: bool, signals: tuple[str, ...] = ()
) -> Evaluator:
    """The evaluator of a variant's policies at one setting of `task`, or a refusal if they cannot act there."""
    simulator, task_params = prepare(task, setting)
    if store.variant.config.controller:  # it has no mode to take, and nothing else keeps it within the box
        controller = stored_controller(store.folder, store.variant, simulator.task)
        rollout = Rollout(replace(simulator, confined=True), controller, sampled=True)
    else:
        actor = _running_actor(store.folder, store.variant)
        rollout = Rollout(fit(simulator, actor.actions, actor.obs_size, actor.encoding), actor, not deterministic)
    return evaluator_of(replace(rollout, signals=signals, is_stored=True), task_params, passes_of(task, setting))


def jobs_of(
    store: BatchStore, agents: Sequence[Agent], eval_seed: int, episodes_of: int | None = None
) -> Iterator[Job]:
    """A job for each of `agents` that has a policy, named by the agent. This holds one batch at a time.

    Each meets the episodes of its own seed, or else all meet those of the seed `episodes_of`.
    A policy that was not trained has no seed, so it stands for every one of `agents` at its η.
    """
    ended = store.ended_agents()
    stands_for: dict[Agent, list[Agent]] = {}
    for agent in agents:
        stands_for.setdefault(ended.agent_of(agent), []).append(agent)
    for stored, weights in store.policies(stands_for):
        if weights is not None:
            for eta, seed in stands_for.get(stored, ()):
                yield Job(weights, EpisodeSet(eval_seed, seed if episodes_of is None else episodes_of), (eta, seed))


def _running_actor(folder: Folder, variant: Variant) -> Actor:
    """How a variant's arrays act. Unlike `actor_of`, this runs the code of a learner that has its own actor."""
    actor = actor_of(variant)
    if actor.kind != "module":
        return actor

    # Importing the learners takes a while, and no other policy needs them.
    from rcai.learning.users_learner import learner_in, learner_source
    from rcai.policies import module
    from rcai.policies.distributions import distribution_for

    source = learner_source(folder, variant)
    assert source is not None
    learner_class = learner_in(run_source(variant.settings["algo"], source))
    settings = learner_class.Settings(**variant.settings)
    horizon = int(variant.parameters[HORIZON])
    obs_size = actor.encoded_size
    seen = obs_size + actor.remembers * (obs_size + actor.actions.size)
    learner = learner_class(settings, seen, distribution_for(actor.actions), horizon)
    return replace(actor, rule=partial(module.act, learner.actor))


# A caller's policy


class Chosen(NamedTuple):
    """A task that a caller has named, where no learner is involved."""

    settings: dict[str, Any]
    """As a variant records them."""
    source: Source | None
    task: Task
    """At its own default parameters."""


def chosen_task(env: str, options: Mapping[str, Any]) -> Chosen:
    """Load the task `env`. `options` are those of `train` that describe the task. None stands for a default."""
    known = list(TaskSettings.options())
    for name in sorted(options.keys() - set(known)):
        raise unknown("setting of a task", name, known)
    with explained():
        given = TaskSettings(env=env, **{name: value for name, value in options.items() if value is not None})
    identity, source = locate(env, given.env_args, given.env_params)
    settings = given.model_copy(update=identity).record()
    return Chosen(settings, source, load_task(settings, source))


def try_controller(controller: Controller) -> None:
    """Play a few episodes, to refuse now what would stop `robustness` later, such as an action that the task lacks."""
    simulator, task_params = prepare(controller.task, {})
    evaluator = evaluator_of(Rollout(simulator, controller, sampled=True), task_params)
    evaluator.sums_of(Job(None, EpisodeSet(0)), _TRIAL_EPISODES)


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

    A class, or an object with a method `reset`, is a controller with memory, and is called in Python at each step.
    `env` is the pendulum by default. A policy with a keyword-only argument `time`, `spent` or `mask` gets the
    steps taken, the cost so far, or the actions allowed. A loaded policy samples, unless `deterministic`.
    `env_params` may also hold `action_noise`, `obs_noise` and `action_delay`. With a `training_seed`, the
    episodes are those that `rcai robustness --eval-seed <seed>` gives the agents of that training seed.
    Scenarios come in shuffled passes, as they do there. If the task draws some more often, they come as it draws them.
    `task_settings` are those of `train` that describe the task: `env_args`, `horizon` and `hazard`.
    On its own task a loaded policy brings those and its `env_params` with it. Each value given here replaces one.
    """
    check_episodes(EPISODES if episodes is None else episodes, seed)
    if training_seed is not None:
        _check_seed("training", training_seed)
    setting = dict(env_params or {})
    if isinstance(policy, SavedPolicy) and _is_own_task(policy, DEFAULT if env is None else env):
        setting, task_settings = _inherited(policy, setting, task_settings)
    parameters = {name: value for name, value in setting.items() if name not in PERTURBATIONS}
    task = chosen_task(DEFAULT if env is None else env, task_settings | {"env_params": parameters}).task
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
        rollout = Rollout(simulator, Controller(name, as_function(name, policy), simulator.task), sampled=True)
    for note in notes:
        warnings.warn(note, stacklevel=3)  # past the wrapper in `rcai/__init__.py`
    job = Job(policy.weights if isinstance(policy, SavedPolicy) else None, EpisodeSet(seed, training_seed))
    passes = passes_of(task, setting)
    if passes is not None and not passes.is_even:  # these costs carry no weights, so they must come in the task's mix
        passes = None
    evaluator = evaluator_of(rollout, task_params, passes)
    costs = evaluator.sums_of(job, episodes or usual_episodes(simulator.task, passes))[COST]
    for notice in evaluator.notices:
        if notice.kind not in [getattr(note, "kind", None) for note in notes]:
            warnings.warn(notice, stacklevel=3)
    return costs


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
