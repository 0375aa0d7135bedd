"""Exact solutions of the paper's control problems, in float64.

The solvers share only `rcai.risk` with the learners, so each is a check on the other.

    tabular, bellman, outcomes    the soft Bellman equation over finitely many states (Theorems 3 and 6)
    lqg                           linear dynamics with a quadratic cost (Theorem 9)
    grid                          one or two continuous states, on a grid
    finite                        backward induction for large, sparse problems, such as the built-in tasks
    cvar, budgets, budget_grid    the least CVaR of an episode's cost
    evar                          the least EVaR of a discounted cost
    limited, lagrangian           the least mean cost under limits
"""

from rcai.exact.cvar import CVaRSolution, solve_cvar
from rcai.exact.grid import GridProblem, GridSolution, solve_grid
from rcai.exact.lqg import LQGSolution, breakdown_eta, solve_lqg
from rcai.exact.tabular import (
    TabularSolution,
    evaluate_policy,
    improve_policy,
    posterior_policy,
    solve_linear,
    solve_tabular,
)
from rcai.risk import entropic_risk, renyi_divergence, renyi_entropy

__all__ = [
    "CVaRSolution",
    "GridProblem",
    "GridSolution",
    "LQGSolution",
    "TabularSolution",
    "breakdown_eta",
    "entropic_risk",
    "evaluate_policy",
    "improve_policy",
    "posterior_policy",
    "renyi_divergence",
    "renyi_entropy",
    "solve_cvar",
    "solve_grid",
    "solve_linear",
    "solve_lqg",
    "solve_tabular",
]
