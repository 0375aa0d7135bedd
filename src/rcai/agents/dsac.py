"""Distributional soft actor-critic (Ma et al., 2020): quantile critics, and an actor that minimises their CVaR.

It applies CVaR afresh at every state, to the cost from there on. That is not the CVaR of the episode's cost
(Lim and Malik, 2022), which `cvar` minimises.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rcai.agents.learner import Hyper, Learned
from rcai.agents.losses import eased_in
from rcai.agents.off_policy import OffPolicy, TailSettings
from rcai.agents.replay import Transitions
from rcai.deferred import jax, jnp, optax
from rcai.policies.networks import Weights

if TYPE_CHECKING:
    from jaxtyping import Array, Float

BODY, TAIL = 16, 8
"""How many quantiles lie below the tail, and within it."""
SMOOTHING = 0.02
"""The quantile loss is quadratic within this many units of a step's scale. More would pull quantiles to the mean."""


def cell_edges(tail: Any) -> Float[Array, " quantiles+1"]:
    """Quantile i stands for the levels from edge i to edge i + 1. They crowd into a narrow tail."""
    boundary = 1 - jnp.minimum(tail, TAIL / (BODY + TAIL))
    body = boundary * jnp.arange(BODY) / BODY
    return jnp.concatenate([body, boundary + (1 - boundary) * jnp.arange(TAIL + 1) / TAIL])


def tail_weights(edges: Float[Array, " quantiles+1"], tail: Any) -> Float[Array, " quantiles"]:
    """CVaR is the quantiles' sum under these weights."""
    return jnp.diff(jnp.maximum(edges, 1 - tail)) / tail


def quantile_loss(
    quantiles: Float[Array, "*batch quantiles"], targets: Float[Array, "*batch quantiles"], edges: jax.Array
) -> Float[Array, "*batch"]:
    """The pinball loss of each quantile, at its cell's middle, against each target, weighted by its cell's width."""
    error = targets[..., :, None] - quantiles[..., None, :]
    levels = jnp.broadcast_to((edges[1:] + edges[:-1]) / 2, error.shape)
    slope = jnp.where(error > 0, levels, 1 - levels) * jnp.clip(error / SMOOTHING, -1, 1)
    weighted = slope * jnp.broadcast_to(jnp.diff(edges)[:, None], error.shape)
    return (jax.lax.stop_gradient(weighted) * error).sum(-2).mean(-1)


class DSAC(OffPolicy):
    Settings = TailSettings
    loss_power = 1

    @property
    def critic_outputs(self) -> int:
        return BODY + TAIL

    def update(
        self, hyper: Hyper, learned: Learned, batch: Transitions, noise: Float[Array, "2 batch action"]
    ) -> tuple[Learned, dict[str, jax.Array]]:
        edges = cell_edges(hyper.tail)
        action, log_pi = self.sample(learned["actor"].weights, batch.next_obs, noise[0])
        later = self.critique(hyper, learned["target"], batch.next_obs, action).mean(0)
        discount = hyper.gamma * (1 - batch.terminated)
        targets = (batch.cost + discount * hyper.epsilon * log_pi)[:, None] + discount[:, None] * later

        def critic_loss(weights: Weights) -> tuple[jax.Array, Float[Array, "2 batch quantiles"]]:
            quantiles = self.critique(hyper, weights, batch.obs, batch.action)
            return quantile_loss(quantiles, targets[None], edges).mean(), quantiles

        (loss, quantiles), gradient = jax.value_and_grad(critic_loss, has_aux=True)(learned["critics"].weights)
        critics = learned["critics"].descend(gradient, hyper.rate)

        # As RSAC does with η, the critics first become accurate for the neutral policy.
        weights = tail_weights(edges, hyper.tail ** eased_in(hyper.maturity))
        gradient, (_, log_pi) = jax.grad(self.actor_loss, has_aux=True)(
            learned["actor"].weights, hyper, critics.weights, batch.obs, noise[1], lambda both: both.mean(0) @ weights
        )
        new = {
            "critics": critics,
            "actor": learned["actor"].descend(gradient, hyper.rate),
            "target": optax.incremental_update(critics.weights, learned["target"], hyper.tau),
        }
        q = quantiles.mean((0, 1)) @ jnp.diff(edges)
        return learned | new, {"critic_loss": loss, "q": q, "entropy": -log_pi.mean()}
