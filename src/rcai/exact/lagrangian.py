"""Backward induction for the Lagrangian of a problem with limits: its mean cost, plus a multiplier times each limit.

A limit is on a signal, such as the cost or the fuel of a step. With S the signal's sum over an episode, each kind of
limit bounds an expectation:

    mean     E[S]
    chance   E[ 1 if S > threshold, else 0 ]
    CVaR     E[ b + (S − b)₊/α ], for some budget b

So once the state includes the sum so far, the Lagrangian is an ordinary expected cost. The sum is counted in a unit
that divides all its terms, so nothing is interpolated. For a CVaR the sum starts at −b, so that one backward pass
serves every budget b.

In the shapes, Z counts the possible sums, and M is 1 for the mean cost plus the number of limits.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from rcai.errors import InputError
from rcai.exact.budget_grid import common_unit
from rcai.exact.finite import FiniteProblem
from rcai.limits import COST, Limit

MAX_WORK = 5e9
"""The most look-ups that one backward pass may take, at a few nanoseconds each. A solution takes about 20 passes."""
MAX_ENTRIES = 50_000_000
_WORK_OF_A_MOVE = 5000
_ROUNDING = 1e-9


class BestResponse(NamedTuple):
    """The deterministic policy that minimises the Lagrangian at one set of multipliers."""

    values: Float[np.ndarray, "M B"]
    """The policy's mean cost and each limit's expectation, from each first sum."""
    choices: Int[np.ndarray, "T S Z"]
    """The policy's action at each step, state and sum so far."""


class Lagrangian:
    """A problem with limits, whose state is augmented by the sum so far of one signal.

    Attributes:
        problem: The problem, with its cost.
        limits: The limits.
        summed: The problem whose cost is the signal that the state sums. It is None if all limits are on means.
        unit: The unit in which the sum is counted.
        first_sums: The sums at which an episode may start. That is 0, or for a CVaR minus each possible budget.
        sums: All the sums that must be told apart, in rising order.
    """

    def __init__(self, signals: Mapping[str, FiniteProblem], limits: Sequence[Limit], cure: str) -> None:
        """Check that these limits can be solved together.

        `signals` holds the problem under the name "cost". Under each other signal's name, it holds the same problem
        with that signal as its cost. `cure` tells the user what to do about a problem that is too large.
        """
        self.problem = signals[COST]
        self.limits = limits
        summed = [limit for limit in limits if limit.measure != "mean"]
        self._cvar = next((limit for limit in summed if limit.measure == "cvar"), None)
        if len({limit.signal for limit in summed}) > 1 or (self._cvar and len(summed) > 1):
            raise InputError(
                "`solve` cannot combine these limits. Apart from limits on means, give either one limit on a CVaR, "
                "or limits on chances that all concern the same signal."
            )
        self._averaged = [self.problem, *(signals[lim.signal] if lim.measure == "mean" else None for lim in limits)]
        self.summed = signals[summed[0].signal] if summed else None
        self.unit = 1.0
        self.first_sums = np.zeros(1, int)
        self.sums = np.zeros(1, int)
        self._check_size(1, cure)
        if self.summed:
            self._choose_sums(self.summed, summed, cure)
        # Above the largest of `sums`, a CVaR's term rises at this slope, and all other terms are constant.
        self._slopes = np.array([0.0, *(self.unit / lim.tail * (lim.measure == "cvar") for lim in limits)])

    def _choose_sums(self, problem: FiniteProblem, limits: Sequence[Limit], cure: str) -> None:
        """Set `unit`, `first_sums` and `sums`, for the signal that is the cost of `problem`."""
        terms = [np.unique(each) for time in range(problem.horizon) for each in _terms(problem, time)]
        terms.append(problem.final_values())
        unit = common_unit(np.unique(np.concatenate(terms)))
        if unit is None:
            raise InputError(
                f"The values of {limits[0].signal} are not all multiples of one unit, so their sums cannot be "
                "counted exactly. Round them."
            )
        self.unit = unit
        steps = np.array([(each.min(), each.max()) for each in terms]) / unit
        so_far = np.vstack([[0, 0], steps.cumsum(0)]).round()
        to_come = so_far[-1] - so_far
        if self._cvar:
            # The best budget is a value at risk. So it is some episode's sum, and it is at most the CVaR.
            least, most = so_far[-1]
            first, last = -max(least, min(most, self._in_units(self._cvar.bound))), -least
            edges = [0.0]
        else:
            first = last = 0
            edges = [self._in_units(limit.threshold) for limit in limits]
        # A sum outside this range is either never reached, or sure to end on the same side of every threshold.
        reached = first + so_far.min(), last + so_far.max()
        low, high = np.clip([min(edges) - to_come.max(), max(edges) - to_come.min() + 1], *reached)
        self._check_size(max(high - low, last - first) + 1, cure)
        self.first_sums, self.sums = np.arange(int(first), int(last) + 1), np.arange(int(low), int(high) + 1)

    def _in_units(self, value: float) -> float:
        return float(np.floor(value / self.unit + _ROUNDING))

    def _check_size(self, sums: float, cure: str) -> None:
        problem = self.problem
        stage, states = problem.stage(0), len(problem.start)
        shapes = [stage.leads.shape, *(draw.successors.shape for draw in stage.draws)]
        work = problem.horizon * sum(moves * (rows * sums + _WORK_OF_A_MOVE) for rows, moves in shapes)
        entries = sums * (states * problem.horizon + 8 * len(self._averaged) * max(rows for rows, _ in shapes))
        if work > MAX_WORK or entries > MAX_ENTRIES:
            raise InputError(
                f"{states:,} states, {sums:,.0f} sums so far and {problem.horizon:,} steps "
                f"are too many to solve under a limit. {cure}"
            )

    def indices(self, sums: np.ndarray) -> np.ndarray:
        """Return the index in `self.sums` of each of these sums, or of the nearest one there."""
        return np.clip(sums - self.sums[0], 0, len(self.sums) - 1)

    def shifts(self, time: int) -> list[np.ndarray]:
        """Return what the choice and each draw of this step add to the sum, in units."""
        terms = _terms(self.summed or self.problem, time)
        return [np.rint(each / self.unit * bool(self.summed)).astype(np.int64) for each in terms]

    def best_response(self, weights: Sequence[float]) -> BestResponse:
        """Return the policy that minimises a weighted sum of the mean cost and the limits' expectations.

        `weights` holds the weight of the cost, and then each limit's multiplier.
        """
        values, choices = self._final_values(), []
        for time in reversed(range(self.problem.horizon)):
            stage, shifts = self.problem.stage(time), self.shifts(time)
            paid = [_terms(each, time) if each else [0 * shift for shift in shifts] for each in self._averaged]
            increments = [np.stack(each) for each in zip(*paid, strict=True)]  # for the choice and each draw
            for draw, shift, increment in reversed(list(zip(stage.draws, shifts[1:], increments[1:], strict=True))):
                chances = np.broadcast_to(draw.probabilities, shift.shape)
                values = self._average(values, draw.successors, chances, shift, increment)
            forbidden = np.where(np.isinf(stage.costs), np.inf, 0.0)
            chosen = self._choose(values, np.asarray(weights), stage.leads, shifts[0], increments[0], forbidden)
            taken = np.arange(len(chosen))[:, None], chosen
            values = self._at(values, stage.leads[taken], self.sums + shifts[0][taken]) + increments[0][:, *taken]
            choices.append(chosen)

        first = np.tensordot(values, self.problem.start, (1, 0))[:, None]
        found = self._at(first, np.zeros_like(self.first_sums), self.first_sums)
        if self._cvar:
            found[1 + self.limits.index(self._cvar)] -= self.unit * self.first_sums
        return BestResponse(found, np.stack(choices[::-1]))

    def _final_values(self) -> Float[np.ndarray, "M S Z"]:
        """Return the cost and each limit's term at the horizon."""
        last = (self.summed or self.problem).final_values()
        totals = self.sums + np.rint(last / self.unit)[:, None]
        values = [self.problem.final_values()[:, None]]
        for limit, averaged in zip(self.limits, self._averaged[1:], strict=True):
            if averaged:
                values.append(averaged.final_values()[:, None])
            elif limit.measure == "chance":
                values.append(1.0 * (totals > self._in_units(limit.threshold)))
            else:
                values.append(np.maximum(totals, 0) * self.unit / limit.tail)
        return np.stack([np.broadcast_to(each, totals.shape) for each in values])

    def _at(self, values: Float[np.ndarray, "M rows Z"], rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Look up `values` at these rows and sums, extrapolating above the largest of `self.sums`."""
        beyond = np.maximum(sums - self.sums[-1], 0)
        return np.asarray(values[:, rows, self.indices(sums)] + np.multiply.outer(self._slopes, beyond))

    def _average(
        self,
        values: np.ndarray,
        successors: np.ndarray,
        chances: np.ndarray,
        shifts: np.ndarray,
        increments: np.ndarray,
    ) -> Float[np.ndarray, "M rows Z"]:
        """Return the expectation of `values` over one draw, plus what the draw itself adds."""
        total = np.repeat((chances * increments).sum(-1)[..., None], len(self.sums), -1)
        for mean, later, slope in zip(total, values, self._slopes, strict=True):
            for outcome, moved in enumerate(_shifted(later, slope, successors, shifts)):
                moved *= chances[:, outcome, None]
                mean += moved
        return total

    def _choose(
        self,
        values: np.ndarray,
        weights: np.ndarray,
        leads: np.ndarray,
        shifts: np.ndarray,
        increments: np.ndarray,
        forbidden: np.ndarray,
    ) -> Int[np.ndarray, "S Z"]:
        """Return the action with the least weighted value, for each state and sum so far."""
        weighted = np.tensordot(weights, increments, 1) + forbidden
        least = np.full((len(leads), len(self.sums)), np.inf)
        chosen = np.zeros(least.shape, np.min_scalar_type(leads.shape[1]))
        later = np.tensordot(weights, values, 1)
        for action, trial in enumerate(_shifted(later, weights @ self._slopes, leads, shifts)):
            trial += weighted[:, action, None]
            np.copyto(chosen, action, where=trial < least)
            np.minimum(least, trial, out=least)
        return chosen


def _terms(problem: FiniteProblem, time: int) -> list[np.ndarray]:
    """Return the costs of a step's choice, [S, A], and of each of its draws, [rows, O]. What cannot happen costs 0."""
    stage = problem.stage(time)
    terms = [np.broadcast_to(np.where(np.isinf(stage.costs), 0.0, stage.costs), stage.leads.shape)]
    for draw in stage.draws:
        terms.append(
            np.broadcast_to(np.where(np.greater(draw.probabilities, 0), draw.costs, 0.0), draw.successors.shape)
        )
    return terms


def _shifted(
    values: Float[np.ndarray, "later Z"], slope: float, rows: Int[np.ndarray, "n moves"], shifts: np.ndarray
) -> Iterator[Float[np.ndarray, "n Z"]]:
    """Yield values[row, z + shift] for each move, which is an action or an outcome.

    Above the last sum, the values rise at `slope`. For speed, a shifted row is a window onto a padded copy of that row.
    """
    count = values.shape[1]
    within = np.clip(shifts, -count, count)
    below, above = max(-within.min(), 0), max(within.max(), 0)
    padded = np.hstack([np.repeat(values[:, :1], below, 1), values, values[:, -1:] + slope * np.arange(1, above + 1)])
    windows = sliding_window_view(padded, count, axis=1)
    beyond = slope * np.maximum(shifts - count, 0)
    for move in range(rows.shape[1]):
        moved = windows[rows[:, move], below + within[:, move]]
        yield moved + beyond[:, move, None] if beyond[:, move].any() else moved
