"""Step a task, under any perturbation."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.envs.check import check_dynamics
from rcai.envs.spaces import Discrete
from rcai.envs.task import Task
from rcai.errors import InputError

PERTURBATIONS = ("action_noise", "obs_noise", "action_delay")
MAX_DELAY = 1000

Physics = dict[str, Any]
"""The traced numbers: the task's real parameters, and the level of each noise that is on."""


class Episode(NamedTuple):
    state: Any
    obs: Any
    time: jax.Array
    drawn: Physics
    """Current values of the randomised parameters."""
    pending: jax.Array
    """Actions chosen but not yet applied, oldest first."""


class Outcome(NamedTuple):
    cost: jax.Array
    terminated: jax.Array
    """The task itself ended the episode. A time limit is not a terminal state."""
    done: jax.Array


@dataclass(frozen=True)
class Simulator:
    """What is fixed at compilation; the rest is a `Physics`. It never resets by itself."""

    task: Task
    action_delay: int = 0
    training: bool = False
    randomize: tuple[tuple[str, float, float], ...] = ()
    """(parameter, low, high), drawn uniformly at each reset."""
    redraw_every: int = 0
    """If not 0, also draw them every so many steps."""

    @property
    def obs_size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(check_dynamics(self.task)))

    def reset(self, key: jax.Array, physics: Physics) -> Episode:
        drawn = self._draw(key)
        obs, state = self.task.env.reset(key, self.task.params(physics | drawn), self.training)
        idle = self.task.actions.idle()
        pending = jnp.broadcast_to(idle, (self.action_delay, *idle.shape))
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
        return Episode(state, _sense(key, obs, physics), jnp.int32(0), drawn, pending)

    def step(self, key: jax.Array, episode: Episode, action: Any, physics: Physics) -> tuple[Episode, Outcome]:
        """Apply `action`, in the environment's units. The new episode holds the physical successor."""
        env, actions = self.task.env, self.task.actions
        queue = jnp.concatenate([episode.pending, actions.conform(action)[None]])
        action = queue[0]
        if "action_noise" in physics:
            action = actions.disturb(_stream(key, "action_noise"), action, physics["action_noise"])
        params = self.task.params(physics | episode.drawn)
        obs, state, cost, terminated, truncated = env.step(key, episode.state, action, params)

        time, drawn = episode.time + 1, episode.drawn
        if self.redraw_every:
            drawn = choose(time % self.redraw_every == 0, self._draw(key), drawn)
        terminated = jnp.asarray(terminated, bool).reshape(())
        done = terminated | truncated | (time >= self.task.horizon)
        successor = Episode(state, _sense(key, obs, physics), time, drawn, queue[1:])
        successor = jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype).reshape(b.shape), successor, episode)
        return successor, Outcome(jnp.asarray(cost, jnp.float32).reshape(()), terminated, done)

    def _draw(self, key: jax.Array) -> Physics:
        fractions = jax.random.uniform(_stream(key, "randomize"), (len(self.randomize),))
        return {name: low + (high - low) * fractions[i] for i, (name, low, high) in enumerate(self.randomize)}


def choose(condition: jax.Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _stream(key: jax.Array, purpose: str) -> jax.Array:
    """A key apart from the task's, so that a perturbation leaves the task's own noise unchanged."""
    return jax.random.fold_in(key, 2**31 + ("action_noise", "obs_noise", "randomize").index(purpose))


def _sense(key: jax.Array, obs: Any, physics: Physics) -> Any:
    leaves, structure = jax.tree.flatten(obs)
    leaves = [jnp.asarray(leaf, jnp.float32) for leaf in leaves]
    if "obs_noise" in physics:
        keys = jax.random.split(_stream(key, "obs_noise"), len(leaves))
        level = physics["obs_noise"]
        leaves = [x + level * jax.random.normal(k, x.shape) for k, x in zip(keys, leaves, strict=True)]
    return jax.tree.unflatten(structure, leaves)


def prepare(task: Task, setting: Mapping[str, float]) -> tuple[Simulator, Physics]:
    """Check a setting of parameters and perturbations, and split it into what is fixed and traced."""
    values = {task.canonical(name, also=PERTURBATIONS): float(value) for name, value in setting.items()}
    levels = {name: values.pop(name, 0.0) for name in PERTURBATIONS}
    for name, level in levels.items():
        if not 0 <= level < math.inf:
            raise InputError(f"{name} must be a finite number, at least 0, not {level:g}.")
    delay = levels.pop("action_delay")
    if delay != int(delay) or delay > MAX_DELAY:
        raise InputError(f"action_delay is a whole number of steps up to {MAX_DELAY}, not {delay:g}.")

    changed = task.with_parameters(values)
    physics = {name: value for name, value in changed.parameters.items() if task.is_traced(name)}
    physics |= {name: level for name, level in levels.items() if level > 0}
    fixed = task.with_parameters({name: value for name, value in values.items() if name not in physics})
    check_dynamics(fixed)
    if "action_noise" in physics:
        if isinstance(fixed.actions, Discrete) and physics["action_noise"] > 1:
            raise InputError("With discrete actions action_noise is a probability, so at most 1.")
        if changed.actions != fixed.actions:
            fixed = changed  # noisy actions are clipped to the bounds of this setting
    return Simulator(fixed, int(delay)), {name: np.float32(value) for name, value in physics.items()}
