"""The parts of the soft Bellman equation that do not depend on the dynamics (Theorems 3 and 6)."""

import math
from collections.abc import Callable

import numpy as np

from rcai.errors import InputError

_MAX_SWEEPS = 200_000
_PATIENCE = 2048
"""Undiscounted values may grow steadily for this many sweeps, and still come to rest."""
_FIRST_LEAP = 64
_ROUNDING = 1e-14
"""A value that moves by this share of its size has come to rest."""
_TIE = 1e-13
"""Values of Q that agree to this share of their size are equal but for rounding."""

Sweep = Callable[[np.ndarray], np.ndarray]
"""V ↦ the right side of the Bellman equation."""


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


def fixed_point(backup: Sweep, start: np.ndarray, gamma: float, tolerance: float, unit: float) -> np.ndarray:
    """The V with backup(V) = V. Each state is held to `tolerance` of its own size, or of `unit` if that is larger.

    A constant k added to V adds γk to its backup. So once all states change alike, the sweeps to come are
    a geometric series (MacQueen). That is usually long before V itself settles.
    """
    ahead = gamma / (1 - gamma)
    values = remembered = start
    for sweep in range(1, _MAX_SWEEPS + 1):
        new = backup(values)
        change, size = new - values, np.maximum(np.abs(new), unit)
        common = change.flat[size.argmin()]  # the smallest value has the least rounding
        uneven, limit = np.abs(change - common), new + ahead * common
        is_close = ahead * uneven <= tolerance * np.maximum(np.abs(limit), unit)
        if np.all(is_close | (uneven <= _ROUNDING * size)):
            return limit
        if np.array_equal(new, remembered):  # only rounding can make a contraction go round in a circle
            return new
        values = new
        if sweep.bit_count() == 1:
            remembered = new
            if sweep >= _FIRST_LEAP:
                # States that never meet change at rates of their own. Sum each one's series, if that comes nearer.
                leap = new + ahead * change
                if (np.abs(backup(leap) - leap) / size).max() < (np.abs(change) / size).max() / 2:
                    values = leap
    raise InputError(f"No convergence in {_MAX_SWEEPS:,} sweeps. Lower gamma, or give a horizon.")


def undiscounted_limit(backup: Sweep, states: int, unit: float, largest_cost: float) -> np.ndarray:
    """The limit of the values as the horizon grows, at γ = 1. Each state is judged by its own size, or by `unit`.

    No sweep moves the values further than the one before. If the moves stop shrinking, once every state
    has been reached and the dearest way out has become worth its cost, there is taken to be no limit.
    """
    values = remembered = np.zeros(states)
    earlier_move = math.inf
    for sweep in range(1, _MAX_SWEEPS + 1):
        new = backup(values)
        moves = np.abs(new - values)
        relative_move = (moves / np.maximum(np.abs(new), unit)).max()
        if relative_move <= _ROUNDING:
            return new
        values, move = new, moves.max()
        if np.array_equal(new, remembered):  # a circle, of rounding errors or of real costs
            if relative_move <= 1e-9:
                return new
            break
        if sweep.bit_count() == 1:
            waited = sweep >= max(_PATIENCE, 2 * states) and sweep * move > 10 * largest_cost
            if waited and move > 0.99 * earlier_move:
                break
            remembered, earlier_move = new, move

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
