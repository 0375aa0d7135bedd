"""What training asks of a learner, and the parts that learners share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from rcai.agents.settings import Settings
from rcai.deferred import jax, jnp, optax
from rcai.envs.simulator import Episode, Outcome, Simulator
from rcai.envs.spaces import flatten_observation
from rcai.policies.distributions import Distribution, distribution_for
from rcai.policies.networks import MLP, Weights

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from rcai.agents.metrics import Tally

Learned = dict[str, Any]


class Hyper(SimpleNamespace):
    """One agent's traced and shared settings by name, with `eta`, `physics` and `iterations`.

    A setting that is None is 0 here.
    """

    def but(self, **changed: Any) -> Hyper:
        return Hyper(**vars(self) | changed)

    def learning_rate(self, iteration: jax.Array) -> jax.Array:
        """From lr down to lr × lr_decay, on a cosine."""
        remaining = (1 + jnp.cos(jnp.pi * iteration / self.iterations)) / 2
        return self.lr * (self.lr_decay + (1 - self.lr_decay) * remaining)


class Trainable(NamedTuple):
    """A network's weights with Adam's moments."""

    weights: Weights
    moments: Any

    @classmethod
    def of(cls, weights: Weights) -> Trainable:
        return cls(weights, optax.scale_by_adam().init(weights))

    def descend(self, gradient: Weights, learning_rate: jax.Array) -> Trainable:
        direction, moments = optax.scale_by_adam().update(gradient, self.moments)
        return Trainable(jax.tree.map(lambda w, d: w - learning_rate * d, self.weights, direction), moments)


class State(NamedTuple):
    """All that an agent carries. It holds no key: random numbers follow from seed and iteration.

    The keys of the two dictionaries are names in a checkpoint, so they must not change.
    """

    learned: Learned
    """Kept when training ends, for `--from`. A non-finite number in here means that the agent diverged."""
    experience: dict[str, Any]


@dataclass(frozen=True)
class Learner(ABC):
    """Pure functions for one agent, which training maps over η × seeds. Equal learners share a compilation."""

    Settings: ClassVar[type[Settings]]
    loss_power: ClassVar[int] = 2
    """The critic's loss has the units of a cost to this power."""
    block: ClassVar[int] = 1
    """The iterations of one program in `lockstep`."""
    simulator: Simulator
    static: tuple[tuple[str, Any], ...]
    """The items of `Settings.fixed`."""
    lockstep: bool = False
    """For accelerators, which wait for the host at every branch and every loop of unknown length: `advance` is
    then given a part of one `block` at most, and should hold neither."""

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """The names in its tally, beside those of `metrics.EPISODES`. Each becomes a column of the log."""

    @abstractmethod
    def init(self, key: jax.Array, hyper: Hyper) -> State: ...

    @abstractmethod
    def advance(
        self, key: jax.Array, hyper: Hyper, state: State, tally: Tally, start: jax.Array, stop: jax.Array
    ) -> tuple[State, Tally]:
        """Run iterations `start` to `stop`. How a run is cut into such calls must change no bit of it."""

    @property
    def stride(self) -> int:
        """Environment steps an iteration."""
        return 1

    @property
    def samples(self) -> int:
        """Rows that pass through a network in an iteration, for the estimate of memory."""
        return int(self.fixed.batch_size)

    def policy(self, key: jax.Array, hyper: Hyper, learned: Learned) -> dict[str, jax.Array]:
        """The arrays of the finished policy, which acts on raw observations."""
        weights = learned["actor"].weights
        return learned["scales"].inputs.folded_into(weights) if self.fixed.auto else weights

    def policy_record(self) -> Mapping[str, Any]:
        """The kind of those arrays, and what else it takes to act with them."""
        record = {"kind": "network", "activation": self.fixed.activation, "precision": self.fixed.precision}
        return record | ({"needs": list(self.needs)} if self.needs else {})

    # The rest is for learners to use.

    @cached_property
    def fixed(self) -> Any:
        """The static settings, as attributes."""
        return SimpleNamespace(**dict(self.static))

    @property
    def needs(self) -> tuple[str, ...]:
        """What the networks read after the observation: `time`, `spent`, or both."""
        return ("time",) if self.fixed.episodic else ()

    @property
    def input_size(self) -> int:
        return self.simulator.obs_size + len(self.needs)

    def inputs(self, episode: Episode, spent: Any = None) -> Float[Array, " inputs"]:
        known = {"time": episode.time, "spent": spent}
        return flatten_observation([self.simulator.features(episode.obs), *(known[name] for name in self.needs)])

    def step(self, key: jax.Array, hyper: Hyper, episode: Episode, action: jax.Array) -> tuple[Episode, Outcome]:
        """One step of one environment, with an action as networks encode it."""
        episode, outcome = self.simulator.step(key, episode, self.simulator.task.actions.decode(action), hyper.physics)
        if self.fixed.episodic:
            outcome = outcome._replace(terminated=outcome.done)
        # A terminal observation is never used, but 0 × NaN would still reach the gradient.
        obs = jax.tree.map(lambda x: jnp.where(outcome.terminated & ~jnp.isfinite(x), 0, x), episode.obs)
        return episode._replace(obs=obs), outcome

    @property
    def distribution(self) -> Distribution:
        return distribution_for(self.simulator.task.actions)

    def network(self, outputs: int) -> MLP:
        return MLP(self.fixed.hidden, outputs, self.fixed.activation, self.fixed.precision)

    @property
    def actor(self) -> MLP:
        return self.network(self.distribution.outputs)

    def maturity(self, hyper: Hyper, iteration: jax.Array) -> jax.Array:
        """The share of the run that schedules go by. Agents that start from trained networks are mature at once."""
        return jnp.float32(1) if self.fixed.started_from else iteration / hyper.iterations

    def in_task_units(self, hyper: Hyper, seen: dict[str, Any], unit: Any, offset: Any) -> dict[str, Any]:
        """The metrics of an update on costs from which `offset` was taken, and that were then divided by `unit`."""
        ahead = (self.simulator.task.horizon + 1) / 2 if self.fixed.episodic else self.steps_ahead(hyper.gamma)
        return seen | {
            "q": seen["q"] * unit + offset * ahead,
            "critic_loss": seen["critic_loss"] * unit**self.loss_power,
            "epsilon": hyper.epsilon * unit,
        }

    def steps_ahead(self, gamma: jax.Array) -> jax.Array:
        """About how many steps' costs a value sums."""
        return 1 / jnp.maximum(1 - gamma, 1 / self.simulator.task.horizon)
