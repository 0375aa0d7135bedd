"""Risk-sensitive soft actor-critic (Section 4.2), for one agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rcai.agents import metrics
from rcai.agents.learner import Hyper, Learned, State, Trainable
from rcai.agents.losses import LOSSES, Loss, cap_at, eta_at, weighed_by_spread
from rcai.agents.off_policy import OffPolicy, OffPolicySettings
from rcai.agents.replay import Transitions
from rcai.agents.settings import Values
from rcai.declared import static
from rcai.deferred import jax, jnp, optax
from rcai.errors import unknown
from rcai.policies.networks import Weights

if TYPE_CHECKING:
    from jaxtyping import Array, Float


class RSACSettings(OffPolicySettings):
    presets: ClassVar[Mapping[str, Values]] = {
        **OffPolicySettings.presets,
        "fast": {"steps": 10_000, "gamma": 0.98, "epsilon": 0.1},
        "paper": {
            "steps": 50_000,
            "hidden": (256, 256),
            "batch_size": 256,
            "lr": 1e-3,
            "lr_decay": 1.0,
            "tau": 0.005,
            "epsilon": 0.1,
        },
    }
    named = ("loss",)

    loss: str = static("stable (the default) or paper; for rsac also released.", "stable", metavar="LOSS")
    value_network: bool = static("Add the paper's third network.", False)

    def check(self, etas: Sequence[float]) -> None:
        super().check(etas)
        if self.loss not in LOSSES:
            raise unknown("loss", self.loss, LOSSES)


class RSAC(OffPolicy):
    Settings: ClassVar[type[OffPolicySettings]] = RSACSettings

    @property
    def loss(self) -> Loss:
        return LOSSES[self.fixed.loss]

    @property
    def critic_outputs(self) -> int:
        """Q; and under `auto`, the log of its residual's spread."""
        return 2 if self.fixed.auto and self.loss.is_guarded else 1

    @property
    def metrics(self) -> tuple[str, ...]:
        return *super().metrics, *(("cap_rate", "cap_excess") if self.loss.is_guarded else ())

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        """`recent_weight` is a running mean of the capped exp(ηδ). With a value network, the target is its copy."""
        learned, experience = super().init(key, hyper)
        learned["recent_weight"] = jnp.float32(1)
        if self.fixed.value_network:
            value = self.network(1).initial(jax.random.split(key, 5)[3], self.input_size)
            learned |= {"value": Trainable.of(value), "target": value}
        return State(learned, experience)

    def update(
        self, hyper: Hyper, learned: Learned, batch: Transitions, noise: Float[Array, "2 batch action"]
    ) -> tuple[Learned, dict[str, jax.Array]]:
        """One gradient step each for the critics, the actor and any value network; then the target."""
        cap = cap_at(hyper.maturity)
        eta = eta_at(hyper.maturity, hyper.eta) if self.loss.is_guarded else hyper.eta
        future = hyper.gamma * (1 - batch.terminated) * self._next_value(hyper, learned, batch.next_obs, noise[0])

        def critic_loss(weights: Weights) -> tuple[jax.Array, tuple[jax.Array, Float[Array, "2 batch"]]]:
            outputs = self.critique(hyper, weights, batch.obs, batch.action)
            q = outputs[..., 0]
            each = self.loss.critic(q, batch.cost[None], future[None], eta, cap)
            loss = descended = each.mean(1).sum()
            if self.critic_outputs == 2:
                log_spread = outputs[..., 1] / self.as_value(hyper, 1.0)
                descended = weighed_by_spread(each, log_spread, hyper.eta).mean(1).sum()
            # Scaling by past batches calms a spell of large weights. This batch's own mean weight
            # would shrink exactly the batches that hold a rare cost, and bias the value low.
            return descended / jnp.maximum(1.0, learned["recent_weight"]), (loss, q)

        gradient, (loss, q) = jax.grad(critic_loss, has_aux=True)(learned["critics"].weights)
        new = {"critics": learned["critics"].descend(gradient, hyper.rate)}
        seen = {"critic_loss": loss / 2, "q": q.mean()}
        if self.loss.is_guarded:
            z = eta * ((batch.cost + future)[None] - q)
            weight = jnp.exp(jnp.minimum(z, cap)).mean()
            new["recent_weight"] = learned["recent_weight"] + 0.1 * (weight - learned["recent_weight"])
            seen |= metrics.of_cap(z, cap)

        actor_loss = partial(self.loss.actor, eta=hyper.eta)
        gradient, (soft_q, log_pi) = jax.grad(self.actor_loss, has_aux=True)(
            learned["actor"].weights, hyper, new["critics"].weights, batch.obs, noise[1], self._one_q, actor_loss
        )
        new["actor"] = learned["actor"].descend(gradient, hyper.rate)

        if "value" in learned:

            def value_loss(weights: Weights) -> jax.Array:
                return self.loss.critic(self._value(hyper, weights, batch.obs), 0.0, soft_q, eta, cap).mean()

            new["value"] = learned["value"].descend(jax.grad(value_loss)(learned["value"].weights), hyper.rate)
        followed = new.get("value", new["critics"]).weights
        new["target"] = optax.incremental_update(followed, learned["target"], hyper.tau)
        return learned | new, seen | {"entropy": -log_pi.mean()}

    def _next_value(
        self, hyper: Hyper, learned: Learned, obs: Float[Array, "batch inputs"], noise: jax.Array
    ) -> Float[Array, " batch"]:
        """V̄(x'), or Q̄(x',u') + ε log π(u'|x') at the u' that `noise` gives."""
        if "value" in learned:
            return self._value(hyper, learned["target"], obs)
        action, log_pi = self.sample(learned["actor"].weights, obs, noise)
        return self._one_q(self.critique(hyper, learned["target"], obs, action)) + hyper.epsilon * log_pi

    def _one_q(self, both: Float[Array, "2 *batch outputs"]) -> Float[Array, "*batch"]:
        return self.loss.combine(both[..., 0])

    def _value(self, hyper: Hyper, weights: Weights, obs: jax.Array) -> Float[Array, " batch"]:
        return self.as_value(hyper, self.network(1).at(weights, obs)[..., 0])
