"""The frame of soft actor-critic: an actor, and two critics with Polyak targets.

`CriticLearner` has the networks. `ActorCritic` adds an update, around losses that a subclass writes for one transition.
"""

from abc import abstractmethod
from functools import partial
from typing import ClassVar, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Scalar

from rcai.learning import settings
from rcai.learning.auto.critics import gibbs_cross_entropy
from rcai.learning.learner import Hyper, Learner, Metrics, Trainable
from rcai.policies.distributions import FORBIDDEN, Categorical
from rcai.policies.networks import Networks, Weights, first_weights, outputs_of
from rcai.simulation.player import Draw, Transition

S = TypeVar("S", bound=settings.ReplaySettings)
Obs = Float[Array, "batch inputs"]
Action = Float[Array, "batch action"]
Outputs = Float[Array, " outputs"]


class CriticLearner(Learner[S]):
    """Each update gets a batch from a replay buffer, and `draw.noise` [2, batch, action] for sampling actions."""

    Settings: ClassVar[type[settings.ReplaySettings]] = settings.ReplaySettings
    metrics: tuple[str, ...] = ("critic_loss", "q", "entropy")
    passes: ClassVar[float] = 16

    @property
    def critic_outputs(self) -> int:
        """How many numbers a critic gives for one action."""
        return 1

    def critic_network(self, outputs: int) -> nn.Module:
        """Any Flax module from [..., inputs] to [..., outputs].

        Layer normalisation helps in long episodes. In short ones, a critic fits a quadratic cost better without it.
        """
        return self.mlp(outputs).clone(normalised=self.settings.auto and settings.is_long(self.horizon))

    def q_of(self, hyper: Hyper, both: Float[Array, "2 *batch outputs"]) -> Float[Array, "*batch"]:
        """The Q that the actor minimises, from the two critics' outputs."""
        return both[..., 0].mean(0)

    def actor_loss(self, hyper: Hyper, soft_q: Array) -> Array:
        """Return the loss of each a = Q(x,u) + ε log π(u|x). SAC's is a itself."""
        return soft_q

    @property
    def has_sacs_actor_loss(self) -> bool:
        return type(self).actor_loss is CriticLearner.actor_loss

    def init(self, key: Array) -> Networks:
        actor_key, *critic_keys = jax.random.split(key, 5)[:3]
        inputs = self.input_size if self.discrete else self.input_size + self.distribution.size
        critics = jax.vmap(lambda key: first_weights(self._critic, key, inputs))(jnp.stack(critic_keys))
        return super().init(actor_key) | {"critics": Trainable.of(critics), "target": critics}

    @property
    def followed(self) -> str:
        """The network that the target follows."""
        return "critics"

    def with_target_moved(self, networks: Networks, step: Scalar | float) -> Networks:
        """Take a Polyak step of the target network."""
        target = optax.incremental_update(networks[self.followed].weights, networks["target"], step)
        return networks | {"target": target}

    @property
    def discrete(self) -> bool:
        return isinstance(self.distribution, Categorical)

    @property
    def value_scale(self) -> Array | float:
        """The factor on a critic's outputs. With scaled costs it is the spread of a sum of steps of spread 1."""
        return jnp.sqrt(self.steps_ahead) if self.settings.auto else 1.0

    @property
    def rare_rows(self) -> int:
        """The first so many rows of a batch may favour rare states."""
        return self.settings.batch_size // 4 if self.settings.auto else 0

    def typical(self, values: Float[Array, "*critics batch"]) -> Scalar:
        """Return their mean for the log, without the `rare_rows`."""
        return values[..., self.rare_rows :].mean()

    def sample(self, actor: Weights, obs: Obs, noise: Action) -> tuple[Action, Float[Array, " batch"]]:
        """Draw a reparameterised u ∼ π(·|x), and return it with log π(u|x)."""
        return self.distribution.sample(outputs_of(self.actor, actor, obs), noise)

    def critique(self, critics: Weights, obs: Obs, action: Action) -> Float[Array, "2 batch outputs"]:
        """Return both critics' outputs at (x, u)."""
        if self.discrete:
            return (self._each_action(critics, obs) * action[None, :, :, None]).sum(2)
        return self._both(critics, jnp.concatenate([obs, action], -1))

    def discrete_actor_loss(self, hyper: Hyper, actor: Weights, critics: Weights, obs: Obs) -> Scalar:
        """A choice cannot be reparameterised, so this is the expectation of `actor_loss` over all of them."""
        log_pi = jax.nn.log_softmax(outputs_of(self.actor, actor, obs))
        q = self.q_of(hyper, self._each_action(critics, obs))
        allowed = log_pi > FORBIDDEN / 2
        if self.settings.auto and self.has_sacs_actor_loss:
            each = gibbs_cross_entropy(log_pi, q, hyper.epsilon, allowed)
        else:
            each = jnp.exp(log_pi) * self.actor_loss(hyper, jnp.where(allowed, q + hyper.epsilon * log_pi, 0.0))
        return each.sum(-1).mean()

    @property
    def _critic(self) -> nn.Module:
        """A critic reads (x, u). With discrete actions it reads x, and gives every action's outputs."""
        return self.critic_network(self.critic_outputs * (self.distribution.size if self.discrete else 1))

    def _each_action(self, critics: Weights, obs: Obs) -> Float[Array, "2 batch action outputs"]:
        return self._both(critics, obs).reshape(2, len(obs), self.distribution.size, self.critic_outputs)

    def _both(self, critics: Weights, inputs: Array) -> Array:
        # A copy of the inputs for each critic spares XLA a transpose of every layer's output.
        outputs = jax.vmap(partial(outputs_of, self._critic))(critics, jnp.stack([inputs, inputs]))
        return outputs * self.value_scale


class ActorCritic(CriticLearner[S]):
    """A subclass gives `critic_loss`, and may change `critic_outputs`, `value`, `actor_loss` and `critic_network`."""

    Settings: ClassVar[type[settings.ReplaySettings]] = settings.ActorCriticSettings

    @abstractmethod
    def critic_loss(self, hyper: Hyper, outputs: Outputs, cost: Scalar, discount: Scalar, later: Outputs) -> Scalar:
        """Return the loss of one critic's `outputs` at (x, u). The plain target for Q is cost + discount · later.

        `later` is the mean of the two target critics at (x', u'), and `discount` is γ, or 0 at a real end.
        `cost` is c + discount · ε log π(u'|x').
        """

    def value(self, hyper: Hyper, outputs: Outputs) -> Scalar:
        """The Q that the actor minimises, from the mean of the two critics' outputs."""
        return outputs[0]

    def logged_value(self, hyper: Hyper, outputs: Outputs) -> Scalar:
        """Return the metric `q`."""
        return self.value(hyper, outputs)

    def q_of(self, hyper: Hyper, both: Float[Array, "2 *batch outputs"]) -> Float[Array, "*batch"]:
        return jnp.vectorize(partial(self.value, hyper), signature="(k)->()")(both.mean(0))

    def update(self, hyper: Hyper, networks: Networks, batch: Transition, draw: Draw) -> tuple[Networks, Metrics]:
        actor: Trainable = networks["actor"]
        critics: Trainable = networks["critics"]
        next_noise, noise = draw.noise

        next_action, next_log_pi = self.sample(actor.weights, batch.next_obs, next_noise)
        later = self.critique(networks["target"], batch.next_obs, next_action).mean(0)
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
        networks = networks | {"critics": critics, "actor": actor.descend(gradient, hyper.rate)}
        networks = self.with_target_moved(networks, self.settings.tau)
        q = jax.vmap(partial(self.logged_value, hyper))(both.mean(0))
        return networks, {"critic_loss": loss, "q": self.typical(q), "entropy": -log_pi.mean()}
