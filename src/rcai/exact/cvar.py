"""The least static CVaR of a tabular problem. That is the mean cost of the worst share α of episodes.

This module checks the problem. `budget_grid.py` chooses the budgets, and `budgets.py` has the recursion.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from rcai.errors import InputError
from rcai.exact import budget_grid, budgets, checks
from rcai.exact.finite import Chance, FiniteProblem, Stage
from rcai.exact.outcomes import Outcomes, from_arrays

RESOLUTION = 10_000
_CURE = "Shorten the horizon, or lower the resolution."


@dataclass(frozen=True)
class CVaRSolution:
    """The least CVaR, and a policy that reaches it.

    The policy starts an episode with a budget, and subtracts each step's cost from it. Its action depends on the step,
    the state and the remaining budget. S, T and B stand for the numbers of states, steps and budgets.
    """

    values: np.ndarray
    """The least CVaR from each first state, [S]."""
    first_budgets: np.ndarray
    """The budget to start with in each first state, [S]. It is also the policy's value at risk."""
    budgets: np.ndarray
    """The remaining budgets, in rising order, [B]. They are evenly spaced unless the costs differ widely in size."""
    actions: np.ndarray
    """The best action at each step, state and remaining budget, [T, S, B]."""
    is_exact: bool
    """Whether `budgets` holds every budget that matters. If it does not, the solution is interpolated."""

    def action(self, time: int, state: int, remaining: float) -> int:
        """Return the best action at this step and state, for the budget that is nearest to `remaining`."""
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
    """Minimise the mean of the worst share α = `tail` of the episodes' undiscounted costs C:

        CVaR_α(C) = min over b of b + E[(C − b)₊]/α

    The arrays are those of `solve_tabular`, and a `horizon` is required. The budgets b are the multiples of the costs'
    common unit. If those would be more than `resolution`, about that many are used, and the result is interpolated.
    """
    outcomes = from_arrays(transitions, costs, transition_costs, horizon)
    return solve_cvar_outcomes(outcomes, tail, horizon, terminal_cost, resolution, _CURE)


def solve_cvar_outcomes(
    outcomes: Outcomes, tail: float, horizon: int | None, terminal_cost: ArrayLike | None, resolution: int, cure: str
) -> CVaRSolution:
    """Do what `solve_cvar` does, for dynamics and costs that are given as `Outcomes`.

    `cure` tells the caller's user what to do about a problem that is too large.
    """
    checks.check_tail(tail)
    if horizon is None:
        raise InputError("The CVaR is taken of a whole episode's cost, so it needs a horizon. Give one.")
    if not isinstance(resolution, int | np.integer) or resolution < 2:
        raise InputError(f"resolution is a number of budgets, at least 2, not {resolution!r}.")
    states, actions = outcomes.shape
    checks.check_horizon(horizon, 1.0, terminal_cost, states * actions)
    final = checks.terminal_costs(terminal_cost, states)

    problem = FiniteProblem(horizon, lambda time: stage_of(outcomes, time), np.full(states, 1 / states), final)
    # Choosing the budgets is as much work as solving at 100 of them, so the size is checked before that too.
    budgets.check_size(problem, min(resolution, 100), cure)
    possible = np.isfinite(outcomes.costs) & (outcomes.probabilities > 0)
    costs = np.unique(np.broadcast_to(outcomes.costs, possible.shape)[possible])
    # A problem that is too large is refused quickly if its last steps alone need too many budgets.
    for steps in _growing_horizons(horizon):
        grid = budget_grid.choose(_last_steps(problem, steps), costs, tail, resolution)
        budgets.check_size(problem, len(grid.budgets), cure)

    solved = budgets.least_excess(problem, grid.budgets)
    values, best = budgets.best_budget(grid.budgets, np.where(grid.may_start, solved.expected, np.inf), tail)
    return CVaRSolution(values, grid.budgets[best], grid.budgets, solved.choices, grid.is_exact)


def _growing_horizons(horizon: int) -> list[int]:
    """Return horizons that grow fourfold up to `horizon`, the first of them at most 400."""
    return [*_growing_horizons(horizon // 4), horizon] if horizon > 400 else [horizon]


def _last_steps(problem: FiniteProblem, steps: int) -> FiniteProblem:
    """Return the problem that consists of the last `steps` steps of this one."""
    return replace(problem, horizon=steps, stage=lambda time: problem.stage(problem.horizon - steps + time))


def stage_of(outcomes: Outcomes, time: int) -> Stage:
    """Return one step of `outcomes` as a `Stage`, with one row of its draw for each state and action.

    An action that can cost ∞ is forbidden at the choice, so the draw's costs are all finite.
    """
    probabilities, costs = outcomes.at(time)
    finite = np.where(np.isfinite(costs), costs, 0.0)
    sure, drawn = (finite[..., 0], 0.0) if costs.shape[-1] == 1 else (0.0, finite)
    parts = np.broadcast_arrays(outcomes.successors, probabilities, drawn)
    draw = Chance(*(part.reshape(-1, probabilities.shape[-1]) for part in parts))
    leads = np.arange(len(draw.successors)).reshape(outcomes.shape)
    return Stage(leads, np.where(outcomes.allowed(time), sure, np.inf), (draw,))
