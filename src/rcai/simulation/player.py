"""The one place where a policy acts on a task in JAX. Training, evaluation and the checks on a task all use it.

It is written for one episode. A caller maps it over as many as it likes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from rcai.deferred import jax, jnp
from rcai.simulation.observations import History
from rcai.simulation.simulator import NO_SCENARIO, Episode, Simulator, TracedParameters, choose, prepare
from rcai.simulation.spaces import Actions
from rcai.simulation.task import Task

if TYPE_CHECKING:
    from jaxtyping import Array, PyTree

COST = "cost"
_LONG = 250
_STRETCH = 50
"""Episodes that may be longer than `_LONG` are checked for their end after each so many steps."""
_OPENINGS = 256
"""The first steps of this many episodes show whether a task names its scenario from the start."""


class View(NamedTuple):
    """What a policy sees at one step."""

    obs: PyTree
    time: PyTree = None
    """Steps taken in this episode."""
    spent: PyTree = None
    """This episode's cost so far."""
    mask: PyTree = None
    """Which discrete actions the task allows, if it says."""
    signals: PyTree = None
    """This episode's sums so far of the player's signals, by name."""
    history: PyTree = None
    """The steps before this one, for a policy that has a `History`."""


class Decision(NamedTuple):
    """What a policy returns at one step."""

    action: Array
    """In the task's units."""
    memory: PyTree = ()
    encoded: PyTree = None
    """The action as a network wrote it: in [−1, 1], or one-hot."""
    log_pi: PyTree = None


class Policy(Protocol):
    """A policy, whose parameters are the same at every step, and whose memory starts afresh with each episode.

    If it has a `History` as its attribute `history`, the player keeps that for it, and shows it in each view.
    Likewise for the sums of any `signals` that it names.
    """

    def start(self) -> PyTree:
        """The memory before the first step."""

    def act(self, params: PyTree, memory: PyTree, view: View, noise: PyTree) -> Decision:
        """All of its chance comes from `noise`. With None it takes its deterministic action."""


@dataclass(frozen=True)
class AtRandom:
    """The policy of uniformly random actions. Its noise is a key."""

    actions: Actions

    def start(self) -> PyTree:
        """It has no memory."""
        return ()

    def act(self, params: None, memory: PyTree, view: View, noise: Array) -> Decision:
        """Draw one of the allowed actions."""
        encoded = jax.random.uniform(noise, (self.actions.size,), minval=-1.0, maxval=1.0)
        return Decision(self.actions.decode(encoded if view.mask is None else jnp.where(view.mask, encoded, -2.0)))


class Draw(NamedTuple):
    """The random inputs of one step or one update."""

    key: Array
    noise: PyTree
    """For the policy. It is apart from the key, since noise is cheapest when drawn for many steps at once."""


class Transition(NamedTuple):
    """One step. What a policy or a replay buffer does not give is None."""

    view: View
    action: Array
    """As the policy encodes it, if it does, and else in the task's units."""
    costs: dict[str, Array]
    """`cost`, and `info.KEY` for each number in the step's `info`."""
    terminated: Array
    """The task has really ended, so no more cost is to come."""
    next_view: View
    """The view of the next state, and never that of a reset."""
    truncated: PyTree = None
    """The episode stops here, though the task would go on."""
    log_pi: PyTree = None
    alive: PyTree = None
    """False once the episode is over. Such a step only fills the array, and costs nothing."""
    fault: PyTree = None
    """The simulator's `Fault`. If there is one, the cost is NaN."""
    scenario: PyTree = None

    @property
    def obs(self) -> PyTree:
        """The observation before the step."""
        return self.view.obs

    @property
    def next_obs(self) -> PyTree:
        """The observation after the step."""
        return self.next_view.obs

    @property
    def cost(self) -> Array:
        """The step's cost."""
        return self.costs[COST]

    @property
    def done(self) -> Array:
        """Whether the episode stops here, for either reason."""
        return self.terminated | self.truncated


class Total(NamedTuple):
    """A running sum in two float32s. One alone would drop each small cost that follows a large one."""

    rounded: Array
    rest: Array
    """What rounding has left out."""

    def plus(self, term: Array) -> Total:
        """The sum with one more term."""
        first = _exact_sum(self.rounded, term)
        return _exact_sum(first.rounded, first.rest + self.rest)

    def in_float64(self) -> np.ndarray:
        """The sum as one NumPy number."""
        return np.asarray(self.rounded, np.float64) + np.asarray(self.rest, np.float64)


def _exact_sum(a: Array, b: Array) -> Total:
    """Knuth's two-sum."""
    rounded = a + b
    from_b = rounded - a
    rest = (a - (rounded - from_b)) + (b - from_b)
    return Total(rounded, jnp.where(jnp.isfinite(rounded), rest, 0.0))


class Play(NamedTuple):
    """An episode under way."""

    episode: Episode
    memory: PyTree
    spent: Total
    over: Array
    sums: dict[str, Total] = {}  # noqa: RUF012 (never changed)
    """The sum so far of each of the player's signals."""
    history: PyTree = None


@dataclass(frozen=True)
class Player:
    """A policy on a task. It is hashable, so it can key a compilation."""

    simulator: Simulator
    policy: Policy
    signals: tuple[str, ...] = ()
    """The signals that are summed over an episode, as the cost is."""

    def __post_init__(self) -> None:
        self.simulator.task.check_signals(self._summed)

    def start(self, key: Array, traced: TracedParameters) -> Play:
        """Reset the task, and the policy's memory."""
        return self.start_from(self.simulator.reset(key, traced))

    def start_from(self, episode: Episode) -> Play:
        """Begin to play from a simulator's reset."""
        nothing = Total(jnp.float32(0), jnp.float32(0))
        sums = dict.fromkeys(self._summed, nothing)
        history = self._history and self._history.start(episode.obs)
        return Play(episode, self.policy.start(), nothing, jnp.array(False), sums, history)

    def step(self, params: PyTree, traced: TracedParameters, play: Play, draw: Draw) -> tuple[Play, Transition]:
        """Let the policy take one step. An episode that is over stands still."""
        view = self._view(play)
        decision = self.policy.act(params, play.memory, view, draw.noise)
        episode, outcome = self.simulator.step(draw.key, play.episode, decision.action, traced)
        sums = {name: total.plus(outcome.signals[name]) for name, total in play.sums.items()}
        history = self._history and self._history.after(play.history, view.obs, decision.action)
        after = Play(episode, decision.memory, play.spent.plus(outcome.cost), outcome.done, sums, history)
        after = choose(play.over, play, after)
        costs = {COST: outcome.cost} | outcome.signals
        return after, Transition(
            view=view,
            action=decision.action if decision.encoded is None else decision.encoded,
            costs={name: jnp.where(play.over, 0.0, cost) for name, cost in costs.items()},
            terminated=outcome.terminated,
            next_view=self._view(after),
            truncated=outcome.done & ~outcome.terminated,
            log_pi=decision.log_pi,
            alive=~play.over,
            fault=outcome.fault,
            scenario=outcome.scenario,
        )

    def collect(
        self, params: PyTree, traced: TracedParameters, play: Play, draw_at: Callable[[Array], Draw]
    ) -> tuple[Play, Transition]:
        """An episode from its start to the time limit, with its transitions on a first axis."""
        times = jnp.arange(self.simulator.task.horizon, dtype=jnp.int32)
        return jax.lax.scan(lambda play, t: self.step(params, traced, play, draw_at(t)), play, times)

    def episode(
        self, params: PyTree, traced: TracedParameters, key: Array, sampled: bool = True
    ) -> tuple[Play, Transition]:
        """A whole episode, with all its chance taken from `key`. The policy's noise is a key too, if `sampled`."""
        return self.collect(params, traced, *self.opening(traced, key, sampled))

    def ending(self, params: PyTree, traced: TracedParameters, key: Array, sampled: bool = True) -> tuple[Play, PyTree]:
        """The end of `episode`, and its scenario if the task names one. A vmap of these stops when all are over."""
        if self.simulator.task.horizon <= _LONG:
            play, steps = self.episode(params, traced, key, sampled)
            return play, self.scenario_of(steps)
        play, draw_at = self.opening(traced, key, sampled)

        def go_on(now: tuple[Array, Play, PyTree]) -> tuple[Array, Play, PyTree]:
            time, play, scenario = now
            times = time + jnp.arange(_STRETCH, dtype=jnp.int32)
            play, steps = jax.lax.scan(lambda play, t: self.step(params, traced, play, draw_at(t)), play, times)
            if scenario is not None:
                scenario = jnp.where(scenario == placeholder, self.scenario_of(steps), scenario)
            return time + _STRETCH, play, scenario

        placeholder = _placeholder(self.simulator.task)
        return jax.lax.while_loop(lambda now: ~now[1].over, go_on, (jnp.int32(0), play, placeholder))[1:]

    def scenario(self, params: PyTree, traced: TracedParameters, key: Array) -> Array:
        """The scenario of `episode`. If the task names it from the start, only the first step is taken."""
        if _placeholder(self.simulator.task) != NO_SCENARIO:
            return self.ending(params, traced, key)[1]
        play, draw_at = self.opening(traced, key, sampled=True)
        return self.step(params, traced, play, draw_at(jnp.int32(0)))[1].scenario

    def scenario_of(self, steps: Transition) -> PyTree:
        """The scenario that an episode's steps name, which is the first that is no placeholder; or None."""
        if steps.scenario is None:
            return None
        placeholder: PyTree = _placeholder(self.simulator.task)
        is_named = steps.alive & (steps.scenario != placeholder)
        return jnp.where(is_named.any(), steps.scenario[is_named.argmax()], placeholder)

    def opening(self, traced: TracedParameters, key: Array, sampled: bool) -> tuple[Play, Callable[[Array], Draw]]:
        """The start of the episode that has this key, and a function from the time to its random inputs."""
        reset_key, task_key, policy_key = self.keys(key)

        def draw_at(t: Array) -> Draw:
            return Draw(jax.random.fold_in(task_key, t), jax.random.fold_in(policy_key, t) if sampled else None)

        return self.start(reset_key, traced), draw_at

    @staticmethod
    def keys(key: Array) -> Array:
        """An episode's keys: for the reset, for the task's steps, and for the policy."""
        return jax.random.split(key, 3)

    @property
    def _summed(self) -> tuple[str, ...]:
        return *self.signals, *getattr(self.policy, "signals", ())

    @property
    def _history(self) -> History | None:
        return getattr(self.policy, "history", None)

    def _view(self, play: Play) -> View:
        episode = play.episode
        sums = {name: total.rounded for name, total in play.sums.items()}
        return View(episode.obs, episode.time, play.spent.rounded, episode.mask, sums or None, play.history)


@cache
def _placeholder(task: Task) -> np.int32 | None:
    """The value of info["scenario"] that means "not named yet". It is None if the task names no scenarios.

    A JAX task must return the same keys at every step. So one that names its scenario late, such as with its last step,
    returns a constant until then, and that is the value with which all its episodes begin. A task that has only one
    scenario looks the same, and loses nothing: an episode that names no other keeps the placeholder as its scenario.
    """
    if not task.info.names_scenario:
        return None
    simulator, traced = prepare(task, {})
    player = Player(simulator, AtRandom(task.actions))

    def first_step(number: Array) -> tuple[Array, Array]:
        reset_key, step_key, action_key = jax.random.split(jax.random.key(number), 3)
        play, step = player.step(None, traced, player.start(reset_key, traced), Draw(step_key, action_key))
        return step.scenario, play.over

    # It is compiled apart, so that it gives numbers even while the caller is being traced.
    numbers = np.arange(_OPENINGS, dtype=np.int32)
    scenarios, is_over = jax.device_get(jax.jit(jax.vmap(first_step)).lower(numbers).compile()(numbers))
    first_values = np.unique(scenarios[~is_over])
    return first_values[0] if len(first_values) == 1 else np.int32(NO_SCENARIO)
