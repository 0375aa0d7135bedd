"""Static CVaR of a tabular problem: the least mean of the worst share α of episodes."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from rcai.errors import InputError
from rcai.exact import budgets, checks
from rcai.exact.finite import Draw, FiniteProblem, Stage
from rcai.exact.outcomes import Outcomes, from_arrays

RESOLUTION = 10_000


@dataclass(frozen=True)
class CVaRSolution:
    """An optimal policy starts with a budget, takes each step's cost off it, and acts on what remains."""

    values: np.ndarray
    """[S]: the least CVaR from each first state."""
    first_budgets: np.ndarray
    """[S]: the budget to start with, which is then the value at risk."""
    budgets: np.ndarray
    """[B]: evenly spaced remaining budgets."""
    actions: np.ndarray
    """[T, S, B]: the best action at each step, state and remaining budget."""
    is_exact: bool
    """Whether every cost is a multiple of the budgets' spacing. If not, the solution is interpolated."""

    def action(self, time: int, state: int, remaining: float) -> int:
        """The action at the budget nearest to `remaining`."""
        return int(self.actions[time, state, np.abs(self.budgets - remaining).argmin()])


def solve_cvar(
    transitions: ArrayLike,
    costs: ArrayLike | None = None,
    tail: float = 0.05,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    resolution: int = RESOLUTION,
    *,
    transition_costs: ArrayLike | None = None,
) -> CVaRSolution:
    """Minimise the mean of the worst share `tail` of the undiscounted episode costs.

    The arrays are those of `solve_tabular`. The budgets are the multiples of the costs' common unit, or
    about `resolution` evenly spaced ones where those would be more.
    """
    outcomes = from_arrays(transitions, costs, transition_costs, horizon)
    return solve_cvar_outcomes(outcomes, tail, horizon, terminal_cost, resolution)


def solve_cvar_outcomes(
    outcomes: Outcomes, tail: float, horizon: int | None, terminal_cost: ArrayLike | None, resolution: int = RESOLUTION
) -> CVaRSolution:
    budgets.check_tail(tail)
    if horizon is None:
        raise InputError("CVaR is that of a whole episode's cost, so it needs a horizon. Give one.")
    if not isinstance(resolution, int | np.integer) or resolution < 2:
        raise InputError(f"resolution is a number of budgets, at least 2, not {resolution!r}.")
    states, actions = outcomes.shape
    checks.check_horizon(horizon, 1.0, terminal_cost, states * actions)
    final = np.zeros(states) if terminal_cost is None else checks.numbers("terminal_cost", terminal_cost)
    checks.check_shape("terminal_cost", final, (states,), "state", None)

    problem = FiniteProblem(horizon, lambda time: _stage(outcomes, time), np.full(states, 1 / states), final)
    cure = "Shorten the horizon, or lower the resolution."
    budgets.check_size(problem, min(resolution, 100), cure)  # finding the range costs as much as that many budgets
    low, high = budgets.budget_range(problem, tail)
    finest = (high - low) / resolution
    unit = _common_unit(np.append(outcomes.costs[np.isfinite(outcomes.costs)], final), finest)
    grid = budgets.evenly_spaced(low, high, unit or finest or 1.0)
    budgets.check_size(problem, len(grid), cure)
    solved = budgets.least_overdrafts(problem, grid)
    values, best = budgets.best_budget(grid, solved.expected, tail)
    return CVaRSolution(values, grid[best], grid, solved.choices, unit is not None)


def _stage(outcomes: Outcomes, time: int) -> Stage:
    """Each state and action has a draw of its own. An action that may cost inf is forbidden at the choice."""
    probabilities, costs = outcomes.at(time)
    finite = np.where(np.isfinite(costs), costs, 0.0)
    sure, drawn = (finite[..., 0], 0.0) if costs.shape[-1] == 1 else (0.0, finite)
    parts = np.broadcast_arrays(outcomes.successors, probabilities, drawn)
    draw = Draw(*(part.reshape(-1, probabilities.shape[-1]) for part in parts))
    leads = np.arange(len(draw.successors)).reshape(outcomes.shape)
    return Stage(leads, np.where(outcomes.allowed(time), sure, np.inf), (draw,))


def _common_unit(costs: np.ndarray, finest: float) -> float | None:
    """The largest number of which every cost is a multiple, unless that is below `finest`."""
    sizes = np.unique(np.abs(costs[costs != 0]))
    if not sizes.size:
        return 1.0
    parts = 1
    for size in sizes:
        ratio = Fraction(size / sizes[0]).limit_denominator(1_000_000)
        parts = math.lcm(parts, ratio.denominator)
        if not math.isclose(ratio, size / sizes[0], rel_tol=1e-13) or sizes[0] / parts < finest:
            return None
    return float(sizes[0] / parts)
