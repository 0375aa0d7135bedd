"""Backward induction over finitely many states, where chance is a list of outcomes and not a full matrix.

A step is a choice and then one or more draws. Many choices may lead to the same draw, as all orders that fill
a shelf to one level do, so its risk is computed once. Below, S counts states, A actions and O outcomes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from rcai.risk import entropic_risk

_NEARLY_NEUTRAL = 1e-6


class Chance(NamedTuple):
    """From each row, chance leads to a row of the next draw; after the last draw, to a state."""

    successors: Int[np.ndarray, "rows O"]
    probabilities: ArrayLike
    """Broadcasts to [rows, O], as `costs` does."""
    costs: ArrayLike = 0.0


class Stage(NamedTuple):
    """One step of the problem."""

    leads: Int[np.ndarray, "S A"]
    """The row of the first draw that each action leads to."""
    costs: ArrayLike
    """Broadcasts to [S, A]."""
    draws: tuple[Chance, ...]


@dataclass(frozen=True)
class FiniteProblem:
    horizon: int
    stage: Callable[[int], Stage]
    """The stage after so many steps."""
    start: Float[np.ndarray, " S"]
    """The probability of each first state."""
    terminal_costs: ArrayLike = 0.0

    def final_values(self) -> Float[np.ndarray, " S"]:
        return np.zeros(len(self.start)) + np.asarray(self.terminal_costs)


class Backup(NamedTuple):
    time: int
    q_values: Float[np.ndarray, "S A"]
    values: Float[np.ndarray, " S"]


def risk(costs: np.ndarray, eta: float, probabilities: ArrayLike) -> np.ndarray:
    """ρ_η along the last axis. It is quicker than `entropic_risk`, and a cost may be infinite."""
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
    """ρ_η of all that follows a choice. ρ_η nests as an expectation does."""
    for draw in reversed(stage.draws):
        values = risk(values[draw.successors] + draw.costs, eta, draw.probabilities)
    return values


def backups(problem: FiniteProblem, eta: float, epsilon: float = 0.0) -> Iterator[Backup]:
    """The soft Bellman equation (Theorem 3), last step first. At ε = 0 its minimum is the plain one."""
    values = problem.final_values()
    for time in reversed(range(problem.horizon)):
        stage = problem.stage(time)
        q = risk_of_draws(stage, values, eta)[stage.leads] + stage.costs
        values = q.min(-1)
        if epsilon:
            values = values - epsilon * np.log(np.exp((values[:, None] - q) / epsilon).sum(-1))
        yield Backup(time, q, values)


def optimal_risk(problem: FiniteProblem, eta: float, epsilon: float = 0.0) -> float:
    """The least ρ_η of the episode's cost, with ε log π added at each step."""
    for backup in backups(problem, eta, epsilon):
        values = backup.values
    return float(risk(values, eta, problem.start))


def policy_risk(problem: FiniteProblem, policy: Callable[[int], np.ndarray], eta: float) -> float:
    """ρ_η of the episode's cost. `policy(time)` is an action for each state [S], or probabilities [S, A]."""
    values, states = problem.final_values(), np.arange(len(problem.start))
    for time in reversed(range(problem.horizon)):
        stage, chosen = problem.stage(time), policy(time)
        later, costs = risk_of_draws(stage, values, eta), np.broadcast_to(stage.costs, stage.leads.shape)
        if chosen.ndim == 1:
            values = later[stage.leads[states, chosen]] + costs[states, chosen]
        else:
            values = risk(later[stage.leads] + costs, eta, chosen)
    return float(risk(values, eta, problem.start))
