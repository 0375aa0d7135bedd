"""Solve the problem of a file for each kind of objective, and lay out the solution as tables.

The objectives are the entropic risk, the CVaR, the EVaR, and the mean cost under limits. docs/exact.md describes the
tables of each.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.budgets import even_spacing
from rcai.exact.cvar import RESOLUTION, CVaRSolution, solve_cvar_outcomes, stage_of
from rcai.exact.evar import Discounted, least_evar
from rcai.exact.finite import FiniteProblem
from rcai.exact.lagrangian import Lagrangian
from rcai.exact.limited import Component, Mixture, least_mean, least_stationary_mean
from rcai.exact.outcomes import Outcomes
from rcai.limits import COST, Limit
from rcai.notices import Notice
from rcai.solving.problems import (
    Label,
    LQGProblem,
    TabularProblem,
    check_rows,
    find_state,
    labelled,
    long_table,
    rows_of,
)

_MAX_EVAR_ROWS = 1_000_000
"""The policies of all first states are written only if they take at most this many rows."""

Solution = tuple[dict[str, pd.DataFrame], list[Notice]]
"""A solution's tables by name, and what their reader should know about them."""


def minimise_entropic_risk(problem: TabularProblem | LQGProblem, etas: Sequence[float]) -> Solution:
    """Solve the problem at each η. Tables that would be too large are refused before any work is done."""
    layouts = problem.layouts()
    check_rows(len(etas) * sum(rows_of(axes) for axes, _ in layouts.values()))
    solutions = [problem.solve(eta) for eta in etas]
    tables = {
        name: long_table({"eta": etas, **axes}, column, np.stack([each.pop(name) for each in solutions]))
        for name, (axes, column) in layouts.items()
    }
    notices = []
    if isinstance(problem, TabularProblem) and not problem.options.gives_epsilon:
        fact = "ε is 1 by default, so the policy is random and the values include its entropy."
        notices.append(Notice("default-epsilon", fact, "For the ordinary optimum, give --epsilon 0."))
    return tables, notices


def minimise_cvar(problem: TabularProblem, tail: float) -> Solution:
    """Solve for the least mean cost of the worst share `tail` of episodes, from every first state."""
    if problem.options.gamma != 1:
        raise InputError("The CVaR is taken of an episode's undiscounted cost. Give --gamma 1, and a horizon.")
    horizon = problem.options.horizon
    cure = "Give a shorter --horizon."
    solution = solve_cvar_outcomes(problem.outcomes, tail, horizon, problem.terminal_cost, RESOLUTION, cure)
    count = len(problem.states)
    values = long_table({"tail": [float(tail)], "state": problem.states}, "cvar", solution.values[:count])
    values["budget"] = solution.first_budgets[:count]
    policy = _cvar_policy(problem, solution)
    policy.insert(0, "tail", float(tail))

    notices = []
    if not solution.is_exact:
        spacing = even_spacing(solution.budgets)
        gaps = f"that are {spacing:.3g} apart" if spacing else "whose gaps grow with their size"
        fact = f"The costs have no large common unit, so the CVaR is interpolated between budgets {gaps}."
        notices.append(Notice("interpolated-cvar", fact, "For an exact result, round the costs to a larger unit."))
    return {"values": values, "policy": policy}, notices


def _cvar_policy(problem: TabularProblem, solution: CVaRSolution) -> pd.DataFrame:
    """Return a row for each budget at which the action changes. That action holds up to the next row's budget."""
    actions = solution.actions[:, : problem.non_terminal]
    changes = np.ones(actions.shape, bool)
    changes[..., 1:] = actions[..., 1:] != actions[..., :-1]
    check_rows(int(np.count_nonzero(changes)))
    t, state, budget = np.nonzero(changes)
    # A row starts halfway between two budgets, so that a budget with a rounding error still finds its own row.
    halfway = (solution.budgets[1:] + solution.budgets[:-1]) / 2
    return pd.DataFrame(
        {
            "t": t,
            "state": labelled(state, problem.states),
            "budget_from": np.append(-np.inf, halfway)[budget],
            "action": labelled(actions[changes], problem.actions),
        }
    )


def minimise_evar(problem: TabularProblem, tail: float, start: Label | None) -> Solution:
    """Solve for the least EVaR of the discounted cost, from the state `start` or else from every state.

    The best η depends on the first state, so each first state has a policy of its own.
    """
    options = problem.options
    discounted = Discounted.of(problem.outcomes, options.gamma, options.horizon, problem.terminal_cost)
    starts = np.arange(len(problem.states)) if start is None else np.array([_index_of(problem, start)])
    evar, etas = least_evar(discounted, tail, starts)
    labels = [problem.states[i] for i in starts.tolist()]
    values = long_table({"tail": [float(tail)], "state": labels}, "evar", evar).assign(eta=etas)

    axes = {"start": labels, "t": range(discounted.steps), "state": problem.states[: problem.non_terminal]}
    if start is None and rows_of(axes) > _MAX_EVAR_ROWS:
        fact = "No policy was written, because the policies of all first states would make too large a table."
        return {"values": values}, [Notice("policy-left-out", fact, "Give --start for one of them.")]
    check_rows(rows_of(axes))
    policies = {eta: discounted.policy(eta)[:, : problem.non_terminal] for eta in set(etas)}
    policy = long_table(axes, "action", np.stack([policies[eta] for eta in etas]))
    policy["action"] = labelled(policy.action.to_numpy(), problem.actions)
    return {"values": values, "policy": policy}, []


def _index_of(problem: TabularProblem, start: Label) -> int:
    return list(problem.states).index(find_state(start, problem.states, "first state"))


def minimise_mean_under_limits(problem: TabularProblem, limits: Sequence[Limit], start: Label | None) -> Solution:
    """Solve for the least mean cost from the state `start`, among the policies that keep the `limits`."""
    options = problem.options
    if start is None:
        raise InputError("A limit applies to the episodes from one first state. Name that state with --start.")
    if (options.horizon is None or options.gamma != 1) and any(limit.measure != "mean" for limit in limits):
        raise InputError("A chance or a CVaR is taken of an episode's undiscounted sum. Give a horizon, and --gamma 1.")
    first = _index_of(problem, start)
    signals = {COST: problem.outcomes}
    signals |= {name: replace(problem.outcomes, costs=amounts) for name, amounts in problem.signals.items()}
    if options.horizon is None:
        checks.check_horizon(None, options.gamma, problem.terminal_cost, 0)
        values, multipliers, occupancy = least_stationary_mean(signals, limits, options.gamma, first)
        state, action = np.nonzero(occupancy > 0)
        visits = pd.DataFrame({"state": state, "action": action, "probability": occupancy[state, action]})
    else:
        finite = {name: _finite_problem(problem, outcomes, name, first) for name, outcomes in signals.items()}
        lagrangian = Lagrangian(finite, limits, "Give a shorter --horizon, or round the costs to a larger unit.")
        mixture = least_mean(lagrangian)
        values, multipliers = mixture.values, mixture.multipliers
        visits = _visits_of_mixture(lagrangian, mixture)

    tables = {
        "values": pd.DataFrame({"state": [problem.states[first]], "value": values[0]}),
        "limits": pd.DataFrame({"limit": map(str, limits), "reached": values[1:], "price": multipliers}),
        "policy": _policy_from_visits(problem, visits),
    }
    notices = []
    if options.gamma != 1:
        notices.append(Notice("discounted-limits", "The cost and every limited mean are discounted by gamma."))
    if (tables["policy"].probability < 1).any():
        fact = "The best policy is random in some states."
        notices.append(Notice("random-policy", fact, "Draw each action with its probability in policy.parquet."))
    return tables, notices


def _finite_problem(problem: TabularProblem, outcomes: Outcomes, signal: str, first: int) -> FiniteProblem:
    """Return the problem that starts in the state `first`, and whose cost is this signal, discounted."""
    horizon = problem.options.horizon or 0
    gamma = problem.options.gamma
    states, actions = outcomes.shape
    checks.check_horizon(horizon, gamma, None, states * actions)
    final = checks.terminal_costs(problem.terminal_cost if signal == COST else None, states)

    def discounted(time: int) -> Outcomes:
        probabilities, costs = outcomes.at(time)
        costs = np.multiply(costs, gamma**time, where=np.isfinite(costs), out=costs.copy())
        return Outcomes(outcomes.successors, probabilities[None], costs[None])

    start = 1.0 * (np.arange(states) == first)
    return FiniteProblem(horizon, lambda time: stage_of(discounted(time), 0), start, gamma**horizon * final)


def _visits_of_mixture(lagrangian: Lagrangian, mixture: Mixture) -> pd.DataFrame:
    """Return the probability of each step, state, sum so far and action under the `mixture`."""
    steps = []
    for component in mixture.components:
        steps += _visits_of_component(lagrangian, component, mixture.first_sum)
    visits = pd.concat(steps)
    if lagrangian.summed is None:
        return visits.drop(columns="so_far")
    return visits.assign(so_far=(visits.so_far - mixture.first_sum) * lagrangian.unit)


def _visits_of_component(lagrangian: Lagrangian, component: Component, first_sum: int) -> list[pd.DataFrame]:
    """Follow one deterministic policy forwards. Return, for each step, where it can be and with what probability."""
    problem = lagrangian.problem
    now = pd.DataFrame({"state": [problem.start.argmax()], "so_far": first_sum, "probability": component.share})
    steps = []
    count = 0
    for time, choices in enumerate(component.choices):
        state, so_far, probability = (now[name].to_numpy() for name in ("state", "so_far", "probability"))
        action = choices[state, lagrangian.indices(so_far)]
        steps.append(now.assign(t=time, action=action)[["t", "state", "so_far", "action", "probability"]])

        stage = problem.stage(time)
        (draw,) = stage.draws
        added_by_choice, added_by_draw = lagrangian.shifts(time)
        row = stage.leads[state, action]
        count += len(now)
        check_rows(count + len(now) * added_by_draw.shape[1])
        after = {
            "state": draw.successors[row].ravel(),
            "so_far": ((so_far + added_by_choice[state, action])[:, None] + added_by_draw[row]).ravel(),
            "probability": (probability[:, None] * np.asarray(draw.probabilities)[row]).ravel(),
        }
        now = pd.DataFrame(after).groupby(["state", "so_far"], as_index=False).sum()
        now = now[now.probability > 0]
    return steps


def _policy_from_visits(problem: TabularProblem, visits: pd.DataFrame) -> pd.DataFrame:
    """Return the policy that takes each action in proportion to its `visits` in that situation.

    A situation is a state, with any step and sum so far. This policy reproduces the visits, and so the mean cost and
    the limited quantities too.
    """
    situation = [name for name in visits if name not in ("action", "probability")]
    rows = visits[visits.state < problem.non_terminal].groupby([*situation, "action"], as_index=False).sum()
    return rows.assign(
        probability=rows.probability / rows.groupby(situation).probability.transform("sum"),
        state=labelled(rows.state.to_numpy(), problem.states),
        action=labelled(rows.action.to_numpy(), problem.actions),
    )
