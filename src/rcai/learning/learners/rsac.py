"""Risk-sensitive soft actor-critic (Section 4.2). `losses.py` has its formulas, and `critics.py` its networks."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Scalar

from rcai.learning import metrics, settings
from rcai.learning.learner import Hyper, Metrics, Trainable
from rcai.learning.learners.critics import CriticLearner, Obs
from rcai.learning.losses import EQUALLY, ETA_RAMP, LOSSES, Loss, Weighing, cap_at, eta_at, sac_actor
from rcai.learning.scaling import Learned
from rcai.policies.networks import Weights, first_weights, outputs_of
from rcai.simulation.player import Draw, Transition


class RSAC(CriticLearner[settings.LossSettings]):
    Settings: ClassVar[type[settings.ReplaySettings]] = settings.RSACSettings

    def update(self, hyper: Hyper, learned: Learned, batch: Transition, draw: Draw) -> tuple[Learned, Metrics]:
        """One gradient step each for the critics, the actor and any value network; then the target."""
        actor: Trainable = learned["actor"]
        critics: Trainable = learned["critics"]
        next_noise, noise = draw.noise
        cap = cap_at(hyper.maturity)
        critic_eta = eta_at(hyper.maturity, hyper.eta) if self.loss.is_guarded else hyper.eta
        weighing_eta = hyper.eta if self.weighs_by_whole_eta else critic_eta

        # v' = γ (1 − terminated) (Q̄(x',u') + ε log π(u'|x')), or the same with V̄(x').
        if self.settings.value_network:
            next_value = self._value(learned["target"], batch.next_obs)
        else:
            next_action, next_log_pi = self.sample(actor.weights, batch.next_obs, next_noise)
            next_q = self.q_of(hyper, self.critique(learned["target"], batch.next_obs, next_action))
            next_value = next_q + hyper.epsilon * next_log_pi
        future = hyper.gamma * (1 - batch.terminated) * self._possible(hyper, next_value)

        # The critics fit Q(x,u) to c + v': the paper's (35).
        def critic_loss(weights: Weights) -> tuple[Scalar, tuple[Array, Array]]:
            outputs = self.critique(weights, batch.obs, batch.action)
            q = outputs[..., 0]
            each = self.loss.critic(q, batch.cost[None], future[None], critic_eta, cap)
            weighed = self.weighing.weigh(each, outputs[..., -1] / self.value_scale, weighing_eta)
            # Dividing by past batches' weights calms a spell of large ones. This batch's own mean weight
            # would shrink exactly the batches that hold a rare cost, and bias the value low.
            return weighed.mean(1).sum() / jnp.maximum(1.0, learned["recent_weight"]), (each, q)

        gradient, (each, q) = jax.grad(critic_loss, has_aux=True)(critics.weights)
        critics = critics.descend(gradient, hyper.rate)

        # The actor lowers a = Q(x,u) + ε log π(u|x) at actions of its own: the paper's (36).
        def actor_loss(weights: Weights) -> tuple[Scalar, tuple[Array, Array]]:
            action, log_pi = self.sample(weights, batch.obs, noise)
            outputs = self.critique(critics.weights, batch.obs, action)
            soft_q = self.q_of(hyper, outputs) + hyper.epsilon * log_pi
            if self.discrete:
                return self.discrete_actor_loss(hyper, weights, critics.weights, batch.obs), (soft_q, log_pi)
            log_spreads = outputs[..., -1].mean(0) / self.value_scale
            weighed = self.weighing.of_actor(self.actor_loss(hyper, soft_q), log_spreads)
            return weighed.mean(), (soft_q, log_pi)

        def improved() -> tuple[Trainable, Array, Array]:
            gradient, (soft_q, log_pi) = jax.grad(actor_loss, has_aux=True)(actor.weights)
            return actor.descend(gradient, hyper.rate), soft_q, log_pi

        if self.settings.delay_actor and not self.settings.value_network:  # which needs the actor's a at each update
            is_due = optax.tree.get(critics.moments, "count") % 2 == 1
            new_actor, log_pi = hyper.cond(is_due, lambda: improved()[0], lambda: actor), next_log_pi
        else:
            new_actor, soft_q, log_pi = improved()
        new: Learned = {"critics": critics, "actor": new_actor}

        # A value network fits V(x) to a: the paper's (34).
        def value_loss(weights: Weights) -> Scalar:
            return self.loss.critic(self._value(weights, batch.obs), 0.0, soft_q, critic_eta, cap).mean()

        if self.settings.value_network:
            new["value"] = learned["value"].descend(jax.grad(value_loss)(learned["value"].weights), hyper.rate)

        # The target follows the value network, or else the critics.
        followed = new.get("value", critics)
        new["target"] = optax.incremental_update(followed.weights, learned["target"], self.settings.tau)

        reported = {"critic_loss": each.mean(), "q": self.typical(q), "entropy": -log_pi.mean()}
        if self.loss.is_guarded:
            z = critic_eta * ((batch.cost + future)[None] - q)
            weight = jnp.exp(jnp.minimum(z, cap)).mean()
            new["recent_weight"] = learned["recent_weight"] + 0.1 * (weight - learned["recent_weight"])
            reported |= metrics.of_cap(z, cap)
        return learned | new, reported

    def init(self, key: Array) -> Learned:
        """`recent_weight` is a running mean of the capped exp(ηδ)."""
        learned = super().init(key) | {"recent_weight": jnp.float32(1)}
        if self.settings.value_network:
            value = first_weights(self.critic_network(1), jax.random.split(key, 5)[3], self.input_size)
            learned |= {"value": Trainable.of(value), "target": value}
        return learned

    @property
    def loss(self) -> Loss:
        return LOSSES[self.settings.loss]

    @property
    def weighing(self) -> Weighing:
        return self.parts.weighing if self.loss.is_guarded else EQUALLY

    @property
    def weighs_by_whole_eta(self) -> bool:
        """With no last step to hold them, values that η inflates can run away. So the weights expect all of it."""
        return not self.settings.episodic

    @property
    def neutral_share(self) -> float:
        """A user's subclass may read η elsewhere, and agents that go on from others have it whole."""
        is_eased = self.loss.is_guarded and not self.weighs_by_whole_eta
        return ETA_RAMP[0] if is_eased and self.settings.algo == "rsac" and not self.settings.started_from else 0.0

    @property
    def critic_outputs(self) -> int:
        return 1 + self.weighing.outputs

    @property
    def metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return *CriticLearner.metrics, *(metrics.OF_CAP if self.loss.is_guarded else ())

    @property
    def has_sacs_actor_loss(self) -> bool:
        return self.loss.actor is sac_actor

    def q_of(self, hyper: Hyper, both: Float[Array, "2 *batch outputs"]) -> Float[Array, "*batch"]:
        return self.loss.combine(both[..., 0])

    def actor_loss(self, hyper: Hyper, soft_q: Array) -> Array:
        return self.loss.actor(soft_q, hyper.eta)

    def _possible(self, hyper: Hyper, values: Array) -> Array:
        """A critic that takes its own errors for luck can chase them below what any episode could cost."""
        if hyper.least_cost is None or not self.loss.is_guarded:
            return values
        most_entropy = math.log(2) * self.distribution.size
        steps = self.horizon if self.settings.episodic else 1 / jnp.maximum(1 - hyper.gamma, 1e-9)
        least = steps * jnp.minimum(hyper.least_cost - hyper.epsilon * most_entropy, 0.0)
        return jnp.maximum(values, least)

    def _value(self, weights: Weights, obs: Obs) -> Float[Array, " batch"]:
        return outputs_of(self.critic_network(1), weights, obs)[..., 0] * self.value_scale
