"""The soft Bellman equation over finitely many states and actions (Theorems 3 and 6, Proposition 8).

S, A and T stand for the numbers of states, actions and steps. `solve_tabular` describes the arguments that the
functions here share.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.bellman import fixed_point, gibbs, inverse_temperature, soft_minimum, undiscounted_limit
from rcai.exact.outcomes import Outcomes, from_arrays
from rcai.risk import entropic_risk, renyi_entropy


@dataclass(frozen=True)
class TabularSolution:
    """A policy with its values. A stationary solution has no time axis."""

    values: np.ndarray
    """The value V of each step and state, [T + 1, S]. The last row is the terminal cost."""
    q_values: np.ndarray
    """The value Q of each step, state and action, [T, S, A]."""
    policy: np.ndarray
    """The probability π of each action, [T, S, A]."""


class _Problem(NamedTuple):
    """A tabular problem whose arguments have been checked."""

    outcomes: Outcomes
    terminal_cost: np.ndarray
    horizon: int | None
    gamma: float
    epsilon: float

    def backward(self, eta: float, value_of: Callable[[int, np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return V and Q by backward induction, where Q_t = ρ_η(c_t + γ V_{t+1}(x')) and V_t = value_of(t, Q_t)."""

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
        # A terminal state is held at the value 0. Otherwise its idle actions would earn entropy for ever.
        terminal = self.outcomes.terminal_states()
        costs = self.outcomes.costs
        largest = np.abs(costs).max(where=np.isfinite(costs), initial=0.0)
        return undiscounted_limit(lambda v: np.where(terminal, 0.0, backup(v)), len(terminal), self.unit(), largest)

    def unit(self) -> float:
        """Return the size below which a value's digits no longer matter: the least cost of a step, and at most 1."""
        sizes = np.append(self.outcomes.cost_sizes(np.zeros(len(self.terminal_cost))), self.epsilon)
        return float(sizes.min(where=sizes > 0, initial=1.0))


def _checked(
    outcomes: Outcomes, terminal_cost: ArrayLike | None, horizon: int | None, gamma: float, epsilon: float
) -> _Problem:
    states, actions = outcomes.shape
    checks.check_horizon(horizon, gamma, terminal_cost, states * actions)
    return _Problem(outcomes, checks.terminal_costs(terminal_cost, states), horizon, gamma, epsilon)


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
    """Return the optimal policy of a tabular problem, from the soft Bellman equation (Theorem 3):

        Q_t(x,u) = ρ_η( c_t + γ V_{t+1}(x') )
        V_t(x)   = −ε log Σ_u exp(−Q_t(x,u)/ε)
        π_t(u|x) ∝ exp(−Q_t(x,u)/ε)

    Args:
        transitions: The probability of each next state, [S, A, S]. With a horizon, this and the costs may have a
            leading time axis.
        costs: The cost of a step, [S, A] or [S, A, S]. An infinite cost forbids an action. If [T, S, A] and [S, A, S]
            are the same shape, it is read as the first.
        eta: The risk sensitivity η.
        horizon: The number of steps. With None the solution is stationary, and has no time axis.
        terminal_cost: Each state's cost at the horizon, [S].
        epsilon: The weight ε of the regulariser. 0 gives the ordinary optimum.
        regularizer: "log-prob", or "renyi" for Rényi entropy (Theorem 6), which replaces 1/ε by 1/ε − η in V.
        gamma: The discount γ. Below 1, the recursion is not the same as ρ_η of the discounted sum.
        transition_costs: Costs that are always read as [S, A, S], in place of `costs`.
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
    """Do what `solve_tabular` does, for dynamics and costs that are given as `Outcomes`."""
    checks.check_risk(eta, epsilon, regularizer)
    problem = _checked(outcomes, terminal_cost, horizon, gamma, epsilon)
    kappa = inverse_temperature(eta, epsilon, regularizer)
    values, q = problem.backward(eta, lambda _, q: soft_minimum(q, kappa))
    policy = np.empty(q.shape)
    for t in np.ndindex(q.shape[:-2]):  # One step at a time needs no more memory than the result.
        policy[t] = gibbs(q[t], epsilon)
    if horizon is None and gamma == 1 and epsilon == 0:
        _check_attained(problem, eta, policy, values)
    return TabularSolution(values, q, policy)


def _check_attained(problem: _Problem, eta: float, policy: np.ndarray, values: np.ndarray) -> None:
    """Refuse undiscounted values that their own stationary policy does not attain.

    That happens if the best plan at every horizon is to wait for free until the last step, and then to take a gain.
    """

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
    """Return the values V^π and Q^π of a given `policy`, of shape [S, A] or [T, S, A] (Proposition 8):

        Q^π_t(x,u) = ρ_η( c_t + γ V^π_{t+1}(x') )
        V^π_t(x)   = ρ_η( Q^π_t(x,u) + ε log π_t(u|x) ),   with u ∼ π_t

    Under "renyi", V^π is ρ_η(Q^π) − ε H_{1−εη}(π) instead. The other arguments are those of `solve_tabular`.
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
    """Return the Gibbs policy π' ∝ exp(−Q^π/ε) of an `evaluated` policy π. It is never worse than π (Proposition 8).

    If a `step` is given, only that step of the policy is changed. Evaluating and improving one step at a time, from the
    last to the first, reaches the optimum.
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
    """Return the optimal policy under deterministic dynamics x' = f(x,u), from a linear equation (Theorem 3):

        Z_t(x) = Σ_u exp(−κ c_t(x,u)) Z_{t+1}(f(x,u)),   where Z = exp(−κV)

    κ is 1/ε, or 1/ε − η under "renyi". Z is held as its logarithm. The arguments are those of `solve_tabular`, without
    the discount, which would make the equation nonlinear.
    """
    checks.check_risk(eta, epsilon, regularizer)
    if horizon is None:
        raise InputError("The linearly solvable form needs a horizon.")
    if epsilon == 0:
        raise InputError("The linearly solvable form needs an epsilon above 0. Use solve_tabular.")
    problem = _checked(from_arrays(transitions, costs, None, horizon), terminal_cost, horizon, 1.0, epsilon)
    kappa = inverse_temperature(eta, epsilon, regularizer)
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
    """Return the posterior p(u_t | x_t, O_{t:T}) of control as inference, [T, S, A] (Proposition 1).

    O_t is the event that step t is optimal, which has the likelihood exp(−c_t). By Corollary 4, the posterior is the
    optimal policy at η = −1 and ε = 1.
    """
    return solve_tabular(transitions, costs, -1.0, horizon, terminal_cost, epsilon=1.0).policy
