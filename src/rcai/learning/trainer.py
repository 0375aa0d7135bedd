"""A trainer joins a learner, an objective and a normaliser to a task. It acts, updates, and keeps the tally.

It alone knows both the task's units and the networks'. The two loops, `off_policy` and `on_policy`, derive from it.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, PyTree, Scalar

from rcai.errors import InputError
from rcai.learning import acting, metrics, soap
from rcai.learning.auto import checkpoints
from rcai.learning.auto.adaptation import REVIEWS, Adaptation
from rcai.learning.auto.checkpoints import Checkpoints
from rcai.learning.auto.normalisation import Normaliser, Scales, Units
from rcai.learning.constant import Constants
from rcai.learning.learner import Hyper, Learner, Metrics
from rcai.learning.losses import ramp
from rcai.learning.metrics import Tally
from rcai.learning.objectives.cvar import tail_risk
from rcai.learning.objectives.objective import Findings, Objective, Scenarios
from rcai.learning.selection import Trials, play_trials
from rcai.learning.settings import Values
from rcai.policies import module
from rcai.policies.distributions import Distribution, SquashedGaussian, distribution_for
from rcai.policies.networks import InputMap, Networks, Weights
from rcai.risk import entropic_risk
from rcai.simulation.player import COST, Draw, Player, Transition, View
from rcai.simulation.simulator import Simulator, TracedParameters, choose

L = TypeVar("L", bound=Learner)
T = TypeVar("T")
WAITING = (0.3, 0.4)
"""An actor whose critics are new gathers pace between these shares of the run. Their errors would undo it."""
UPDATING = 2**31 - 1  # sets an update's key apart from those of the episodes
_TRIAL_STEPS = 2**18
_GYM_TRIAL_STEPS = 2**15


class Learned(NamedTuple):
    """What an agent keeps when its training ends. A number in it that is not finite means that the agent diverged.

    Each field is the state of one part. It is None if that part has no state, or is not in use.
    """

    networks: Networks
    normaliser: PyTree = None
    objective: PyTree = None
    adaptation: Adaptation | None = None
    checkpoints: Checkpoints | None = None
    ranges: Any = None

    @property
    def actor(self) -> Weights:
        return self.networks["actor"].weights

    def with_actor(self, weights: Weights) -> "Learned":
        return self._replace(networks=self.networks | {"actor": self.networks["actor"]._replace(weights=weights)})


class AgentState(NamedTuple):
    """All that an agent carries. It holds no key: random numbers follow from the seed and the iteration."""

    learned: Learned
    experience: PyTree = None
    """What is dropped when training ends, such as a replay buffer."""


@dataclass(frozen=True)
class Work:
    """What an agent has to compute, for a forecast of its time."""

    steps: float = 0.0
    """The steps that the task takes."""
    passes: float = 0.0
    """How often one sample goes through one network."""
    iterations: float = 0.0
    """The iterations of the training loop."""

    @classmethod
    def playing(cls, steps: float) -> "Work":
        """Return the work of so many steps without learning. Each passes through the actor."""
        return cls(steps, steps)

    def __add__(self, other: "Work") -> "Work":
        return Work(self.steps + other.steps, self.passes + other.passes, self.iterations + other.iterations)


def is_finite(tree: PyTree) -> Bool[Array, ""]:
    return jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])).all()


@dataclass(frozen=True)
class Trainer(ABC, Generic[L]):
    """Pure functions for one agent. Equal trainers share a compilation."""

    block: ClassVar[int] = 1
    """The iterations of one program in `lockstep`."""

    learner_class: type[L]
    objective_class: type[Objective]
    normaliser_class: type[Normaliser]
    simulator: Simulator
    static: tuple[tuple[str, object], ...]
    """The items of `Settings.fixed`."""
    selects_checkpoints: bool = False
    scenarios: Scenarios = Scenarios()  # noqa: RUF009 (it is a tuple)
    lockstep: bool = False
    """For accelerators, which wait for the CPU at every branch and every loop of unknown length: `advance` is
    then given a part of one `block` at most, and holds neither."""
    traced: Mapping[str, PyTree] = field(default_factory=dict, compare=False)
    """The program's inputs: `eta`, `task_params`, `iterations`, and the settings that are not static.

    It may also say whether the agent `goes_on` from a trained actor, and whether that `lacks_critic`s. And it may give
    an `epsilon_factor`, by which an ε that rcai chooses is multiplied.
    """

    @classmethod
    def settings_for(cls, simulator: Simulator, task_params: TracedParameters) -> Values:
        """Return the settings that follow from the task. A task that it cannot train on is refused."""
        return {}

    def given(self, *inputs: Mapping[str, PyTree]) -> Self:
        """Return the trainer of one agent, by adding to its `traced` inputs. Without them it knows only shapes."""
        return replace(self, traced={name: value for each in (self.traced, *inputs) for name, value in each.items()})

    # What each loop defines.

    @property
    @abstractmethod
    def stride(self) -> int:
        """The environment steps of an iteration."""

    @property
    @abstractmethod
    def samples(self) -> int:
        """The rows that pass through a network in an iteration, for the estimate of memory."""

    @property
    @abstractmethod
    def envs(self) -> int:
        """How many episodes are under way at once."""

    @abstractmethod
    def init(self, key: Array) -> AgentState:
        """Return a new agent."""

    @abstractmethod
    def advance(
        self, key: Array, state: AgentState, tally: Tally, start: Scalar, stop: Scalar
    ) -> tuple[AgentState, Tally]:
        """Run iterations `start` to `stop`. How a run is cut into such calls changes no bit of it."""

    def rehearse(self, key: Array, state: AgentState, tally: Tally) -> tuple[AgentState, Tally]:
        """Run one iteration in a form that JAX can trace, to find the faults of a user's learner."""
        return self.advance(key, state, tally, jnp.int32(0), jnp.int32(1))

    # The parts, and their sizes.

    @cached_property
    def settings(self) -> Any:
        """The learner's settings, of which the real-valued ones are traced.

        To read one that the program was not given is an error. So is reading ε, which `Hyper` gives in other units.
        """
        values = dict(self.static) | dict(self.traced)
        values.pop("epsilon", None)
        model = self.learner_class.Settings
        settings = model.__new__(model)
        vars(settings).update({name: value for name, value in values.items() if name in model.model_fields})
        return settings

    @cached_property
    def learner(self) -> L:
        inputs = self.simulator.obs_size + self.history_size + len(self.objective.sums) + self.mask_size
        learner_class = acting.masked(self.learner_class) if self.mask_size else self.learner_class
        return learner_class(self.settings, inputs, self.distribution, self.horizon)

    @cached_property
    def objective(self) -> Objective:
        return self.objective_class(self.settings, self.horizon, self.traced.get("iterations", 0), self.scenarios)

    @property
    def normaliser(self) -> Normaliser:
        return self.normaliser_class(self.input_size, self.horizon)

    @cached_property
    def acting(self) -> acting.TrainingPolicy:
        return acting.TrainingPolicy(self.learner, self.simulator, self.objective.sums, self.objective.signals)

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
    def task_params(self) -> TracedParameters:
        return self.traced["task_params"]

    @property
    def history_size(self) -> int:
        return self.settings.history * (self.simulator.obs_size + self.distribution.size)

    @property
    def mask_size(self) -> int:
        return self.distribution.size if self.simulator.is_masked else 0

    @property
    def input_size(self) -> int:
        """The number of inputs that are normalised and stored. The learner's are followed by any mask."""
        return self.learner.input_size - self.mask_size

    @property
    def has_custom_actor(self) -> bool:
        return self.learner_class.actor is not Learner.actor

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names in its tally, beside those of `metrics.EPISODES`."""
        bound = ("at_bound",) if isinstance(self.distribution, SquashedGaussian) else ()
        return *self.learner.metrics, "epsilon", *bound

    @property
    def neutral_share(self) -> float:
        """The first share of a run, in which every η ≥ 0 gives the same bits."""
        return self.learner.neutral_share

    def iterations_for(self, steps: int) -> int:
        """Return the iterations of a run of so many steps."""
        return math.ceil(steps / self.stride)

    def steps_at(self, iteration: int, steps: int) -> int:
        """Return how many of a run's `steps` are done after so many iterations. Each iteration adds some."""
        return min(iteration * self.stride, steps)

    def training(self) -> Work:
        """Return what an agent's iterations take."""
        iterations = float(self.traced["iterations"])
        return Work(
            iterations * self.stride, iterations * (self.stride + self.samples * self.learner.passes), iterations
        )

    def work(self) -> Work:
        """Return what an agent takes in all, with its trial episodes."""
        trials = self.finishing_episodes + self.is_pulled * (self.constants.searching + self.constants.pulling)
        return self.training() + Work.playing(trials * self.horizon)

    @property
    def finishing_episodes(self) -> int:
        """The episodes on which it chooses among checkpoints or goals."""
        if self.selects_checkpoints:
            return (checkpoints.KEPT + 1) * checkpoints.episodes_each(self.most_trial_episodes)
        return self.objective.trial_episodes(self.most_trial_episodes)

    def must_be_finite(self, learned: Learned, tally: Tally) -> PyTree:
        """Return the arrays in which a number that is not finite means that the agent has diverged."""
        return learned, tally["cost"]

    # From a step to an update, in that order.

    def first_learned(self, key: Array) -> Learned:
        """Return what a new agent has learned."""
        learned = Learned(self.learner.init(key), self.normaliser.init(), self.objective.init())
        return learned._replace(
            ranges=acting.Ranges.empty(self.input_size),
            adaptation=None if learned.normaliser is None else Adaptation.first(),
            checkpoints=Checkpoints.first(self._checkpoint(learned)) if self.selects_checkpoints else None,
        )

    def imitating(self, learned: Learned, actor: Weights, scales: Scales) -> Learned:
        """Give a new agent an actor that reads raw inputs, and the scales of the steps that this has played."""
        if learned.normaliser is not None:
            learned = learned._replace(normaliser=scales)
        return learned.with_actor(self.learner.adopted(self.normaliser.input_map(scales).taken_out_of(actor)))

    def acting_maps(self, learned: Learned) -> InputMap:
        """Return the map of the actor's inputs for each environment, on a first axis."""
        input_map = self.input_map(learned, self.acting_goals(learned, self.envs))
        return InputMap(*(jnp.broadcast_to(part, (self.envs, self.input_size)) for part in input_map))

    def for_networks(self, steps: Transition) -> Transition:
        """Give steps [n] the networks' raw inputs as their observations, and the ends that the learner minds."""
        if self.settings.episodic:
            steps = steps._replace(terminated=steps.done, truncated=jnp.zeros_like(steps.truncated))
        inputs = jax.vmap(self.acting.inputs)(steps.view)
        next_inputs = jax.vmap(self.acting.inputs)(steps.next_view)
        # A terminal observation is never used, but 0 × NaN would still reach the gradient.
        next_inputs = jnp.where(steps.terminated[:, None] & ~jnp.isfinite(next_inputs), 0, next_inputs)
        return steps._replace(view=steps.view._replace(obs=inputs), next_view=steps.next_view._replace(obs=next_inputs))

    def runs_away(self, learned: Learned, steps: Transition, iteration: Scalar) -> Bool[Array, " n"] | None:
        """Mark the steps [n] at which early termination cuts an episode short, if it is in use."""
        if learned.adaptation is None:
            return None
        return learned.adaptation.runs_away(learned.normaliser, steps, self.maturity(iteration))

    def observe(self, learned: Learned, steps: Transition, ended: Bool[Array, " n"], cut: Any) -> Learned:
        """Show new steps [n] to the objective, the normaliser, early termination and the ranges."""
        learned = learned._replace(objective=self.objective.update(learned.objective, steps, ended))
        goals = self.acting_goals(learned, len(ended))
        return learned._replace(
            normaliser=self.normaliser.update(learned.normaliser, self.objective.to_normalise(steps, goals)),
            adaptation=learned.adaptation and learned.adaptation.update(steps, cut),
            ranges=learned.ranges.update(steps),
        )

    def with_cost(self, learned: Learned, batch: Transition, goals: PyTree, iteration: Scalar) -> Transition:
        """Give a batch of raw inputs the objective's cost, in the networks' units. Its signals stay as they are."""
        cost = self.objective.cost(learned.objective, self.units(learned), batch, goals, self.maturity(iteration))
        return batch._replace(costs=batch.costs | {COST: cost})

    def with_inputs(self, learned: Learned, batch: Transition, goals: PyTree) -> Transition:
        """Give a batch the inputs that the networks see."""
        input_map = self.input_map(learned, goals)

        def seen(view: View) -> View:
            return view._replace(obs=acting.with_mask(input_map(view.obs), view.mask))

        return batch._replace(view=seen(batch.view), next_view=seen(batch.next_view))

    def update(self, iteration: Scalar, learned: Learned, batch: Transition, draw: Draw) -> tuple[Learned, Metrics]:
        """Update the networks on a batch that is in their units, and report in the task's."""
        hyper = self._hyper(iteration, learned)
        changed, reported = self.learner.update(hyper, dict(learned.networks), batch, draw)
        self._check(learned.networks, changed, reported)
        updated = learned._replace(networks=learned.networks | changed)

        if "lacks_critic" in self.traced:
            pace = jnp.where(self._lacks_critic, ramp(hyper.maturity, *WAITING), 1.0)
            updated = updated.with_actor(optax.incremental_update(updated.actor, learned.actor, pace))

        unit, offset = self.units(learned)
        reported = reported | {"epsilon": hyper.epsilon * unit}
        if "q" in reported:
            steps_left = (self.horizon + 1) / 2 if self.settings.episodic else self.learner.steps_ahead
            reported["q"] = reported["q"] * unit + offset * steps_left
        if "critic_loss" in reported:
            reported["critic_loss"] *= unit**self.learner.loss_power
        return updated, reported

    def review(self, iteration: Scalar, learned: Learned) -> Learned:
        """At a block's start, turn SOAP's bases. At some, keep a checkpoint and begin a new window of cuts."""
        if own := {name: each for name, each in learned.networks.items() if isinstance(each, soap.Preconditioned)}:
            turned = self.cond(iteration % self.block == 0, lambda: soap.refreshed(own), lambda: own)
            learned = learned._replace(networks=learned.networks | turned)
        adaptation = learned.adaptation
        if adaptation is None:
            return learned

        def reviewed() -> Learned:
            maturity = self.maturity(iteration)
            kept = learned.checkpoints and learned.checkpoints.update(self._checkpoint(learned), maturity)
            return learned._replace(adaptation=adaptation.review(), checkpoints=kept)

        interval = jnp.maximum(self.traced["iterations"] // (REVIEWS * self.block), 1) * self.block
        return self.cond((iteration > 0) & (iteration % interval == 0), reviewed, lambda: learned)

    # The finished policy.

    def policy(self, key: Array, learned: Learned) -> Weights:
        """Return the arrays of the finished policy, which acts on raw observations."""
        actor, input_map, arrays = self.finished(key, learned)
        if self.has_custom_actor:
            return module.arrays_of(actor, input_map)
        if self.is_pulled:
            risk = partial(self.trial_risk, input_map, key)
            actor = self.constants.pulled(risk, actor, self.constants.best(risk, actor))
        return self.acting.as_saved(input_map.folded_into(actor)) | arrays

    def finished(self, key: Array, learned: Learned) -> tuple[Weights, InputMap, Weights]:
        """Choose among any checkpoints or goals. Return the actor, the map of its inputs, and other arrays to save."""
        trials = Trials(self.trial, self.most_trial_episodes)
        if learned.checkpoints:
            best = learned.checkpoints.best(self._checkpoint(learned), self.traced["eta"], trials, key)
            return best, InputMap.identity(self.input_size), {}
        normalising = self.normaliser.input_map(learned.normaliser)
        units = self.units(learned)
        return learned.actor, *self.objective.finish(learned.objective, units, learned.actor, normalising, trials, key)

    @property
    def is_pulled(self) -> bool:
        """Whether its policy is pulled towards the best constant action. A limit's policy has to stay as it is."""
        is_built_in = self.settings.auto and not self.settings.algo_hash
        return is_built_in and self.simulator.split is not None and not dict(self.static).get("limit")

    @property
    def constants(self) -> Constants:
        return Constants(self.distribution, self.usual_trial, self.simulator.task.is_gym)

    def trial_risk(self, input_map: InputMap, key: Array, actor: Weights, episodes: int, held_back: bool) -> Scalar:
        """Play trial episodes, and return the risk that the learner minimises."""
        costs = self.trial(actor, input_map, key, episodes, held_back).spent
        tail = vars(self.settings).get("tail")
        return entropic_risk(costs, self.traced["eta"]) if tail is None else tail_risk(costs, tail)

    @property
    def usual_trial(self) -> int:
        """The episodes on which a policy is tried."""
        steps = _GYM_TRIAL_STEPS if self.simulator.task.is_gym else _TRIAL_STEPS
        return max(min(steps // self.horizon, self.most_trial_episodes // 8), 16)

    def policy_record(self) -> dict[str, object]:
        """Return the kind of those arrays, and what else it takes to act with them."""
        if self.has_custom_actor and self.objective.sums:
            raise InputError("A limit or a CVaR is built into the actor's first layer, so it needs rcai's own actor.")
        kind = module.KIND if self.has_custom_actor else "network"
        record = {"kind": kind, "activation": self.settings.activation, "precision": self.settings.precision}
        return record | self.acting.record()

    def findings(self, arrays: Mapping[str, np.ndarray]) -> tuple[Findings, ...]:
        """Describe each finished agent, from their networks and policies [agents, ...]."""
        return self.objective.findings(arrays)

    def trial(self, actor: Weights, input_map: InputMap, key: Array, episodes: int, held_back: bool = True) -> View:
        """Play trial episodes, as `Trials.play` does. They are of any `held_back` scenarios, or else of the others."""
        player, splits_keys = self.on_side(held_back).player, self.objective.splits_trial_keys
        return play_trials(player, (actor, input_map), self.task_params, key, episodes, splits_keys)

    def on_side(self, held_back: bool) -> Self:
        """Return this trainer on the held-back scenarios, or on those of training, if its task's are split."""
        split = self.simulator.split
        return replace(self, simulator=replace(self.simulator, split=split and split.side(held_back)))

    @property
    def most_trial_episodes(self) -> int:
        return sys.maxsize

    # Helpers.

    def units(self, learned: Learned) -> Units:
        return self.normaliser.units(learned.normaliser)

    def input_map(self, learned: Learned, goals: PyTree = None) -> InputMap:
        return self.objective.input_map(learned.objective, self.normaliser.input_map(learned.normaliser), goals)

    def acting_goals(self, learned: Learned, steps: int) -> PyTree:
        """Return the objective's goal for each of so many steps, which the environments took in turn."""
        goals = self.objective.acting_goals(learned.objective, self.units(learned), self.envs)
        return jax.tree.map(lambda each: jnp.tile(each, (steps // self.envs, *[1] * (each.ndim - 1))), goals)

    def maturity(self, iteration: Scalar) -> Scalar:
        """Return `Hyper.maturity`."""
        return jnp.where(self._goes_on & ~self._lacks_critic, 1.0, iteration / self.traced["iterations"])

    @property
    def _goes_on(self) -> Scalar:
        return self.traced.get("goes_on", np.bool_(self.settings.started_from is not None))

    @property
    def _lacks_critic(self) -> Scalar:
        return self.traced.get("lacks_critic", np.False_) & self.learner.has_critic

    def at_bound(self, actions: Array, counts: Array | None = None) -> Metrics:
        """Report the share of continuous actions that lie at an end of their range."""
        if not isinstance(self.distribution, SquashedGaussian):
            return {}
        return {"at_bound": self.distribution.at_bound(actions).mean(-1).mean(where=counts)}

    def cond(self, condition: Scalar, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        """Branch as `jax.lax.cond` does. In `lockstep` both sides are computed."""
        return choose(condition, if_true(), if_false()) if self.lockstep else jax.lax.cond(condition, if_true, if_false)

    def _checkpoint(self, learned: Learned) -> Weights:
        return self.input_map(learned).folded_into(learned.actor)

    def _hyper(self, iteration: Scalar, learned: Learned) -> Hyper:
        eta = self.traced["eta"]
        unit, offset = self.units(learned)
        maturity = self.maturity(iteration)
        annealed = jnp.where(self._goes_on, 1.0, maturity)
        epsilon_unit = unit * self.learner.epsilon_share * self.objective.epsilon_share(maturity)
        epsilon_unit *= self.traced.get("epsilon_factor", 1.0)
        cosine = (1 + jnp.cos(jnp.pi * iteration / self.traced["iterations"])) / 2
        least_cost = None
        if learned.normaliser is not None:
            # Risk-seeking critics take their errors for luck. So does a choice among actions that differ little.
            overestimates = self.selects_checkpoints | (eta < 0)
            least_cost = jnp.where(overestimates, (learned.normaliser.costs.low - offset) / unit, -jnp.inf)
        return Hyper(
            eta=eta * unit,
            epsilon=self.normaliser.epsilon(epsilon_unit, annealed, eta, self.traced["epsilon"]) / unit,
            gamma=self.settings.gamma,
            rate=self.settings.lr * (self.settings.lr_decay + (1 - self.settings.lr_decay) * cosine),
            maturity=maturity,
            least_cost=least_cost,
            cond=self.cond,
        )

    def _check(self, networks: Networks, changed: Networks, reported: Metrics) -> None:
        """A user's learner gets plain words for the slips that JAX would report from deep inside its loop."""
        for name, value in changed.items():
            if name not in networks or jax.tree.map(jnp.shape, value) != jax.tree.map(jnp.shape, networks[name]):
                raise InputError(f"update must return '{name}' in the form that init gives it.")
        if reported.keys() != set(self.learner.metrics):
            raise InputError(f"update reports {sorted(reported)}, but metrics names {sorted(self.learner.metrics)}.")
        for name, value in reported.items():
            if jnp.shape(value) != ():
                raise InputError(f"The metric {name} must be one number, not an array of shape {jnp.shape(value)}.")
            if name in metrics.RESERVED:
                raise InputError(f"rcai logs a column {name} itself. Give the metric another name.")
