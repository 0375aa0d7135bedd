"""Risk-sensitive soft actor-critic (the paper's Section 4.2). `losses.py` has the losses that `--loss` chooses."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from rcai.learning import metrics, settings
from rcai.learning.actor_critic import CriticLearner, Obs
from rcai.learning.auto.critics import noise_weighted_actor, noise_weighted_critic, target_floor
from rcai.learning.learner import Hyper, Metrics, Trainable
from rcai.learning.losses import ETA_RAMP, LOSSES, Loss, cap_at, eta_at
from rcai.learning.soap import PreconditionedTwins
from rcai.policies.networks import Networks, Weights, first_weights, outputs_of
from rcai.simulation.player import Draw, Transition


class RSAC(CriticLearner[settings.LossSettings]):
    """SAC's networks under risk-sensitive losses. With `--loss paper` those are the paper's (34) to (36)."""

    Settings: ClassVar[type[settings.ReplaySettings]] = settings.RSACSettings

    def update(self, hyper: Hyper, networks: Networks, batch: Transition, draw: Draw) -> tuple[Networks, Metrics]:
        next_noise, noise = draw.noise

        # 1. Value the next state: v' = γ (1 − terminated) (Q̄(x',u') + ε log π(u'|x')), or the same with V̄(x').
        if self.settings.value_network:
            next_value = self._value(networks["target"], batch.next_obs)
        else:
            next_action, next_log_pi = self.sample(networks["actor"].weights, batch.next_obs, next_noise)
            next_q = self.q_of(hyper, self.critique(networks["target"], batch.next_obs, next_action))
            next_value = next_q + hyper.epsilon * next_log_pi
        future = hyper.gamma * (1 - batch.terminated) * self._floored(hyper, next_value)

        # 2. Fit each critic's Q(x,u) to c + v'.
        networks, reported = self._fit_critics(hyper, networks, batch, future)

        # 3. Let the actor lower a = Q(x,u) + ε log π(u|x), at actions that it draws.
        def improved() -> tuple[Trainable, Array, Array]:
            return self._improve_actor(hyper, networks, batch.obs, noise)

        if self.settings.delay_actor and not self.settings.value_network:  # which needs a at every update
            is_due = networks["critics"].moments[0].max() % 2 == 1  # either optimiser's state begins with its count
            actor, log_pi = hyper.cond(is_due, lambda: improved()[0], lambda: networks["actor"]), next_log_pi
        else:
            actor, soft_q, log_pi = improved()
        networks = networks | {"actor": actor}

        # 4. Fit any value network's V(x) to a.
        if self.settings.value_network:
            networks |= {"value": self._fit_value(hyper, networks["value"], batch.obs, soft_q)}

        # 5. Move the target.
        return self.with_target_moved(networks, self.settings.tau), reported | {"entropy": -log_pi.mean()}

    def _fit_critics(
        self, hyper: Hyper, networks: Networks, batch: Transition, future: Array
    ) -> tuple[Networks, Metrics]:
        eta, cap = self._critics_eta(hyper), cap_at(hyper.maturity)
        recent_weight = networks["recent_weight"]

        def loss(weights: Weights) -> tuple[Scalar, tuple[Array, Array]]:
            outputs = self.critique(weights, batch.obs, batch.action)
            q = outputs[..., 0]
            each = weighted = self.loss.critic(q, batch.cost[None], future[None], eta, cap)
            if self._weighs_by_noise:
                # With no last step to hold them, values that η inflates can run away. So then expect all of η.
                # SOAP leaves small errors to be taken for risk, so noisy states need no more weight.
                feared = hyper.eta if not self.settings.episodic else 0.0 if self.settings.preconditioned else eta
                weighted = noise_weighted_critic(each, outputs[..., -1] / self.value_scale, feared)
            # Dividing by past batches' weights calms a spell of large ones. This batch's own mean weight
            # would shrink exactly the batches that hold a rare cost, and bias the value low.
            return weighted.mean(1).sum() / jnp.maximum(1.0, recent_weight), (each, q)

        gradient, (each, q) = jax.grad(loss, has_aux=True)(networks["critics"].weights)
        networks = networks | {"critics": networks["critics"].descend(gradient, hyper.rate)}
        reported = {"critic_loss": each.mean(), "q": self.typical(q)}
        if self.loss.is_stable:
            exponent = eta * ((batch.cost + future)[None] - q)
            weight = jnp.exp(jnp.minimum(exponent, cap)).mean()
            networks["recent_weight"] = recent_weight + 0.1 * (weight - recent_weight)
            reported |= metrics.of_cap(exponent, cap)
        return networks, reported

    def _improve_actor(
        self, hyper: Hyper, networks: Networks, obs: Obs, noise: Array
    ) -> tuple[Trainable, Array, Array]:
        """Return the actor after one step, with a and log π at the actions that it drew."""
        critics = networks["critics"].weights

        def loss(weights: Weights) -> tuple[Scalar, tuple[Array, Array]]:
            action, log_pi = self.sample(weights, obs, noise)
            outputs = self.critique(critics, obs, action)
            soft_q = self.q_of(hyper, outputs) + hyper.epsilon * log_pi
            if self.discrete:
                return self.discrete_actor_loss(hyper, weights, critics, obs), (soft_q, log_pi)
            each = self.actor_loss(hyper, soft_q)
            if self._weighs_by_noise:
                each = noise_weighted_actor(each, outputs[..., -1].mean(0) / self.value_scale)
            return each.mean(), (soft_q, log_pi)

        gradient, (soft_q, log_pi) = jax.grad(loss, has_aux=True)(networks["actor"].weights)
        return networks["actor"].descend(gradient, hyper.rate), soft_q, log_pi

    def _fit_value(self, hyper: Hyper, value: Trainable, obs: Obs, soft_q: Array) -> Trainable:
        def loss(weights: Weights) -> Scalar:
            eta, cap = self._critics_eta(hyper), cap_at(hyper.maturity)
            return self.loss.value(self._value(weights, obs), soft_q, eta, cap).mean()

        return value.descend(jax.grad(loss)(value.weights), hyper.rate)

    def init(self, key: Array) -> Networks:
        """`recent_weight` is a running mean of the capped exp(ηδ). It stays 1 unless the loss is `stable`."""
        networks = super().init(key) | {"recent_weight": jnp.float32(1)}
        if self.settings.preconditioned:
            critics = networks["critics"].weights
            networks["critics"] = PreconditionedTwins.of(critics, critics[f"b{len(self.settings.hidden)}"].shape[-1])
        if self.settings.value_network:
            value = first_weights(self.critic_network(1), jax.random.split(key, 5)[3], self.input_size)
            networks |= {"value": Trainable.of(value), "target": value}
        return networks

    @property
    def loss(self) -> Loss:
        return LOSSES[self.settings.loss]

    @property
    def followed(self) -> str:
        return "value" if self.settings.value_network else "critics"

    @property
    def neutral_share(self) -> float:
        """A user's subclass may read η elsewhere, and agents that go on from others have no warm-up of η."""
        warms_up = self.loss.is_stable and self.settings.episodic and not self.settings.started_from
        return ETA_RAMP[0] if warms_up and self.settings.algo == "rsac" else 0.0

    @property
    def critic_outputs(self) -> int:
        """A critic gives Q, and may give its guess of log σ too."""
        return 2 if self._weighs_by_noise else 1

    @property
    def metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return *CriticLearner.metrics, *(metrics.OF_CAP if self.loss.is_stable else ())

    @property
    def has_sacs_actor_loss(self) -> bool:
        return self.loss.is_stable

    def q_of(self, hyper: Hyper, both: Float[Array, "2 *batch outputs"]) -> Float[Array, "*batch"]:
        return self.loss.combine(both[..., 0])

    def actor_loss(self, hyper: Hyper, soft_q: Array) -> Array:
        return self.loss.actor(soft_q, hyper.eta)

    @property
    def _weighs_by_noise(self) -> bool:
        return self.settings.auto and self.loss.is_stable

    def _critics_eta(self, hyper: Hyper) -> Scalar:
        return eta_at(hyper.maturity, hyper.eta) if self.loss.is_stable else hyper.eta

    def _floored(self, hyper: Hyper, values: Array) -> Array:
        if hyper.least_cost is None or not self.loss.is_stable:
            return values
        steps = self.horizon if self.settings.episodic else 1 / jnp.maximum(1 - hyper.gamma, 1e-9)
        return jnp.maximum(values, target_floor(hyper.least_cost, hyper.epsilon, self.distribution.size, steps))

    def _value(self, weights: Weights, obs: Obs) -> Float[Array, " batch"]:
        return outputs_of(self.critic_network(1), weights, obs)[..., 0] * self.value_scale


class SAC(RSAC):
    """The learner of `--algo cvar`. It has no η, since its objective turns the CVaR into an expected cost."""

    Settings = settings.CVaRSettings
