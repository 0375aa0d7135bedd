"""A maze whose shortcut is sometimes guarded. The risk-neutral walker takes it, and a risk-averse one goes round.

The map is that of Greenberg and others' CeSoR (github.com/ido90/CeSoR). Moves are from cell to cell, as in Mead and
others' discrete form (github.com/HarryMJMead/cvar-return-capping). docs/built-in-tasks.md says how the costs differ.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp
from rcai.exact.finite import Chance, FiniteProblem, Stage
from rcai.policies.actor import Actor
from rcai.policies.exact import in_table
from rcai.simulation.player import View
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task
from rcai.tasks.builtin import drawing
from rcai.tasks.builtin.lattice import Lattice, OnLattice, one_hot
from rcai.tasks.builtin.spec import Behaviour, BuiltIn

MAP = (
    "......",
    "..###.",
    "....#.",
    "....#.",
    "....#G",
    "S...?.",
)
"""S is the start, G the goal, ? the guard's post and # a wall."""
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""Left, right, down and up. A move into a wall stays in place."""

_SIGNS = {(x, y): sign for y, row in enumerate(reversed(MAP)) for x, sign in enumerate(row) if sign != "#"}
CELLS = list(_SIGNS)
START, GOAL, GUARD = (list(_SIGNS.values()).index(sign) for sign in "SG?")
NEXT = np.array(
    [[CELLS.index(to if (to := (x + dx, y + dy)) in _SIGNS else (x, y)) for dx, dy in MOVES] for x, y in CELLS]
)
"""The cell that each move leads to, from each cell."""
_QUADRATURE_NODES = 64


@dataclass(frozen=True)
class Params:
    """The task's parameters. Each entry to the post meets the guard with the probability `guard_prob`."""

    guard_prob: float = 0.2
    guard_cost: float = 32.0
    """The mean of the guard's fine, which is exponential. Its entropic risk is infinite from η = 1/guard_cost on."""
    goal_reward: float = 16.0
    max_steps_in_episode: int = 40


class Maze(Environment):
    """The state is the index of a cell in `CELLS`, and the observation is that index, one-hot. A step costs 1."""

    default_params = Params()

    def reset(self, key: Any, params: Params, training: bool) -> tuple[Any, Any]:
        """Start at S, or in training in any cell but the goal and the post."""
        others = np.setdiff1d(np.arange(len(CELLS), dtype=np.int32), [GOAL, GUARD])
        cell = jax.random.choice(key, others) if training else jnp.int32(START)
        return jax.nn.one_hot(cell, len(CELLS)), cell

    def step(self, key: Any, state: Any, action: Any, params: Params) -> Step:
        whether, how_much = jax.random.split(key)
        cell = jnp.asarray(NEXT)[state, action]
        caught = (cell == GUARD) & (state != GUARD) & jax.random.bernoulli(whether, params.guard_prob)
        fine = params.guard_cost * jax.random.exponential(how_much)
        cost = 1.0 + jnp.where(caught, fine, 0.0) - params.goal_reward * (cell == GOAL)
        return Step(jax.nn.one_hot(cell, len(CELLS)), cell, cost, cell == GOAL)

    def actions(self, params: Params) -> Discrete:
        return Discrete(len(MOVES))


def _fines(mean: float, eta: float) -> tuple[np.ndarray, np.ndarray]:
    """Return finitely many costs, with their probabilities, to stand in for the exponential fine.

    At η ≠ 0 that is one sure cost, the fine's ρ_η = −log(1 − η·mean)/η. At η = 0 it is a Gauss–Laguerre quadrature,
    since the CVaR is solved there and needs the whole distribution.
    """
    if eta == 0:
        nodes, weights = np.polynomial.laguerre.laggauss(_QUADRATURE_NODES)
        return mean * nodes, weights
    return np.array([-math.log1p(-eta * mean) / eta if eta * mean < 1 else math.inf]), np.ones(1)


def lattice(task: Task, eta: float) -> Lattice:
    """Return the task as a finite problem.

    Its draw has a row for arriving safely in each cell, and a last row for entering the post.
    """
    params, cells = task.params(), np.arange(len(CELLS))
    fines, weights = _fines(params.guard_cost, eta)
    chances = np.append(1 - params.guard_prob, params.guard_prob * weights)
    costs = np.zeros((len(cells) + 1, len(chances)))
    costs[-1, 1:] = fines
    draw = Chance(np.broadcast_to(np.append(cells, GUARD)[:, None], costs.shape), chances, costs)

    leads = np.where((NEXT == GUARD) & (cells[:, None] != GUARD), len(cells), NEXT)
    step_costs = 1.0 - params.goal_reward * (NEXT == GOAL)
    leads[GOAL], step_costs[GOAL] = GOAL, 0.0
    stage = Stage(leads, step_costs, (draw,))
    problem = FiniteProblem(task.horizon, lambda time: stage, one_hot(START, len(cells)))
    return Lattice(problem, (cells,), np.arange(len(MOVES)), lambda points, time: points == cells, 1.0)


def _table_policy(actor: Actor, arrays: Any, view: View, key: Any) -> Any:
    return in_table(arrays, jnp.argmax(view.obs)[None], view, key)


def locate(obs: np.ndarray) -> np.ndarray:
    """Return the (x, y) that each observation stands for."""
    return np.array(CELLS)[obs.argmax(-1)]


def _backdrop(ax: Any, parameters: Mapping[str, float]) -> None:
    """Draw the maze."""
    ax.set(facecolor="0.35", xlim=(-0.5, len(MAP[0]) - 0.5), ylim=(-0.5, len(MAP) - 0.5), aspect="equal")
    ax.set(xticks=[], yticks=[])
    marks = {"S": ("start", "0.96"), "G": ("goal", drawing.GOAL), "?": ("guard", drawing.DANGER)}
    for (x, y), sign in _SIGNS.items():
        label, colour = marks.get(sign, ("", "0.96"))
        ax.fill_between([x - 0.5, x + 0.5], y - 0.5, y + 0.5, color=colour, linewidth=0.4)
        ax.text(x, y - 0.3, label, ha="center", va="center", color="0.35", size=7)


TASK = BuiltIn(
    lambda: Task("maze", Maze(), non_negative=("guard_cost",), chances=("guard_prob",)),
    episodic=True,
    model=OnLattice("maze-table", lattice),
    policies={"maze-table": _table_policy},
    behaviour=Behaviour("paths", drawing.positions(locate), lambda rows: drawing.figures.paths(rows, _backdrop, False)),
)
