"""RSAC with a mean-variance critic. docs/your-learner.md walks through it.

rcai train --algo experiments/examples/learner.py:Example --env inventory --eta 0 0.005
"""

import jax
import jax.numpy as jnp
from pydantic import Field

from rcai.learners import ActorCritic


class Example(ActorCritic):
    """Each critic gives the mean m and the variance v of the cost to come. The actor minimises m + ηv/2.

    That is the entropic risk to second order in η, and exactly so where the cost is normal.
    """

    class Settings(ActorCritic.Settings):
        ease_until: float = Field(0.5, gt=0, le=1, description="The share of the run by which η has its full value.")

    critic_outputs = 2

    def critic_loss(self, hyper, outputs, cost, discount, later):
        mean, variance = outputs
        later_mean, later_variance = later

        # The law of total variance gives v a Bellman equation of its own, with δ² as its cost.
        delta = cost + discount * later_mean - mean
        variance_target = jax.lax.stop_gradient(delta**2 + discount**2 * later_variance)

        # Dividing by the variance keeps this term of the size of δ², and leaves its minimiser alone.
        size = 1 + jax.lax.stop_gradient(jnp.abs(variance))
        return delta**2 / 2 + (variance_target - variance) ** 2 / (8 * size)

    def value(self, hyper, outputs):
        mean, variance = outputs
        # At first δ is mostly the critic's own error, which the actor should not take for risk.
        eta = hyper.eta * jnp.minimum(hyper.maturity / self.settings.ease_until, 1.0)
        return mean + eta * jnp.maximum(variance, 0.0) / 2
