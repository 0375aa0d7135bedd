"""The exact policies of the built-in tasks, as weights for `rcai.exact.policies`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnax.environments.classic_control import pendulum

from rcai.envs.task import Task
from rcai.exact.grid import GridProblem, solve_grid
from rcai.exact.lqg import solve_lqg
from rcai.tasks import cliff

Weights = dict[str, np.ndarray]

PENDULUM_GRID = (301, 301)
PENDULUM_TORQUES = 41
CLIFF_GRID = (80, 60)
CLIFF_ACTIONS = 11
"""Along each of the two axes."""


def lqg_matrices(task: Task) -> dict[str, Any]:
    return {name: task.parameters[name] for name in ("A", "B", "Q", "R", "Sigma")}


def _lqg(task: Task, etas: Sequence[float], gamma: float, epsilon: float) -> Iterator[Weights]:
    for eta in etas:
        solution = solve_lqg(**lqg_matrices(task), eta=eta, gamma=gamma, epsilon=epsilon)
        yield {"gain": solution.gains, "scale": np.linalg.cholesky(solution.covariances)}


def pendulum_problem(task: Task, shape: tuple[int, int], torques: int) -> tuple[GridProblem, np.ndarray]:
    """gymnax's own step at every grid point, and the actions. θ = −π and π are one state, held twice."""
    params = task.params()
    axes = (np.linspace(-np.pi, np.pi, shape[0]), np.linspace(-params.max_speed, params.max_speed, shape[1]))
    actions = np.linspace(-params.max_torque, params.max_torque, torques)

    def step(theta: jax.Array, speed: jax.Array, torque: jax.Array) -> Any:
        state = pendulum.EnvState(theta=theta, theta_dot=speed, last_u=0.0, time=0)
        _, after, cost, _, _ = task.env.step(None, state, torque[None], params)
        return pendulum.angle_normalize(after.theta), after.theta_dot, cost

    grids = np.meshgrid(*axes, actions, indexing="ij")
    stepped = jax.jit(jax.vmap(step))(*(grid.ravel().astype(np.float32) for grid in grids))
    theta, speed, costs = (np.asarray(part, np.float64).reshape(grids[0].shape) for part in stepped)
    return GridProblem(axes, np.stack([theta, speed], -1), costs), actions[:, None]


def cliff_problem(task: Task, shape: tuple[int, int], per_axis: int) -> tuple[GridProblem, np.ndarray]:
    """The grid holds the centres of cells, so that the cliff's edge lies between two rows."""
    bounds = zip(cliff.LOW.tolist(), cliff.HIGH.tolist(), shape, strict=True)
    axes = tuple(low + (high - low) * (np.arange(n) + 0.5) / n for low, high, n in bounds)
    states = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    actions = np.stack(np.meshgrid(*[np.linspace(-1, 1, per_axis)] * 2, indexing="ij"), -1).reshape(-1, 2)
    problem = GridProblem(
        axes,
        drift=states[:, :, None] + np.asarray(cliff.stride(actions)),
        costs=np.zeros((*shape, len(actions))),
        noise=task.parameters["noise"],
        arrival_costs=np.asarray(cliff.arrival_cost(states, task.params()), np.float64),
        frozen=np.asarray(cliff.in_goal(states)),
    )
    return problem, actions


def _grid_weights(problem: GridProblem, actions: np.ndarray, eta: float, gamma: float, epsilon: float) -> Weights:
    q = solve_grid(problem, eta, gamma, epsilon).q_values
    first, last = np.array([axis[[0, -1]] for axis in problem.axes]).T
    return {
        "logits": (q.min(-1, keepdims=True) - q) / epsilon,
        "actions": actions,
        "first": first,
        "last": last,
    }


def _pendulum(task: Task, etas: Sequence[float], gamma: float, epsilon: float) -> Iterator[Weights]:
    """The dynamics are deterministic, so one policy is optimal at every η (Theorem 3)."""
    weights = _grid_weights(*pendulum_problem(task, PENDULUM_GRID, PENDULUM_TORQUES), 0.0, gamma, epsilon)
    yield from [weights] * len(etas)


def _cliff(task: Task, etas: Sequence[float], gamma: float, epsilon: float) -> Iterator[Weights]:
    problem, actions = cliff_problem(task, CLIFF_GRID, CLIFF_ACTIONS)
    for eta in etas:
        yield _grid_weights(problem, actions, eta, gamma, epsilon)


class Solver(NamedTuple):
    kind: str
    """The key of its policy in `rcai.exact.policies.EXACT_POLICIES`."""
    solve: Callable[[Task, Sequence[float], float, float], Iterator[Weights]]


SOLVERS = {
    "lqg": Solver("linear", _lqg),
    "pendulum": Solver("pendulum-grid", _pendulum),
    "cliff": Solver("cliff-grid", _cliff),
}
