"""The least entropic value at risk (EVaR) of a tabular problem's discounted cost.

The method is that of Hau, Petrik and Ghavamzadeh (2023). EVaR_α is the least ρ_η − log(α)/η over η > 0. For one η, the
least ρ_η of a discounted sum obeys a recursion in which η shrinks with each step:

    V_t(x) = min over u of ρ_{ηγᵗ}( c + γ V_{t+1}(x') )

What remains is a search over η, which may have several local minima.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.outcomes import Outcomes

MAX_WORK = 1e10
"""The most outcomes that a solution may weigh, over all steps and all values of η."""
_NEUTRAL, _WORST_CASE = 1e-200, 1e200
"""These stand in for η = 0 and η = ∞."""
_FINEST_RATIO = 1.001
"""The search stops when neighbouring values of η have this ratio."""
_NEGLIGIBLE = 1e-10
_ENTRIES_AT_ONCE = 2_000_000
_WORK_OF_A_STEP = 50


@dataclass(frozen=True)
class Discounted:
    """A problem in which an episode costs Σ γᵗ c_t over `steps` steps, and then `final` in its last state."""

    outcomes: Outcomes
    gamma: float
    steps: int
    final: Float[np.ndarray, " S"]

    @classmethod
    def of(cls, outcomes: Outcomes, gamma: float, horizon: int | None, terminal_cost: ArrayLike | None) -> "Discounted":
        """Check and build the problem. Without a horizon, it ends where all later steps together are negligible."""
        states, actions = outcomes.shape
        checks.check_horizon(horizon, gamma, terminal_cost, states * actions)
        if horizon is None and gamma == 1:
            raise InputError("The EVaR is taken of a whole episode's cost. Give a horizon, or a gamma below 1.")
        final = checks.terminal_costs(terminal_cost, states)
        steps = horizon or (math.ceil(math.log(_NEGLIGIBLE * (1 - gamma), gamma)) if gamma else 1)
        return cls(outcomes, gamma, steps, final)

    def check_work(self, etas: int) -> None:
        """Refuse to solve at that many values of η if it would take too long."""
        if self.steps * etas * (self.outcomes.probabilities[0].size + _WORK_OF_A_STEP) > MAX_WORK:
            raise InputError(
                f"{self.steps:,} steps at {etas:,} values of eta are too many for an exact EVaR of this problem. "
                "Give a shorter --horizon, or one --start."
            )

    def q_values(self, t: int, later: Float[np.ndarray, "n S"], etas: np.ndarray) -> Float[np.ndarray, "n S A"]:
        """Return Q_t = ρ_{ηγᵗ}(c + γ later(x')) for each of the n `etas`, which are all above 0."""
        probabilities, costs = self.outcomes.at(t)
        totals = np.where(np.isfinite(costs), costs, 0.0) + self.gamma * later[:, self.outcomes.successors]
        top = np.where(probabilities > 0, totals, -np.inf).max(-1)
        eta = np.maximum(etas * self.gamma**t, _NEUTRAL)[:, None, None]
        exponents = eta[..., None] * np.minimum(totals - top[..., None], 0)
        # The first form keeps its digits where η is small, and the second where the worst outcome is unlikely.
        near = (probabilities * np.expm1(exponents)).sum(-1)
        far = (probabilities * np.exp(exponents)).sum(-1)
        log_mean = np.where(far > 0.5, np.log1p(np.maximum(near, -0.5)), np.log(far))
        return np.where(self.outcomes.allowed(t), top + log_mean / eta, np.inf)

    def least_risks(self, etas: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n S"]:
        """Return the least ρ_η of the discounted cost, for each of the `etas` and each first state."""
        found = []
        for some in np.array_split(etas, 1 + len(etas) * self.outcomes.probabilities[0].size // _ENTRIES_AT_ONCE):
            values = np.tile(self.final, (len(some), 1))
            for t in reversed(range(self.steps)):
                values = self.q_values(t, values, some).min(-1)
            found.append(values)
        return np.concatenate(found)

    def policy(self, eta: float) -> Int[np.ndarray, "T S"]:
        """Return the action that minimises ρ_η of the discounted cost, at each step and state."""
        values, actions = self.final[None], []
        for t in reversed(range(self.steps)):
            q = self.q_values(t, values, np.clip([eta], _NEUTRAL, _WORST_CASE))
            values = q.min(-1)
            actions.append(q[0].argmin(-1))
        return np.stack(actions[::-1])


def least_evar(problem: Discounted, tail: float, starts: Int[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """Return the least EVaR from each of the first states `starts`, and the η that gives it.

    That η is ∞ where the EVaR equals the worst possible cost, and 0 where it equals the mean.

    The search is branch and bound. ρ_η rises with η and −log(α)/η falls, which gives a lower bound on their sum between
    any two values of η. Every interval that may hold a lower sum is halved, until its ends are within 0.1% of each
    other.
    """
    checks.check_tail(tail)
    problem.check_work(100)
    radius = -math.log(tail)
    mean, worst = problem.least_risks(np.array([_NEUTRAL, _WORST_CASE]))[:, starts]
    worst = np.where(np.abs(worst) < 1e50 / _WORST_CASE, 0.0, worst)
    gaps_to_worst = (worst - mean)[worst - mean > _NEGLIGIBLE * np.abs(worst)]
    if radius == 0 or not len(gaps_to_worst):
        return mean, np.zeros(len(starts))

    costs = np.abs(problem.outcomes.costs)
    smallest = costs.min(where=(costs > 0) & np.isfinite(costs), initial=gaps_to_worst.min())
    etas = 2.0 ** np.arange(math.log2(radius / gaps_to_worst.max()), math.log2(radius / smallest / _NEGLIGIBLE))
    risks = problem.least_risks(etas)[:, starts]
    while True:
        sums = np.vstack([worst, risks + radius / etas[:, None]])
        best = sums.min(0)
        may_be_lower = risks[:-1] + radius / etas[1:, None] < best - _NEGLIGIBLE * np.maximum(np.abs(best), smallest)
        halved = may_be_lower.any(1) & (etas[1:] > _FINEST_RATIO * etas[:-1])
        if not halved.any():
            return best, np.append(np.inf, etas)[sums.argmin(0)]
        new = np.sqrt(etas[:-1] * etas[1:])[halved]
        problem.check_work(len(etas) + len(new))
        order = np.argsort(np.append(etas, new))
        etas = np.append(etas, new)[order]
        risks = np.vstack([risks, problem.least_risks(new)[:, starts]])[order]
