"""Whether a task has a gradient in the action, and whether that gradient tells how its cost really changes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Scalar

from rcai.learning.exploring import ActionNoise
from rcai.policies.distributions import Distribution
from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import Draw, Player
from rcai.simulation.simulator import Physics, Simulator
from rcai.simulation.spaces import Discrete, WholeBox

NUDGE = 0.003
"""How far the actor's means are moved, either way, before the tanh."""
_STEPS = 80_000
_ROUNDING = 1e-6
"""A difference of this share of the steps' costs may be float32's."""


def obstacle(simulator: Simulator, physics: Physics) -> str | None:
    """Why no gradient passes through the task, if none does."""
    task = simulator.task
    if isinstance(task.actions, Discrete | WholeBox):
        return "its actions are discrete"
    if task.on_host:
        return "it is not written in JAX"
    if task.float64:
        return "it runs in float64, which rcai does not differentiate"

    def two_steps(action: Array, key: Array) -> Scalar:
        episode, first = simulator.step(key, simulator.reset(key, physics), action, physics)
        return first.cost + simulator.step(key, episode, action, physics)[1].cost

    try:
        jax.eval_shape(jax.grad(two_steps), task.actions.idle(), jax.random.key(0))
    except (ValueError, TypeError, NotImplementedError) as error:
        return f"JAX cannot differentiate its step ({str(error).splitlines()[0].partition('. ')[0]})"
    return None


class Comparison(NamedTuple):
    """Summed over episodes, in the task's units."""

    moved: Scalar
    """How much a nudge changed the cost, or was foretold to, whichever is more."""
    unseen: Scalar
    """How much of that change the gradient missed."""


def compare(
    player: Player, params: tuple[Weights, InputMap], physics: Physics, distribution: Distribution, key: Array
) -> Comparison:
    """Play each episode twice, with the policy nudged either way, and set the difference beside the gradient's.

    On a smooth task the share that is missed shrinks with the nudge. A jump is met more rarely as the nudge shrinks,
    but is as large, so its share stays.
    """
    weights, input_map = params
    horizon = player.simulator.task.horizon
    bias = f"b{len(weights) // 2 - 1}"

    def one_episode(key: Array) -> Comparison:
        reset_key, step_key, noise_key, direction_key = jax.random.split(key, 4)
        noise = distribution.noise(noise_key, (horizon,))
        direction = jnp.pad(jnp.sign(distribution.noise(direction_key)), (0, distribution.size))

        def cost_at(nudge: Scalar) -> tuple[Scalar, Array]:
            nudged = weights | {bias: weights[bias] + nudge * direction}, input_map
            play = player.start(reset_key, physics)
            _, steps = player.collect(
                nudged, physics, play, lambda t: Draw(jax.random.fold_in(step_key, t), ActionNoise(noise[t]))
            )
            return steps.cost.sum(), steps.cost

        slopes, costs = jax.vmap(jax.grad(cost_at, has_aux=True))(jnp.array([-NUDGE, NUDGE]))
        real = (costs[1] - costs[0]).sum()
        # At a kink the change lies between what the slopes at the two ends foretell.
        ends = jnp.where(jnp.isfinite(slopes), 2 * NUDGE * slopes, 0.0)
        missed = jnp.abs(real - jnp.clip(real, ends.min(), ends.max()))
        missed = jnp.maximum(missed - _ROUNDING * jnp.abs(costs[0]).sum(), 0.0)
        return Comparison(jnp.maximum(jnp.abs(real), missed), missed)

    each = jax.vmap(one_episode)(jax.random.split(key, max(_STEPS // horizon // 2, 64)))
    return Comparison(jnp.nansum(each.moved), jnp.nansum(each.unseen))
