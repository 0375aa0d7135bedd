"""A scalar linear system with quadratic cost and Gaussian noise, whose optimal gain rises with η."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    x: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    """x' = Ax + Bu + w with w ∼ N(0, Sigma), at cost (Qx² + Ru²)/2; |x| and |u| stay within `limit`."""

    A: float = 1.0
    B: float = 1.0
    Q: float = 1.0
    R: float = 2.0
    Sigma: float = 0.25
    limit: float = 6.0
    max_steps_in_episode: int = 20


class LQG(environment.Environment):
    @property
    def default_params(self) -> Params:
        return Params()

    def reset_env(self, key: jax.Array, params: Params) -> tuple[jax.Array, State]:
        x = jnp.clip(jax.random.normal(key, (1,)), -params.limit, params.limit)
        return x, State(time=0, x=x)

    def step_env(self, key: jax.Array, state: State, action: Any, params: Params) -> tuple[Any, ...]:
        u = jnp.clip(action, -params.limit, params.limit)
        cost = jnp.sum(params.Q * state.x**2 + params.R * u**2) / 2
        noise = jnp.sqrt(params.Sigma) * jax.random.normal(key, (1,))
        x = jnp.clip(params.A * state.x + params.B * u + noise, -params.limit, params.limit)
        return x, State(time=state.time + 1, x=x), -cost, jnp.array(False), {}

    def action_space(self, params: Params) -> spaces.Box:
        return spaces.Box(-params.limit, params.limit, (1,))

    def observation_space(self, params: Params) -> spaces.Box:
        return spaces.Box(-params.limit, params.limit, (1,))
