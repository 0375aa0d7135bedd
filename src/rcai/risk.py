"""Entropic risk, its exponential transform, and Rényi's entropy and divergence.

Everything is a cost: η > 0 is risk-averse and η < 0 risk-seeking. Each function is smooth through
η = 0 in value and gradient. Given a JAX array it computes in JAX, and η may be traced; otherwise it
computes in NumPy's float64. So learners, exact solvers and statistics share one definition.
"""

import math
from typing import Any

import numpy as np

# Below this |z| a closed form cancels, and nine terms of its series are exact in float64.
_SERIES_RADIUS = 0.1
_SERIES_TERMS = 9


def _arrays(*values: Any) -> tuple[Any, ...]:
    """The array library that `values` call for, then each value as an array of it."""
    for value in values:
        library = value.__array_namespace__() if hasattr(value, "__array_namespace__") else np
        if library is not np:
            return library, *(library.asarray(v) * 1.0 for v in values)
    return np, *(np.asarray(v, dtype=np.float64) for v in values)


def _exp_remainder(x: Any, eta: Any, order: int) -> Any:
    """(exp(ηx) minus the first `order` terms of its series) / η^order."""
    xp, x, eta = _arrays(x, eta)
    z = eta * x
    small = xp.abs(z) < _SERIES_RADIUS
    # Each branch gets harmless inputs where it is not chosen, or its NaN would reach the gradient.
    near = xp.where(small, z, 0.0)
    series = 0.0
    for k in reversed(range(_SERIES_TERMS)):
        series = series * near + 1 / math.factorial(k + order)
    head = 1.0 if order == 1 else 1.0 + z
    closed = (xp.exp(z) - head) / xp.where(small, 1.0, eta) ** order
    return xp.where(small, x**order * series, closed)[()]


def exp_transform(value: Any, eta: Any) -> Any:
    """T_η(v) = (exp(ηv) − 1)/η, and v at η = 0 (Section 4.2)."""
    return _exp_remainder(value, eta, order=1)


def linex(residual: Any, eta: Any) -> Any:
    """(exp(ηδ) − ηδ − 1)/η², and δ²/2 at η = 0. Its derivative in δ is T_η(δ)."""
    return _exp_remainder(residual, eta, order=2)


def entropic_risk(costs: Any, eta: Any, weights: Any = None, axis: int = -1) -> Any:
    """ρ_η(X) = (1/η) log E[exp(ηX)] along `axis`, and the mean at η = 0.

    `eta` is a scalar. `weights` are the outcomes' probabilities (equal by default); they broadcast
    against `costs` and are normalised. The result is finite where exp(ηX) would overflow.
    """
    xp, costs, eta, weights = _arrays(costs, eta, 1.0 if weights is None else weights)
    costs, weights = xp.broadcast_arrays(costs, weights)
    possible = weights > 0
    weights = weights / weights.sum(axis, keepdims=True)
    mean = (weights * xp.where(possible, costs, 0.0)).sum(axis, keepdims=True)
    centred = xp.where(possible, costs, mean) - mean
    small = xp.abs(eta * centred).max(axis, keepdims=True) < _SERIES_RADIUS

    # Near η = 0, E[exp(z)] = 1 + y with y = η² E[linex], and log(1 + y)/y has a series.
    spread = (weights * linex(xp.where(small, centred, 0.0), eta)).sum(axis, keepdims=True)
    y = eta**2 * spread
    near = eta * spread * sum((-y) ** k / (k + 1) for k in range(7))

    # Elsewhere measure from the outcome that η weighs most. A huge cost that η ignores would swamp the mean.
    sign = xp.where(eta < 0, -1.0, 1.0)
    top = sign * xp.where(possible, sign * costs, -xp.inf).max(axis, keepdims=True)
    exponents = eta * (xp.where(possible, costs, top) - top)
    far = xp.log((weights * xp.exp(exponents)).sum(axis, keepdims=True)) / xp.where(small, 1.0, eta)
    return xp.squeeze(xp.where(small, mean + near, top + far), axis)[()]


def renyi_entropy(p: Any, alpha: Any, axis: int = -1) -> Any:
    """H_α(p) = log(Σ p^α) / (α(1 − α)) for α ≠ 0, and Shannon's entropy at α = 1.

    This is the paper's normalisation: the usual Rényi entropy divided by α.
    """
    xp, p, alpha = _arrays(p, alpha)
    surprise = -xp.log(xp.where(p > 0, p, 1.0))
    return entropic_risk(surprise, 1 - alpha, p, axis) / alpha


def renyi_divergence(p: Any, q: Any, alpha: Any, axis: int = -1) -> Any:
    """D_α(p‖q) = log(Σ p^α q^(1−α)) / (α − 1) for α > 0, and Kullback–Leibler's at α = 1."""
    xp, p, q, alpha = _arrays(p, q, alpha)
    shared = (p > 0) & (q > 0)
    disjoint = ~shared.any(axis)
    log_ratio = xp.log(xp.where(shared, p, 1.0)) - xp.log(xp.where(shared, q, 1.0))
    weights = xp.where(xp.expand_dims(disjoint, axis), 1.0, xp.where(shared, p, 0.0))
    on_shared = entropic_risk(log_ratio, alpha - 1, weights, axis)

    # Mass of p that q rules out drops from the sum below α = 1, and makes it infinite from there on.
    escaped = xp.where(shared, 0.0, p).sum(axis)
    infinite = disjoint | ((escaped > 0) & (alpha >= 1))
    correction = xp.log1p(-xp.where(infinite, 0.0, escaped)) / xp.where(alpha < 1, alpha - 1, 1.0)
    return xp.where(infinite, xp.inf, on_shared + correction)[()]
