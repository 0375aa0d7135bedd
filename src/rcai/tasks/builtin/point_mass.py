"""A point crosses the unit square, past a disc in which a step is sometimes very costly.

The task is that of Ma, Jayaraman and Bastani's CODAC (github.com/JasonMa2016/CODAC). With its parameters, the
risk-neutral policy already goes round the disc, and a risk-seeking one cuts through.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float

from rcai.deferred import jax, jnp
from rcai.errors import InputError
from rcai.exact.budgets import best_budget
from rcai.exact.checks import check_tail
from rcai.exact.finite import risk
from rcai.policies.actor import Actor
from rcai.simulation.player import View
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.spaces import Box
from rcai.simulation.task import Task
from rcai.tasks.builtin import drawing
from rcai.tasks.builtin.lattice import check_horizon
from rcai.tasks.builtin.spec import BatchPolicy, Behaviour, BuiltIn, Weights

STRIDE = 0.1
START = (0.8, 0.85)
"""Each coordinate of the start is uniform between these."""
GOAL, GOAL_RADIUS = 0.1, 0.05
CENTRE = 0.5
_FINE_CELLS, _STORED_CELLS = 1000, 200
_SCORED_STARTS = 64


@dataclass(frozen=True)
class Params:
    """The task's parameters. A step costs `step_cost` plus the distance from where it starts to the goal.

    A step from within the disc also costs `penalty`, with the probability `penalty_prob`.
    """

    step_cost: float = 0.1
    penalty: float = 50.0
    penalty_prob: float = 0.1
    radius: float = 0.3
    max_steps_in_episode: int = 25


def distance(position: Any, to: float) -> Any:
    """Return the distance from each position [..., 2] to the point (to, to)."""
    return ((position - to) ** 2).sum(-1) ** 0.5


class PointMass(Environment):
    """The state and the observation are the position. The step that is taken from within the goal is the last."""

    default_params = Params()
    observation_names = ("x", "y")
    action_names = ("move in x", "move in y")

    def reset(self, key: Any, params: Params, training: bool) -> tuple[Any, Any]:
        position = jax.random.uniform(key, (2,), minval=START[0], maxval=START[1])
        return position, position

    def step(self, key: Any, state: Any, action: Any, params: Params) -> Step:
        unlucky = (distance(state, CENTRE) <= params.radius) & jax.random.bernoulli(key, params.penalty_prob)
        cost = distance(state, GOAL) + params.step_cost + params.penalty * unlucky
        position = jnp.clip(state + jnp.clip(action, -STRIDE, STRIDE), 0.0, 1.0)
        return Step(position, position, cost, distance(state, GOAL) < GOAL_RADIUS)

    def actions(self, params: Params) -> Box:
        return Box.between(-STRIDE, STRIDE, (2,))


def _certain_costs(task: Task, positions: np.ndarray, eta: float, margin: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Return ρ_η of the cost of a step from each position, and whether that step is the last.

    The moves are deterministic and the penalties are independent, so a path's ρ_η is the sum of its steps' ρ_η. A
    position within `margin` of the edge of the disc or of the goal counts as being on the worse side.
    """
    params = task.params()
    penalty = risk(np.array([0.0, params.penalty]), eta, [1 - params.penalty_prob, params.penalty_prob])
    in_disc = distance(positions, CENTRE) <= params.radius + margin
    left = distance(positions, GOAL)
    return left + params.step_cost + penalty * in_disc, left < GOAL_RADIUS - margin


def _square(axis: np.ndarray) -> Float[np.ndarray, "n n 2"]:
    """Return the points of the square lattice that has `axis` along both sides."""
    return np.stack(np.meshgrid(axis, axis, indexing="ij"), -1)


def values(task: Task, eta: float, cells: int) -> list[Float[np.ndarray, "points points"]]:
    """Return the optimal V with 0, 1, 2, … steps left, on a lattice with that many `cells` a side.

    The list stops early once V no longer changes.
    """
    from scipy import ndimage

    check_horizon(task)
    costs, last = _certain_costs(task, _square(np.linspace(0, 1, cells + 1)), eta, margin=1e-5)
    layers = [np.zeros(costs.shape, np.float32)]
    while len(layers) <= task.horizon:
        best = ndimage.minimum_filter(layers[-1], 2 * round(STRIDE * cells) + 1, mode="nearest")
        layer = (costs + np.where(last, 0.0, best)).astype(np.float32)
        if np.array_equal(layer, layers[-1]):
            break
        layers.append(layer)
    return layers


@cache
def _start_values(task: Task, eta: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the optimal V at each start on a fine lattice, and the starts' weights under the trapezoid rule."""
    first, last = (round(edge * _FINE_CELLS) for edge in START)
    weights = np.concatenate([[0.5], np.ones(last - first - 1), [0.5]]) / (last - first)
    at_start = values(task, eta, _FINE_CELLS)[-1][first : last + 1, first : last + 1]
    return at_start.ravel().astype(np.float64), np.outer(weights, weights).ravel()


class ShortestPath:
    """The task's `Model`. Since a path's ρ_η is a sum over its steps, the optimum is a shortest path."""

    kind = "point-mass-values"

    def optimum(self, task: Task, eta: float) -> float:
        """Return the least ρ_η of an episode's cost, over the random start too."""
        at_start, weights = _start_values(task, eta)
        return float(risk(at_start, eta, weights))

    def score(self, task: Task, act: BatchPolicy, eta: float) -> float:
        """Follow the policy from each point of a square lattice of starts, and return ρ_η over those starts."""
        middles = START[0] + (START[1] - START[0]) * (np.arange(_SCORED_STARTS) + 0.5) / _SCORED_STARTS
        positions = _square(middles).reshape(-1, 2).astype(np.float32)
        totals, going = np.zeros(len(positions)), np.ones(len(positions), bool)
        for time in range(task.horizon):
            costs, last = _certain_costs(task, positions, eta)
            totals += going * costs
            going &= ~last
            moves = np.clip(np.asarray(act(positions, time), np.float32), -STRIDE, STRIDE)
            positions = np.clip(positions + moves, 0, 1)
        return float(risk(totals, eta, 1 / len(totals)))

    def check(self, task: Task, eta: float, epsilon: float, tail: float | None) -> None:
        """Refuse an ε above 0, and refuse a CVaR unless the risk-neutral policy avoids the disc."""
        check_horizon(task)
        if epsilon:
            raise InputError(f"{task.name} is solved without regularisation. Leave epsilon at 0.")
        if tail is None:
            return
        check_tail(tail)
        neutral, very_averse = (_start_values(task, eta)[0] for eta in (0.0, 1e9))
        if not np.allclose(neutral, very_averse, rtol=1e-6):
            raise InputError(
                f"The CVaR of {task.name} is solved only where the risk-neutral policy avoids the disc, "
                "and at these parameters it does not. Solve it for an eta instead."
            )

    def policy(self, task: Task, eta: float, epsilon: float) -> tuple[float, Weights]:
        """Return the optimal value, and the values V by which the policy acts.

        V is stored for every step, so that the policies of all η have one shape and share a compilation.
        """
        layers = values(task, eta, _STORED_CELLS)
        layers += layers[-1:] * (task.horizon - len(layers))
        return self.optimum(task, eta), {"values": np.stack(layers[: task.horizon]), "horizon": np.array(task.horizon)}

    def cvar_policy(self, task: Task, tail: float) -> tuple[float, Weights]:
        """Return the CVaR of the risk-neutral policy, which `check` has shown to avoid the disc.

        Its cost from each start is then certain, and no policy has a lower mean there. So by Jensen's inequality it
        also has the least CVaR.
        """
        at_start, weights = _start_values(task, 0.0)
        optimum, _ = best_budget(at_start, np.maximum(at_start - at_start[:, None], 0.0) @ weights, tail)
        return float(optimum), self.policy(task, 0.0, 0.0)[1]


def _greedy_policy(actor: Actor, arrays: Any, view: View, key: Any) -> Any:
    """Move to the point of the lattice that has the least value, among those within one stride."""
    layers, cells = arrays["values"], arrays["values"].shape[-1] - 1
    layer = jnp.clip(arrays["horizon"] - view.time - 1, 0, len(layers) - 1).astype(jnp.int32)
    here, reach = jnp.clip(view.obs, 0, 1) * cells, round(STRIDE * cells)
    width = 2 * reach + 1
    corner = jnp.clip(jnp.round(here).astype(jnp.int32) - reach, 0, cells + 1 - width)
    window = jax.lax.dynamic_slice(layers, (layer, *corner), (1, width, width))[0]
    moves = (corner - here)[:, None] + jnp.arange(width)[None]
    possible = jnp.abs(moves) <= reach + 1e-4
    best = jnp.argmin(jnp.where(possible[0][:, None] & possible[1][None], window, jnp.inf))
    return jnp.clip(jnp.stack([moves[0, best // width], moves[1, best % width]]) / cells, -STRIDE, STRIDE)


def _backdrop(ax: Any, parameters: Mapping[str, float]) -> None:
    """Draw the disc and the goal."""
    drawing.disc(ax, (CENTRE, CENTRE), parameters["radius"], drawing.DANGER)
    drawing.disc(ax, (GOAL, GOAL), GOAL_RADIUS, drawing.GOAL)
    ax.text(GOAL + 0.07, GOAL - 0.04, "goal", color="0.35", size=7)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xlabel="x", ylabel="y")


TASK = BuiltIn(
    lambda: Task("point-mass", PointMass(), non_negative=("step_cost", "penalty", "radius"), chances=("penalty_prob",)),
    episodic=True,
    model=ShortestPath(),
    policies={ShortestPath.kind: _greedy_policy},
    behaviour=Behaviour(
        "paths",
        drawing.positions(np.asarray, with_last=False),
        lambda rows: drawing.figures.paths(rows, _backdrop, False),
    ),
)
