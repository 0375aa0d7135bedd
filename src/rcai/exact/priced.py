"""A limit is a price. Backward induction for the mean cost plus priced limits, once the state holds a signal's sum.

With S that sum, each limit is on an expectation:

    mean     E[S]
    chance   E[ S > x ]
    CVaR     E[ b + (S − b)₊/α ], for some budget b

The sum is counted in a unit that divides all its terms, so nothing is interpolated. For a CVaR it starts at −b, and one
pass then serves every b. Below, Z counts the sums, and M the mean cost and the limits.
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
"""Look-ups of one pass, each of a few nanoseconds. A solution takes some twenty passes."""
MAX_ENTRIES = 50_000_000
_WORK_OF_A_MOVE = 5000
_ROUNDING = 1e-9


class Pass(NamedTuple):
    """The deterministic policy that is best at one set of prices."""

    values: Float[np.ndarray, "M B"]
    """Its mean cost and each limit's expectation, from each first sum."""
    choices: Int[np.ndarray, "T S Z"]


class Priced:
    """`signals` holds the problem under the name cost, and for any other signal its like with that as the cost."""

    def __init__(self, signals: Mapping[str, FiniteProblem], limits: Sequence[Limit], cure: str) -> None:
        self.problem, self.limits = signals[COST], limits
        summed = [limit for limit in limits if limit.measure != "mean"]
        self._cvar = next((limit for limit in summed if limit.measure == "cvar"), None)
        if len({limit.signal for limit in summed}) > 1 or (self._cvar and len(summed) > 1):
            raise InputError("Beside any limits on means, `solve` takes one on a CVaR, or chances of one signal.")
        self._averaged = [self.problem, *(signals[lim.signal] if lim.measure == "mean" else None for lim in limits)]
        self.summed = signals[summed[0].signal] if summed else None
        self.unit, self.firsts, self.sums = 1.0, np.zeros(1, int), np.zeros(1, int)
        """The sums at which an episode may start, and all those that matter, in `unit`s."""
        self._check_size(1, cure)
        if self.summed:
            self._choose_sums(self.summed, summed, cure)
        # Beyond the last sum, only a CVaR still rises.
        self._slopes = np.array([0.0, *(self.unit / lim.tail * (lim.measure == "cvar") for lim in limits)])

    def _choose_sums(self, problem: FiniteProblem, limits: Sequence[Limit], cure: str) -> None:
        terms = [np.unique(each) for time in range(problem.horizon) for each in _terms(problem, time)]
        terms.append(problem.final_values())
        unit = common_unit(np.unique(np.concatenate(terms)))
        if unit is None:
            raise InputError(f"The values of {limits[0].signal} are no multiples of one unit. Round them.")
        self.unit = unit
        steps = np.array([(each.min(), each.max()) for each in terms]) / unit
        so_far = np.vstack([[0, 0], steps.cumsum(0)]).round()
        to_come = so_far[-1] - so_far
        if self._cvar:  # the best budget is a value at risk, so it is some episode's sum, and at most the CVaR
            least, most = so_far[-1]
            first, last = -max(least, min(most, self._in_units(self._cvar.bound))), -least
            edges = [0.0]
        else:
            first = last = 0
            edges = [self._in_units(limit.threshold) for limit in limits]
        # Other sums are never reached, or their end is as sure as that of the nearest among these.
        reached = first + so_far.min(), last + so_far.max()
        low, high = np.clip([min(edges) - to_come.max(), max(edges) - to_come.min() + 1], *reached)
        self._check_size(max(high - low, last - first) + 1, cure)
        self.firsts, self.sums = np.arange(int(first), int(last) + 1), np.arange(int(low), int(high) + 1)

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

    def places(self, sums: np.ndarray) -> np.ndarray:
        """The index of the nearest sum that matters."""
        return np.clip(sums - self.sums[0], 0, len(self.sums) - 1)

    def shifts(self, time: int) -> list[np.ndarray]:
        """What the choice and each draw add to the sum, in units."""
        terms = _terms(self.summed or self.problem, time)
        return [np.rint(each / self.unit * bool(self.summed)).astype(np.int64) for each in terms]

    def best(self, weights: Sequence[float]) -> Pass:
        """For the least sum of the mean cost and the limits' expectations, under these weights [M]."""
        values, choices = self._final_values(), []
        for time in reversed(range(self.problem.horizon)):
            stage, shifts = self.problem.stage(time), self.shifts(time)
            paid = [_terms(each, time) if each else [0 * shift for shift in shifts] for each in self._averaged]
            gains = [np.stack(each) for each in zip(*paid, strict=True)]  # of the choice, and of each draw
            for draw, shift, gain in reversed(list(zip(stage.draws, shifts[1:], gains[1:], strict=True))):
                chances = np.broadcast_to(draw.probabilities, shift.shape)
                values = self._average(values, draw.successors, chances, shift, gain)
            barred = np.where(np.isinf(stage.costs), np.inf, 0.0)
            chosen = self._choose(values, np.asarray(weights), stage.leads, shifts[0], gains[0], barred)
            taken = np.arange(len(chosen))[:, None], chosen
            values = self._at(values, stage.leads[taken], self.sums + shifts[0][taken]) + gains[0][:, *taken]
            choices.append(chosen)

        first = np.tensordot(values, self.problem.start, (1, 0))[:, None]
        found = self._at(first, np.zeros_like(self.firsts), self.firsts)
        if self._cvar:
            found[1 + self.limits.index(self._cvar)] -= self.unit * self.firsts
        return Pass(found, np.stack(choices[::-1]))

    def _final_values(self) -> Float[np.ndarray, "M S Z"]:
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
        beyond = np.maximum(sums - self.sums[-1], 0)
        return np.asarray(values[:, rows, self.places(sums)] + np.multiply.outer(self._slopes, beyond))

    def _average(
        self, values: np.ndarray, successors: np.ndarray, chances: np.ndarray, shifts: np.ndarray, gains: np.ndarray
    ) -> Float[np.ndarray, "M rows Z"]:
        total = np.repeat((chances * gains).sum(-1)[..., None], len(self.sums), -1)
        for own, later, slope in zip(total, values, self._slopes, strict=True):
            for outcome, moved in enumerate(_shifted(later, slope, successors, shifts)):
                moved *= chances[:, outcome, None]
                own += moved
        return total

    def _choose(
        self,
        values: np.ndarray,
        weights: np.ndarray,
        leads: np.ndarray,
        shifts: np.ndarray,
        gains: np.ndarray,
        barred: np.ndarray,
    ) -> Int[np.ndarray, "S Z"]:
        priced = np.tensordot(weights, gains, 1) + barred
        least = np.full((len(leads), len(self.sums)), np.inf)
        chosen = np.zeros(least.shape, np.min_scalar_type(leads.shape[1]))
        later = np.tensordot(weights, values, 1)
        for action, trial in enumerate(_shifted(later, weights @ self._slopes, leads, shifts)):
            trial += priced[:, action, None]
            np.copyto(chosen, action, where=trial < least)
            np.minimum(least, trial, out=least)
        return chosen


def _terms(problem: FiniteProblem, time: int) -> list[np.ndarray]:
    """What a step's choice [S, A] and each of its draws [rows, O] cost. One that cannot happen costs 0."""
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
    """For each move, values[row, z + shift]. A shift of a row is a window of that row, padded."""
    count = values.shape[1]
    within = np.clip(shifts, -count, count)
    below, above = max(-within.min(), 0), max(within.max(), 0)
    padded = np.hstack([np.repeat(values[:, :1], below, 1), values, values[:, -1:] + slope * np.arange(1, above + 1)])
    windows = sliding_window_view(padded, count, axis=1)
    beyond = slope * np.maximum(shifts - count, 0)
    for move in range(rows.shape[1]):
        moved = windows[rows[:, move], below + within[:, move]]
        yield moved + beyond[:, move, None] if beyond[:, move].any() else moved
