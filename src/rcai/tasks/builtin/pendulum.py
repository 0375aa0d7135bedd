"""The paper's task, gymnax's Pendulum-v1: swing a pendulum up and balance it. The task is deterministic."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rcai.deferred import import_gymnax, jax, jnp
from rcai.policies.actor import Actor
from rcai.policies.exact import on_grid
from rcai.simulation.player import View
from rcai.simulation.task import Task
from rcai.tasks.builtin.spec import BuiltIn, Pose, Scene, Stationary, Weights

if TYPE_CHECKING:
    from rcai.exact.grid import GridProblem

GRID = (301, 301)
TORQUES = 41


def _make() -> Task:
    import_gymnax()  # This starts JAX's backend, so it waits until the task is needed.
    from gymnax.environments.classic_control.pendulum import Pendulum

    from rcai.tasks.gymnax.adapter import Gymnax

    positive = ("length", "m", "dt", "max_speed", "max_torque")
    env = Pendulum()
    env.observation_names, env.action_names = ("cos θ", "sin θ", "angular speed"), ("torque",)
    return Task("pendulum", Gymnax(env), renamed=(("l", "length"),), positive=positive)


def grid_problem(task: Task, shape: tuple[int, int], torques: int) -> tuple[GridProblem, np.ndarray]:
    """Return the problem on a grid of angles and speeds, and its actions, which are that many evenly spaced `torques`.

    The dynamics are gymnax's own step, taken at every point. The grid holds θ = −π and θ = π, which are one state.
    """
    from gymnax.environments.classic_control.pendulum import EnvState, angle_normalize

    from rcai.exact.grid import GridProblem

    params = task.params()
    axes = (np.linspace(-np.pi, np.pi, shape[0]), np.linspace(-params.max_speed, params.max_speed, shape[1]))
    actions = np.linspace(-params.max_torque, params.max_torque, torques)

    def step(theta: jax.Array, speed: jax.Array, torque: jax.Array) -> Any:
        state = EnvState(theta=theta, theta_dot=speed, last_u=0.0, time=0)
        moved = task.env.step(jax.random.key(0), state, torque[None], params)
        return angle_normalize(moved.state.theta), moved.state.theta_dot, moved.cost

    grids = np.meshgrid(*axes, actions, indexing="ij")
    stepped = jax.jit(jax.vmap(step))(*(grid.ravel().astype(np.float32) for grid in grids))
    theta, speed, costs = (np.asarray(part, np.float64).reshape(grids[0].shape) for part in stepped)
    return GridProblem(axes, np.stack([theta, speed], -1), costs), actions[:, None]


def _solve(task: Task, etas: Sequence[float], gamma: float, epsilon: float) -> Iterator[Weights]:
    """Yield the same policy for every η. The dynamics are deterministic, so it is optimal for all (Theorem 3)."""
    from rcai.tasks.builtin.lattice import grid_policy

    weights = grid_policy(*grid_problem(task, GRID, TORQUES), 0.0, gamma, epsilon)
    yield from [weights] * len(etas)


def _grid_policy(actor: Actor, arrays: Any, view: View, key: jax.Array | None) -> jax.Array:
    cos, sin, speed = view.obs
    return on_grid(arrays, jnp.stack([jnp.arctan2(sin, cos), speed]), key)


def _stage(ax: Any, obs: np.ndarray, parameters: Mapping[str, float]) -> Pose:
    """Draw the backdrop of an animation, which shows the pendulum as a line from its pivot."""
    length = parameters["length"]
    reach = 1.15 * max(1.5, length)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.plot(0, 0, "k+")
    ax.set_axis_off()
    return lambda t: (np.array([0, -length * obs[t, 1]]), np.array([0, length * obs[t, 0]]))


TASK = BuiltIn(
    _make,
    presets=("quick", "fast"),
    varied={"length": (1.0, 1.25, 1.5)},
    stationary=Stationary("pendulum-grid", _solve, gamma=0.98),
    policies={"pendulum-grid": _grid_policy},
    scene=Scene(_stage, 50),
)
