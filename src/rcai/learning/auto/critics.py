"""Changes to the losses of an actor-critic. None of them moves a loss's minimiser at any state."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcai.policies.distributions import among

LEAST_NOISE = 0.02
"""In units of the cost scale. It bounds the weight of a state that the critic already fits well."""
MOST_NOISE_FOR_CRITICS = 1.0
"""A larger σ counts as this. Else a critic would take a rare end that it has yet to fit for noise, and never fit it."""
MOST_NOISE_FOR_ACTORS = 0.2
"""The same bound for the actor, which would else neglect the noisy states in which a tail is decided."""


def noise_weighted_critic(losses: Array, log_noise: Array, eta: Array | float) -> Array:
    """Divide each sample's loss by σ^1.5, and add a term that fits the critic's guess log σ(x,u) to its residuals.

    Unweighted, a few noisy states drown what the quiet ones teach. This is the β-NLL of Seitzer et al. (2022), at
    β = ¼. A risk-averse critic takes its own errors for risk, so it must fit noisy states well too: σ counts only
    up to 0.1/η.
    """
    noise = jax.lax.stop_gradient(jnp.exp(jnp.clip(log_noise, -10, 10)))
    most = jnp.maximum(0.1 / jnp.maximum(eta, 1e-6), LEAST_NOISE)
    weight = jnp.minimum(noise, jnp.minimum(most, MOST_NOISE_FOR_CRITICS)) ** -1.5
    weight /= (weight * noise).mean()  # so that a typical gradient is near 1

    # A normal's negative log-likelihood has the slope 1 − δ²/σ² in log σ.
    squared_residual = 2 * jax.lax.stop_gradient(losses) + LEAST_NOISE**2
    slope = 1 - jnp.minimum(squared_residual / noise**2, 20.0)
    return weight * losses + 0.1 * slope * log_noise


def noise_weighted_actor(losses: Array, log_noise: Array) -> Array:
    """Divide the actor's loss at each state by the critic's σ there. Else the noisiest states take all of the actor."""
    weight = jax.lax.stop_gradient(jnp.exp(-jnp.clip(log_noise, -4, math.log(MOST_NOISE_FOR_ACTORS))))
    return losses * weight / weight.mean()


def target_floor(least_cost: Array, epsilon: Array, action_size: int, steps: Array | int) -> Array:
    """Return the least value that so many `steps` could have, if each were as cheap as the cheapest so far.

    A critic that takes its own errors for luck would otherwise chase them below what any episode could cost.
    """
    most_entropy = math.log(2) * action_size
    return steps * jnp.minimum(least_cost - epsilon * most_entropy, 0.0)


def gibbs_cross_entropy(log_pi: Array, q: Array, epsilon: Array, allowed: Array) -> Array:
    """Return each action's term of the cross-entropy from the Gibbs policy, which is ∝ exp(−Q/ε), to π.

    SAC's loss for a discrete actor has the same minimiser, but its gradient vanishes at a small ε.
    """
    return -jax.nn.softmax(among(allowed, -q / epsilon)) * log_pi
