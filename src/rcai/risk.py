"""Entropic risk, its exponential transform, and Rényi's entropy and divergence.

Everything is a cost, so η > 0 is risk-averse and η < 0 is risk-seeking. Each function is smooth through η = 0, in its
value and in its gradient.

Given a JAX array, a function computes in JAX, and η may be traced. Otherwise it computes in NumPy's float64. So the
learners, the exact solvers and the statistics all share one definition.
"""

import math
from typing import Any

import numpy as np

# Below this |z|, exp(z) − 1 loses digits to cancellation. Nine terms of its series are then exact in float64.
_SERIES_RADIUS = 0.1
_SERIES_TERMS = 9


def _arrays(*values: Any) -> tuple[Any, ...]:
    """Return the array library of `values`, JAX's or NumPy, and then each value as a float array of that library."""
    for value in values:
        library = value.__array_namespace__() if hasattr(value, "__array_namespace__") else np
        if library is not np:
            return library, *(library.asarray(v) * 1.0 for v in values)
    return np, *(np.asarray(v, dtype=np.float64) for v in values)


def _exp_remainder(x: Any, eta: Any, order: int) -> Any:
    """Return exp(ηx) minus the first `order` terms of its series, divided by η^order. `order` is 1 or 2."""
    xp, x, eta = _arrays(x, eta)
    z = eta * x
    small = xp.abs(z) < _SERIES_RADIUS
    # Each branch gets harmless inputs where it is not chosen. Otherwise its NaN would reach the gradient.
    near = xp.where(small, z, 0.0)
    series = 0.0
    for k in reversed(range(_SERIES_TERMS)):
        series = series * near + 1 / math.factorial(k + order)
    head = 1.0 if order == 1 else 1.0 + z
    closed = (xp.exp(z) - head) / xp.where(small, 1.0, eta) ** order
    return xp.where(small, x**order * series, closed)[()]


def exp_transform(value: Any, eta: Any) -> Any:
    """Return the exponential transform T_η(v) = (exp(ηv) − 1)/η of Section 4.2. At η = 0 it is v."""
    return _exp_remainder(value, eta, order=1)


def linex(residual: Any, eta: Any) -> Any:
    """Return the linear-exponential loss of a residual δ, (exp(ηδ) − ηδ − 1)/η². At η = 0 it is δ²/2.

    Its derivative in δ is T_η(δ). So the expected loss of δ = X − q is least at q = ρ_η(X).
    """
    return _exp_remainder(residual, eta, order=2)


def entropic_risk(costs: Any, eta: Any, weights: Any = None, axis: int = -1) -> Any:
    """Return the entropic risk ρ_η(X) = (1/η) log E[exp(ηX)] of a random cost X. At η = 0 it is the mean.

    The result is finite even where exp(ηX) would overflow.

    Args:
        costs: The outcomes of X.
        eta: The risk sensitivity η, a scalar.
        weights: The outcomes' probabilities, which are equal by default. They broadcast against `costs`, and are
            normalised to sum to 1.
        axis: The axis of `costs` along which the outcomes lie.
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

    # Elsewhere use log-sum-exp, shifted by the outcome that η weighs most. A shift by the mean would lose all
    # digits to one huge cost, even one that η ignores.
    sign = xp.where(eta < 0, -1.0, 1.0)
    top = sign * xp.where(possible, sign * costs, -xp.inf).max(axis, keepdims=True)
    exponents = eta * (xp.where(possible, costs, top) - top)
    far = xp.log((weights * xp.exp(exponents)).sum(axis, keepdims=True)) / xp.where(small, 1.0, eta)
    return xp.squeeze(xp.where(small, mean + near, top + far), axis)[()]


def renyi_entropy(p: Any, alpha: Any, axis: int = -1) -> Any:
    """Return the Rényi entropy H_α(p) = log(Σ p^α) / (α(1 − α)) of the distributions along `axis`.

    This is the paper's normalisation, which is the usual Rényi entropy divided by α. The order α must not be 0. At α =
    1 the result is Shannon's entropy.
    """
    xp, p, alpha = _arrays(p, alpha)
    surprise = -xp.log(xp.where(p > 0, p, 1.0))
    return entropic_risk(surprise, 1 - alpha, p, axis) / alpha


def renyi_divergence(p: Any, q: Any, alpha: Any, axis: int = -1) -> Any:
    """Return the Rényi divergence D_α(p‖q) = log(Σ p^α q^(1−α)) / (α − 1) of the distributions along `axis`.

    The order α must be above 0. At α = 1 the result is the Kullback–Leibler divergence. Theorem 2 shows that minimising
    this divergence from the posterior is risk-sensitive control.
    """
    xp, p, q, alpha = _arrays(p, q, alpha)
    shared = (p > 0) & (q > 0)
    disjoint = ~shared.any(axis)
    log_ratio = xp.log(xp.where(shared, p, 1.0)) - xp.log(xp.where(shared, q, 1.0))
    weights = xp.where(xp.expand_dims(disjoint, axis), 1.0, xp.where(shared, p, 0.0))
    on_shared = entropic_risk(log_ratio, alpha - 1, weights, axis)

    # Where p > 0 and q = 0, a term of the sum is 0 if α < 1, and infinite otherwise.
    escaped = xp.where(shared, 0.0, p).sum(axis)
    infinite = disjoint | ((escaped > 0) & (alpha >= 1))
    correction = xp.log1p(-xp.where(infinite, 0.0, escaped)) / xp.where(alpha < 1, alpha - 1, 1.0)
    return xp.where(infinite, xp.inf, on_shared + correction)[()]
