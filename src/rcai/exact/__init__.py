"""Exact solutions of the paper's control problems, in float64. They share no code with the learners."""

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
