"""Estimates from a seed's episodes, and intervals over seeds.

`train`, `robustness` and `plot` import this, so it does without scipy.stats, which is slow to load.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

ALPHA = 0.05
_MAD_TO_DEVIATION = 1.4826
_MAD_EFFICIENCY = 0.4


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


def corrected(risk: Callable[[np.ndarray], np.ndarray], costs: np.ndarray) -> np.ndarray:
    """`risk` of costs [..., episodes], moved by the most that its small-sample bias is likely to be.

    A sampled CVaR or ρ_η is too mild. Its bias shrinks as 1/n, or as 1/√n where the tail ends just at
    a jump in cost. The gap between all episodes and their two halves is then (√2 − 1) times the bias.
    """
    whole = risk(costs)
    if costs.shape[-1] < 2:
        return whole
    first, second = np.array_split(costs, 2, axis=-1)
    halves = (risk(first) + risk(second)) / 2
    return whole + (whole - halves) / (math.sqrt(2) - 1)


def episode_error(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standard error of the mean of terms [..., episodes], and how many episodes carry it.

    That number is (Σd²)²/Σd⁴ for deviations d: a third of the episodes if they are normal, and about
    k if k rare ones stand out.
    """
    count = terms.shape[-1]
    squares = (terms - terms.mean(-1, keepdims=True)) ** 2
    total = squares.sum(-1)
    varies = np.ptp(terms, axis=-1) > 0
    shares = np.divide(squares, total[..., None], out=np.full(terms.shape, 1 / count), where=varies[..., None])
    return np.sqrt(total * varies / (count * max(count - 1, 1))), 1 / (shares**2).sum(-1)


def count_margin(error: float, events: float) -> float:
    """The 95% margin of a figure whose standard `error` comes from a few rare `events`.

    A sample that met fewer than its share also understates its error, so Student's interval misses too often.
    This is the longer side of the exact interval of a Poisson count.
    """
    return float(error * (special.gammaincinv(events + 1, 1 - ALPHA / 2) - events) / math.sqrt(events))


def far_from_the_rest(values: np.ndarray, errors: np.ndarray, negligible: float = 0.0) -> np.ndarray:
    """Which of values [seeds] neither the spread of seeds nor their own standard `errors` explain.

    The spread of seeds is taken to be at least `negligible`.
    """
    count = len(values)
    if count < 3:
        return np.zeros(count, bool)
    median = np.median(values)
    gaps = np.abs(values - median)
    spread = max(_MAD_TO_DEVIATION * np.median(gaps), negligible)
    # Few seeds tell their spread poorly. With this limit, about one normal sample in 100 has a far value.
    limit = max(5.0, special.stdtrit(_MAD_EFFICIENCY * count, 1 - 0.005 / count))
    return (gaps > limit * spread) & (gaps > 5 * errors)
