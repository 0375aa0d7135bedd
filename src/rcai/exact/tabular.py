"""Finitely many states and actions.

`transitions` is [S, A, S] and `costs` [S, A]; with a horizon, either may have a leading time axis.
`horizon=None` with `gamma` below 1 gives the stationary solution, without a time axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.bellman import fixed_point, gibbs, sharpness, soft_minimum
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
    """Checked arrays, each with a time axis; it has length 1 in a stationary problem."""

    transitions: np.ndarray
    costs: np.ndarray
    terminal_cost: np.ndarray
    horizon: int | None
    gamma: float

    def backward(self, eta: float, value_of: Callable[[int, np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """V and Q, where Q_t = c_t + ρ_η(γ V_{t+1}(x')) and V_t = value_of(t, Q_t)."""

        def q_at(t: int, later: np.ndarray) -> np.ndarray:
            return self.costs[t] + entropic_risk(self.gamma * later, eta, self.transitions[t])

        if self.horizon is None:
            values = fixed_point(lambda v: value_of(0, q_at(0, v)), self.terminal_cost, self.gamma, 1e-12)
            return values, q_at(0, values)
        values, q = np.tile(self.terminal_cost, (self.horizon + 1, 1)), np.empty(self.costs.shape)
        for t in reversed(range(self.horizon)):
            q[t] = q_at(t, values[t + 1])
            values[t] = value_of(t, q[t])
        return values, q


def _checked(
    transitions: ArrayLike,
    costs: ArrayLike,
    terminal_cost: ArrayLike | None,
    horizon: int | None,
    gamma: float,
) -> _Problem:
    p, c = checks.numbers("transitions", transitions), checks.numbers("costs", costs)
    if p.ndim < 3:
        raise InputError(f"transitions has shape {p.shape}. It must have the axes [state, action, next state].")
    states, actions = p.shape[-3:-1]
    checks.check_horizon(horizon, gamma, terminal_cost, states * actions)
    checks.check_shape("transitions", p, (states, actions, states), "state, action, next state", horizon)
    checks.check_shape("costs", c, (states, actions), "state, action", horizon)
    final = np.zeros(states) if terminal_cost is None else checks.numbers("terminal_cost", terminal_cost)
    checks.check_shape("terminal_cost", final, (states,), "state", None)
    shape = (horizon or 1, states, actions)
    p = np.broadcast_to(checks.probabilities("transitions", p), (*shape, states))
    return _Problem(p, np.broadcast_to(c, shape), final, horizon, gamma)


def solve_tabular(
    transitions: ArrayLike,
    costs: ArrayLike,
    eta: float = 0.0,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    epsilon: float = 1.0,
    regularizer: str = "log-prob",
    gamma: float = 1.0,
) -> TabularSolution:
    """The optimal policy by the soft Bellman equation: Theorem 3, or Theorem 6 for "renyi".

    With `gamma` below 1 this solves the recursion Q = ρ_η(c + γV), which is not ρ_η of the discounted sum.
    """
    checks.check_risk(eta, epsilon, regularizer)
    problem, kappa = (
        _checked(transitions, costs, terminal_cost, horizon, gamma),
        sharpness(eta, epsilon, regularizer),
    )
    values, q = problem.backward(eta, lambda _, q: soft_minimum(q, kappa))
    return TabularSolution(values, q, gibbs(q, epsilon))


def evaluate_policy(
    transitions: ArrayLike,
    costs: ArrayLike,
    policy: ArrayLike,
    eta: float = 0.0,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    epsilon: float = 1.0,
    regularizer: str = "log-prob",
    gamma: float = 1.0,
) -> TabularSolution:
    """V^π and Q^π of a `policy` [S, A] or [T, S, A] (Proposition 8).

    V^π is ρ_η over u ∼ π of Q^π + ε log π; under "renyi", ρ_η of Q^π, less ε H_{1−εη}(π).
    """
    checks.check_risk(eta, epsilon, regularizer)
    problem, pi = (
        _checked(transitions, costs, terminal_cost, horizon, gamma),
        checks.numbers("policy", policy),
    )
    checks.check_shape("policy", pi, problem.costs.shape[1:], "state, action", horizon)
    pi = np.broadcast_to(checks.probabilities("policy", pi), problem.costs.shape)

    def value_of(t: int, q: np.ndarray) -> np.ndarray:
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
    problem, kappa = (
        _checked(transitions, costs, terminal_cost, horizon, 1.0),
        sharpness(eta, epsilon, regularizer),
    )
    for index in np.argwhere(np.count_nonzero(np.asarray(transitions), axis=-1) > 1)[:1]:
        raise InputError(f"{checks.entry('transitions', index)} is not deterministic. Use solve_tabular.")
    log_z, terms = np.tile(-kappa * problem.terminal_cost, (horizon + 1, 1)), np.empty(problem.costs.shape)
    for t in reversed(range(horizon)):
        terms[t] = -kappa * problem.costs[t] + log_z[t + 1][problem.transitions[t].argmax(-1)]
        log_z[t] = logsumexp(terms[t], axis=-1)
    return TabularSolution(-log_z / kappa, -terms / kappa, gibbs(-terms / kappa, epsilon))


def posterior_policy(
    transitions: ArrayLike, costs: ArrayLike, horizon: int, terminal_cost: ArrayLike | None = None
) -> np.ndarray:
    """p(u_t | x_t, O_{t:T}) of control as inference, [T, S, A]: the recursion at η = −1 (Corollary 4)."""
    return solve_tabular(transitions, costs, -1.0, horizon, terminal_cost, epsilon=1.0).policy
