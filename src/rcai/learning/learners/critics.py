"""The networks of soft actor-critic: an actor, and two critics with Polyak targets. A subclass adds the update."""

from typing import ClassVar, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from rcai.learning import settings
from rcai.learning.learner import Hyper, Learner, Trainable
from rcai.learning.scaling import Learned
from rcai.policies.distributions import FORBIDDEN, Categorical, among
from rcai.policies.networks import Weights, first_weights, outputs_of

S = TypeVar("S", bound=settings.ReplaySettings)
Obs = Float[Array, "batch inputs"]
Action = Float[Array, "batch action"]


class CriticLearner(Learner[S]):
    """Each update gets a batch from a replay buffer, and `draw.noise` [2, batch, action] for sampling actions."""

    Settings: ClassVar[type[settings.ReplaySettings]] = settings.ReplaySettings
    metrics: tuple[str, ...] = ("critic_loss", "q", "entropy")

    @property
    def critic_outputs(self) -> int:
        """How many numbers a critic gives for one action."""
        return 1

    def critic_network(self, outputs: int) -> nn.Module:
        """Any Flax module from [..., inputs] to [..., outputs]."""
        return self.mlp(outputs).clone(normalised=self.parts.normalises_critics and settings.is_long(self.horizon))

    def q_of(self, hyper: Hyper, both: Float[Array, "2 *batch outputs"]) -> Float[Array, "*batch"]:
        """The Q that the actor minimises, from the two critics' outputs."""
        return both[..., 0].mean(0)

    def actor_loss(self, hyper: Hyper, soft_q: Array) -> Array:
        """Of each a = Q(x,u) + ε log π(u|x). SAC's is a itself."""
        return soft_q

    @property
    def has_sacs_actor_loss(self) -> bool:
        return type(self).actor_loss is CriticLearner.actor_loss

    def init(self, key: Array) -> Learned:
        actor_key, *critic_keys = jax.random.split(key, 5)[:3]
        inputs = self.input_size if self.discrete else self.input_size + self.distribution.size
        critics = jax.vmap(lambda key: first_weights(self._critic, key, inputs))(jnp.stack(critic_keys))
        return super().init(actor_key) | {"critics": Trainable.of(critics), "target": critics}

    @property
    def discrete(self) -> bool:
        return isinstance(self.distribution, Categorical)

    @property
    def value_scale(self) -> Array | float:
        return self.parts.scaler.value_scale(self.steps_ahead)

    @property
    def rare_rows(self) -> int:
        """The first so many rows of a batch may favour rare states."""
        return self.settings.batch_size // 4 if self.parts.replays_rare_states else 0

    def typical(self, values: Float[Array, "*critics batch"]) -> Scalar:
        """Their mean for the log, without the `rare_rows`."""
        return values[..., self.rare_rows :].mean()

    def sample(self, actor: Weights, obs: Obs, noise: Action) -> tuple[Action, Float[Array, " batch"]]:
        """u ∼ π(·|x), reparameterised, and log π(u|x)."""
        return self.distribution.sample(outputs_of(self.actor, actor, obs), noise)

    def critique(self, critics: Weights, obs: Obs, action: Action) -> Float[Array, "2 batch outputs"]:
        """Both critics' outputs at (x, u)."""
        if self.discrete:
            return (self._each_action(critics, obs) * action[None, :, :, None]).sum(2)
        return self._both(critics, jnp.concatenate([obs, action], -1))

    def discrete_actor_loss(self, hyper: Hyper, actor: Weights, critics: Weights, obs: Obs) -> Scalar:
        """A choice cannot be reparameterised, so this is the expectation of `actor_loss` over all of them."""
        log_pi = jax.nn.log_softmax(outputs_of(self.actor, actor, obs))
        q = self.q_of(hyper, self._each_action(critics, obs))
        allowed = log_pi > FORBIDDEN / 2
        if self.parts.fits_gibbs_policy and self.has_sacs_actor_loss:
            gibbs = jax.nn.softmax(among(allowed, -q / hyper.epsilon))
            each = -gibbs * log_pi  # unlike SAC's, its gradient lasts at a small ε
        else:
            each = jnp.exp(log_pi) * self.actor_loss(hyper, jnp.where(allowed, q + hyper.epsilon * log_pi, 0.0))
        return each.sum(-1).mean()

    @property
    def _critic(self) -> nn.Module:
        """It reads (x, u). With discrete actions it reads x, and gives every action's outputs."""
        return self.critic_network(self.critic_outputs * (self.distribution.size if self.discrete else 1))

    def _each_action(self, critics: Weights, obs: Obs) -> Float[Array, "2 batch action outputs"]:
        return self._both(critics, obs).reshape(2, len(obs), self.distribution.size, self.critic_outputs)

    def _both(self, critics: Weights, inputs: Array) -> Array:
        # A copy of the inputs for each critic spares XLA a transpose of every layer's output.
        outputs = jax.vmap(lambda own, x: outputs_of(self._critic, own, x))(critics, jnp.stack([inputs, inputs]))
        return outputs * self.value_scale
