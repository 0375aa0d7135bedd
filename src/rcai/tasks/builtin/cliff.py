"""A noisy walk to a goal along a cliff. The more risk-averse the walker is, the further it keeps from the edge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError, exactly
from rcai.exact.finite import Chance, FiniteProblem, Stage
from rcai.exact.grid import GridProblem
from rcai.policies.actor import Actor
from rcai.policies.exact import in_table, on_grid
from rcai.simulation.player import View
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.tasks.builtin import drawing
from rcai.tasks.builtin.lattice import Lattice, OnLattice, grid_policy, normal_moves, product
from rcai.tasks.builtin.spec import Behaviour, BuiltIn, Pose, Scene, Stationary, Weights

LOW = np.array([0.0, -1.0], np.float32)
HIGH = np.array([8.0, 5.0], np.float32)
START = np.array([0.0, 1.0], np.float32)
GOAL = np.array([8.0, 0.0], np.float32)
GOAL_RADIUS = 1.0
GAMMA = 0.95
GRID = (80, 60)
ACTIONS_PER_AXIS = 11
_CENTRE = (LOW + HIGH) / 2
_CELLS_PER_UNIT = 10


@dataclass(frozen=True)
class Params:
    """The task's parameters. A step costs 0 if it ends in the goal, or else 1, plus `fall_cost` below y = 0."""

    noise: float = 0.5
    fall_cost: float = 10.0
    max_steps_in_episode: int = 30


def observe(position: Any) -> Any:
    """Return the observation of a position, which is centred and scaled to be near 1."""
    return (position - _CENTRE) / 2


def locate(obs: Any) -> Any:
    """Return the position that an observation stands for."""
    return 2 * obs + _CENTRE


def in_goal(position: Any) -> jax.Array:
    """Return whether each position lies in the goal."""
    return jnp.linalg.norm(position - GOAL, axis=-1) <= GOAL_RADIUS


def stride(action: Any) -> jax.Array:
    """Return the move before noise, which is the action shortened to a length of at most 1."""
    return action / jnp.maximum(1.0, jnp.linalg.norm(action, axis=-1, keepdims=True))


def arrival_cost(position: Any, params: Params) -> jax.Array:
    """Return the cost of a step that ends at each position."""
    return jnp.where(in_goal(position), 0.0, 1 + params.fall_cost * (position[..., 1] < 0))


class Cliff(Environment):
    """The state is the position, which is observed scaled. The action is the move. A walker in the goal stays there."""

    default_params = Params()
    observation_names = ("x, scaled", "y, scaled")
    action_names = ("move in x", "move in y")

    def reset(self, key: jax.Array, params: Params, training: bool) -> tuple[jax.Array, jax.Array]:
        """Start at `START`, or in training anywhere, because learning from the one start is erratic."""
        position = jax.random.uniform(key, (2,), minval=LOW, maxval=HIGH) if training else jnp.asarray(START)
        return observe(position), position

    def step(self, key: jax.Array, state: jax.Array, action: Any, params: Params) -> Step:
        move = stride(jnp.clip(action, -1, 1)) + params.noise * jax.random.normal(key, (2,))
        moved = jnp.clip(state + move, LOW, HIGH)
        position = jnp.where(in_goal(state), state, moved)
        return Step(observe(position), position, arrival_cost(position, params))

    def actions(self, params: Params) -> Box:
        return Box.between(-1.0, 1.0, (2,))


def grid_problem(task: Task, shape: tuple[int, int], per_axis: int) -> tuple[GridProblem, np.ndarray]:
    """Return the discounted problem on a grid of this `shape`, and its actions, `per_axis` along each axis.

    The grid's points are the centres of its cells, so that the cliff's edge lies between two rows.
    """
    bounds = zip(LOW.tolist(), HIGH.tolist(), shape, strict=True)
    axes = tuple(low + (high - low) * (np.arange(n) + 0.5) / n for low, high, n in bounds)
    states = product(*axes).reshape(*shape, 2)
    actions = product(*[np.linspace(-1, 1, per_axis)] * 2)
    problem = GridProblem(
        axes,
        drift=states[:, :, None] + np.asarray(stride(actions)),
        costs=np.zeros((*shape, len(actions))),
        noise=task.parameters["noise"],
        arrival_costs=np.asarray(arrival_cost(states, task.params()), np.float64),
        frozen=np.asarray(in_goal(states)),
    )
    return problem, actions


def _solve(task: Task, etas: Sequence[float], gamma: float, epsilon: float) -> Iterator[Weights]:
    problem, actions = grid_problem(task, GRID, ACTIONS_PER_AXIS)
    for eta in etas:
        yield grid_policy(problem, actions, eta, gamma, epsilon)


def lattice(task: Task, eta: float) -> Lattice:
    """Return a whole episode as a finite problem.

    A step has three draws: the noise along x, the noise along y, and a sure one that charges for the arrival.
    """
    unit, params = _CELLS_PER_UNIT, task.params()
    if not 1 <= params.noise * unit <= 2 * unit:
        raise InputError(f"A whole episode of cliff is solved for noise from 0.1 to 2, not {exactly(params.noise)}.")
    xs = np.arange(LOW[0] * unit, HIGH[0] * unit + 1, dtype=float) / unit
    ys = (np.arange(LOW[1] * unit, HIGH[1] * unit, dtype=float) + 0.5) / unit
    points, nx, ny = product(xs, ys), len(xs), len(ys)
    strides = product(*[np.arange(-unit, unit + 1)] * 2)
    lengths = np.linalg.norm(strides, axis=1) / unit
    strides = strides[(lengths < 1.01) & ((lengths > 0.92) | (strides % 2 == 0).all(1))]
    moves, chances = normal_moves(0.0, params.noise * unit, 6)

    def reached(count: int) -> np.ndarray:
        """From each point aimed at, which may be a stride outside the walls."""
        return np.clip(np.arange(-unit, count + unit)[:, None] + moves, 0, count - 1)

    aimed = product(np.arange(nx), np.arange(ny))[:, None] + strides + unit
    tall = ny + 2 * unit
    along_x = Chance((reached(nx)[:, None] * tall + np.arange(tall)[:, None]).reshape(-1, len(moves)), chances)
    along_y = Chance((np.arange(nx)[:, None, None] * ny + reached(ny)).reshape(-1, len(moves)), chances)
    ended, costs = len(points), np.asarray(arrival_cost(points, params), float)
    arrival = Chance(np.where(in_goal(points), ended, np.arange(ended))[:, None], 1.0, costs[:, None])

    # Each draw gets one more row, and the problem one more state, which stand for having reached the goal.
    draws, following = [], ended
    for draw in (arrival, along_y, along_x):
        rows = np.pad(draw.successors, ((0, 1), (0, 0)), constant_values=following)
        draws.append(Chance(rows, draw.probabilities, np.append(costs, 0.0)[:, None] if draw is arrival else 0.0))
        following = len(draw.successors)
    leads = np.pad(aimed[..., 0] * tall + aimed[..., 1], ((0, 1), (0, 0)), constant_values=following)
    stage = Stage(leads, 0.0, tuple(reversed(draws)))
    start = np.append(np.linalg.norm(points - START, axis=1) < 1 / unit, False)  # the two rows beside the start
    problem = FiniteProblem(task.horizon, lambda time: stage, start / start.sum())
    return Lattice(problem, (xs, ys), strides / unit, lambda points, time: observe(points), budget_spacing=1.0)


def _grid_policy(actor: Actor, arrays: Any, view: View, key: jax.Array | None) -> jax.Array:
    return on_grid(arrays, locate(view.obs), key)


def _table_policy(actor: Actor, arrays: Any, view: View, key: jax.Array | None) -> jax.Array:
    return in_table(arrays, locate(view.obs), view, key)


def _backdrop(ax: Any, parameters: Mapping[str, float]) -> None:
    """Draw the cliff and the goal."""
    ax.axhspan(LOW[1], 0, color="0.88", linewidth=0)
    drawing.disc(ax, tuple(GOAL), GOAL_RADIUS, drawing.GOAL)
    ax.text(3.5, LOW[1] / 2, "cliff", ha="center", va="center", color="0.35")
    ax.text(*GOAL - 0.45 * GOAL_RADIUS, "goal", ha="center", va="center", color="0.35", size=7)
    ax.set(xlim=(LOW[0], HIGH[0]), ylim=(LOW[1], HIGH[1]), aspect="equal", xlabel="x", ylabel="y")


def _stage(ax: Any, obs: np.ndarray, parameters: Mapping[str, float]) -> Pose:
    """Draw the backdrop of an animation, in which the walker is shown by its path so far."""
    _backdrop(ax, parameters)
    x, y = locate(obs).T
    return lambda t: (x[: t + 1], y[: t + 1])


TASK = BuiltIn(
    lambda: Task("cliff", Cliff(), non_negative=("noise",)),
    presets=("fast",),
    defaults={
        "rsac": {"gamma": GAMMA, "steps": 100_000, "batch_size": 64},
        "rspg": {"gamma": GAMMA, "steps": 2_880_000, "batch_size": 64},
    },
    stationary=Stationary("cliff-grid", _solve, GAMMA),
    model=OnLattice("cliff-table", lattice),
    policies={"cliff-grid": _grid_policy, "cliff-table": _table_policy},
    behaviour=Behaviour("paths", drawing.positions(locate), lambda rows: drawing.figures.paths(rows, _backdrop, True)),
    scene=Scene(_stage, 200),
)
