"""Proximal policy optimisation (Schulman et al., 2017), for the entropic risk.

The advantage is T_η(G − V), V is fitted by the `stable` loss, and G mixes the n-step returns as exponentials.
At η = 0 it is the usual PPO, with ε log π in the cost.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning import metrics
from rcai.learning.learner import Hyper, Metrics, Trainable
from rcai.learning.learners.one_spread import OneSpreadLearner
from rcai.learning.learners.rspg import clipped, lambda_returns, stable_coefficients, values_along
from rcai.learning.losses import cap_at, ramp, stable_value
from rcai.learning.settings import PPOSettings
from rcai.policies.networks import Networks, Weights, first_weights, outputs_of
from rcai.simulation.player import Draw, Transition

TRACE_DECAY = 0.8
CLIP = 0.2
EPOCHS = 2
MINIBATCHES = 8


class Samples(NamedTuple):
    """The steps of a minibatch."""

    obs: Float[Array, "n inputs"]
    outputs: Float[Array, "n outputs"]
    """The actor's outputs when it acted."""
    noise: Float[Array, "n action"]
    advantage: Float[Array, " n"]
    returns: Float[Array, " n"]
    alive: Bool[Array, " n"]


def clipped_surrogate(log_ratio: Array, advantage: Array) -> Array:
    """max(r A, clip(r) A) with r = π/π_old. A is a cost's, so the larger is the pessimistic one."""
    ratio = jnp.exp(jnp.minimum(log_ratio, 10.0))
    return jnp.maximum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)


class PPO(OneSpreadLearner[PPOSettings]):
    """Each update takes a few epochs of minibatches from one batch of episodes."""

    Settings = PPOSettings
    metrics = ("critic_loss", "q", "entropy", *metrics.OF_CAP)

    def update(self, hyper: Hyper, networks: Networks, batch: Transition, draw: Draw) -> tuple[Networks, Metrics]:
        """`draw.noise` is the noise that made the batch's actions."""
        eta = hyper.eta * ramp(hyper.maturity)
        cap = cap_at(hyper.maturity)
        alive = batch.alive

        g = batch.cost + hyper.epsilon * batch.log_pi
        values, next_values = values_along(lambda obs: self._value(networks["value"].weights, obs), batch)
        returns = lambda_returns(g, next_values, batch.terminated, batch.done, hyper.gamma, TRACE_DECAY, eta)
        advantage = stable_coefficients(returns - values, alive, eta, cap)
        outputs = outputs_of(self.actor, networks["actor"].weights, batch.obs)
        minibatches = jax.tree.map(_dealt, Samples(batch.obs, outputs, draw.noise, advantage, returns, alive))

        def descend(step: Scalar, networks: tuple[Trainable, Trainable]) -> tuple[Trainable, Trainable]:
            samples: Samples = jax.tree.map(lambda x: x[step % MINIBATCHES], minibatches)

            def actor_loss(weights: Weights) -> Scalar:
                outputs = outputs_of(self.actor, weights, samples.obs)
                log_ratio = self.distribution.log_ratio(outputs, samples.outputs, samples.noise)
                return jnp.where(samples.alive, clipped_surrogate(log_ratio, samples.advantage), 0.0).mean()

            def value_loss(weights: Weights) -> Scalar:
                each = stable_value(self._value(weights, samples.obs), samples.returns, eta, cap)
                return jnp.where(samples.alive, each, 0.0).mean()

            actor, value = networks
            return (
                self.descended(actor, clipped(self.with_one_spread(jax.grad(actor_loss)(actor.weights))), hyper.rate),
                value.descend(clipped(jax.grad(value_loss)(value.weights)), hyper.rate),
            )

        actor, value = jax.lax.fori_loop(0, EPOCHS * MINIBATCHES, descend, (networks["actor"], networks["value"]))
        reported = {
            "critic_loss": stable_value(values, returns, eta, cap).mean(where=alive),
            "q": values.mean(where=alive),
            "entropy": -batch.log_pi.mean(where=alive),
        }
        return {"actor": actor, "value": value}, reported | metrics.of_cap(eta * (returns - values), cap, alive)

    def init(self, key: Array) -> Networks:
        actor_key, value_key = jax.random.split(key)
        return super().init(actor_key) | {"value": Trainable.of(first_weights(self.mlp(1), value_key, self.input_size))}

    def _value(self, weights: Weights, obs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch"]:
        return jnp.sqrt(self.steps_ahead) * outputs_of(self.mlp(1), weights, obs)[..., 0]


def _dealt(x: Array) -> Array:
    """[time, episode, ...] → [minibatch, n, ...], dealt in turn as cards are. Episodes need no shuffling."""
    rows = x.reshape(-1, *x.shape[2:])
    rows = jnp.pad(rows, [(0, -len(rows) % MINIBATCHES)] + [(0, 0)] * (rows.ndim - 1))
    return rows.reshape(-1, MINIBATCHES, *rows.shape[1:]).swapaxes(0, 1)
