"""Estimates from a seed's episodes, and intervals over seeds.

`train`, `robustness` and `plot` import this, so it does without scipy.stats, which is slow to load.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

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
_ROUNDING = 1e-10

Weights = np.ndarray | None
"""How much each episode counts. They are above 0, and only their ratios matter. None stands for equal weights."""


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis and the half-width of its 95% Student interval, ignoring NaN."""
    present = np.isfinite(values)
    count = present.sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = np.where(present, values, 0).sum(0) / count
        variance = np.where(present, (values - centre) ** 2, 0).sum(0) / (count - 1)
        return centre, special.stdtrit(count - 1, 1 - ALPHA / 2) * np.sqrt(variance / count)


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


def mean(values: np.ndarray, weights: Weights = None) -> np.ndarray:
    """The mean along the last axis."""
    return np.average(values, -1, None if weights is None else np.broadcast_to(weights, values.shape))


def _worst_first(costs: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """The costs in falling order, and for each the share of episodes that come before it."""
    if weights is None:
        return np.sort(costs, -1)[..., ::-1], np.arange(costs.shape[-1]) / costs.shape[-1]
    order = np.argsort(-costs, -1)
    weights = np.take_along_axis(np.broadcast_to(weights, costs.shape), order, -1)
    totals = weights.cumsum(-1)
    return np.take_along_axis(costs, order, -1), (totals - weights) / totals[..., -1:]


def cvar(costs: np.ndarray, tail: float, weights: Weights = None) -> np.ndarray:
    """The mean of the worst share `tail` along the last axis; the episode at the edge counts in part."""
    ordered, before = _worst_first(costs, weights)
    return (ordered * np.diff(np.minimum(before, tail), append=tail)).sum(-1) / tail


def cvar_terms(costs: np.ndarray, tail: float, weights: Weights = None) -> np.ndarray:
    """(X − VaR)₊/α for each episode. The CVaR is the VaR plus their mean (Rockafellar and Uryasev)."""
    return np.maximum(costs - value_at_risk(costs, tail, weights)[..., None], 0) / tail


def value_at_risk(costs: np.ndarray, tail: float, weights: Weights = None) -> np.ndarray:
    """The least cost that at most the share `tail` of episodes pass, along the last axis."""
    ordered, before = _worst_first(costs, weights)
    return np.where(before <= tail + _ROUNDING, ordered, np.inf).min(-1)


def around_the_edge(
    costs: np.ndarray, tail: float, independent: int, weights: Weights = None
) -> tuple[np.ndarray, np.ndarray]:
    """How the costs rise within two standard errors of the tail's edge: their slope against the share, and any jump.

    Where one step makes up most of the rise, the true VaR may lie on its other side, and more seeds do not show that.
    """
    reach = max(2 * math.sqrt(tail * (1 - tail) / independent), 1 / costs.shape[-1])
    first, last = max(tail - reach, 0), min(tail + reach, 1)
    low, high = (value_at_risk(costs, share, weights)[..., None] for share in (last, first))
    near = np.sort(np.clip(costs, low, high), -1)
    rise = np.ptp(near, axis=-1)
    step = np.diff(near, axis=-1).max(-1, initial=0)
    return rise / (last - first), np.where(step > rise / 2, step, 0.0)


def evar(costs: np.ndarray, tail: float, weights: Weights = None) -> np.ndarray:
    """The entropic value at risk along the last axis: the least ρ_η − log(tail)/η over η > 0."""
    eta = evar_eta(costs, tail, weights)[..., 0]
    worst = costs.max(-1)
    log_mean = np.log1p(mean(np.expm1(eta[..., None] * (costs - worst[..., None])), weights))
    return worst + np.minimum((log_mean - math.log(tail)) / eta, 0)


def evar_eta(costs: np.ndarray, tail: float, weights: Weights = None) -> np.ndarray:
    """The η [..., 1] of that least value. There the tilt moves the weights by −log(tail), in KL divergence."""
    span = np.ptp(costs, axis=-1, keepdims=True)
    span = np.where(span > 0, span, 1.0)
    below = (costs - costs.max(-1, keepdims=True)) / span
    log_eta, stride = np.zeros_like(span), _LOG_ETA_RANGE
    for _ in range(_BISECTIONS):
        exponents = np.exp(log_eta) * below
        tilts = np.exp(np.maximum(exponents, -700))
        total = mean(tilts, weights)
        divergence = mean(tilts * exponents, weights) / total - np.log(total)
        stride /= 2
        log_eta += np.where(divergence < -math.log(tail), stride, -stride)[..., None]
    return np.exp(log_eta) / span


def tilted(costs: np.ndarray, eta: float | np.ndarray, weights: Weights = None) -> np.ndarray:
    """exp(η · cost) over its mean. It says how much more an episode counts in ρ_η than in the mean cost."""
    exponents = eta * (costs - costs.max(-1, keepdims=True))
    tilts = np.exp(exponents - exponents.max(-1, keepdims=True))
    return tilts / mean(tilts, weights)[..., None]


def effective_episodes(costs: np.ndarray, eta: float, weights: Weights = None) -> np.ndarray:
    """How many episodes carry an estimate of ρ_η: (Σw)²/Σw², where w is exp(η · cost) times the episode's weight."""
    counts = tilted(costs, eta, weights) * (1 if weights is None else weights)
    return counts.sum(-1) ** 2 / (counts**2).sum(-1)


def corrected(
    risk: Callable[..., np.ndarray], costs: np.ndarray, rate: float = 0.5, weights: Weights = None
) -> np.ndarray:
    """`risk(costs, weights=weights)` of costs [..., episodes], moved by the most that its bias is likely to be.

    A sampled CVaR or ρ_η is too mild. Its bias shrinks as 1/n, or as 1/√n where the tail ends just at
    a jump in cost. The gap between all episodes and their two halves is then (√2 − 1) times the bias.
    For another `rate`, the bias shrinks as n to the power of −`rate`.
    """

    def of(part: slice) -> np.ndarray:
        return risk(costs[..., part], weights=None if weights is None else weights[..., part])

    whole = of(slice(None))
    if costs.shape[-1] < 2:
        return whole
    middle = (costs.shape[-1] + 1) // 2
    halves = (of(slice(middle)) + of(slice(middle, None))) / 2
    return whole + (whole - halves) / (2**rate - 1)


def episode_effects(terms: np.ndarray, weights: Weights = None) -> np.ndarray:
    """How far each episode moves the mean of terms [..., episodes]. The effects sum to 0."""
    terms = terms - terms[..., :1]  # equal terms then have no effect at all, however their mean is rounded
    shares = 1 / terms.shape[-1] if weights is None else weights / weights.sum(-1, keepdims=True)
    return shares * (terms - mean(terms, weights)[..., None])


def episode_error(terms: np.ndarray, weights: Weights = None) -> tuple[np.ndarray, np.ndarray]:
    """The standard error of the mean of terms [..., episodes], and how many episodes carry it."""
    count = terms.shape[-1]
    effects = episode_effects(terms, weights)
    return np.sqrt((effects**2).sum(-1) * count / max(count - 1, 1)), carriers_of(effects)


def carriers_of(effects: np.ndarray) -> np.ndarray:
    """(Σe²)²/Σe⁴ along the last axis: a third of the effects if they are normal, and about k if k stand out."""
    total = (effects**2).sum(-1, keepdims=True)
    shares = np.divide(effects**2, total, out=np.full(effects.shape, 1 / effects.shape[-1]), where=total > 0)
    return 1 / (shares**2).sum(-1)


def rare_below(averaged: float) -> float:
    """An estimate that averages so many episodes is decided by rare ones, if fewer than this carry its error."""
    return min(FEW_RARE, _RARE_SHARE * averaged)


def count_margin(error: float, events: float, level: float = ALPHA) -> float:
    """The margin, at confidence 1 − `level`, of an estimate whose standard `error` comes from a few rare `events`.

    A sample that met fewer than its share also understates its error, so Student's interval misses too often.
    This is the longer side of the exact interval of a Poisson count.
    """
    return float(error * (special.gammainccinv(events + 1, level / 2) - events) / math.sqrt(events))


class Luck(NamedTuple):
    """The luck of which scenarios the data holds, or of which episodes were drawn."""

    error: float
    carriers: float
    units: int

    @classmethod
    def of(cls, effects: np.ndarray, units: int) -> "Luck":
        """The luck of so many independent `units`, whose `effects` say how far each moves the estimate."""
        error = math.sqrt((effects**2).sum() * units / (units - 1)) if units > 1 else math.nan
        return cls(error, float(carriers_of(effects)), units)

    def students_margin(self, level: float) -> float:
        return -self.error * float(special.stdtrit(self.units - 1, level / 2))

    def margin(self, level: float = ALPHA) -> float:
        """Student's margin, or that of a count if it is wider, since a few bad units often carry the luck."""
        return max(count_margin(self.error, self.carriers, level), self.students_margin(level))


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
