"""A problem file's least CVaR, and the policy that reaches it, as tables."""

import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.exact.budgets import even_spacing
from rcai.exact.cvar import RESOLUTION, CVaRSolution, solve_cvar_outcomes
from rcai.solving.long_tables import LongTable, check_size, labelled
from rcai.solving.problems import LQGProblem, TabularProblem


def solve_tail(problem: TabularProblem | LQGProblem, tail: float) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The tables "values" and "policy", and notes on them."""
    if isinstance(problem, LQGProblem):
        raise InputError("--tail is for a tabular problem. Solve an LQG problem for an eta instead.")
    if problem.options.gamma != 1:
        raise InputError("CVaR is that of an episode's undiscounted cost. Give --gamma 1, and a horizon.")
    horizon, cure = problem.options.horizon, "Give a shorter --horizon."
    solution = solve_cvar_outcomes(problem.outcomes, tail, horizon, problem.terminal_cost, RESOLUTION, cure)
    count = len(problem.states)
    values = LongTable({"tail": [float(tail)], "state": problem.states}, "cvar").table(solution.values[:count])
    values["budget"] = solution.first_budgets[:count]
    policy = _switches(problem, solution)
    policy.insert(0, "tail", float(tail))

    notes = []
    if not solution.is_exact:
        spacing = even_spacing(solution.budgets)
        where = f"at steps of {spacing:.3g}" if spacing else "between budgets whose steps grow with their size"
        notes.append(f"The costs have no large common unit, so the CVaR is interpolated {where}.")
    return {"values": values, "policy": policy}, notes


def _switches(problem: TabularProblem, solution: CVaRSolution) -> pd.DataFrame:
    """A row wherever the action changes. It holds from its remaining budget up to the next row's."""
    actions = solution.actions[:, : problem.acting]
    changes = np.ones(actions.shape, bool)
    changes[..., 1:] = actions[..., 1:] != actions[..., :-1]
    check_size([LongTable({"row": range(np.count_nonzero(changes))}, "action")])
    t, state, budget = np.nonzero(changes)
    halfway = (solution.budgets[1:] + solution.budgets[:-1]) / 2  # so that a rounded budget finds its own row
    return pd.DataFrame(
        {
            "t": t,
            "state": labelled(state, problem.states),
            "budget_from": np.append(-np.inf, halfway)[budget],
            "action": labelled(actions[changes], problem.actions),
        }
    )
