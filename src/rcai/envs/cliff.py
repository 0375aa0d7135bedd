"""A noisy walk to a goal along a cliff: the more risk-averse the walker, the wider its berth."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

LOW = np.array([0.0, -1.0], np.float32)
HIGH = np.array([8.0, 5.0], np.float32)
START = np.array([0.0, 1.0], np.float32)
GOAL = np.array([8.0, 0.0], np.float32)
_CENTRE = (LOW + HIGH) / 2


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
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


class Cliff(environment.Environment):
    @property
    def default_params(self) -> Params:
        return Params()

    def reset_env(self, key: jax.Array, params: Params) -> tuple[jax.Array, State]:
        return observe(jnp.asarray(START)), State(time=0, position=jnp.asarray(START))

    def reset_for_training(self, key: jax.Array, params: Params) -> tuple[jax.Array, State]:
        """Start anywhere: from the fixed start alone, learning is erratic."""
        position = jax.random.uniform(key, (2,), minval=LOW, maxval=HIGH)
        return observe(position), State(time=0, position=position)

    def step_env(self, key: jax.Array, state: State, action: Any, params: Params) -> tuple[Any, ...]:
        move = stride(jnp.clip(action, -1, 1)) + params.noise * jax.random.normal(key, (2,))
        moved = jnp.clip(state.position + move, LOW, HIGH)
        position = jnp.where(in_goal(state.position), state.position, moved)
        reward = -arrival_cost(position, params)
        return observe(position), State(time=state.time + 1, position=position), reward, jnp.array(False), {}

    def action_space(self, params: Params) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (2,))

    def observation_space(self, params: Params) -> spaces.Box:
        return spaces.Box(observe(LOW), observe(HIGH), (2,))
