"""What a random policy meets on a variant's task: the yardstick for its agents, and for η."""

import math
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai import devices
from rcai.agents.learner import Learner
from rcai.agents.scaling import LAST_EPSILON, Scales
from rcai.envs.simulator import Physics, Simulator
from rcai.envs.spaces import Actions
from rcai.evaluation.rollouts import Rollout
from rcai.policies.actor import View
from rcai.policies.distributions import distribution_for
from rcai.training.program import Inputs

_STEPS, _FEWEST_EPISODES, _MOST_EPISODES = 25_000, 16, 1024
_SEED = 0xCA11B


def calibrate(learner: Learner, inputs: Inputs) -> dict[str, Any]:
    """A variant's `chosen`. A figure that is not finite is left out."""
    simulator = learner.simulator
    episodes = min(max(_STEPS // simulator.task.horizon, _FEWEST_EPISODES), _MOST_EPISODES)
    program, physics = _compiled(simulator, episodes), inputs.own["physics"]
    costs, unit = devices.interruptibly(lambda: jax.device_get(program(physics)))
    with np.errstate(invalid="ignore"):
        figures = {
            "random_cost": costs.mean(dtype=float),
            "random_cost_std": costs.std(dtype=float),
            "step_scale": unit,
        }
    if learner.fixed.auto:
        figures["epsilon"] = inputs.own["epsilon"] or LAST_EPSILON * unit
    return {"random_episodes": episodes} | {name: float(f"{x:.6g}") for name, x in figures.items() if math.isfinite(x)}


def _uniformly(actions: Actions, _: None, view: View, key: jax.Array) -> jax.Array:
    distribution = distribution_for(actions)
    return actions.decode(distribution.uniform(distribution.noise(key)))


@cache
def _compiled(simulator: Simulator, episodes: int) -> Any:
    options = devices.compiler_options(devices.lanes()[0])
    return jax.jit(partial(_at_random, simulator, episodes), compiler_options=options)


def _at_random(simulator: Simulator, episodes: int, physics: Physics) -> tuple[jax.Array, jax.Array]:
    """The episodes' costs, and the scale of a step's."""
    rollout = Rollout(simulator, partial(_uniformly, simulator.task.actions), sampled=True)
    costs, trace = jax.vmap(partial(rollout.run, None, physics))(jax.random.split(jax.random.key(_SEED), episodes))
    steps, alive = trace.costs.ravel(), trace.alive.ravel()
    early = jnp.broadcast_to(~alive.all(), alive.shape)
    return costs, Scales.empty(1).including(steps[:, None], steps, early, alive).cost_unit
