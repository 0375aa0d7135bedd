"""The parts of the soft Bellman equation that do not depend on the dynamics (Theorems 3 and 6).

A sweep is one application of the Bellman equation to every state.
"""

import math
from collections.abc import Callable

import numpy as np

from rcai.errors import InputError

_MAX_SWEEPS = 200_000
_LEAST_SWEEPS = 2048
"""Undiscounted values may grow steadily for this many sweeps, and still converge later."""
_FIRST_EXTRAPOLATION = 64
_ROUNDING = 1e-14
"""A value has converged if a sweep changes it by no more than this share of its size."""
_TIE = 1e-13
"""Two values of Q are tied if they agree to this share of their size."""

Sweep = Callable[[np.ndarray], np.ndarray]
"""A function from V to the right side of the Bellman equation."""


def inverse_temperature(eta: float, epsilon: float, regularizer: str) -> float:
    """Return the κ of the soft minimum, V = −(1/κ) log Σ exp(−κQ).

    It is 1/ε under log-probability regularisation (Theorem 3), and 1/ε − η under Rényi entropy (Theorem 6).
    """
    if epsilon == 0:
        return math.inf
    return 1 / epsilon - (eta if regularizer == "renyi" else 0.0)


def soft_minimum(q: np.ndarray, kappa: float) -> np.ndarray:
    """Return V(x) = −(1/κ) log Σ_u exp(−κ Q(x,u)), for `q` of shape [..., actions]. At κ = ∞ it is the minimum.

    An action with an infinite Q is forbidden, and is left out of the sum. V is infinite if every action is forbidden.
    """
    if kappa == math.inf:
        return q.min(-1)
    best = q.min(-1) if kappa > 0 else np.where(q == np.inf, -np.inf, q).max(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.exp(kappa * (best[..., None] - q))
        soft = best - np.log(terms.sum(-1, where=q != np.inf)) / kappa
    return np.where(np.isinf(best), np.inf, soft)


def gibbs(q: np.ndarray, epsilon: float) -> np.ndarray:
    """Return the Gibbs policy π(u|x) ∝ exp(−Q(x,u)/ε), for `q` of shape [..., actions].

    At ε = 0, the best actions share the probability equally.
    """
    best = q.min(-1, keepdims=True)
    with np.errstate(invalid="ignore", over="ignore"):
        excess = np.where(q == best, 0.0, q - best)  # ∞ − ∞ where every action is forbidden
        weights = np.exp(-excess / epsilon) if epsilon else 1.0 * (excess <= _TIE * np.abs(best))
    return weights / weights.sum(-1, keepdims=True)


def fixed_point(backup: Sweep, start: np.ndarray, gamma: float, tolerance: float, unit: float) -> np.ndarray:
    """Return the V for which backup(V) = V, by value iteration from `start`, at a discount γ below 1.

    Adding a constant k to V adds γk to its backup. So once a sweep changes all states by the same amount, the remaining
    sweeps form a geometric series, which is summed in closed form (MacQueen's bounds). That usually happens long before
    V itself settles.

    Each state's error is at most `tolerance` times its own value, or times `unit` if that is larger.
    """
    later_weight = gamma / (1 - gamma)
    values = checkpoint = start
    for sweep in range(1, _MAX_SWEEPS + 1):
        new = backup(values)
        change, size = new - values, np.maximum(np.abs(new), unit)
        common = change.flat[size.argmin()]  # The smallest value has the least rounding.
        deviation, limit = np.abs(change - common), new + later_weight * common
        is_close = later_weight * deviation <= tolerance * np.maximum(np.abs(limit), unit)
        if np.all(is_close | (deviation <= _ROUNDING * size)):
            return limit
        if np.array_equal(new, checkpoint):  # Only rounding can make a contraction cycle.
            return new
        values = new
        if sweep.bit_count() == 1:
            checkpoint = new
            if sweep >= _FIRST_EXTRAPOLATION:
                # States that cannot reach each other change at different rates. Sum each state's own series, and
                # keep the result if it at least halves the Bellman residual.
                extrapolated = new + later_weight * change
                if (np.abs(backup(extrapolated) - extrapolated) / size).max() < (np.abs(change) / size).max() / 2:
                    values = extrapolated
    raise InputError(f"The values did not converge in {_MAX_SWEEPS:,} sweeps. Lower gamma, or give a horizon.")


def undiscounted_limit(backup: Sweep, states: int, unit: float, largest_cost: float) -> np.ndarray:
    """Return the limit of the values as the horizon grows, at γ = 1. Raise an `InputError` if there is none.

    A state has converged when its change is rounding, compared with its own value or with `unit` if that is larger.

    No sweep changes the values by more than the sweep before it. So if the changes stop shrinking, the values are taken
    to diverge. That test waits until every state has had time to be reached, and until the values have grown far past
    `largest_cost`, since a costly way out of a loop only pays from then on.
    """
    values = checkpoint = np.zeros(states)
    earlier_move = math.inf
    for sweep in range(1, _MAX_SWEEPS + 1):
        new = backup(values)
        moves = np.abs(new - values)
        relative_move = (moves / np.maximum(np.abs(new), unit)).max()
        if relative_move <= _ROUNDING:
            return new
        values, move = new, moves.max()
        if np.array_equal(new, checkpoint):  # The values cycle, by rounding or by real costs.
            if relative_move <= 1e-9:
                return new
            break
        if sweep.bit_count() == 1:
            waited = sweep >= max(_LEAST_SWEEPS, 2 * states) and sweep * move > 10 * largest_cost
            if waited and move > 0.99 * earlier_move:
                break
            checkpoint, earlier_move = new, move

    change = backup(backup(values)) - values
    if change.max() > max(-change.min(), move / 100):
        cause = "From some state, episodes end very late or never; or eta is so large that the risk is infinite."
    elif change.min() < -move / 100:
        cause = "Some loop gains for ever: it has a negative cost, or it earns entropy because epsilon is not 0."
    else:
        cause = "They swing back and forth."
    raise InputError(
        f"Without a discount the values do not converge: after {sweep:,} steps they still move by {move:.3g} a step. "
        f"{cause} Give a horizon, or a gamma below 1."
    )
