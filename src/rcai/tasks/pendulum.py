"""The paper's task, gymnax's Pendulum-v1: swing up and balance. It is deterministic."""

from typing import Any

import jax
import jax.numpy as jnp

from rcai.envs.task import Task
from rcai.policies.actor import Actor, View
from rcai.policies.exact import on_grid
from rcai.tasks.spec import BuiltIn


def _make() -> Task:
    from gymnax.environments.classic_control.pendulum import Pendulum  # importing gymnax starts JAX's backend

    from rcai.envs.gymnax_adapter import Gymnax

    positive = ("length", "m", "dt", "max_speed", "max_torque")
    return Task("pendulum", Gymnax(Pendulum()), renamed=(("l", "length"),), positive=positive)


def _grid_policy(actor: Actor, arrays: Any, view: View, key: jax.Array | None) -> jax.Array:
    cos, sin, speed = view.obs
    return on_grid(arrays, jnp.stack([jnp.arctan2(sin, cos), speed]), key)


TASK = BuiltIn(_make, preset="fast", varied={"length": (1.0, 1.25, 1.5)}, policies={"pendulum-grid": _grid_policy})
