"""Fit an actor to a controller's actions, as the start of `--from` a controller. This is behaviour cloning."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Scalar

from rcai import devices
from rcai.learning.auto.normalisation import Scales
from rcai.learning.soap import Preconditioned
from rcai.learning.trainer import Trainer
from rcai.policies.distributions import Categorical
from rcai.policies.networks import InputMap, Weights, first_weights, outputs_of, with_head
from rcai.simulation.player import View
from rcai.simulation.spaces import Discrete
from rcai.tasks.gym.worker import Steps

UPDATES = 8000
BATCH = 256
RATE = 0.003
"""A higher one leaves many units dead, which the learner would miss."""
REFRESH = 10
WITHIN = 0.995
"""An action at a bound is imitated to this share of the way. Further out, the tanh would stop all learning."""
LOG_SPREAD = -3.0


def imitate(trainer: Trainer, episodes: Sequence[Steps], steps: int) -> tuple[Weights, Scales]:
    """Return an actor that reads raw inputs, and the scales of these episodes, which count as so many `steps`."""
    inputs, actions = _examples(trainer, episodes)
    costs = np.concatenate([each.costs for each in episodes]).astype(np.float32)
    ends_early = np.array([len(each.costs) < trainer.horizon for each in episodes])
    scales = jax.jit(Scales.empty(trainer.input_size).update)(inputs, costs, ends_early)
    scales = scales._replace(inputs=scales.inputs._replace(rows=jnp.float32(steps)))

    # A rule's thresholds lie among the usual values, so these set the scales of the fit, and rare extremes do not.
    low, middle, high = np.quantile(inputs, [0.1, 0.5, 0.9], axis=0)
    spread = np.where(high > low, (high - low) / 2, np.ptp(inputs, axis=0))
    spread[trainer.input_size - len(trainer.objective.sums) :] = 0  # an objective will move these inputs
    input_map = InputMap(*jnp.array([middle, (spread > 0) / np.where(spread > 0, spread, 1.0)], jnp.float32))
    fit = jax.jit(partial(_fit, trainer), compiler_options=devices.compiler_options(devices.lanes()[0]))
    return devices.interruptibly(lambda: jax.device_get((fit(input_map, inputs, actions), scales)))


def _examples(trainer: Trainer, episodes: Sequence[Steps]) -> tuple[np.ndarray, np.ndarray]:
    """Return the networks' raw inputs at each step, and the controller's action as a network would write it."""
    simulator, acting = trainer.simulator, trainer.acting
    space = simulator.task.actions
    obs = np.concatenate([each.obs for each in episodes])
    taken = np.concatenate([each.actions for each in episodes]).reshape(len(obs), -1)
    time = np.concatenate([np.arange(len(each.costs)) for each in episodes])
    spent = np.concatenate([np.cumsum(each.costs) - each.costs for each in episodes])

    if isinstance(space, Discrete):
        taken = actions = (taken[:, None] == space.table.reshape(space.size, -1)).all(-1)
    else:
        low, high = np.array(space.low), np.array(space.high)
        taken = np.clip(taken, low, high)
        actions = (2 * taken - high - low) / np.where(high > low, high - low, 1.0)

    history = None
    if acting.history:
        rows = np.hstack([jax.vmap(simulator.features)(obs), taken])
        back = np.arange(1, acting.history.steps + 1)[None]
        history = rows[np.arange(len(obs))[:, None] - np.minimum(back, time[:, None])]
        history[back > time[:, None], -space.size :] = 0  # before the first step
    signals = dict.fromkeys(acting.signals, np.zeros(len(obs)))
    inputs = jax.jit(jax.vmap(acting.inputs))(View(obs, time, spent, None, signals, history))
    return np.asarray(inputs), actions.astype(np.float32)


def _fit(
    trainer: Trainer, input_map: InputMap, inputs: Float[Array, "n inputs"], actions: Float[Array, "n action"]
) -> Weights:
    size = trainer.distribution.size
    network = trainer.learner.mlp(trainer.distribution.outputs)
    first_key, batch_key = jax.random.split(jax.random.key(0))
    inputs = input_map(inputs)

    def loss(weights: Weights, rows: Array) -> Scalar:
        outputs = outputs_of(network, weights, inputs[rows])[:, :size]
        if isinstance(trainer.distribution, Categorical):
            return optax.softmax_cross_entropy(outputs, actions[rows]).mean()
        # This is least where tanh(outputs) is the mean action, and its gradient does not vanish near the bounds.
        return optax.sigmoid_binary_cross_entropy(2 * outputs, (1 + WITHIN * actions[rows]) / 2).mean()

    def some_updates(number: Scalar, actor: Preconditioned) -> Preconditioned:
        rows = jax.random.randint(jax.random.fold_in(batch_key, number), (REFRESH, BATCH), 0, len(inputs))
        rate = RATE * (1 - number * REFRESH / UPDATES)

        def update(i: Scalar, actor: Preconditioned) -> Preconditioned:
            return actor.descend(jax.grad(loss)(actor.weights, rows[i]), rate)

        return jax.lax.fori_loop(0, REFRESH, update, actor).refreshed()

    first = with_head(first_weights(network, first_key, trainer.input_size), size, 0.1, LOG_SPREAD)
    actor = jax.lax.fori_loop(0, UPDATES // REFRESH, some_updates, Preconditioned.of(first, size))
    return input_map.folded_into(actor.weights)
