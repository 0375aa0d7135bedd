"""What a learner is: networks, and a rule that updates them from transitions. It never sees the task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Generic, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree, Scalar

from rcai.learning import settings
from rcai.policies import arithmetic
from rcai.policies.distributions import Distribution
from rcai.policies.networks import MLP, Networks, Weights, first_weights, outputs_of
from rcai.simulation.player import Draw, Transition

Metrics = dict[str, Array]
S = TypeVar("S", bound=settings.Settings)


class Hyper(NamedTuple):
    """The numbers of one update. η and ε are in the units of the batch's costs."""

    eta: Scalar
    epsilon: Scalar
    gamma: Scalar
    rate: Scalar
    """The learning rate."""
    maturity: Scalar
    """The share of the run that is done, for schedules. It is 1 throughout for agents that start from others."""
    least_cost: Scalar | None = None
    """The least cost of any step so far, if the critics' targets get a floor."""
    cond: Callable[..., PyTree] = jax.lax.cond
    """`jax.lax.cond`, or on an accelerator the same without a branch."""


class Trainable(NamedTuple):
    """A network's weights with Adam's moments."""

    weights: Weights
    moments: optax.OptState

    @classmethod
    def of(cls, weights: Weights) -> "Trainable":
        """Start Adam at these weights."""
        return cls(weights, optax.scale_by_adam().init(weights))

    def descend(self, gradient: Weights, rate: Scalar) -> "Trainable":
        """Take one step of Adam."""
        direction, moments = optax.scale_by_adam().update(gradient, self.moments)
        return Trainable(jax.tree.map(lambda w, d: w - rate * d, self.weights, direction), moments)


class Learner(ABC, Generic[S]):
    """Pure functions for one agent, which rcai maps over η × seeds. Each update gets a batch of whole episodes.

    It is made anew whenever JAX traces it, so it keeps nothing in `self`. Real-valued settings are traced.
    """

    Settings: ClassVar[type[settings.Settings]] = settings.EpisodeSettings
    metrics: tuple[str, ...] = ()
    """The names of what `update` reports. Each becomes a column of the log."""
    loss_power: ClassVar[int] = 2
    """The metric `critic_loss` has the units of a cost to this power."""
    epsilon_share: ClassVar[float] = 1.0
    """The factor on an ε that rcai chooses."""
    passes: ClassVar[float] = 8
    """About how often an update takes each sample through a network, for the forecast. Backwards counts twice."""
    has_critic: ClassVar[bool] = True
    """Whether an actor that comes from elsewhere must wait for other networks to learn."""
    plays_in_groups: bool = False
    """Whether a batch's episodes come in `groups` that share the task's luck."""

    def __init__(self, settings: S, obs_size: int, distribution: Distribution, horizon: int) -> None:
        self.settings = settings
        self.input_size = obs_size + len(self.needs)
        self.distribution = distribution
        self.horizon = horizon

    def init(self, key: Array) -> Networks:
        """Return the first weights. Add any arrays of your own beside `actor`. Their keys become stored names."""
        return {"actor": Trainable.of(first_weights(self.actor, key, self.input_size))}

    @abstractmethod
    def update(self, hyper: Hyper, networks: Networks, batch: Transition, draw: Draw) -> tuple[Networks, Metrics]:
        """Return the `networks` that one update changed, and a number for each of `metrics`. `draw.key` is fresh."""

    def adopted(self, weights: Weights) -> Weights:
        """Return an actor that comes from elsewhere, ready to learn on, and with the same deterministic actions."""
        return weights

    @property
    def needs(self) -> tuple[str, ...]:
        """What the networks read after the observation: `time`, `spent`, or both."""
        return ("time",) if self.settings.episodic else ()

    @property
    def neutral_share(self) -> float:
        """The first share of a run, in which every η ≥ 0 gives the same bits."""
        return 0.0

    @property
    def steps_ahead(self) -> Scalar:
        """About how many steps' costs a value sums."""
        return 1 / jnp.maximum(1 - self.settings.gamma, 1 / self.horizon)

    def mlp(self, outputs: int) -> MLP:
        """Return a network with the layers that the settings ask for."""
        layers = self.settings
        return MLP(layers.hidden, outputs, layers.activation, layers.precision, arithmetic.multiply_in_training)

    @property
    def actor(self) -> nn.Module:
        """Any Flax module from [..., inputs] to `distribution.outputs`. Only rcai's own acts without this code."""
        return self.mlp(self.distribution.outputs)

    def log_prob(
        self, weights: Weights, obs: Float[Array, "*batch inputs"], action: Float[Array, "*batch action"]
    ) -> Float[Array, "*batch"]:
        """Return log π(u|x) under the actor with these weights."""
        return self.distribution.log_prob(outputs_of(self.actor, weights, obs), action)
