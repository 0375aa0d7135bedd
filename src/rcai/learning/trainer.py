"""A trainer joins a learner to a task: it acts, hands the transitions to the learner, and keeps the tally.

It alone knows both the task's units and the networks'. `on_policy` and `off_policy` hold the two kinds.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, Scalar

from rcai.errors import InputError
from rcai.learning import masking
from rcai.learning.exploring import ActionNoise
from rcai.learning.following import REVIEWS, Settled
from rcai.learning.gym_player import HostPlayer
from rcai.learning.learner import Hyper, Learner, Metrics
from rcai.learning.metrics import RESERVED, Tally
from rcai.learning.scaling import Learned, Scaler
from rcai.learning.settings import Values
from rcai.policies import module
from rcai.policies.distributions import Distribution, SquashedGaussian, among, distribution_for
from rcai.policies.networks import InputMap, Weights, network_inputs, outputs_of
from rcai.simulation.history import History
from rcai.simulation.player import COST, Decision, Draw, Player, Transition, View
from rcai.simulation.simulator import Physics, Simulator, choose

L = TypeVar("L", bound=Learner)
T = TypeVar("T")
Findings = dict[str, float | str]
_TRIAL_BLOCK = 512
_REVIEWING = 2**31 - 2  # sets the keys of new networks apart from those of the iterations


class AgentState(NamedTuple):
    """All that an agent carries. It holds no key: random numbers follow from the seed and the iteration."""

    learned: Learned
    experience: PyTree
    """What is dropped when training ends, such as a replay buffer."""


@dataclass(frozen=True)
class LearningPolicy:
    """A learner's actor as an `acting.Policy`. Its parameters are the weights and a map of the inputs."""

    learner: Learner
    simulator: Simulator

    @property
    def history(self) -> History | None:
        steps = self.learner.settings.history
        return History(steps, self.simulator.task.actions, self.simulator.encoding) if steps else None

    @property
    def needs(self) -> tuple[str, ...]:
        return ("history", *self.learner.needs) if self.history else self.learner.needs

    @property
    def signals(self) -> tuple[str, ...]:
        """Those whose sums so far it is shown."""
        return ()

    @property
    def running(self) -> tuple[str, ...]:
        """The inputs that follow the observation and the history, as a Gym task's workers name them."""
        return tuple(COST if need == "spent" else need for need in self.learner.needs)

    def inputs(self, view: View) -> Array:
        return network_inputs(view._replace(obs=self.simulator.features(view.obs)), self.needs)

    def start(self) -> PyTree:
        return ()

    def act(self, params: tuple[Weights, InputMap], memory: PyTree, view: View, noise: ActionNoise | None) -> Decision:
        weights, input_map = params
        distribution = self.learner.distribution
        outputs = outputs_of(self.learner.actor, weights, masking.with_mask(input_map(self.inputs(view)), view.mask))
        if noise is None:
            return Decision(self.simulator.task.actions.decode(distribution.mode(outputs)))
        action, log_pi = distribution.sample(outputs, noise.policy)
        instead = noise.instead
        if view.mask is not None:  # a forbidden one gives way to a uniform choice among the rest
            instead = distribution.mode(among(view.mask, jnp.where(instead, jnp.inf, noise.policy)))
        if noise.reach is not None and isinstance(distribution, SquashedGaussian):
            instead = action + noise.reach * (instead - action)
        action = jnp.where(noise.strays, instead, action)
        log_pi = jnp.where(noise.strays, distribution.log_prob(outputs, action), log_pi)
        return Decision(self.simulator.task.actions.decode(action), memory, action, log_pi)


@dataclass(frozen=True)
class Trainer(ABC, Generic[L]):
    """Pure functions for one agent. Equal trainers share a compilation."""

    block: ClassVar[int] = 1
    """The iterations of one program in `lockstep`."""
    plays_to_finish: ClassVar[bool] = False
    """Whether `policy` plays episodes."""

    learner_class: type[L]
    simulator: Simulator
    static: tuple[tuple[str, object], ...]
    """The items of `Settings.fixed`."""
    lockstep: bool = False
    """For accelerators, which wait for the host at every branch and every loop of unknown length: `advance` is
    then given a part of one `block` at most, and holds neither."""
    traced: Mapping[str, PyTree] = field(default_factory=dict, compare=False)
    """The program's inputs: `eta`, `physics`, `iterations`, and the settings that are not static."""

    @classmethod
    def settings_for(cls, simulator: Simulator, physics: Physics) -> Values:
        """The settings that follow from the task. A task that it cannot train on is refused."""
        return {}

    def given(self, *inputs: Mapping[str, PyTree]) -> Self:
        """The trainer of one agent. Without this it knows only shapes."""
        return replace(self, traced={name: value for each in inputs for name, value in each.items()})

    @property
    @abstractmethod
    def stride(self) -> int:
        """Environment steps an iteration."""

    @property
    @abstractmethod
    def samples(self) -> int:
        """Rows that pass through a network in an iteration, for the estimate of memory."""

    @property
    @abstractmethod
    def envs(self) -> int:
        """How many episodes are under way at once."""

    @abstractmethod
    def init(self, key: Array) -> AgentState: ...

    @abstractmethod
    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """Run iterations `start` to `stop`. How a run is cut into such calls changes no bit of it."""

    def rehearse(self, key: Array, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
        """One iteration in a form that JAX can trace. On a Gym task it learns from blank steps, and plays none."""
        return self.advance(key, state, tally, jnp.int32(0), jnp.int32(1))

    def policy(self, key: Array, learned: Learned) -> Weights:
        """The arrays of the finished policy, which acts on raw observations."""
        input_map = self.scaler.input_map(learned)
        if self.has_its_own_actor:
            return module.arrays_of(learned["actor"].weights, input_map)
        return input_map.folded_into(learned["actor"].weights)

    def findings(self, arrays: Mapping[str, np.ndarray]) -> tuple[Findings, ...]:
        """More columns of agents.parquet for each finished agent, from their networks and policies [agents, ...]."""
        return ()

    @property
    def trial_episodes(self) -> int:
        """How many episodes it plays beside those of training, to choose its policy. A Gym task's forecast needs it."""
        return 0

    def affordable(self, episodes: int, trials: int) -> int:
        """The episodes for each of so many trials. On a Gym task all trials together take no more than `--steps`."""
        if not self.simulator.task.on_host:
            return episodes
        return min(episodes, int(self.traced["steps"]) // (trials * self.horizon))

    def trial(self, params: tuple[Weights, InputMap], key: Array, episodes: int) -> View:
        """The last views of episodes with deterministic actions, from the starts of evaluation."""
        if self.simulator.task.on_host:
            return HostPlayer(self).trial(params, key, episodes)
        player = Player(replace(self.simulator, training=False), self.acting)

        def last_view(key: Array) -> View:
            play, _ = player.episode(params, self.physics, key, sampled=False)
            return View(None, spent=play.spent.rounded, signals={name: s.rounded for name, s in play.sums.items()})

        block = min(episodes, _TRIAL_BLOCK)
        keys = jax.random.split(key, (math.ceil(episodes / block), block))
        return jax.tree.map(lambda each: each.ravel()[:episodes], jax.lax.map(jax.vmap(last_view), keys))

    @property
    def has_its_own_actor(self) -> bool:
        return self.learner_class.actor is not Learner.actor

    def policy_record(self) -> dict[str, object]:
        """The kind of those arrays, and what else it takes to act with them."""
        settings = self.learner.settings
        kind = module.KIND if self.has_its_own_actor else "network"
        record = {"kind": kind, "activation": settings.activation, "precision": settings.precision}
        record |= {"history": settings.history} if settings.history else {}
        return record | ({"needs": list(self.acting.needs)} if self.acting.needs else {})

    @cached_property
    def learner(self) -> L:
        """Its settings lack ε, which reaches it only through `Hyper`, in its own units."""
        values = dict(self.static) | dict(self.traced)
        values.pop("epsilon", None)
        settings = self.learner_class.Settings.holding(values)
        obs_size = self.simulator.obs_size
        seen = obs_size + settings.history * (obs_size + self.distribution.size) + self.added_inputs + self.mask_size
        learner_class = masking.obeying(self.learner_class) if self.mask_size else self.learner_class
        return learner_class(settings, seen, self.distribution, self.horizon)

    @property
    def added_inputs(self) -> int:
        """How many of the networks' inputs are the trainer's own."""
        return 0

    @property
    def mask_size(self) -> int:
        return self.distribution.size if self.simulator.is_masked else 0

    @property
    def input_size(self) -> int:
        """Of the inputs that are scaled and stored. The learner's are followed by any mask."""
        return self.learner.input_size - self.mask_size

    @cached_property
    def scaler(self) -> Scaler:
        learner = self.learner
        return learner.parts.scaler(learner.settings, self.input_size, self.horizon, self.traced["iterations"])

    @cached_property
    def follower(self) -> Settled:
        """A fresh start changes the actor's first layer, which a user's own network may not have."""
        return (Settled if self.has_its_own_actor else self.learner.parts.follower)(self.scaler)

    @cached_property
    def acting(self) -> LearningPolicy:
        return LearningPolicy(self.learner, self.simulator)

    @property
    def player(self) -> Player:
        return Player(self.simulator, self.acting)

    @property
    def distribution(self) -> Distribution:
        return distribution_for(self.simulator.task.actions)

    @property
    def horizon(self) -> int:
        return self.simulator.task.horizon

    @property
    def physics(self) -> Physics:
        return self.traced["physics"]

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names in its tally, beside those of `metrics.EPISODES`."""
        bound = ("at_bound",) if isinstance(self.distribution, SquashedGaussian) else ()
        return *self.learner.metrics, "epsilon", *bound

    def for_networks(self, steps: Transition) -> Transition:
        """Steps [n], with the networks' raw inputs as their observations, and the ends that the learner minds."""
        if self.learner.settings.episodic:
            steps = steps._replace(terminated=steps.done, truncated=jnp.zeros_like(steps.truncated))
        inputs = jax.vmap(self.acting.inputs)(steps.view)
        next_inputs = jax.vmap(self.acting.inputs)(steps.next_view)
        # A terminal observation is never used, but 0 × NaN would still reach the gradient.
        next_inputs = jnp.where(steps.terminated[:, None] & ~jnp.isfinite(next_inputs), 0, next_inputs)
        return steps._replace(view=steps.view._replace(obs=inputs), next_view=steps.next_view._replace(obs=next_inputs))

    def at_bound(self, actions: Array, counts: Array | None = None) -> Metrics:
        if not isinstance(self.distribution, SquashedGaussian):
            return {}
        return {"at_bound": self.distribution.at_bound(actions).mean(-1).mean(where=counts)}

    def maturity(self, iteration: Scalar) -> Scalar:
        goes_on = self.traced.get("goes_on", bool(self.learner.settings.started_from))
        return jnp.where(goes_on, 1.0, iteration / self.traced["iterations"])

    def first_learned(self, key: Array) -> Learned:
        return self.learner.init(key) | self.scaler.init() | self.follower.init()

    def review(self, key: Array, iteration: Scalar, learned: Learned) -> Learned:
        """`learned` as it enters this iteration. Reviews fall on the starts of blocks."""
        if not self.follower.init():
            return learned
        interval = jnp.maximum(self.traced["iterations"] // (REVIEWS * self.block), 1) * self.block
        is_due = (iteration > 0) & (iteration % interval == 0)
        return self.cond(is_due, lambda: self.reviewed(key, iteration, learned), lambda: learned)

    def reviewed(self, key: Array, iteration: Scalar, learned: Learned) -> Learned:
        first = self.learner.init(jax.random.fold_in(jax.random.fold_in(key, _REVIEWING), iteration))
        return self.follower.reviewed(learned, first, self.maturity(iteration))

    def chases_luck(self) -> Scalar | bool:
        """Whether its critics take their own errors for luck, as risk-seeking ones do."""
        return self.traced["eta"] < 0

    def cond(self, condition: Scalar, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        """In `lockstep` both are computed."""
        return choose(condition, if_true(), if_false()) if self.lockstep else jax.lax.cond(condition, if_true, if_false)

    def update(self, iteration: Scalar, learned: Learned, batch: Transition, draw: Draw) -> tuple[Learned, Metrics]:
        """Update in the networks' units, and report in the task's. `batch` is in the networks' already."""
        settings = self.learner.settings
        unit, offset = self.scaler.units(learned)
        maturity = self.maturity(iteration)
        epsilon = self.scaler.epsilon(learned, maturity, self.traced["eta"], self.traced["epsilon"])
        cosine = (1 + jnp.cos(jnp.pi * iteration / self.traced["iterations"])) / 2
        least_cost = None
        if self.learner.parts.bounds_luck:
            least_cost = jnp.where(self.chases_luck(), (learned["scales"].costs.low - offset) / unit, -jnp.inf)
        hyper = Hyper(
            eta=self.traced["eta"] * unit,
            epsilon=epsilon / unit,
            gamma=settings.gamma,
            rate=settings.lr * (settings.lr_decay + (1 - settings.lr_decay) * cosine),
            maturity=maturity,
            least_cost=least_cost,
            cond=self.cond,
        )
        updated, reported = self.learner.update(hyper, learned, masking.with_masks(batch), draw)
        self._check(learned, updated, reported)

        reported = reported | {"epsilon": epsilon}
        if "q" in reported:
            steps_left = (self.horizon + 1) / 2 if settings.episodic else self.learner.steps_ahead
            reported["q"] = reported["q"] * unit + offset * steps_left
        if "critic_loss" in reported:
            reported["critic_loss"] *= unit**self.learner.loss_power
        return self.follower.paced(learned, learned | updated, maturity), reported

    def _check(self, learned: Learned, updated: Learned, reported: Metrics) -> None:
        """A user's learner gets plain words for the slips that JAX would report from deep inside its loop."""
        for name, value in updated.items():
            if name not in learned or jax.tree.map(jnp.shape, value) != jax.tree.map(jnp.shape, learned[name]):
                raise InputError(f"update must return '{name}' in the form that init gives it.")
        if reported.keys() != set(self.learner.metrics):
            raise InputError(f"update reports {sorted(reported)}, but metrics names {sorted(self.learner.metrics)}.")
        for name, value in reported.items():
            if jnp.shape(value) != ():
                raise InputError(f"The metric {name} must be one number, not an array of shape {jnp.shape(value)}.")
            if name in RESERVED:
                raise InputError(f"rcai logs a column {name} itself. Give the metric another name.")
