"""The choice of the budgets at which a tabular problem's CVaR is solved. `budgets.py` defines the budgets and W.

Evenly spaced budgets are used where they serve every state. They do not if the costs differ widely in size: one state
with a cost of 10⁹ would leave the others no budget between 0 and 10⁵. In that case the budgets are put only where W can
have a kink. Those places form clusters, and each cluster gets its own spacing.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from rcai.exact import budgets, spans
from rcai.exact.finite import FiniteProblem


class BudgetGrid(NamedTuple):
    """The budgets at which W is computed, in rising order."""

    budgets: Float[np.ndarray, " B"]
    may_start: Bool[np.ndarray, "#S #B"]
    """Whether an episode from each first state may start with each budget, which must be a possible value at risk."""
    is_exact: bool
    """Whether they include every budget that can remain, so that nothing is interpolated."""


def choose(problem: FiniteProblem, costs: Float[np.ndarray, " n"], tail: float, resolution: int) -> BudgetGrid:
    """Choose at most about `resolution` budgets. `costs` holds every cost that a step can have."""
    final = problem.final_values()
    least, guaranteed = _extremes_of_states(problem)
    low = least.min()
    high = min(guaranteed.max(), budgets.budget_range(problem, tail)[1])
    unit = common_unit(np.append(costs, final))
    if unit and high - low <= unit * resolution:
        return BudgetGrid(budgets.evenly_spaced(low, high, unit), np.ones((1, 1), bool), is_exact=True)

    # A first budget is the total cost of some episode. A later one is that, less the costs so far.
    step, last = spans.union(costs, costs), spans.union(final, final)
    totals = spans.plus(spans.sums(step, problem.horizon), last)
    step_or_difference = spans.union(*np.vstack([step, spans.plus(step, -step[::-1, ::-1])]).T)
    remaining = spans.plus(spans.sums(step_or_difference, problem.horizon), last)
    # W_t(x, ·) is linear below the least cost that can follow, and 0 above the cost that x can be sure of.
    kinks = spans.union(least, guaranteed)
    needed = spans.intersection(spans.intersection(kinks, remaining), np.array([[low, high]]))

    size = _smallest_size(costs, least[0], guaranteed[0], problem.horizon)
    if max(abs(low), abs(high)) <= 10 * size and np.ptp(needed, axis=1).sum() >= (high - low) / 4:
        even = budgets.evenly_spaced(low, high, (high - low) / resolution or 1.0)
        return BudgetGrid(even, np.ones((1, 1), bool), is_exact=False)
    inside, is_exact = _fill(_by_decade(needed, size), unit, resolution)
    ends = np.clip(np.vstack([kinks, totals]), low, high)
    grid = np.union1d(np.append(inside, np.nextafter(high, np.inf)), ends)  # There must be at least two.
    lowest = np.searchsorted(grid, least[0], side="right") - 1
    place = np.arange(len(grid)) - lowest[:, None]
    return BudgetGrid(grid, (place == 0) | ((place > 0) & spans.contains(totals, grid)), is_exact)


def _extremes_of_states(problem: FiniteProblem) -> Float[np.ndarray, "2 T+1 S"]:
    """Return the least and the guaranteed cost to come, for each step and state."""
    extremes = [(each.least, each.guaranteed) for each in budgets.extremes(problem) if each.of_states]
    return np.stack(extremes[::-1], axis=1)


def _smallest_size(costs: np.ndarray, least: np.ndarray, guaranteed: np.ndarray, horizon: int) -> float:
    """Estimate the smallest total cost that matters: that of some first state, or of an episode of modest costs."""
    sizes = np.abs(costs[costs != 0])
    of_states = np.maximum(np.abs(least), np.abs(guaranteed))
    modest = 10 * horizon * np.quantile(sizes, 0.25, method="lower") if sizes.size else math.inf
    size = of_states.min(where=of_states > 0, initial=modest)
    return float(size) if size < math.inf else 1.0


def _by_decade(needed: spans.Spans, size: float) -> spans.Spans:
    """Return the spans, cut wherever they pass 10, 100, ... times `size`, on either side of 0."""
    decades = math.ceil(math.log10(max(np.abs(needed).max(initial=0.0), size)) - math.log10(size))
    cuts = size * 10.0 ** np.arange(1, decades)
    edges = np.concatenate([[-np.inf], -cuts[::-1], cuts, [np.inf]])
    return spans.intersection(needed, np.column_stack([edges[:-1], edges[1:]]))


def _fill(needed: spans.Spans, unit: float | None, resolution: int) -> tuple[np.ndarray, bool]:
    """Return budgets within the `needed` spans, and whether they include every multiple of `unit` there.

    A span's spacing is proportional to its distance from 0, but it is never finer than the unit.
    """
    wide = needed[needed[:, 0] < needed[:, 1]]
    widths = wide[:, 1] - wide[:, 0]
    multiples = widths / unit if unit else np.full(len(wide), np.inf)
    counts = multiples
    if multiples.sum() > resolution:
        shares = widths / np.abs(wide).max(axis=1)
        counts = shares * resolution / shares.sum()
        while np.minimum(2 * counts, multiples).sum() <= resolution:  # Spend the budgets that full spans leave over.
            counts = 2 * counts
    points = [needed.ravel()]
    for (low, high), count, full in zip(wide, counts, multiples, strict=True):
        if unit and count >= full:
            points.append(np.clip(unit * (np.ceil(low / unit) + np.arange(math.ceil(full))), low, high))
        else:
            points.append(np.linspace(low, high, math.ceil(count) + 1))
    return np.concatenate(points), bool(unit) and bool(np.all(counts >= multiples))


def common_unit(costs: np.ndarray) -> float | None:
    """Return the largest number of which every cost is a whole multiple.

    The result is None if that number would be under a millionth of the smallest cost. Whole numbers always have one.
    """
    sizes = np.unique(np.abs(costs[costs != 0]))
    if np.all(sizes % 1 == 0):
        return float(math.gcd(*map(int, sizes)) or 1)
    parts = 1
    for ratio in sizes / sizes[0]:
        # Take the simplest fraction that fits, since the last digits of a huge ratio are rounding.
        fractions = (Fraction(ratio * parts).limit_denominator(10**digits) for digits in range(7))
        fitting = next((each for each in fractions if math.isclose(each, ratio * parts, rel_tol=1e-13)), None)
        if fitting is None or parts * fitting.denominator > 1_000_000:
            return None
        parts *= fitting.denominator
    return float(sizes[0] / parts)
