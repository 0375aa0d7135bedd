"""The least mean cost under limits, which is a constrained Markov decision process.

The optimum may be a random mixture of deterministic policies. It needs at most one policy more than there are limits.

With a horizon, `least_mean` uses column generation (Dantzig and Wolfe). A small linear program mixes the policies that
have been found so far, and its Lagrange multipliers lead to the next policy. Each set of multipliers also gives a lower
bound on the optimum, which says when to stop.

Without a horizon, `least_stationary_mean` solves one linear program for the occupancy measure, which is how often each
state and action occurs (Altman, 1999).

In the shapes, M is 1 for the mean cost plus the number of limits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, sparse

from rcai.errors import InputError
from rcai.exact.lagrangian import Lagrangian
from rcai.exact.outcomes import Outcomes
from rcai.limits import COST, Limit

_MAX_ROUNDS = 500
_SLACK = 1e-9
_PRECISE = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Component(NamedTuple):
    """One deterministic policy of a mixture, which is followed in the given `share` of episodes."""

    share: float
    values: Float[np.ndarray, " M"]
    """The policy's mean cost, and then the quantity that each limit bounds. For a CVaR this is an upper bound."""
    choices: Int[np.ndarray, "T S Z"]
    """The policy's action at each step, state and sum so far."""


@dataclass(frozen=True)
class Mixture:
    """The optimal random mixture of deterministic policies."""

    components: list[Component]
    multipliers: Float[np.ndarray, " limits"]
    """The Lagrange multipliers. Each says how fast the least mean cost falls as its limit is loosened."""
    first_sum: int
    """The sum at which the policies start, in the Lagrangian's units. It is 0, or for a CVaR minus the budget."""

    @property
    def values(self) -> Float[np.ndarray, " M"]:
        """The mixture's mean cost, and then the quantity that each limit bounds."""
        return np.sum([component.share * component.values for component in self.components], axis=0)


def least_mean(lagrangian: Lagrangian, tolerance: float = 1e-10) -> Mixture:
    """Return the mixture with the least mean cost that keeps the limits, to a relative `tolerance`.

    It raises an `InputError` if no policy keeps them.
    """
    best_at = lru_cache(maxsize=8)(lagrangian.best_response)
    bounds = np.array([limit.bound for limit in lagrangian.limits])
    weights = (1.0, *0 * bounds)
    tried, found = [], []
    lowest = np.full(len(lagrangian.first_sums), -np.inf)  # a lower bound on the optimum, for each first sum
    for _ in range(_MAX_ROUNDS):
        tried.append(weights)
        found.append(values := best_at(weights).values)
        excess = values[1:] - bounds[:, None]
        if weights[0]:  # Weak duality gives a lower bound.
            lowest = np.maximum(lowest, values[0] + weights[1:] @ excess)
        else:  # These weights ignore the cost. If even their best policy exceeds the limits, every policy does.
            sizes = np.abs(values[1:]) + np.abs(bounds[:, None])
            lowest[weights[1:] @ excess > 1e-13 * (weights[1:] @ sizes)] = np.inf
        if lowest.min() == np.inf:
            raise _no_policy(lagrangian.limits, values[1].min())

        start = lowest.argmin()
        columns = np.array(found)[..., start]
        shares, weights = _mix(columns, bounds)
        if shares is None:
            continue
        if shares @ columns[:, 0] - lowest[start] <= tolerance * (shares @ np.abs(columns[:, 0])) or weights in tried:
            components = [
                Component(shares[i], columns[i], best_at(tried[i]).choices) for i in np.flatnonzero(shares > _SLACK)
            ]
            return Mixture(components, np.array(weights[1:]), int(lagrangian.first_sums[start]))
    raise InputError(f"The search did not converge in {_MAX_ROUNDS} rounds. Give fewer limits, or a shorter horizon.")


def _mix(columns: Float[np.ndarray, "policies M"], bounds: np.ndarray) -> tuple[np.ndarray | None, tuple[float, ...]]:
    """Return the best shares of the policies found so far, and the weights under which to seek the next policy.

    Each row of `columns` holds a policy's mean cost and limited quantities. If no mixture of them keeps the limits, the
    shares are None, and the weights ignore the cost.
    """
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
    """Return the error for limits that no policy keeps. `least` is the least that the first one's quantity can be."""
    if len(limits) > 1:
        return InputError(f"No policy keeps all of these: {'; '.join(map(str, limits))}. Loosen or drop one.")
    (limit,) = limits
    if limit.measure == "cvar":
        hint = " To find the least CVaR, use --tail." if limit.signal == COST else ""
        return InputError(f"No policy keeps {limit}. Loosen the limit.{hint}")
    return InputError(f"No policy keeps {limit}. The least that any reaches is {least:.6g}, so loosen the limit.")


class Occupancy(NamedTuple):
    """The optimal stationary policy, as its occupancy measure."""

    values: Float[np.ndarray, " M"]
    """The policy's mean cost, and then the mean that each limit bounds."""
    multipliers: Float[np.ndarray, " limits"]
    visits: Float[np.ndarray, "S A"]
    """The expected, discounted number of times that each state and action occurs."""


def least_stationary_mean(
    signals: Mapping[str, Outcomes], limits: Sequence[Limit], gamma: float, start: int
) -> Occupancy:
    """Return the stationary policy with the least mean cost from the state `start`, under limits on means.

    The cost and the limited means are all discounted by `gamma`. At a `gamma` of 1, the policy must end its episodes.
    """
    outcomes = signals[COST]
    states, actions = outcomes.shape
    probabilities = outcomes.probabilities[0]
    non_terminal = ~np.all([each.terminal_states() for each in signals.values()], axis=0)
    is_allowed = (outcomes.allowed(0) & non_terminal[:, None]).ravel()
    counted = (probabilities > 0) & is_allowed.reshape(states, actions, 1)
    names = [COST, *(limit.signal for limit in limits)]
    means = np.array([(probabilities * np.where(counted, signals[name].costs[0], 0)).sum(-1).ravel() for name in names])

    pairs = np.arange(states * actions)
    successors = np.broadcast_to(outcomes.successors, probabilities.shape).ravel()
    shape = states, len(pairs)
    entering = sparse.csr_array((probabilities.ravel(), (successors, pairs.repeat(probabilities.shape[-1]))), shape)
    leaving = sparse.csr_array((np.ones(len(pairs)), (pairs // actions, pairs)), shape)
    flow = {
        "A_eq": (leaving - gamma * entering)[non_terminal],
        "b_eq": (np.arange(states) == start)[non_terminal] * 1.0,
    }
    ranges = [(0, None if each else 0) for each in is_allowed]

    best = optimize.linprog(means[0], means[1:], [limit.bound for limit in limits], bounds=ranges, **flow)
    if best.status == 2 and (least := optimize.linprog(means[1], bounds=ranges, **flow)).success:
        raise _no_policy(limits, least.fun)
    visits = best.x.reshape(states, actions) if best.success else None
    if visits is None or _has_unreachable_loop(outcomes, visits, start):
        raise InputError(
            "Without a discount, the best policy never ends its episode. Give a horizon, or a gamma below 1."
        )
    return Occupancy(means @ best.x, np.maximum(-best.ineqlin.marginals, 0), visits)


def _has_unreachable_loop(outcomes: Outcomes, visits: np.ndarray, start: int) -> bool:
    """Return whether `visits` include a loop that no episode enters. At γ = 1 the linear program allows that."""
    taken = (visits > _SLACK)[..., None] & (outcomes.probabilities[0] > 0)
    successors = np.broadcast_to(outcomes.successors, taken.shape)
    graph = sparse.csr_array((np.ones(taken.sum()), (np.nonzero(taken)[0], successors[taken])), (len(visits),) * 2)
    reached = sparse.csgraph.breadth_first_order(graph, start, return_predecessors=False)
    return bool(np.delete(visits, reached, axis=0).sum() > 1e-6)
