"""Backward induction for large, sparse problems, such as the built-in tasks on their lattices.

A step has two parts. First the agent chooses an action, and then there are one or more random draws. Many choices may
lead to the same draw, whose risk is then computed only once. For example, all orders that fill a shelf to the same
level face the same demand. Each such post-decision state is a row of the draw.

In the shapes, S counts the states, A the actions and O the outcomes of a draw.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from rcai.exact.bellman import inverse_temperature, soft_minimum
from rcai.risk import entropic_risk

_NEARLY_NEUTRAL = 1e-6


class Chance(NamedTuple):
    """One random draw. From each of its rows, it leads to a row of the next draw, or after the last to a state."""

    successors: Int[np.ndarray, "rows O"]
    probabilities: ArrayLike
    """The probability of each outcome. It broadcasts to [rows, O], as `costs` does."""
    costs: ArrayLike = 0.0


class Stage(NamedTuple):
    """One step of a problem: the choice of an action, and the draws that follow it."""

    leads: Int[np.ndarray, "S A"]
    """The row of the first draw that each action leads to."""
    costs: ArrayLike
    """The sure cost of each action, which broadcasts to [S, A]. An infinite cost forbids the action."""
    draws: tuple[Chance, ...]


@dataclass(frozen=True)
class FiniteProblem:
    """A problem with finitely many states and steps, and no discount."""

    horizon: int
    stage: Callable[[int], Stage]
    """A function from the number of steps taken to the next step."""
    start: Float[np.ndarray, " S"]
    """The probability of each first state."""
    terminal_costs: ArrayLike = 0.0

    def final_values(self) -> Float[np.ndarray, " S"]:
        """Return each state's cost at the horizon."""
        return np.zeros(len(self.start)) + np.asarray(self.terminal_costs)


class Backup(NamedTuple):
    """The optimal Q and V of one step."""

    time: int
    q_values: Float[np.ndarray, "S A"]
    values: Float[np.ndarray, " S"]


def risk(costs: np.ndarray, eta: float, probabilities: ArrayLike) -> np.ndarray:
    """Return ρ_η along the last axis. This is quicker than `entropic_risk`, and it allows infinite costs."""
    weights = np.asarray(probabilities, np.float64)
    costs = costs if weights.all() else np.where(weights > 0, costs, 0.0)
    if eta == 0:
        return (weights * costs).sum(-1)
    if abs(eta) < _NEARLY_NEUTRAL and np.isfinite(costs).all():
        return entropic_risk(costs, eta, weights)
    with np.errstate(divide="ignore", over="ignore"):
        exponents = eta * costs + np.log(weights)
        top = np.nan_to_num(exponents.max(-1), posinf=0.0, neginf=0.0)
        return (top + np.log(np.exp(exponents - top[..., None]).sum(-1))) / eta


def risk_of_draws(stage: Stage, values: Float[np.ndarray, " S"], eta: float) -> Float[np.ndarray, " rows"]:
    """Return ρ_η of all that follows a choice, for each row of the first draw, given the next step's `values`.

    The draws can be taken one at a time because ρ_η has the tower property, as an expectation does.
    """
    for draw in reversed(stage.draws):
        values = risk(values[draw.successors] + draw.costs, eta, draw.probabilities)
    return values


def backups(problem: FiniteProblem, eta: float, epsilon: float = 0.0) -> Iterator[Backup]:
    """Yield the solution of the soft Bellman equation (Theorem 3) at each step, from the last to the first.

    At ε = 0, V is the plain minimum of Q.
    """
    values = problem.final_values()
    for time in reversed(range(problem.horizon)):
        stage = problem.stage(time)
        q = risk_of_draws(stage, values, eta)[stage.leads] + stage.costs
        values = soft_minimum(q, inverse_temperature(eta, epsilon, "log-prob"))
        yield Backup(time, q, values)


def optimal_risk(problem: FiniteProblem, eta: float, epsilon: float = 0.0) -> float:
    """Return the least ρ_η of an episode's cost, with ε log π added at each step."""
    for backup in backups(problem, eta, epsilon):
        values = backup.values
    return float(risk(values, eta, problem.start))


def policy_risk(problem: FiniteProblem, policy: Callable[[int], np.ndarray], eta: float) -> float:
    """Return ρ_η of an episode's cost under a given policy.

    `policy(time)` returns either an action for each state, [S], or the actions' probabilities, [S, A].
    """
    values, states = problem.final_values(), np.arange(len(problem.start))
    for time in reversed(range(problem.horizon)):
        stage, chosen = problem.stage(time), policy(time)
        later, costs = risk_of_draws(stage, values, eta), np.broadcast_to(stage.costs, stage.leads.shape)
        if chosen.ndim == 1:
            values = later[stage.leads[states, chosen]] + costs[states, chosen]
        else:
            values = risk(later[stage.leads] + costs, eta, chosen)
    return float(risk(values, eta, problem.start))
