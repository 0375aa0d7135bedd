"""A noisy walk to a goal along a cliff: the more risk-averse the walker, the wider its berth."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcai.envs.protocol import Step
from rcai.envs.spaces import Box
from rcai.envs.task import Task
from rcai.policies.actor import Actor, View
from rcai.policies.exact import on_grid
from rcai.tasks.spec import BuiltIn

LOW = np.array([0.0, -1.0], np.float32)
HIGH = np.array([8.0, 5.0], np.float32)
START = np.array([0.0, 1.0], np.float32)
GOAL = np.array([8.0, 0.0], np.float32)
_CENTRE = (LOW + HIGH) / 2


class State(NamedTuple):
    position: jax.Array


@dataclass(frozen=True)
class Params:
    """A step costs 0 if it ends in the goal, else 1, plus `fall_cost` if it ends below y = 0."""

    noise: float = 0.5
    fall_cost: float = 10.0
    max_steps_in_episode: int = 30


def observe(position: Any) -> Any:
    return (position - _CENTRE) / 2


def locate(obs: Any) -> Any:
    """The position that an observation stands for."""
    return 2 * obs + _CENTRE


def in_goal(position: Any) -> jax.Array:
    return jnp.linalg.norm(position - GOAL, axis=-1) <= 1


def stride(action: Any) -> jax.Array:
    """The intended move: the action, shortened to at most unit length."""
    return action / jnp.maximum(1.0, jnp.linalg.norm(action, axis=-1, keepdims=True))


def arrival_cost(position: Any, params: Params) -> jax.Array:
    return jnp.where(in_goal(position), 0.0, 1 + params.fall_cost * (position[..., 1] < 0))


class Cliff:
    default_params = Params()

    def reset(self, key: jax.Array, params: Params, training: bool) -> tuple[jax.Array, State]:
        """Training starts anywhere: from the fixed start alone, learning is erratic."""
        position = jax.random.uniform(key, (2,), minval=LOW, maxval=HIGH) if training else jnp.asarray(START)
        return observe(position), State(position)

    def step(self, key: jax.Array, state: State, action: Any, params: Params) -> Step:
        move = stride(jnp.clip(action, -1, 1)) + params.noise * jax.random.normal(key, (2,))
        moved = jnp.clip(state.position + move, LOW, HIGH)
        position = jnp.where(in_goal(state.position), state.position, moved)
        return Step(observe(position), State(position), arrival_cost(position, params))

    def actions(self, params: Params) -> Box:
        return Box.between(-1.0, 1.0, (2,))


def _grid_policy(actor: Actor, arrays: Any, view: View, key: jax.Array | None) -> jax.Array:
    return on_grid(arrays, locate(view.obs), key)


TASK = BuiltIn(
    lambda: Task("cliff", Cliff(), non_negative=("noise",)),
    preset="fast",
    defaults={
        "rsac": {"gamma": 0.95, "steps": 100_000, "batch_size": 64},
        "rspg": {"gamma": 0.95, "steps": 2_880_000, "batch_size": 64},
    },
    policies={"cliff-grid": _grid_policy},
)
