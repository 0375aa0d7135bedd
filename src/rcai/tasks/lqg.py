"""A scalar linear system with quadratic cost and Gaussian noise, whose optimal gain rises with η."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rcai.envs.protocol import Step
from rcai.envs.spaces import Box
from rcai.envs.task import Task
from rcai.tasks.spec import BuiltIn


class State(NamedTuple):
    x: jax.Array


@dataclass(frozen=True)
class Params:
    """x' = Ax + Bu + w with w ∼ N(0, Sigma), at cost (Qx² + Ru²)/2; |x| and |u| stay within `limit`."""

    A: float = 1.0
    B: float = 1.0
    Q: float = 1.0
    R: float = 2.0
    Sigma: float = 0.25
    limit: float = 6.0
    max_steps_in_episode: int = 20


class LQG:
    default_params = Params()

    def reset(self, key: jax.Array, params: Params, training: bool) -> tuple[jax.Array, State]:
        x = jnp.clip(jax.random.normal(key, (1,)), -params.limit, params.limit)
        return x, State(x)

    def step(self, key: jax.Array, state: State, action: Any, params: Params) -> Step:
        u = jnp.clip(action, -params.limit, params.limit)
        cost = jnp.sum(params.Q * state.x**2 + params.R * u**2) / 2
        noise = jnp.sqrt(params.Sigma) * jax.random.normal(key, (1,))
        x = jnp.clip(params.A * state.x + params.B * u + noise, -params.limit, params.limit)
        return Step(x, State(x), cost)

    def actions(self, params: Params) -> Box:
        return Box.between(-params.limit, params.limit, (1,))


TASK = BuiltIn(
    lambda: Task("lqg", LQG(), positive=("Q", "R", "limit"), non_negative=("Sigma",)),
    preset="fast",
    defaults={
        "rsac": {"gamma": 0.9, "steps": 40_000, "batch_size": 64},
        "rspg": {"gamma": 0.9, "steps": 1_280_000, "batch_size": 64},
    },
)
