"""A tabular problem's dynamics and costs, as a list of the outcomes that each state and action can have."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from rcai.errors import InputError
from rcai.exact import checks
from rcai.risk import entropic_risk


@dataclass(frozen=True)
class Outcomes:
    """The K outcomes of each state and action. Each outcome has a next state, a probability and a cost.

    Two outcomes may have the same next state and different costs. An infinite cost forbids an action. An axis that is
    marked # has length 1 if nothing varies along it.
    """

    successors: Int[np.ndarray, "#S #A K"]
    probabilities: Float[np.ndarray, "#T S A K"]
    costs: Float[np.ndarray, "#T S A #K"]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and actions."""
        return self.probabilities.shape[1], self.probabilities.shape[2]

    def at(self, t: int) -> tuple[Float[np.ndarray, "S A K"], Float[np.ndarray, "S A #K"]]:
        """Return the probabilities and the costs of step `t`."""
        return self.probabilities[t % len(self.probabilities)], self.costs[t % len(self.costs)]

    def q_values(self, t: int, later: Float[np.ndarray, " S"], eta: float) -> Float[np.ndarray, "S A"]:
        """Return Q_t(x,u) = ρ_η(c_t(x,u,x') + later(x')), where `later` is the discounted value of the next state."""
        probabilities, costs = self.at(t)
        if costs.shape[-1] == 1:  # A sure cost can be taken out of ρ_η.
            return costs[..., 0] + _risk(later[self.successors], eta, probabilities)
        return _risk(costs + later[self.successors], eta, probabilities)

    def cost_sizes(self, later: Float[np.ndarray, " S"]) -> Float[np.ndarray, "S A"]:
        """Return E[|c| + |later(x')|] at the first step. It is the size of the terms of Q, before any cancel."""
        probabilities, costs = self.at(0)
        return _risk(np.abs(costs) + np.abs(later)[self.successors], 0.0, probabilities)

    def allowed(self, t: int) -> Bool[np.ndarray, "S A"]:
        """Return whether each action is allowed at step `t`, which means that its cost is sure to be finite."""
        probabilities, costs = self.at(t)
        return np.all((costs < np.inf) | (probabilities == 0), axis=-1)

    def terminal_states(self) -> Bool[np.ndarray, " S"]:
        """Return whether each state is terminal: every allowed action stays in it, and costs nothing."""
        probabilities, costs = self.at(0)
        stays = self.successors == np.arange(self.shape[0])[:, None, None]
        idle = ((stays & (costs == 0)) | (probabilities == 0)).all(-1)
        return np.all(idle | ~self.allowed(0), axis=-1)

    def dead_end(self) -> tuple[int, int] | None:
        """Return a step and a state at which every action is forbidden, or None if there is none."""
        if np.isfinite(self.costs).all():
            return None
        for t in range(max(len(self.probabilities), len(self.costs))):
            for state in np.flatnonzero(~self.allowed(t).any(-1)):
                return t, int(state)
        return None


def _risk(costs: np.ndarray, eta: float, probabilities: np.ndarray) -> np.ndarray:
    """Return ρ_η along the last axis, where a cost may be infinite."""
    infinite = costs == np.inf
    if not infinite.any():
        return entropic_risk(costs, eta, probabilities) if eta else (probabilities * costs).sum(-1)
    kept = np.where(infinite, 0.0, probabilities)
    lost = (probabilities - kept).any(-1)
    mass = kept.sum(-1)
    rest = _risk(np.where(infinite, 0.0, costs), eta, np.where(mass[..., None] > 0, kept, 1.0))
    if eta >= 0:
        return np.where(lost, np.inf, rest)
    with np.errstate(divide="ignore"):  # At η < 0, an infinite cost adds exp(ηc) = 0 to the expectation.
        return rest + np.where(lost, np.log(mass) / eta, 0.0)


def from_arrays(
    transitions: ArrayLike, costs: ArrayLike | None, transition_costs: ArrayLike | None, horizon: int | None
) -> Outcomes:
    """Check the arrays of `solve_tabular`, and return them as outcomes. Outcome k is the move to state k."""
    checks.check_horizon(horizon, 1.0, None, 0)
    p = checks.numbers("transitions", transitions)
    if p.ndim < 3:
        raise InputError(f"transitions has shape {p.shape}. It must have the axes [state, action, next state].")
    states, actions = p.shape[-3:-1]
    full = (states, actions, states)
    checks.check_shape("transitions", p, full, "state, action, next state", horizon)
    if (costs is None) == (transition_costs is None):
        raise InputError("Give either costs or transition_costs, and not both.")

    if transition_costs is not None:
        c = checks.numbers("transition_costs", transition_costs, may_forbid=True)
        checks.check_shape("transition_costs", c, full, "state, action, next state", horizon)
    else:
        c = checks.numbers("costs", costs, may_forbid=True)
        if c.shape in ((states, actions), (horizon, states, actions)):  # This reading wins if both fit.
            c = c[..., None]
        elif c.shape not in (full, (horizon, *full)):
            varying = f" Either may have a leading time axis of length {horizon}." if horizon else ""
            raise InputError(
                f"costs has shape {c.shape}. It must be {(states, actions)}, that is [state, action], "
                f"or {full}, that is [state, action, next state].{varying}"
            )

    p = checks.probabilities("transitions", p)
    outcomes = Outcomes(np.arange(states)[None, None], p.reshape(-1, *full), c.reshape(-1, *c.shape[-3:]))
    if dead_end := outcomes.dead_end():
        step, state = dead_end
        when = f" at step {step}" if step else ""
        raise InputError(f"Every action of state {state} can cost inf{when}, which forbids it. Allow at least one.")
    return outcomes
