"""Measure a random policy's costs on a task. They show whether an agent has learned, and which η suits the task."""

import math
from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Scalar

from rcai import devices
from rcai.learning.auto.normalisation import LAST_EPSILON, Scales
from rcai.learning.trainer import Trainer
from rcai.simulation.player import AtRandom, Player, Total
from rcai.simulation.simulator import Simulator, TracedParameters
from rcai.training import gym_program
from rcai.training.program import Inputs

_STEPS = 25_000
_FEWEST_EPISODES = 16
_MOST_EPISODES = 1024
_SEED = 0xCA11B


def calibrate(trainer: Trainer, inputs: Inputs) -> dict[str, float]:
    """Return the figures that a variant stores as `chosen`. One that is not finite is left out."""
    episodes = min(max(_STEPS // trainer.horizon, _FEWEST_EPISODES), _MOST_EPISODES)
    if trainer.simulator.task.is_gym:
        costs, unit = gym_program.at_random(trainer, inputs, episodes)
    else:
        program = _compiled(trainer.simulator, episodes)
        totals, unit = devices.interruptibly(lambda: jax.device_get(program(inputs.per_agent["task_params"])))
        costs = totals.in_float64()
    with np.errstate(invalid="ignore"):
        figures = {"random_cost": costs.mean(), "random_cost_std": costs.std(), "step_scale": unit}
    if trainer.settings.algo_hash:  # a report cannot ask a user's learner, since it runs no stored code
        figures["takes_eta"] = trainer.learner.Settings.takes_eta
    if trainer.settings.auto:
        figures["epsilon"] = inputs.per_agent["epsilon"] or LAST_EPSILON * unit
    return {"random_episodes": len(costs)} | {name: float(x) for name, x in figures.items() if math.isfinite(x)}


@cache
def _compiled(simulator: Simulator, episodes: int) -> Callable[[TracedParameters], tuple[Total, Scalar]]:
    return jax.jit(
        partial(_at_random, simulator, episodes), compiler_options=devices.compiler_options(devices.lanes()[0])
    )


def _at_random(simulator: Simulator, episodes: int, task_params: TracedParameters) -> tuple[Total, Scalar]:
    """Return the episodes' costs, and the scale of a step's."""
    player = Player(simulator, AtRandom(simulator.task.actions))
    keys = jax.random.split(jax.random.key(_SEED), episodes)
    plays, steps = jax.vmap(partial(player.episode, None, task_params))(keys)
    costs = steps.cost.ravel()
    alive = steps.alive.ravel()
    early = jnp.broadcast_to(~alive.all(), alive.shape)
    return plays.spent, jnp.asarray(Scales.empty(1).update(costs[:, None], costs, early, alive).units.unit)
