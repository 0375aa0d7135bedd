"""Measure a random policy's costs on a task. They show whether an agent has learned, and which η suits the task."""

import math
import time
from functools import cache
from typing import cast

import jax
import numpy as np
from jaxtyping import Array

from rcai import devices
from rcai.evaluation.rollouts import random_episodes
from rcai.learning.auto.normalisation import LAST_EPSILON
from rcai.learning.auto.rare_states import RARE
from rcai.learning.settings import Soap
from rcai.learning.trainer import Trainer
from rcai.simulation.player import AtRandom, Player, Total
from rcai.simulation.simulator import Simulator, TracedParameters, prepare
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task
from rcai.tasks.gym.task import GymTask
from rcai.training.program import Inputs

_STEPS = 25_000
_FEWEST_EPISODES = 16
_MOST_EPISODES = 1024
_MANY_INPUTS = 16
_SEED = 0xCA11B

_timings: dict[Simulator, tuple[float, float]] = {}
"""What `timing` returns, from the first time that each task was played."""


def calibrate(trainer: Trainer, inputs: Inputs) -> dict[str, object]:
    """Return the figures that a variant stores as `chosen`. One that is not finite is left out."""
    play = _play_gym_task if trainer.simulator.task.is_gym else _play_jax_task
    costs, step_costs = play(trainer, inputs)
    ends_early = len(step_costs) < len(costs) * trainer.horizon
    with np.errstate(invalid="ignore"):
        about_zero = ends_early or step_costs.min() == step_costs.max()
        unit = np.sqrt(step_costs.var() + about_zero * step_costs.mean() ** 2) or 1.0  # as `Scales.units` has it
        figures = {"random_cost": costs.mean(), "random_cost_std": costs.std(), "step_scale": unit}
    if trainer.settings.algo_hash:  # a report cannot ask a user's learner, since it runs no stored code
        figures["takes_eta"] = trainer.learner.Settings.takes_eta
    if trainer.settings.auto:
        figures["epsilon"] = inputs.per_agent["epsilon"] or LAST_EPSILON * unit
    chosen: dict[str, object] = {"random_episodes": len(costs)}
    if split := trainer.simulator.split:
        chosen["first_held_back"] = split.first_held
    return chosen | {name: float(x) for name, x in figures.items() if math.isfinite(x)}


@cache
def gain_from_soap(task: Task) -> Soap:
    """Among many inputs Adam leaves critics large errors. But SOAP fits rare states worse, as real data often has.

    A Gym task's steps are too dear to search for those, and take longer than its updates anyway.
    """
    if prepare(task, {})[0].obs_size + task.actions.size * (not isinstance(task.actions, Discrete)) >= _MANY_INPUTS:
        return Soap.ACCURACY
    if task.is_gym:
        return Soap.NOTHING
    obs = np.concatenate([each.obs for each in random_episodes(task, 1)[1]], dtype=np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        return Soap.NOTHING if (np.abs(obs - obs.mean(0)) > RARE * obs.std(0)).any() else Soap.SPEED


def timing(trainer: Trainer, inputs: Inputs) -> tuple[float, float]:
    """Return the seconds in which a JAX task compiles, and those of one of its steps."""
    if trainer.simulator not in _timings:
        _play_jax_task(trainer, inputs)
    return _timings[trainer.simulator]


def _episodes(trainer: Trainer) -> int:
    return min(max(_STEPS // trainer.horizon, _FEWEST_EPISODES), _MOST_EPISODES)


def _play_gym_task(trainer: Trainer, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """As `_play_jax_task`, with an eighth of the episodes, and no more steps than an agent will take."""
    task = cast(GymTask, trainer.simulator.task)
    conditions = task.conditions(trainer.simulator, inputs.per_agent["task_params"])
    seen = task.sample(conditions, 2, 8 * math.ceil(_episodes(trainer) / 64), int(inputs.shared["steps"]))
    for signal in trainer.objective.signals:
        task.check_reports(signal, conditions)
    return np.array([each.cost for each in seen.totals]), np.concatenate(seen.costs)


def _play_jax_task(trainer: Trainer, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Return the costs of episodes with random actions, and the costs of all their steps."""
    simulator, task_params = trainer.simulator, inputs.per_agent["task_params"]

    def timed() -> tuple[Total, np.ndarray, np.ndarray]:
        began = time.perf_counter()
        program = _at_random(simulator, _episodes(trainer)).lower(task_params).compile()
        compiled = time.perf_counter()
        totals, costs, alive = jax.device_get(program(task_params))
        _timings.setdefault(simulator, (compiled - began, (time.perf_counter() - compiled) / costs.size))
        return totals, costs, alive

    totals, costs, alive = devices.interruptibly(timed)
    return totals.in_float64(), costs[alive].astype(np.float64)


@cache
def _at_random(simulator: Simulator, episodes: int) -> jax.stages.Wrapped:
    player = Player(simulator, AtRandom(simulator.task.actions))

    def play(task_params: TracedParameters) -> tuple[Total, Array, Array]:
        keys = jax.random.split(jax.random.key(_SEED), episodes)
        plays, steps = jax.vmap(lambda key: player.episode(None, task_params, key))(keys)
        return plays.spent, steps.cost, steps.alive

    return jax.jit(play, compiler_options=devices.compiler_options(devices.lanes()[0]))
