"""The parts of the soft Bellman equation that do not depend on the dynamics (Theorems 3 and 6)."""

import math
from collections.abc import Callable

import numpy as np

from rcai.errors import InputError

_MAX_SWEEPS = 200_000
_PATIENCE = 2048
"""Undiscounted values may grow steadily for this many sweeps, and still come to rest."""
_TIE = 1e-10
"""Values of Q that agree to this share of their size are equal but for rounding."""


def sharpness(eta: float, epsilon: float, regularizer: str) -> float:
    """κ in V = −(1/κ) log Σ exp(−κQ): 1/ε under log-probability, and 1/ε − η under Rényi entropy."""
    if epsilon == 0:
        return math.inf
    return 1 / epsilon - (eta if regularizer == "renyi" else 0.0)


def soft_minimum(q: np.ndarray, kappa: float) -> np.ndarray:
    """−(1/κ) log Σ_u exp(−κ Q(x,u)) over the actions of finite Q, and their minimum at κ = ∞.

    `q` is [..., A]. The result is infinite where no action has a finite Q.
    """
    if kappa == math.inf:
        return q.min(-1)
    best = q.min(-1) if kappa > 0 else np.where(q == np.inf, -np.inf, q).max(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.exp(kappa * (best[..., None] - q))
        soft = best - np.log(terms.sum(-1, where=q != np.inf)) / kappa
    return np.where(np.isinf(best), np.inf, soft)


def gibbs(q: np.ndarray, epsilon: float) -> np.ndarray:
    """π(u|x) ∝ exp(−Q(x,u)/ε), for `q` [..., A]. At ε = 0 the best actions share the probability equally."""
    best = q.min(-1, keepdims=True)
    with np.errstate(invalid="ignore", over="ignore"):
        excess = np.where(q == best, 0.0, q - best)  # ∞ − ∞ where every action is forbidden
        weights = np.exp(-excess / epsilon) if epsilon else 1.0 * (excess <= _TIE * np.abs(best))
    return weights / weights.sum(-1, keepdims=True)


def fixed_point(
    backup: Callable[[np.ndarray], np.ndarray], start: np.ndarray, gamma: float, tolerance: float
) -> np.ndarray:
    """The V with backup(V) = V, to within `tolerance` relative to its size.

    A backup is monotone, and a constant k added to V adds γk to it. So the least and greatest change
    of a sweep bracket the fixed point (MacQueen's bounds), usually long before V itself settles.
    """
    values, ahead = start, gamma / (1 - gamma)
    for _ in range(_MAX_SWEEPS):
        new = backup(values)
        low, high = (new - values).min(), (new - values).max()
        scale = max(1.0, np.abs(new).max())
        if ahead * (high - low) <= tolerance * scale or high - low <= 1e-14 * scale:
            return new + ahead * (low + high) / 2
        values = new
    raise InputError(f"No convergence in {_MAX_SWEEPS:,} sweeps. Lower gamma, or give a horizon.")


def undiscounted_limit(backup: Callable[[np.ndarray], np.ndarray], states: int, largest_cost: float) -> np.ndarray:
    """The limit of the values as the horizon grows, at γ = 1.

    No sweep moves the values further than the one before. If the moves stop shrinking, once every state
    has been reached and the dearest way out has become worth its cost, there is taken to be no limit.
    """
    values, earlier_move = np.zeros(states), math.inf
    for sweep in range(1, _MAX_SWEEPS + 1):
        new = backup(values)
        move = np.abs(new - values).max()
        if move <= 1e-14 * np.abs(new).max():
            return new
        values = new
        if sweep.bit_count() == 1:
            waited = sweep >= max(_PATIENCE, 2 * states) and sweep * move > 10 * largest_cost
            if waited and move > 0.99 * earlier_move:
                break
            earlier_move = move

    change = backup(backup(values)) - values
    if change.max() > max(-change.min(), move / 100):
        cause = "Some state reaches an end never or very slowly, or eta is so large that the risk is infinite."
    elif change.min() < -move / 100:
        cause = "Some loop gains for ever, by a negative cost, or by its entropy unless epsilon is 0."
    else:
        cause = "They swing back and forth."
    raise InputError(
        f"Without a discount the values do not converge: after {sweep:,} steps they still move by {move:.3g} a step. "
        f"{cause} Give a horizon, or a gamma below 1."
    )
