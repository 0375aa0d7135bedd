"""A problem file's least mean cost under limits, and its least EVaR, as tables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.cvar import stage_of
from rcai.exact.evar import Discounted, least_evar
from rcai.exact.finite import FiniteProblem
from rcai.exact.limited import Mixture, Part, least_mean, least_stationary_mean
from rcai.exact.outcomes import Outcomes
from rcai.exact.priced import Priced
from rcai.limits import COST, Limit
from rcai.solving.long_tables import LongTable, check_size, labelled
from rcai.solving.problems import TabularProblem
from rcai.solving.transition_csv import Label, find_state

Tables = dict[str, pd.DataFrame]
_MOST_EVAR_ROWS = 1_000_000


def solve_evar(problem: TabularProblem, tail: float, start: Label | None) -> tuple[Tables, list[str]]:
    """From one first state or from each. The best policy depends on that state, through η."""
    options = problem.options
    discounted = Discounted.of(problem.outcomes, options.gamma, options.horizon, problem.terminal_cost)
    starts = np.arange(len(problem.states)) if start is None else np.array([_index(problem, start)])
    evar, etas = least_evar(discounted, tail, starts)
    labels = [problem.states[i] for i in starts.tolist()]
    tables = {"values": LongTable({"tail": [float(tail)], "state": labels}, "evar").table(evar).assign(eta=etas)}

    layout = LongTable(
        {"start": labels, "t": range(discounted.steps), "state": problem.states[: problem.acting]}, "action"
    )
    if start is None and np.prod(layout.shape) > _MOST_EVAR_ROWS:
        return tables, ["The policies of all first states are too large for a table. Give --start for one of them."]
    check_size([layout])
    policies = {eta: discounted.policy(eta)[:, : problem.acting] for eta in set(etas)}
    policy = layout.table(np.stack([policies[eta] for eta in etas]))
    return tables | {"policy": policy.assign(action=labelled(policy.action.to_numpy(), problem.actions))}, []


def _index(problem: TabularProblem, start: Label) -> int:
    return list(problem.states).index(find_state(start, problem.states, "first state"))


def solve_limited(problem: TabularProblem, limits: Sequence[Limit], start: Label | None) -> tuple[Tables, list[str]]:
    """The tables "values", "limits" and "policy", and notes on them."""
    options = problem.options
    if start is None:
        raise InputError("A limit holds for episodes from one first state. Name it with --start.")
    if (options.horizon is None or options.gamma != 1) and any(limit.measure != "mean" for limit in limits):
        raise InputError("A chance or a CVaR is that of an episode's undiscounted sum. Give a horizon, and --gamma 1.")
    first = _index(problem, start)
    signals = {COST: problem.outcomes} | {
        name: replace(problem.outcomes, costs=own) for name, own in problem.signals.items()
    }
    if options.horizon is None:
        checks.check_horizon(None, options.gamma, problem.terminal_cost, 0)
        values, prices, visits = least_stationary_mean(signals, limits, options.gamma, first)
        state, action = np.nonzero(visits > 0)
        rows = pd.DataFrame({"state": state, "action": action, "probability": visits[state, action]})
    else:
        finite = {name: _finite(problem, own, name, first) for name, own in signals.items()}
        priced = Priced(finite, limits, "Give a shorter --horizon, or round the costs to a larger unit.")
        mixture = least_mean(priced)
        values, prices, rows = mixture.values, mixture.prices, _visits(priced, mixture)

    tables = {
        "values": pd.DataFrame({"state": [problem.states[first]], "value": values[0]}),
        "limits": pd.DataFrame({"limit": map(str, limits), "reached": values[1:], "price": prices}),
        "policy": _policy(problem, rows),
    }
    notes = ["The cost and every limited mean are discounted by gamma."] if options.gamma != 1 else []
    return tables, notes + ["The best policy is random in some states."] * bool(
        (tables["policy"].probability < 1).any()
    )


def _finite(problem: TabularProblem, outcomes: Outcomes, signal: str, first: int) -> FiniteProblem:
    horizon, gamma = problem.options.horizon or 0, problem.options.gamma
    final = Discounted.of(outcomes, gamma, horizon, problem.terminal_cost if signal == COST else None).final

    def discounted(time: int) -> Outcomes:
        probabilities, costs = outcomes.at(time)
        costs = np.multiply(costs, gamma**time, where=np.isfinite(costs), out=costs.copy())
        return Outcomes(outcomes.successors, probabilities[None], costs[None])

    start = 1.0 * (np.arange(len(final)) == first)
    return FiniteProblem(horizon, lambda time: stage_of(discounted(time), 0), start, gamma**horizon * final)


def _visits(priced: Priced, mixture: Mixture) -> pd.DataFrame:
    """The chance of each step, state, sum so far and action."""
    rows = pd.concat([step for part in mixture.parts for step in _followed(priced, part, mixture.first)])
    if priced.summed is None:
        return rows.drop(columns="so_far")
    return rows.assign(so_far=(rows.so_far - mixture.first) * priced.unit)


def _followed(priced: Priced, part: Part, first: int) -> list[pd.DataFrame]:
    now = pd.DataFrame({"state": [priced.problem.start.argmax()], "so_far": first, "probability": part.share})
    steps, count = [], 0
    for time, choices in enumerate(part.choices):
        state, so_far, probability = (now[name].to_numpy() for name in ("state", "so_far", "probability"))
        action = choices[state, priced.places(so_far)]
        steps.append(now.assign(t=time, action=action)[["t", "state", "so_far", "action", "probability"]])

        stage, (chosen, drawn) = priced.problem.stage(time), priced.shifts(time)
        (draw,), row = stage.draws, stage.leads[state, action]
        count += len(now)
        check_size([LongTable({"row": range(count + len(now) * drawn.shape[1])}, "action")])
        after = {
            "state": draw.successors[row].ravel(),
            "so_far": ((so_far + chosen[state, action])[:, None] + drawn[row]).ravel(),
            "probability": (probability[:, None] * np.asarray(draw.probabilities)[row]).ravel(),
        }
        now = pd.DataFrame(after).groupby(["state", "so_far"], as_index=False).sum()
        now = now[now.probability > 0]
    return steps


def _policy(problem: TabularProblem, visits: pd.DataFrame) -> pd.DataFrame:
    """Each action's share of the visits to its situation. That policy goes everywhere as often as the mixture."""
    situation = [name for name in visits if name not in ("action", "probability")]
    rows = visits[visits.state < problem.acting].groupby([*situation, "action"], as_index=False).sum()
    return rows.assign(
        probability=rows.probability / rows.groupby(situation).probability.transform("sum"),
        state=labelled(rows.state.to_numpy(), problem.states),
        action=labelled(rows.action.to_numpy(), problem.actions),
    )
