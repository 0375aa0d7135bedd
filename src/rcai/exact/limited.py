"""The least mean cost under limits. The optimum may mix a few deterministic policies, at most one more than the limits.

Over a horizon, a small linear program mixes the policies found so far, and its prices lead to the next one
(Dantzig and Wolfe). Each set of prices also bounds the optimum from below, which says when to stop. Without a horizon,
one linear program finds how often each state and action occurs (Altman, 1999).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, sparse

from rcai.errors import InputError
from rcai.exact.outcomes import Outcomes
from rcai.exact.priced import Priced
from rcai.limits import COST, Limit

_MOST_PASSES = 500
_SLACK = 1e-9
_PRECISE = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Part(NamedTuple):
    """One deterministic policy of a mixture."""

    share: float
    values: Float[np.ndarray, " M"]
    """Its mean cost, and then what each limit measures. For a CVaR that is an upper bound."""
    choices: Int[np.ndarray, "T S Z"]


@dataclass(frozen=True)
class Mixture:
    parts: list[Part]
    prices: Float[np.ndarray, " limits"]
    """How fast the least mean cost falls as each limit rises."""
    first: int
    """The sum at which the policies start: 0, or for a CVaR minus the budget."""

    @property
    def values(self) -> Float[np.ndarray, " M"]:
        return np.sum([part.share * part.values for part in self.parts], axis=0)


def least_mean(priced: Priced, tolerance: float = 1e-10) -> Mixture:
    """Within `tolerance` of the optimum, as a share of its size. It refuses limits that no policy keeps."""
    best_at = lru_cache(maxsize=8)(priced.best)
    bounds = np.array([limit.bound for limit in priced.limits])
    weights = (1.0, *0 * bounds)
    tried, found = [], []
    lowest = np.full(len(priced.firsts), -np.inf)  # of the mean cost, from each first sum
    for _ in range(_MOST_PASSES):
        tried.append(weights)
        found.append(values := best_at(weights).values)
        excess = values[1:] - bounds[:, None]
        if weights[0]:
            lowest = np.maximum(lowest, values[0] + weights[1:] @ excess)
        else:
            sizes = np.abs(values[1:]) + np.abs(bounds[:, None])
            lowest[weights[1:] @ excess > 1e-13 * (weights[1:] @ sizes)] = np.inf
        if lowest.min() == np.inf:
            raise _no_policy(priced.limits, values[1].min())

        start = lowest.argmin()
        columns = np.array(found)[..., start]
        shares, weights = _mix(columns, bounds)
        if shares is None:
            continue
        if shares @ columns[:, 0] - lowest[start] <= tolerance * (shares @ np.abs(columns[:, 0])) or weights in tried:
            parts = [Part(shares[i], columns[i], best_at(tried[i]).choices) for i in np.flatnonzero(shares > _SLACK)]
            return Mixture(parts, np.array(weights[1:]), int(priced.firsts[start]))
    raise InputError(f"No convergence in {_MOST_PASSES} passes. Give fewer limits, or a shorter horizon.")


def _mix(columns: Float[np.ndarray, "policies M"], bounds: np.ndarray) -> tuple[np.ndarray | None, tuple[float, ...]]:
    """The best shares of these policies, if any keep the limits; and the weights under which to seek another."""
    count = len(columns)
    excess = (columns[:, 1:] - bounds).T
    scales = np.abs(excess).max(1, keepdims=True)
    scales[scales <= 1e-13 * np.abs(bounds[:, None])] = 1.0
    nearest = optimize.linprog(  # the last variable is the largest excess
        np.append(np.zeros(count), 1.0),
        A_ub=np.hstack([excess / scales, -np.ones_like(scales)]),
        b_ub=0 * bounds,
        A_eq=[np.append(np.ones(count), 0.0)],
        b_eq=[1.0],
        options=_PRECISE,
    )
    if nearest.fun > _SLACK:
        return None, (0.0, *np.maximum(-nearest.ineqlin.marginals, 0) / scales[:, 0])

    costs = columns[:, 0] - columns[:, 0].min()
    size = costs.max() or 1.0
    slack = np.full(len(bounds), nearest.fun)
    best = optimize.linprog(costs / size, excess / scales, slack, [np.ones(count)], [1.0], options=_PRECISE)
    return best.x, (1.0, *np.maximum(-best.ineqlin.marginals, 0) * size / scales[:, 0])


def _no_policy(limits: Sequence[Limit], least: float) -> InputError:
    if len(limits) > 1:
        return InputError(f"No policy keeps all of these: {'; '.join(map(str, limits))}.")
    (limit,) = limits
    if limit.measure == "cvar":
        return InputError(f"No policy keeps {limit}." + " --tail finds the least CVaR." * (limit.signal == COST))
    return InputError(f"No policy keeps {limit}. The least that any reaches is {least:.6g}.")


class Stationary(NamedTuple):
    values: Float[np.ndarray, " M"]
    prices: Float[np.ndarray, " limits"]
    visits: Float[np.ndarray, "S A"]
    """The expected, discounted number of each state and action."""


def least_stationary_mean(
    signals: Mapping[str, Outcomes], limits: Sequence[Limit], gamma: float, start: int
) -> Stationary:
    """Limits on means, which are all discounted by `gamma`. At 1, the policy must end its episodes."""
    outcomes = signals[COST]
    states, actions = outcomes.shape
    probabilities = outcomes.probabilities[0]
    going = ~np.all([each.ends() for each in signals.values()], axis=0)
    is_open = (outcomes.allowed(0) & going[:, None]).ravel()
    counted = (probabilities > 0) & is_open.reshape(states, actions, 1)
    names = [COST, *(limit.signal for limit in limits)]
    means = np.array([(probabilities * np.where(counted, signals[name].costs[0], 0)).sum(-1).ravel() for name in names])

    pairs = np.arange(states * actions)
    successors = np.broadcast_to(outcomes.successors, probabilities.shape).ravel()
    shape = states, len(pairs)
    entering = sparse.csr_array((probabilities.ravel(), (successors, pairs.repeat(probabilities.shape[-1]))), shape)
    leaving = sparse.csr_array((np.ones(len(pairs)), (pairs // actions, pairs)), shape)
    flow = {"A_eq": (leaving - gamma * entering)[going], "b_eq": (np.arange(states) == start)[going] * 1.0}
    ranges = [(0, None if each else 0) for each in is_open]

    best = optimize.linprog(means[0], means[1:], [limit.bound for limit in limits], bounds=ranges, **flow)
    if best.status == 2 and (least := optimize.linprog(means[1], bounds=ranges, **flow)).success:
        raise _no_policy(limits, least.fun)
    visits = best.x.reshape(states, actions) if best.success else None
    if visits is None or _has_a_loop_apart(outcomes, visits, start):
        raise InputError(
            "Without a discount, the best policy never ends its episode. Give a horizon, or a gamma below 1."
        )
    return Stationary(means @ best.x, np.maximum(-best.ineqlin.marginals, 0), visits)


def _has_a_loop_apart(outcomes: Outcomes, visits: np.ndarray, start: int) -> bool:
    """At γ = 1 the program may count visits to a loop that no episode enters."""
    taken = (visits > _SLACK)[..., None] & (outcomes.probabilities[0] > 0)
    successors = np.broadcast_to(outcomes.successors, taken.shape)
    graph = sparse.csr_array((np.ones(taken.sum()), (np.nonzero(taken)[0], successors[taken])), (len(visits),) * 2)
    reached = sparse.csgraph.breadth_first_order(graph, start, return_predecessors=False)
    return bool(np.delete(visits, reached, axis=0).sum() > 1e-6)
