"""Proximal policy optimisation (Schulman et al., 2017), for the entropic risk.

The advantage is T_η(G − V), V is fitted by the `stable` loss, and G mixes the n-step returns as exponentials. Both the
advantage and the value's residual lose the luck that their group shares. At η = 0 and without groups it is the usual
PPO, with ε log π in the cost.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning import groups, metrics
from rcai.learning.learner import Hyper, Metrics
from rcai.learning.learners.one_spread import OneSpreadLearner, beside_the_usual
from rcai.learning.learners.rspg import clipped, lambda_returns, transformed, values_along
from rcai.learning.losses import cap_at, ramp, stable_value
from rcai.learning.settings import PPOSettings
from rcai.learning.soap import Preconditioned
from rcai.policies.networks import Networks, Weights, first_weights, outputs_of, with_head
from rcai.simulation.player import Draw, Transition

TRACE_DECAY = 0.8
CLIP = 0.3
VALUE_PACE = 2.5
"""The value network learns this many times as fast as the actor. A risk-averse actor takes its errors for risk."""
MINIBATCH_STEPS = 2048
FEWEST_MINIBATCHES = 4
MOST_EPOCHS = 3
"""A batch that is too small for the fewest minibatches is used again, up to so many times."""


class Samples(NamedTuple):
    """The steps of a minibatch, in their groups."""

    obs: Float[Array, "n member inputs"]
    outputs: Float[Array, "n member outputs"]
    """The actor's outputs when it acted."""
    noise: Float[Array, "n member action"]
    advantage: Float[Array, "n member"]
    returns: Float[Array, "n member"]
    alive: Bool[Array, "n member"]


def clipped_surrogate(log_ratio: Array, advantage: Array) -> Array:
    """max(r A, clip(r) A) with r = π/π_old. A is a cost's, so the larger is the pessimistic one."""
    ratio = jnp.exp(jnp.minimum(log_ratio, 10.0))
    return jnp.maximum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)


class PPO(OneSpreadLearner[PPOSettings]):
    """Each update takes a few minibatches from one batch of episodes."""

    Settings = PPOSettings
    metrics = ("critic_loss", "q", "entropy", *metrics.OF_CAP)
    plays_in_groups = True

    def update(self, hyper: Hyper, networks: Networks, batch: Transition, draw: Draw) -> tuple[Networks, Metrics]:
        """`draw.noise` is the noise that made the batch's actions."""
        eta = hyper.eta * ramp(hyper.maturity)
        cap = cap_at(hyper.maturity)

        g = batch.cost + hyper.epsilon * batch.log_pi
        values, next_values = values_along(lambda obs: self._value(networks["value"].weights, obs), batch)
        returns = lambda_returns(g, next_values, batch.terminated, batch.done, hyper.gamma, TRACE_DECAY, eta)
        outputs = outputs_of(self.actor, networks["actor"].weights, batch.obs)
        steps = Samples(batch.obs, outputs, draw.noise, transformed(returns - values, eta, cap), returns, batch.alive)

        steps = jax.tree.map(groups.grouped, steps)
        luck = groups.shared_luck(steps.advantage, steps.alive)
        advantage = groups.less_luck(steps.advantage - steps.advantage.mean(where=steps.alive), steps.alive, luck)
        advantage, usual_norm = beside_the_usual(advantage, networks["usual_norm"])

        count = max(round(batch.cost.size / MINIBATCH_STEPS), FEWEST_MINIBATCHES)
        epochs = min(max(round(count * MINIBATCH_STEPS / batch.cost.size), 1), MOST_EPOCHS)
        minibatches = jax.tree.map(lambda x: _dealt(x, count), steps._replace(advantage=advantage))

        def descend(step: Scalar, networks: tuple[Preconditioned, ...]) -> tuple[Preconditioned, ...]:
            samples: Samples = jax.tree.map(lambda x: x[step % count], minibatches)
            actor, value = networks

            def actor_loss(weights: Weights) -> Scalar:
                outputs = outputs_of(self.actor, weights, samples.obs)
                log_ratio = self.distribution.log_ratio(outputs, samples.outputs, samples.noise)
                return jnp.where(samples.alive, clipped_surrogate(log_ratio, samples.advantage), 0.0).sum()

            # The `stable` loss has the slope −T_η(G − V). Without their shared luck, that is generalised least squares.
            values, pullback = jax.vjp(lambda weights: self._value(weights, samples.obs), value.weights)
            slopes = -groups.less_luck(transformed(samples.returns - values, eta, cap), samples.alive, luck)
            return (
                actor.descend(jax.grad(actor_loss)(actor.weights), hyper.rate),
                value.descend(clipped(*pullback(slopes / slopes.size)), VALUE_PACE * hyper.rate),
            )

        actor, value = jax.lax.fori_loop(0, epochs * count, descend, (networks["actor"], networks["value"]))
        reported = {
            "critic_loss": stable_value(values, returns, eta, cap).mean(where=batch.alive),
            "q": values.mean(where=batch.alive),
            "entropy": -batch.log_pi.mean(where=batch.alive),
        }
        new = {"actor": actor, "value": value, "usual_norm": usual_norm}
        return new, reported | metrics.of_cap(eta * (returns - values), cap, batch.alive)

    def init(self, key: Array) -> Networks:
        actor_key, value_key = jax.random.split(key)
        value = with_head(first_weights(self.mlp(1), value_key, self.input_size), 1, 0.1)
        return super().init(actor_key) | {"value": Preconditioned.of(value, 1)}

    def _value(self, weights: Weights, obs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch"]:
        return jnp.sqrt(self.steps_ahead) * outputs_of(self.mlp(1), weights, obs)[..., 0]


def _dealt(x: Array, count: int) -> Array:
    """[time, group, ...] → [minibatch, n, ...], dealt in turn as cards are. Episodes need no shuffling."""
    rows = x.reshape(-1, *x.shape[2:])
    rows = jnp.pad(rows, [(0, -len(rows) % count)] + [(0, 0)] * (rows.ndim - 1))
    return rows.reshape(-1, count, *rows.shape[1:]).swapaxes(0, 1)
