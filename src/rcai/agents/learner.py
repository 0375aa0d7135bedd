"""What the runner asks of a learner, and the parts that learners share."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax

from rcai.envs.simulator import Physics, Simulator
from rcai.policies.distributions import Distribution, distribution_for
from rcai.policies.networks import MLP, Weights


@dataclass(frozen=True)
class Design:
    """The settings that shape the compiled program."""

    simulator: Simulator
    loss: str
    hidden: tuple[int, ...]
    activation: str
    precision: str
    batch_size: int
    capacity: int
    value_network: bool

    @property
    def distribution(self) -> Distribution:
        return distribution_for(self.simulator.task.actions)

    def network(self, outputs: int) -> MLP:
        return MLP(self.hidden, outputs, self.activation, self.precision)

    @property
    def actor(self) -> MLP:
        return self.network(self.distribution.outputs)


class Hyper(NamedTuple):
    """The traced settings: a new value of any of them needs no new compilation."""

    eta: Any
    iterations: Any
    warmup: Any
    lr: Any
    lr_decay: Any
    gamma: Any
    epsilon: Any
    tau: Any
    physics: Physics

    def learning_rate(self, iteration: jax.Array) -> jax.Array:
        """From lr down to lr × lr_decay, on a cosine."""
        remaining = (1 + jnp.cos(jnp.pi * iteration / self.iterations)) / 2
        return self.lr * (self.lr_decay + (1 - self.lr_decay) * remaining)


class Tally(NamedTuple):
    """Sums since the last logged row. Nothing that is learned depends on them."""

    cost: Any = 0.0
    episodes: Any = 0.0
    updates: Any = 0.0
    capped: Any = 0.0
    """Per update, the share of samples whose ηδ is above the cap."""
    excess: Any = 0.0
    """Per update, the mean of what the cap cuts from exp(ηδ)."""

    def with_residuals(self, z: jax.Array, cap: jax.Array, weights: Any = None) -> "Tally":
        """Count one update whose samples had ηδ = `z`."""
        cut = jnp.exp(jnp.clip(z, cap, 60.0)) - jnp.exp(cap)  # 60 keeps the sum within float32
        return self._replace(
            updates=self.updates + 1,
            capped=self.capped + jnp.mean(z > cap, where=weights),
            excess=self.excess + jnp.mean(jnp.where(z > cap, cut, 0.0), where=weights),
        )


class Trainable(NamedTuple):
    """A network's weights with Adam's moments."""

    weights: Weights
    moments: Any

    @classmethod
    def of(cls, weights: Weights) -> "Trainable":
        return cls(weights, optax.scale_by_adam().init(weights))

    def descend(self, gradient: Weights, learning_rate: jax.Array) -> "Trainable":
        direction, moments = optax.scale_by_adam().update(gradient, self.moments)
        return Trainable(jax.tree.map(lambda w, d: w - learning_rate * d, self.weights, direction), moments)


class State(NamedTuple):
    """All that an agent carries. It holds no key: random numbers follow from seed and iteration."""

    learned: Any
    """Has a `Trainable` named `actor`. A non-finite number in here means the agent diverged."""
    experience: Any = ()


class Learner(Hashable, Protocol):
    """Pure functions for one agent. The runner maps them over η × seeds."""

    @property
    def design(self) -> Design: ...

    @property
    def stride(self) -> int:
        """Environment steps per iteration."""

    @property
    def samples(self) -> int:
        """Rows that pass through a network in an iteration, for the estimate of memory."""

    def init(self, key: jax.Array, hyper: Hyper) -> State: ...

    def advance(
        self, key: jax.Array, hyper: Hyper, state: State, tally: Tally, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Tally]:
        """Run iterations `start` to `stop`. How a run is cut into such calls changes no bit of it."""
