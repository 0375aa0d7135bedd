"""Estimates from a seed's episodes, and intervals over seeds.

`train`, `robustness` and `plot` import this, so it does without scipy.stats, which is slow to load.
"""

import math
from collections.abc import Callable

import numpy as np

from rcai.deferred import special

ALPHA = 0.05
FEW_RARE = 20
"""Where rare episodes decide an estimate, this many of them must have been met."""
RARE_MARGIN = 10
"""A gap of this many standard errors stands, even if a few rare episodes make up that error."""
_RARE_SHARE = 0.05
_MAD_TO_DEVIATION = 1.4826
_MAD_EFFICIENCY = 0.4
_LOG_ETA_RANGE = 20.0
_BISECTIONS = 20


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


def cvar_terms(costs: np.ndarray, tail: float) -> np.ndarray:
    """(X − VaR)₊/α for each episode. The CVaR is the VaR plus their mean (Rockafellar and Uryasev)."""
    return np.maximum(costs - value_at_risk(costs, tail)[..., None], 0) / tail


def value_at_risk(costs: np.ndarray, tail: float) -> np.ndarray:
    """The least cost that at most the share `tail` of episodes pass, along the last axis."""
    count = costs.shape[-1]
    rank = max(0, count - 1 - math.floor(round(tail * count, 9)))
    return np.partition(costs, rank, axis=-1)[..., rank].copy()


def around_the_edge(costs: np.ndarray, tail: float, independent: int) -> tuple[np.ndarray, np.ndarray]:
    """How the costs rise within two standard errors of the tail's edge: their slope against the share, and any jump.

    Where one step makes up most of the rise, the true VaR may lie on its other side, and more seeds do not show that.
    """
    count = costs.shape[-1]
    reach = max(2 * math.sqrt(tail * (1 - tail) / independent), 1 / count)
    first = max(0, math.floor((1 - tail - reach) * count) - 1)
    near = np.sort(costs, axis=-1)[..., first : math.ceil((1 - tail + reach) * count)]
    rise = np.ptp(near, axis=-1)
    step = np.diff(near, axis=-1).max(-1, initial=0)
    return rise * count / max(near.shape[-1] - 1, 1), np.where(step > rise / 2, step, 0.0)


def evar(costs: np.ndarray, tail: float) -> np.ndarray:
    """The entropic value at risk along the last axis: the least ρ_η − log(tail)/η over η > 0."""
    eta = evar_eta(costs, tail)
    worst = costs.max(-1, keepdims=True)
    log_mean = np.log1p(np.expm1(eta * (costs - worst)).mean(-1, keepdims=True))
    return (worst + np.minimum((log_mean - math.log(tail)) / eta, 0))[..., 0]


def evar_eta(costs: np.ndarray, tail: float) -> np.ndarray:
    """The η [..., 1] of that least value. There the tilted weights are −log(tail) from equal ones, in KL divergence."""
    span = np.ptp(costs, axis=-1, keepdims=True)
    span = np.where(span > 0, span, 1.0)
    below = (costs - costs.max(-1, keepdims=True)) / span
    log_eta, stride = np.zeros_like(span), _LOG_ETA_RANGE
    for _ in range(_BISECTIONS):
        exponents = np.exp(log_eta) * below
        weights = np.exp(np.maximum(exponents, -700))
        mean = weights.mean(-1, keepdims=True)
        divergence = (weights * exponents).mean(-1, keepdims=True) / mean - np.log(mean)
        stride /= 2
        log_eta += np.where(divergence < -math.log(tail), stride, -stride)
    return np.exp(log_eta) / span


def tilted(costs: np.ndarray, eta: float | np.ndarray) -> np.ndarray:
    """The weight of each episode in ρ_η, which is in proportion to exp(η · cost)."""
    return special.softmax(eta * (costs - costs.max(-1, keepdims=True)), axis=-1)


def effective_episodes(costs: np.ndarray, eta: float) -> np.ndarray:
    """How many episodes carry an estimate of ρ_η: (Σw)²/Σw² for w = exp(η · cost)."""
    return 1 / (tilted(costs, eta) ** 2).sum(-1)


def corrected(risk: Callable[[np.ndarray], np.ndarray], costs: np.ndarray, rate: float = 0.5) -> np.ndarray:
    """`risk` of costs [..., episodes], moved by the most that its small-sample bias is likely to be.

    A sampled CVaR or ρ_η is too mild. Its bias shrinks as 1/n, or as 1/√n where the tail ends just at
    a jump in cost. The gap between all episodes and their two halves is then (√2 − 1) times the bias.
    For another `rate`, the bias shrinks as n to the power of −`rate`.
    """
    whole = risk(costs)
    if costs.shape[-1] < 2:
        return whole
    first, second = np.array_split(costs, 2, axis=-1)
    halves = (risk(first) + risk(second)) / 2
    return whole + (whole - halves) / (2**rate - 1)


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


def rare_below(averaged: float) -> float:
    """An estimate that averages so many episodes is decided by rare ones, if fewer than this carry its error."""
    return min(FEW_RARE, _RARE_SHARE * averaged)


def count_margin(error: float, events: float, level: float = ALPHA) -> float:
    """The margin, at confidence 1 − `level`, of an estimate whose standard `error` comes from a few rare `events`.

    A sample that met fewer than its share also understates its error, so Student's interval misses too often.
    This is the longer side of the exact interval of a Poisson count.
    """
    return float(error * (special.gammainccinv(events + 1, level / 2) - events) / math.sqrt(events))


def scenario_margin(effects: np.ndarray, scenarios: int, level: float = ALPHA) -> float:
    """The margin for the luck of which scenarios the data holds. `effects` says how far each one moves the estimate.

    A few bad scenarios often carry that luck, so it is taken as that of a count.
    """
    if scenarios < 2:
        return math.nan
    squares = effects**2
    if not squares.any():
        return 0.0
    error = math.sqrt(squares.sum() * scenarios / (scenarios - 1))
    carriers = 1 / ((squares / squares.sum()) ** 2).sum()
    return max(count_margin(error, carriers, level), -error * float(special.stdtrit(scenarios - 1, level / 2)))


def chance_bound(events: float, trials: float, level: float) -> float:
    """Clopper and Pearson's upper bound on a chance. It is too low with a probability of at most `level`."""
    return float(special.betainccinv(events + 1, trials - events, level)) if events < trials else 1.0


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
