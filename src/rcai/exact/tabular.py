"""Finitely many states and actions.

`transitions` is [S, A, S], and `costs` [S, A] or [S, A, S]; with a horizon, either may have a leading time
axis. Where [T, S, A] and [S, A, S] are one shape, `costs` means the first and `transition_costs` the second.
`horizon=None` gives the stationary solution, without a time axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.bellman import fixed_point, gibbs, sharpness, soft_minimum, undiscounted_limit
from rcai.exact.outcomes import Outcomes, from_arrays
from rcai.risk import entropic_risk, renyi_entropy


@dataclass(frozen=True)
class TabularSolution:
    values: np.ndarray
    """V: [T + 1, S]"""
    q_values: np.ndarray
    """Q: [T, S, A]"""
    policy: np.ndarray
    """π: [T, S, A]"""


class _Problem(NamedTuple):
    outcomes: Outcomes
    terminal_cost: np.ndarray
    horizon: int | None
    gamma: float
    epsilon: float

    def backward(self, eta: float, value_of: Callable[[int, np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """V and Q, where Q_t = ρ_η(c_t + γ V_{t+1}(x')) and V_t = value_of(t, Q_t)."""

        def q_at(t: int, later: np.ndarray) -> np.ndarray:
            return self.outcomes.q_values(t, self.gamma * later, eta)

        if self.horizon is None:
            values = self._stationary(lambda v: value_of(0, q_at(0, v)))
            return values, q_at(0, values)
        values = np.tile(self.terminal_cost, (self.horizon + 1, 1))
        q = np.empty((self.horizon, *self.outcomes.shape))
        for t in reversed(range(self.horizon)):
            q[t] = q_at(t, values[t + 1])
            values[t] = value_of(t, q[t])
        return values, q

    def _stationary(self, backup: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if self.gamma < 1:
            return fixed_point(backup, self.terminal_cost, self.gamma, 1e-14, self.unit())
        # An episode is over at an end, so the entropy of its idle actions is not earned for ever.
        ends, costs = self.outcomes.ends(), self.outcomes.costs
        largest = np.abs(costs).max(where=np.isfinite(costs), initial=0.0)
        return undiscounted_limit(lambda v: np.where(ends, 0.0, backup(v)), len(ends), self.unit(), largest)

    def unit(self) -> float:
        """The size below which a value's digits no longer matter: the least that a step costs, and at most 1."""
        sizes = np.append(self.outcomes.cost_sizes(np.zeros(len(self.terminal_cost))), self.epsilon)
        return float(sizes.min(where=sizes > 0, initial=1.0))


def _checked(
    outcomes: Outcomes, terminal_cost: ArrayLike | None, horizon: int | None, gamma: float, epsilon: float
) -> _Problem:
    states, actions = outcomes.shape
    checks.check_horizon(horizon, gamma, terminal_cost, states * actions)
    final = np.zeros(states) if terminal_cost is None else checks.numbers("terminal_cost", terminal_cost)
    checks.check_shape("terminal_cost", final, (states,), "state", None)
    return _Problem(outcomes, final, horizon, gamma, epsilon)


def solve_tabular(
    transitions: ArrayLike,
    costs: ArrayLike | None = None,
    eta: float = 0.0,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    epsilon: float = 1.0,
    regularizer: str = "log-prob",
    gamma: float = 1.0,
    *,
    transition_costs: ArrayLike | None = None,
) -> TabularSolution:
    """The optimal policy by the soft Bellman equation: Theorem 3, or Theorem 6 for "renyi".

    With `gamma` below 1 this solves the recursion Q = ρ_η(c + γV), which is not ρ_η of the discounted sum.
    """
    outcomes = from_arrays(transitions, costs, transition_costs, horizon)
    return solve_outcomes(outcomes, eta, horizon, terminal_cost, epsilon, regularizer, gamma)


def solve_outcomes(
    outcomes: Outcomes,
    eta: float,
    horizon: int | None,
    terminal_cost: ArrayLike | None,
    epsilon: float,
    regularizer: str,
    gamma: float,
) -> TabularSolution:
    checks.check_risk(eta, epsilon, regularizer)
    problem = _checked(outcomes, terminal_cost, horizon, gamma, epsilon)
    kappa = sharpness(eta, epsilon, regularizer)
    values, q = problem.backward(eta, lambda _, q: soft_minimum(q, kappa))
    policy = np.empty(q.shape)
    for t in np.ndindex(q.shape[:-2]):  # a step at a time, to need no more memory than the result
        policy[t] = gibbs(q[t], epsilon)
    if horizon is None and gamma == 1 and epsilon == 0:
        _check_attained(problem, eta, policy, values)
    return TabularSolution(values, q, policy)


def _check_attained(problem: _Problem, eta: float, policy: np.ndarray, values: np.ndarray) -> None:
    """Every horizon may idle until its last step and then take a gain, which no stationary policy can."""

    def under_policy(q: np.ndarray) -> np.ndarray:
        return (policy * np.where(policy > 0, q, 0.0)).sum(-1)

    attained, _ = problem.backward(eta, lambda _, q: under_policy(q))
    sizes = np.maximum(under_policy(problem.outcomes.cost_sizes(values)), problem.unit())
    if np.any(np.abs(attained - values) > 1e-6 * sizes):
        raise InputError(
            "Without a discount this problem has no stationary solution: it pays to idle for free, and to take a "
            "gain just before the horizon. Give a horizon, or a gamma below 1."
        )


def evaluate_policy(
    transitions: ArrayLike,
    costs: ArrayLike | None,
    policy: ArrayLike,
    eta: float = 0.0,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    epsilon: float = 1.0,
    regularizer: str = "log-prob",
    gamma: float = 1.0,
    *,
    transition_costs: ArrayLike | None = None,
) -> TabularSolution:
    """V^π and Q^π of a `policy` [S, A] or [T, S, A] (Proposition 8).

    V^π is ρ_η over u ∼ π of Q^π + ε log π; under "renyi", ρ_η of Q^π, less ε H_{1−εη}(π).
    """
    checks.check_risk(eta, epsilon, regularizer)
    outcomes = from_arrays(transitions, costs, transition_costs, horizon)
    problem = _checked(outcomes, terminal_cost, horizon, gamma, epsilon)
    pi = checks.numbers("policy", policy)
    checks.check_shape("policy", pi, problem.outcomes.shape, "state, action", horizon)
    pi = np.broadcast_to(checks.probabilities("policy", pi), (horizon or 1, *problem.outcomes.shape))

    def value_of(t: int, q: np.ndarray) -> np.ndarray:
        for state, action in np.argwhere((q == np.inf) & (pi[t] > 0))[:1]:
            raise InputError(f"The policy takes action {action} in state {state}, which a cost of inf forbids.")
        if regularizer == "renyi":
            return entropic_risk(q, eta, pi[t]) - epsilon * renyi_entropy(pi[t], 1 - epsilon * eta)
        return entropic_risk(q + epsilon * np.log(np.where(pi[t] > 0, pi[t], 1.0)), eta, pi[t])

    values, q = problem.backward(eta, value_of)
    return TabularSolution(values, q, pi.reshape(q.shape).copy())


def improve_policy(evaluated: TabularSolution, epsilon: float = 1.0, step: int | None = None) -> np.ndarray:
    """The Gibbs policy of Q^π: at one `step`, leaving the others as they are, or at every step.

    It is never worse than π. Evaluating and improving each step, the last first, reaches the optimum.
    """
    checks.check_risk(0.0, epsilon, "log-prob")
    if step is None:
        return gibbs(evaluated.q_values, epsilon)
    if evaluated.policy.ndim != 3 or not 0 <= step < len(evaluated.policy):
        raise InputError(f"The policy has no step {step}: its shape is {evaluated.policy.shape}.")
    policy = evaluated.policy.copy()
    policy[step] = gibbs(evaluated.q_values[step], epsilon)
    return policy


def solve_linear(
    transitions: ArrayLike,
    costs: ArrayLike,
    eta: float = 0.0,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    epsilon: float = 1.0,
    regularizer: str = "log-prob",
) -> TabularSolution:
    """For deterministic dynamics, solve the linear equation Z_t = Σ_u exp(−κ c_t) Z_{t+1}(f(x,u)).

    Z = exp(−κV), held as its logarithm. A discount would make the equation nonlinear, so there is none.
    """
    checks.check_risk(eta, epsilon, regularizer)
    if horizon is None:
        raise InputError("The linearly solvable form needs a horizon.")
    if epsilon == 0:
        raise InputError("The linearly solvable form needs an epsilon above 0. Use solve_tabular.")
    problem = _checked(from_arrays(transitions, costs, None, horizon), terminal_cost, horizon, 1.0, epsilon)
    kappa = sharpness(eta, epsilon, regularizer)
    for index in np.argwhere(np.count_nonzero(np.asarray(transitions), axis=-1) > 1)[:1]:
        raise InputError(f"{checks.entry('transitions', index)} is not deterministic. Use solve_tabular.")
    log_z = np.tile(-kappa * problem.terminal_cost, (horizon + 1, 1))
    q = np.empty((horizon, *problem.outcomes.shape))
    for t in reversed(range(horizon)):
        moves, step_costs = problem.outcomes.at(t)
        cost = np.where(moves > 0, step_costs, 0.0).sum(-1)
        terms = -kappa * cost + log_z[t + 1][moves.argmax(-1)]
        log_z[t] = logsumexp(np.where(cost < np.inf, terms, -np.inf), axis=-1)
        q[t] = -terms / kappa
    return TabularSolution(-log_z / kappa, q, gibbs(q, epsilon))


def posterior_policy(
    transitions: ArrayLike, costs: ArrayLike, horizon: int, terminal_cost: ArrayLike | None = None
) -> np.ndarray:
    """p(u_t | x_t, O_{t:T}) of control as inference, [T, S, A]: the recursion at η = −1 (Corollary 4)."""
    return solve_tabular(transitions, costs, -1.0, horizon, terminal_cost, epsilon=1.0).policy
