"""RSAC's frame around a critic of one's own. A subclass writes its losses for one transition."""

from abc import abstractmethod
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Scalar

from rcai.learning import settings
from rcai.learning.learner import Hyper, Metrics, Trainable
from rcai.learning.learners.critics import CriticLearner, S
from rcai.learning.scaling import Learned
from rcai.policies.networks import Weights
from rcai.simulation.player import Draw, Transition

Outputs = Float[Array, " outputs"]


class ActorCritic(CriticLearner[S]):
    """A subclass gives `critic_loss`, and may change `critic_outputs`, `value`, `actor_loss` and `critic_network`."""

    Settings: ClassVar[type[settings.ReplaySettings]] = settings.ActorCriticSettings

    @abstractmethod
    def critic_loss(self, hyper: Hyper, outputs: Outputs, cost: Scalar, discount: Scalar, later: Outputs) -> Scalar:
        """Of one critic's `outputs` at (x, u). The plain target for Q is cost + discount · later.

        `later` is the mean of the two target critics at (x', u'), and `discount` is γ, or 0 at a real end.
        `cost` is c + discount · ε log π(u'|x').
        """

    def value(self, hyper: Hyper, outputs: Outputs) -> Scalar:
        """The Q that the actor minimises, from the mean of the two critics' outputs."""
        return outputs[0]

    def logged_value(self, hyper: Hyper, outputs: Outputs) -> Scalar:
        """The metric `q`."""
        return self.value(hyper, outputs)

    def q_of(self, hyper: Hyper, both: Float[Array, "2 *batch outputs"]) -> Float[Array, "*batch"]:
        return jnp.vectorize(partial(self.value, hyper), signature="(k)->()")(both.mean(0))

    def update(self, hyper: Hyper, learned: Learned, batch: Transition, draw: Draw) -> tuple[Learned, Metrics]:
        actor: Trainable = learned["actor"]
        critics: Trainable = learned["critics"]
        next_noise, noise = draw.noise

        next_action, next_log_pi = self.sample(actor.weights, batch.next_obs, next_noise)
        later = self.critique(learned["target"], batch.next_obs, next_action).mean(0)
        discount = hyper.gamma * (1 - batch.terminated)
        cost = batch.cost + discount * hyper.epsilon * next_log_pi

        def critic_loss(weights: Weights) -> tuple[Scalar, Array]:
            both = self.critique(weights, batch.obs, batch.action)
            of_batch = jax.vmap(partial(self.critic_loss, hyper))
            return jax.vmap(lambda outputs: of_batch(outputs, cost, discount, later))(both).mean(), both

        (loss, both), gradient = jax.value_and_grad(critic_loss, has_aux=True)(critics.weights)
        critics = critics.descend(gradient, hyper.rate)

        def actor_loss(weights: Weights) -> tuple[Scalar, Array]:
            action, log_pi = self.sample(weights, batch.obs, noise)
            if self.discrete:
                return self.discrete_actor_loss(hyper, weights, critics.weights, batch.obs), log_pi
            q = self.q_of(hyper, self.critique(critics.weights, batch.obs, action))
            return self.actor_loss(hyper, q + hyper.epsilon * log_pi).mean(), log_pi

        gradient, log_pi = jax.grad(actor_loss, has_aux=True)(actor.weights)
        new = {
            "critics": critics,
            "actor": actor.descend(gradient, hyper.rate),
            "target": optax.incremental_update(critics.weights, learned["target"], self.settings.tau),
        }
        q = jax.vmap(partial(self.logged_value, hyper))(both.mean(0))
        return learned | new, {"critic_loss": loss, "q": self.typical(q), "entropy": -log_pi.mean()}
