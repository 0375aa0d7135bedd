"""Static CVaR of a tabular problem: the least mean of the worst share α of episodes."""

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
    """An optimal policy starts with a budget, takes each step's cost off it, and acts on what remains."""

    values: np.ndarray
    """[S]: the least CVaR from each first state."""
    first_budgets: np.ndarray
    """[S]: the budget to start with, which is then the value at risk."""
    budgets: np.ndarray
    """[B]: remaining budgets, rising. They are evenly spaced unless the costs differ widely in size."""
    actions: np.ndarray
    """[T, S, B]: the best action at each step, state and remaining budget."""
    is_exact: bool
    """Whether every budget that matters is among them. If not, the solution is interpolated."""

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
    about `resolution` others where those would be more.
    """
    outcomes = from_arrays(transitions, costs, transition_costs, horizon)
    return solve_cvar_outcomes(outcomes, tail, horizon, terminal_cost, resolution, _CURE)


def solve_cvar_outcomes(
    outcomes: Outcomes, tail: float, horizon: int | None, terminal_cost: ArrayLike | None, resolution: int, cure: str
) -> CVaRSolution:
    """`cure` is what the caller's user can do about a problem that is too large."""
    budgets.check_tail(tail)
    if horizon is None:
        raise InputError("CVaR is that of a whole episode's cost, so it needs a horizon. Give one.")
    if not isinstance(resolution, int | np.integer) or resolution < 2:
        raise InputError(f"resolution is a number of budgets, at least 2, not {resolution!r}.")
    states, actions = outcomes.shape
    checks.check_horizon(horizon, 1.0, terminal_cost, states * actions)
    final = np.zeros(states) if terminal_cost is None else checks.numbers("terminal_cost", terminal_cost)
    checks.check_shape("terminal_cost", final, (states,), "state", None)

    problem = FiniteProblem(horizon, lambda time: stage_of(outcomes, time), np.full(states, 1 / states), final)
    budgets.check_size(problem, min(resolution, 100), cure)  # choosing the budgets costs as much as that many
    possible = np.isfinite(outcomes.costs) & (outcomes.probabilities > 0)
    costs = np.unique(np.broadcast_to(outcomes.costs, possible.shape)[possible])
    for steps in _ever_longer(horizon):  # the last steps alone may need too many budgets, which is quick to find
        grid = budget_grid.choose(_last_steps(problem, steps), costs, tail, resolution)
        budgets.check_size(problem, len(grid.budgets), cure)

    solved = budgets.least_overdrafts(problem, grid.budgets)
    values, best = budgets.best_budget(grid.budgets, np.where(grid.may_start, solved.expected, np.inf), tail)
    return CVaRSolution(values, grid.budgets[best], grid.budgets, solved.choices, grid.is_exact)


def _ever_longer(horizon: int) -> list[int]:
    return [*_ever_longer(horizon // 4), horizon] if horizon > 400 else [horizon]


def _last_steps(problem: FiniteProblem, steps: int) -> FiniteProblem:
    return replace(problem, horizon=steps, stage=lambda time: problem.stage(problem.horizon - steps + time))


def stage_of(outcomes: Outcomes, time: int) -> Stage:
    """Each state and action has a draw of its own. An action that may cost inf is forbidden at the choice."""
    probabilities, costs = outcomes.at(time)
    finite = np.where(np.isfinite(costs), costs, 0.0)
    sure, drawn = (finite[..., 0], 0.0) if costs.shape[-1] == 1 else (0.0, finite)
    parts = np.broadcast_arrays(outcomes.successors, probabilities, drawn)
    draw = Chance(*(part.reshape(-1, probabilities.shape[-1]) for part in parts))
    leads = np.arange(len(draw.successors)).reshape(outcomes.shape)
    return Stage(leads, np.where(outcomes.allowed(time), sure, np.inf), (draw,))
