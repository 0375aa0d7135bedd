"""Distributional soft actor-critic (Ma et al., 2020): quantile critics, and an actor that minimises their CVaR.

It applies CVaR afresh at every state, to the cost from there on. That is not the CVaR of the episode's cost
(Lim and Malik, 2022), which `cvar` minimises.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from rcai.learning.actor_critic import ActorCritic, Outputs
from rcai.learning.learner import Hyper
from rcai.learning.losses import ramp
from rcai.learning.settings import TailSettings

BODY = 16
TAIL = 8
"""How many quantiles lie below the tail, and within it."""
SMOOTHING = 0.02
"""The quantile loss is quadratic within this many units of the cost scale. More would pull quantiles to the mean."""


def cell_edges(tail: Array | float) -> Float[Array, " quantiles+1"]:
    """Quantile i stands for the levels from edge i to edge i + 1. They crowd into a narrow tail."""
    boundary = 1 - jnp.minimum(tail, TAIL / (BODY + TAIL))
    body = boundary * jnp.arange(BODY) / BODY
    return jnp.concatenate([body, boundary + (1 - boundary) * jnp.arange(TAIL + 1) / TAIL])


def tail_weights(edges: Float[Array, " quantiles+1"], tail: Array | float) -> Float[Array, " quantiles"]:
    """CVaR is the quantiles' sum under these weights."""
    return jnp.diff(jnp.maximum(edges, 1 - tail)) / tail


def quantile_loss(quantiles: Outputs, targets: Outputs, edges: Float[Array, " quantiles+1"]) -> Scalar:
    """The pinball loss of each quantile, at its cell's middle, against each target, weighted by its cell's width."""
    error = targets[:, None] - quantiles[None, :]
    levels = (edges[None, 1:] + edges[None, :-1]) / 2
    slope = jnp.where(error > 0, levels, 1 - levels) * jnp.clip(error / SMOOTHING, -1, 1)
    weighted = slope * jnp.diff(edges)[:, None]
    return (jax.lax.stop_gradient(weighted) * error).sum(0).mean()


class DSAC(ActorCritic[TailSettings]):
    """Each critic gives quantiles of the cost to come."""

    Settings = TailSettings
    critic_outputs = BODY + TAIL
    loss_power = 1

    def critic_loss(self, hyper: Hyper, outputs: Outputs, cost: Scalar, discount: Scalar, later: Outputs) -> Scalar:
        return quantile_loss(outputs, cost + discount * later, cell_edges(self.settings.tail))

    def value(self, hyper: Hyper, outputs: Outputs) -> Scalar:
        """The tail narrows from 1 to α, so that the critics first become accurate for the neutral policy."""
        tail = self.settings.tail
        return outputs @ tail_weights(cell_edges(tail), tail ** ramp(hyper.maturity))

    def logged_value(self, hyper: Hyper, outputs: Outputs) -> Scalar:
        return outputs @ jnp.diff(cell_edges(self.settings.tail))
