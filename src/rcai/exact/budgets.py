"""The dynamic program behind static CVaR, over states and remaining budgets.

The CVaR of an episode's cost C can be written with a threshold b, the budget (Rockafellar and Uryasev, 2000):

    CVaR_α(C) = min over b of b + E[(C − b)₊]/α

Let W_t(x, b) be the least expected excess E[(C_≥t − b)₊] of the remaining cost over the remaining budget. It obeys an
ordinary Bellman equation (Bäuerle and Ott, 2011):

    W_T(x, b) = (c_T(x) − b)₊
    W_t(x, b) = min over u of E[ W_{t+1}(x', b − c) ]

W is computed at B budgets, and interpolated linearly between them. That is exact if they include every budget that can
remain.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from rcai.errors import InputError
from rcai.exact.finite import Chance, FiniteProblem, Stage, backups, risk_of_draws

MAX_WORK = 3e10
"""The most look-ups of W that a solution may take. Each takes a few nanoseconds."""
MAX_ENTRIES = 100_000_000
_WORK_OF_A_STEP = 300_000
"""However small the problem, a step takes as long as this many look-ups."""


class ExcessSolution(NamedTuple):
    """The least expected excess over each budget, and the policy that reaches it."""

    budgets: Float[np.ndarray, " B"]
    expected: Float[np.ndarray, "S B"]
    """W_0, the least expected excess from each first state and budget."""
    choices: Int[np.ndarray, "T S B"]
    """The best action. A tie goes to the action that a risk-neutral agent prefers."""


class Extremes(NamedTuple):
    """Bounds on the cost that is still to come, from each state or from each row of a draw."""

    least: np.ndarray
    """The least cost that is possible, with the best actions and the best luck."""
    guaranteed: np.ndarray
    """The least cost that a policy can guarantee, with the worst luck."""
    of_states: bool
    """Whether these are the bounds of states, and not of the rows of a draw."""


def extremes(problem: FiniteProblem) -> Iterator[Extremes]:
    """Yield the bounds at the horizon, and then before each draw and each choice, from the last to the first."""
    least = guaranteed = problem.final_values()
    yield Extremes(least, guaranteed, of_states=True)
    for time in reversed(range(problem.horizon)):
        stage = problem.stage(time)
        for draw in reversed(stage.draws):
            possible = np.asarray(draw.probabilities) > 0
            least = (least[draw.successors] + draw.costs).min(-1, where=possible, initial=np.inf)
            guaranteed = (guaranteed[draw.successors] + draw.costs).max(-1, where=possible, initial=-np.inf)
            yield Extremes(least, guaranteed, of_states=False)
        least, guaranteed = ((values[stage.leads] + stage.costs).min(-1) for values in (least, guaranteed))
        yield Extremes(least, guaranteed, of_states=True)


def budget_range(problem: FiniteProblem, tail: float) -> tuple[float, float]:
    """Return the lowest and the highest budget at which W must be computed.

    Below this range the cost is sure to exceed the budget, so W is linear. Above it, either W is 0, or no optimal
    episode gets there.
    """
    low, high = math.inf, -math.inf
    for least, guaranteed, _ in extremes(problem):
        low, high = min(low, least.min()), max(high, guaranteed.max())
    if high > low:
        high = min(high, _cvar_bound(problem, tail, high - low) - _least_spent(problem))
    return float(low), float(high)


def _cvar_bound(problem: FiniteProblem, tail: float, scale: float) -> float:
    """Return an upper bound on the least CVaR, and so on the best first budget.

    It uses CVaR_α ≤ ρ_η − log(α)/η, which holds at every η > 0.
    """

    def bound(eta: float) -> float:
        for backup in backups(problem, eta):
            values = backup.values
        return values[problem.start > 0].max() - math.log(tail) / eta

    return min(bound(eta) for eta in 4.0 ** np.arange(1, 7) / scale)


def _least_spent(problem: FiniteProblem) -> float:
    """Return the lowest that the cost so far can be. If it is negative, the budget can grow during an episode."""
    spent, lowest = np.where(problem.start > 0, 0.0, np.inf), 0.0
    for time in range(problem.horizon):
        stage = problem.stage(time)
        moves = [(stage.leads, stage.costs)]
        moves += [(d.successors, np.where(np.asarray(d.probabilities) > 0, d.costs, np.inf)) for d in stage.draws]
        sizes = [len(draw.successors) for draw in stage.draws] + [len(problem.start)]
        for (targets, costs), size in zip(moves, sizes, strict=True):
            after = np.broadcast_to(spent[:, None] + costs, targets.shape)
            spent = np.full(size, np.inf)
            np.minimum.at(spent, targets.ravel(), after.ravel())
            lowest = min(lowest, spent.min())
    return lowest


def evenly_spaced(low: float, high: float, spacing: float) -> Float[np.ndarray, " B"]:
    """Return the multiples of `spacing` that cover the range from `low` to `high`. There are at least two."""
    return spacing * np.arange(math.floor(low / spacing + 1e-9), math.ceil(high / spacing - 1e-9) + 2)


def check_size(problem: FiniteProblem, budgets: float, cure: str) -> None:
    """Refuse a problem that would take too much time or memory at that many `budgets`. `cure` ends the message."""
    stage = problem.stage(0)
    look_ups = stage.leads.size + sum(draw.successors.size for draw in stage.draws)
    entries = len(problem.start) * problem.horizon + 4 * max(len(draw.successors) for draw in stage.draws)
    if problem.horizon * _WORK_OF_A_STEP > MAX_WORK:
        raise InputError(f"{problem.horizon:,} steps are too many for an exact CVaR. {cure}")
    if problem.horizon * look_ups * budgets > MAX_WORK or entries * budgets > MAX_ENTRIES:
        raise InputError(
            f"{len(problem.start):,} states, {budgets:,.0f} budgets and {problem.horizon:,} steps "
            f"are too many for an exact CVaR. {cure}"
        )


def least_excess(problem: FiniteProblem, budgets: Float[np.ndarray, " B"]) -> ExcessSolution:
    """Solve the recursion for W at these `budgets`, which must be in rising order and cover `budget_range`."""
    means = problem.final_values()
    expected = np.maximum(means[:, None] - budgets, 0.0)
    choices = []
    for time in reversed(range(problem.horizon)):
        stage = problem.stage(time)
        for draw in reversed(stage.draws):
            expected = _average(expected, draw, budgets)
        neutral = risk_of_draws(stage, means, 0.0)[stage.leads] + stage.costs
        expected, chosen = _choose(expected, stage, np.argsort(neutral, kind="stable"), budgets)
        means = neutral.min(-1)
        choices.append(chosen)
    return ExcessSolution(budgets, expected, np.stack(choices[::-1]))


def _after_spending(
    expected: Float[np.ndarray, "rows B"], costs: np.ndarray, budgets: Float[np.ndarray, " B"]
) -> "_Shifting | _Interpolating":
    """Return a function of (rows, costs) that gives W(row, b − cost) at every budget b."""
    if spacing := even_spacing(budgets):
        return _Shifting(expected, costs, spacing)
    return _Interpolating(expected, budgets)


def even_spacing(budgets: Float[np.ndarray, " B"]) -> float | None:
    """Return the gap between neighbouring budgets, or None if they are not evenly spaced."""
    gaps = np.diff(budgets)
    return float(gaps[0]) if np.ptp(gaps) <= 1e-9 * gaps[0] else None


class _Interpolating(NamedTuple):
    """Looks up W(row, b − cost) by linear interpolation, which works for any budgets."""

    expected: Float[np.ndarray, "rows B"]
    budgets: Float[np.ndarray, " B"]

    def __call__(self, rows: Int[np.ndarray, " n"], costs: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n B"]:
        distinct, which = np.unique(costs, return_inverse=True)
        remaining = self.budgets - distinct[:, None]
        inside = np.clip(remaining, self.budgets[0], self.budgets[-1])
        right = np.maximum(np.searchsorted(self.budgets, inside), 1)
        below, above = self.budgets[right - 1], self.budgets[right]
        # The two neighbours are weighted separately. Taking their difference would lose a small W next to a huge one.
        result = ((above - inside) / (above - below))[which] * self.expected[rows[:, None], right[which] - 1]
        result += ((inside - below) / (above - below))[which] * self.expected[rows[:, None], right[which]]
        return result + np.maximum(inside - remaining, 0.0)[which]


class _Shifting:
    """Looks up W(row, b − cost) for evenly spaced budgets, far more quickly than `_Interpolating` does.

    Subtracting a cost then only shifts a row of W, so the result is a window onto a padded copy of that row.
    """

    def __init__(self, expected: Float[np.ndarray, "rows B"], costs: np.ndarray, spacing: float) -> None:
        count, self._spacing = expected.shape[1], spacing
        shifts = np.clip(costs / spacing, -count, count)
        self._below, self._above = math.ceil(max(shifts.max(), 0)) + 1, math.ceil(max(-shifts.min(), 0))
        linear = expected[:, :1] + spacing * np.arange(self._below, 0, -1)
        padded = np.hstack([linear, expected, np.repeat(expected[:, -1:], self._above, 1)])
        self._windows, self._count = sliding_window_view(padded, count, axis=1), count

    def __call__(self, rows: Int[np.ndarray, " n"], costs: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n B"]:
        shifts = np.clip(np.round(costs / self._spacing, 9), -self._count, self._count)
        whole = np.floor(shifts).astype(int)
        result = self._windows[rows, self._below - whole]
        if (part := shifts - whole).any():
            result += part[:, None] * (self._windows[rows, self._below - whole - 1] - result)
        if (beyond := np.maximum(costs - self._count * self._spacing, 0.0)).any():
            result += beyond[:, None]
        return result


def _average(expected: Float[np.ndarray, "later B"], draw: Chance, budgets: np.ndarray) -> Float[np.ndarray, "rows B"]:
    """Return E[W(next row, b − cost)] over one draw, for each of its rows and each budget b."""
    successors, chances, costs = np.broadcast_arrays(draw.successors, draw.probabilities, draw.costs)
    if not costs.any():
        rows = np.repeat(np.arange(len(successors)), successors.shape[1])
        matrix = sparse.csr_array((chances.ravel(), (rows, successors.ravel())), (len(successors), len(expected)))
        return matrix @ expected
    spend = _after_spending(expected, costs, budgets)
    total = np.zeros((len(successors), len(budgets)))
    for outcome in range(successors.shape[1]):
        total += chances[:, outcome, None] * spend(successors[:, outcome], costs[:, outcome])
    return total


def _choose(
    expected: Float[np.ndarray, "rows B"], stage: Stage, order: Int[np.ndarray, "S A"], budgets: np.ndarray
) -> tuple[Float[np.ndarray, "S B"], Int[np.ndarray, "S B"]]:
    """Return the least W over each state's actions, and its action. A tie goes to the first in `order`."""
    costs, states = np.broadcast_to(stage.costs, stage.leads.shape), np.arange(len(order))
    spend = _after_spending(expected, costs, budgets)
    best = np.full((len(states), expected.shape[1]), np.inf)
    chosen = np.zeros(best.shape, np.min_scalar_type(order.shape[1]))
    for actions in order.T.astype(chosen.dtype):
        trial = spend(stage.leads[states, actions], costs[states, actions])
        np.copyto(chosen, actions[:, None], where=trial < best)
        np.minimum(best, trial, out=best)
    return best, chosen


def best_budget(budgets: np.ndarray, expected: Float[np.ndarray, "*starts B"], tail: float) -> tuple[np.ndarray, ...]:
    """Return the CVaR, which is the least b + W(b)/α, and the index of the budget b that gives it."""
    totals = budgets + expected / tail
    return totals.min(-1), totals.argmin(-1)
