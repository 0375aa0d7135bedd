"""Estimates, intervals and comparisons. The unit of each is the training seed."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05
POWER = 0.8
_EXACT_PAIRS = 2500
_WORST = np.float32(1e37)  # stands for a diverged seed; unlike infinity, it ties with itself


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis and the half-width of its 95% Student interval, ignoring NaN."""
    present = np.isfinite(values)
    count = present.sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.where(present, values, 0).sum(0) / count
        variance = np.where(present, (values - mean) ** 2, 0).sum(0) / (count - 1)
        return mean, special.stdtrit(count - 1, 1 - ALPHA / 2) * np.sqrt(variance / count)


def interquartile_mean(values: np.ndarray) -> tuple[float, float]:
    """The mean without the lowest and highest quarter, and the half-width of Yuen's 95% interval."""
    ordered = np.sort(values[np.isfinite(values)])
    count = len(ordered)
    middle = ordered[count // 4 : count - count // 4]
    if len(middle) < 2:
        return float(middle[0]) if count else math.nan, math.nan
    winsorised = np.clip(ordered, middle[0], middle[-1])
    error = math.sqrt(count * winsorised.var() / (len(middle) * (len(middle) - 1)))
    return float(middle.mean()), float(special.stdtrit(len(middle) - 1, 1 - ALPHA / 2) * error)


def cvar(costs: np.ndarray, tail: float) -> np.ndarray:
    """The mean of the worst share `tail` along the last axis; the episode at the edge counts in part."""
    size = tail * costs.shape[-1]
    weights = np.clip(size - np.arange(math.ceil(size)), 0, 1)
    return np.sort(costs, axis=-1)[..., ::-1][..., : len(weights)] @ weights / size


def effective_episodes(costs: np.ndarray, eta: float) -> np.ndarray:
    """How many episodes carry an estimate of ρ_η: (Σw)²/Σw² for w = exp(η · cost)."""
    return 1 / (special.softmax(eta * costs, axis=-1) ** 2).sum(-1)


class Comparison(NamedTuple):
    verdict: str
    """"better", "worse", "not resolved" or "too few seeds"."""
    difference: float
    """The median over pairs of seeds of candidate − baseline (Hodges–Lehmann)."""
    low: float
    high: float
    seeds_needed: float
    """About how many seeds on each side would give a verdict; NaN if there is one."""


def compare(candidate: np.ndarray, baseline: np.ndarray, alpha: float, exact_baseline: bool = False) -> Comparison:
    """Mann–Whitney's test of per-seed costs, and the interval that inverts it. NaN ranks worst.

    On equal populations of any shape it finds a difference with probability at most `alpha`.
    Against an exact baseline, which is one number without seed noise, it is the sign test.
    """
    x, y = (np.where(np.isfinite(v), v, _WORST).astype(np.float32) for v in (candidate, baseline))
    pairs = np.subtract.outer(x, y).ravel()
    losing = (np.count_nonzero(pairs > 0) + np.count_nonzero(pairs == 0) / 2) / pairs.size
    cut = _cut(len(x), 0 if exact_baseline else len(y), alpha)
    ranks = [max(cut - 1, 0), (pairs.size - 1) // 2, pairs.size // 2, pairs.size - max(cut, 1)]
    pairs.partition(ranks)
    low, below, above, high = (math.copysign(math.inf, d) if abs(d) > _WORST / 2 else d for d in pairs[ranks].tolist())
    difference = (below + above) / 2

    fewest = next(n for n in range(2, 100) if _cut(n, 0 if exact_baseline else n, alpha))
    if cut == 0:
        return Comparison("too few seeds", difference, math.nan, math.nan, fewest)
    if high < 0 or low > 0:
        return Comparison("better" if high < 0 else "worse", difference, low, high, math.nan)
    # Noether's sample size, if the share of pairs that the candidate loses stays as observed
    z = special.ndtri(1 - alpha / 2) + special.ndtri(POWER)
    needed = math.inf if losing == 0.5 else math.ceil(z**2 / ((4 if exact_baseline else 6) * (losing - 0.5) ** 2))
    return Comparison("not resolved", difference, low, high, max(needed, min(len(x), len(y)) + 1))


@cache
def _cut(n: int, m: int, alpha: float) -> int:
    """The greatest k with P(U < k) ≤ α/2, where U counts the pairs that one side loses; m = 0: the sign test."""
    if m == 0:
        return int(np.count_nonzero(special.bdtr(np.arange(n), n, 0.5) <= alpha / 2))
    if n * m > _EXACT_PAIRS:
        return max(0, int(n * m / 2 + 0.5 + special.ndtri(alpha / 2) * math.sqrt(n * m * (n + m + 1) / 12)))
    # The number of orderings with each U is a coefficient of Π (1 − q^(m+i))/(1 − q^i).
    counts = [1] + [0] * (n * m)
    for i in range(1, min(n, m) + 1):
        for u in range(n * m, max(n, m) + i - 1, -1):
            counts[u] -= counts[u - max(n, m) - i]
        for u in range(i, n * m + 1):
            counts[u] += counts[u - i]
    return int(np.count_nonzero(np.cumsum(np.array(counts, float)) <= alpha / 2 * math.comb(n + m, n)))
