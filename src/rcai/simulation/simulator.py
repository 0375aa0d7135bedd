"""Step a JAX task under perturbations: noise, a delay of the actions, and parameters that are drawn at random."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError, exactly
from rcai.simulation.observations import Encoding
from rcai.simulation.protocol import SCENARIO, Step
from rcai.simulation.spaces import Actions, Box, Discrete
from rcai.simulation.task import HORIZON, Ranges, Task
from rcai.simulation.tracing import end_reads_limit
from rcai.split import Split
from rcai.usercode.origins import blame

PERTURBATIONS = ("action_noise", "obs_noise", "action_delay")
_COLUMNS = (
    "variant",
    "eta",
    "seed",
    "episode",
    "cost",
    "eval_seed",
    "deterministic",
    "reset_seed",
    "scenario_weight",
    "env_args",
    "env_hash",
)
RENAMED = tuple((name, f"env_{name}") for name in _COLUMNS + PERTURBATIONS)
"""The tables use these as columns, so a user's parameter of the same name gets another."""
MAX_DELAY = 1000
NO_SCENARIO = -(2**31)
"""Stands for a scenario that is no whole number, or too large to be told from its neighbours."""

T = TypeVar("T")

TracedParameters = dict[str, Any]
"""The numbers that a compiled program takes as inputs: the task's real parameters, and the level of each noise.

For a task in float64 each is a `float64.Bits`, as are the 64-bit parts of an `Episode`. So treat both as pytrees.
"""


class Episode(NamedTuple):
    """The simulator's state within an episode."""

    state: Any
    obs: Any
    time: jax.Array
    drawn: TracedParameters
    """Current values of the randomised parameters."""
    pending: jax.Array
    """Actions chosen but not yet applied, oldest first."""
    mask: jax.Array | None = None
    """Which actions the task now allows, if it says."""


class Fault(NamedTuple):
    """What is wrong with a step, even if its cost is finite."""

    blew_up: jax.Array
    """The state holds NaN or infinity, and the task ends on it or shows it in the observation."""
    bad_flag: jax.Array
    """A number that stands where an end flag should is none."""
    stuck: jax.Array
    """The mask allowed no action."""


class Outcome(NamedTuple):
    """What a step gives, beside the next `Episode`."""

    cost: jax.Array
    """NaN if the step has a `Fault`, so that its episode can be no result."""
    terminated: jax.Array
    """The task itself ended the episode. A time limit is not a terminal state."""
    done: jax.Array
    signals: dict[str, jax.Array]
    """The step's signals, as float32."""
    fault: Fault
    scenario: jax.Array | None = None
    """The step's info["scenario"] as an int32, if the task has one."""


@dataclass(frozen=True)
class Simulator:
    """A task with its perturbations, as far as they are fixed at compilation. It never resets by itself."""

    task: Task
    action_delay: int = 0
    training: bool = False
    randomize: Ranges = ()
    """The parameters that are drawn uniformly at each reset."""
    redraw_every: int = 0
    """If not 0, also draw them every so many steps."""
    confined: bool = False
    """Whether actions are clipped to the task's box, because the policy may have been made for another."""
    split: Split | None = None
    """If given, episodes keep to one side of it."""

    def __post_init__(self) -> None:
        _box_is_drawn(self.task, self.randomize)

    @property
    def encoding(self) -> Encoding:
        """How the networks that train on this task read its observations."""
        return self.task.encoding

    @property
    def obs_size(self) -> int:
        """The length of an encoded observation, as `features` returns it."""
        return self.encoding.size(self.task.info.obs_size)

    def features(self, obs: Any) -> jax.Array:
        """One observation as the vector that networks read."""
        return self.encoding.encode(obs)

    @property
    def is_masked(self) -> bool:
        """Whether agents obey an action mask."""
        return self.task.info.has_mask

    def reset(self, key: jax.Array, traced: TracedParameters) -> Episode:
        """Start an episode."""
        return self._in_task_precision(self._reset, self.split.start(key) if self.split else key, traced)

    def step(self, key: jax.Array, episode: Episode, action: Any, traced: TracedParameters) -> tuple[Episode, Outcome]:
        """Apply `action`, in the environment's units. The new episode holds the next state, even at an end."""
        return self._in_task_precision(self._step, key, episode, action, traced)

    def _in_task_precision(self, function: Callable[..., T], *arguments: Any) -> T:
        if not self.task.float64:
            return function(*arguments)
        from rcai.simulation.float64 import in_float64

        return in_float64(function, *arguments)

    def _reset(self, key: jax.Array, traced: TracedParameters) -> Episode:
        drawn = self._draw(key)
        obs, state = self.task.reset(key, traced | drawn, self.training)
        idle = self.task.actions.idle()
        pending = jnp.broadcast_to(idle, (self.action_delay, *idle.shape))
        state = jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), state, self.task.shapes().state)
        mask = self.task.mask_after(Step(obs, state, 0.0), traced | drawn)
        return Episode(state, _sense(key, obs, traced), jnp.int32(0), drawn, pending, mask)

    def _step(self, key: jax.Array, episode: Episode, action: Any, traced: TracedParameters) -> tuple[Episode, Outcome]:
        actions = self.task.actions
        queue = jnp.concatenate([episode.pending, actions.conform(action)[None]])
        action = queue[0]
        values = traced | episode.drawn
        if self.confined and isinstance(actions, Box):
            action = actions.clip(action)
        if "action_noise" in traced:
            action = actions.disturb(_stream(key, "action_noise"), action, traced["action_noise"], episode.mask)
        if _box_is_drawn(self.task, self.randomize):
            with self.task.arithmetic():
                action = self.task.env.clip(action, self.task.params(values))
        step = self.task.step(key, episode.state, action, values)

        time, drawn = episode.time + 1, episode.drawn
        if self.redraw_every:
            drawn = choose(time % self.redraw_every == 0, self._draw(key), drawn)
        terminated = _flag(step.terminated)
        done = terminated | _flag(step.truncated) | (time >= self.task.horizon)
        if self.task.truncate_at_limit and end_reads_limit(self.task):
            # An end is real if the same step ends the task under a later limit too.
            later = self.task.step(key, episode.state, action, values | {HORIZON: 2 * self.task.horizon + 1})
            terminated &= _flag(later.terminated)
        elif self.task.truncate_at_limit:
            terminated &= time < self.task.horizon
        mask = self.task.mask_after(step, traced | drawn)
        successor = Episode(step.state, _sense(key, step.obs, traced), time, drawn, queue[1:], mask)
        successor = jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype).reshape(b.shape), successor, episode)

        stuck = jnp.array(False) if episode.mask is None else ~episode.mask.any()
        fault = Fault(self._blew_up(step, episode), self._has_bad_flag(step), stuck)
        cost = jnp.where(fault.blew_up | fault.bad_flag | fault.stuck, jnp.nan, _number(step.cost))
        signals = {name: _number(value) for name, value in step.signals.items() if name != SCENARIO}
        scenario = _scenario(step.signals[SCENARIO]) if SCENARIO in step.signals else None
        return successor, Outcome(cost, terminated, done, signals, fault, scenario)

    def _blew_up(self, step: Step, before: Episode) -> jax.Array:
        """Whether the state blew up. Many simulators then end the episode, which would look short and cheap."""
        if not self.task.may_blow_up:
            return jnp.array(False)

        def is_broken(state: Any) -> jax.Array:
            markers = self.task.reading.markers
            parts = jax.tree.leaves_with_path(state)
            return _not_finite([leaf for path, leaf in parts if jax.tree_util.keystr(path) not in markers])

        shows = _flag(step.terminated) | _flag(step.truncated) | _not_finite(step.obs)
        # The state after the last step of a whole episode is never used. It may lie past the end of a task's data.
        is_last = (before.time + 1 >= self.task.horizon) & (not self.task.horizon_is_measured)
        return shows & jnp.where(is_last, is_broken(before.state), is_broken(step.state))

    def _has_bad_flag(self, step: Step) -> jax.Array:
        """Whether a numeric end flag is neither 0 nor 1. A lone `done` may also be a sum of such flags."""
        most = 1 if "truncated" in self.task.reading.order else math.inf
        flags = [jnp.asarray(flag) for flag in (step.terminated, step.truncated)]
        numbers = [_number(flag) for flag in flags if flag.dtype != bool]
        return jnp.array([(x < 0) | (x > most) | (x % 1 != 0) for x in numbers], bool).any()

    def _draw(self, key: jax.Array) -> TracedParameters:
        fractions = jax.random.uniform(_stream(key, "randomize"), (len(self.randomize),))
        return {name: low + (high - low) * fractions[i] for i, (name, low, high) in enumerate(self.randomize)}


def choose(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` for two pytrees of the same structure."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)


def _number(value: Any) -> jax.Array:
    return jnp.asarray(value, jnp.float32).reshape(())


def _scenario(value: Any) -> jax.Array:
    value = jnp.asarray(value).reshape(())
    whole = value.astype(jnp.int32)
    is_exact = jnp.abs(value) <= 2**24 if value.dtype == jnp.float32 else True
    return jnp.where(is_exact & (whole == value), whole, jnp.int32(NO_SCENARIO))


def _flag(value: Any) -> jax.Array:
    return jnp.asarray(value, bool).reshape(())


def _not_finite(tree: Any) -> jax.Array:
    found = jnp.array(False)
    for leaf in map(jnp.asarray, jax.tree.leaves(tree)):
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            found |= ~jnp.isfinite(leaf).all()
    return found


def _stream(key: jax.Array, purpose: str) -> jax.Array:
    """A key apart from the task's, so that a perturbation leaves the task's own noise unchanged."""
    return jax.random.fold_in(key, 2**31 + ("action_noise", "obs_noise", "randomize").index(purpose))


def _sense(key: jax.Array, obs: Any, traced: TracedParameters) -> Any:
    """The observation in float32, with any observation noise."""
    leaves, structure = jax.tree.flatten(obs)
    leaves = [jnp.asarray(leaf, jnp.float32) for leaf in leaves]
    if "obs_noise" in traced:
        keys = jax.random.split(_stream(key, "obs_noise"), len(leaves))
        level = _number(traced["obs_noise"])
        leaves = [x + level * jax.random.normal(k, x.shape, x.dtype) for k, x in zip(keys, leaves, strict=True)]
    return jax.tree.unflatten(structure, leaves)


def actions_at(task: Task, values: Mapping[str, float]) -> Actions | None:
    """The action space at other parameters; None if the task has none there."""
    try:
        return task.with_parameters(values).actions
    except InputError:
        return None


@cache
def _box_is_drawn(task: Task, randomize: Ranges) -> bool:
    """Whether a randomised parameter moves the action space. Refuses one that actions cannot follow."""
    moving = [name for name, *ends in randomize if any(actions_at(task, {name: end}) != task.actions for end in ends)]
    if not moving:
        return False
    if task.is_gym:
        raise InputError(f"{moving[0]} changes the action space of {task.name}, so it cannot be randomised.")
    if not isinstance(task.actions, Box):
        raise InputError(f"{moving[0]} changes the number of actions, so it cannot be randomised.")
    drawn = {name: task.parameters[name] for name, _, _ in randomize}
    with blame(task.name, f"action_space, with {moving[0]} randomised,"), task.arithmetic():
        jax.eval_shape(lambda traced: task.env.clip(task.actions.idle(), task.params(traced)), drawn)
    return True


def prepare(task: Task, setting: Mapping[str, Any]) -> tuple[Simulator, TracedParameters]:
    """Check a setting of parameters and perturbations, and split it into what is fixed and traced.

    The simulator's `task.actions` are those at this setting.
    """
    values = task.named(setting, also=PERTURBATIONS)
    levels = {name: values.pop(name, 0.0) for name in PERTURBATIONS}
    for name, level in levels.items():
        if not 0 <= level < math.inf:
            raise InputError(f"{name} must be a finite number, at least 0, not {level:g}.")
    delay = levels.pop("action_delay")
    if delay != int(delay) or delay > MAX_DELAY:
        raise InputError(f"action_delay is a whole number of steps up to {MAX_DELAY}, not {exactly(delay)}.")

    changed = task.with_parameters(values)
    actions = changed.actions
    fixed = task.with_parameters(_needed_when_compiling(task, values, actions))
    has_mask = fixed.info.has_mask
    if also_traced := tuple(name for name in changed.traced_parameters if name not in fixed.traced_parameters):
        fixed.shapes(also_traced)
    if isinstance(actions, Discrete) and levels["action_noise"] > 1:
        raise InputError("With discrete actions action_noise is a probability, so at most 1.")
    if delay and has_mask:
        raise InputError(f"{task.name} has an action mask, which may forbid a delayed action. Leave action_delay out.")

    traced = changed.traced_parameters | {name: level for name, level in levels.items() if level > 0}
    simulator = Simulator(fixed, int(delay), confined=actions != actions_at(task, {}))
    if task.float64:
        from rcai.simulation.float64 import Bits

        return simulator, {name: Bits.of_float(value) for name, value in traced.items()}
    return simulator, {name: np.float32(value) for name, value in traced.items()}


def _needed_when_compiling(task: Task, values: dict[str, float], actions: Actions) -> dict[str, float]:
    """Return the `values` that are not traced, and those without which the action space would be another."""
    for name in [name for name in values if task.is_traced(name)]:
        others = {other: value for other, value in values.items() if other != name}
        if actions_at(task, others) == actions:
            values = others
    return values
