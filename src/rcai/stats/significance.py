"""Tests of whether two sets of seeds differ, and Holm's correction. docs/statistics.md gives the reasons.

A sample is a Series of costs whose index is the seed; NaN marks a seed that diverged. Seeds that
both samples have met the same episodes, so they form pairs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

MIN_SEEDS = 4
"""With fewer, seeds that fall into two clusters make Student's test wrong too often."""
POWER = 0.8
_MAX_PERMUTATIONS = 2**14
_MAX_ORDER_STATISTICS = 1000
_ROUNDING = 1e-6
_LEAST_P = 1e-12
_WORST = 1e300  # stands for a diverged seed; unlike infinity, it ties with itself

Interval = Callable[[float], tuple[float, float]]
"""From the chance of missing, such as 0.05, to the ends of an interval."""
Margin = Callable[[float], float]
"""From the chance of missing to the distance of one end."""


class Significance(NamedTuple):
    """The outcome of one test of a candidate against a baseline."""

    test: str
    difference: float
    """Candidate − baseline: of the means under a t test, and Hodges and Lehmann's median under a rank test."""
    p_value: float
    lower: bool
    """Whether the evidence is for the candidate's costs being lower."""
    interval: Interval
    fewest_seeds: Callable[[float], int] = lambda level: MIN_SEEDS
    """From a level to the seeds a side without which no data could reach it."""


def compare(candidate: pd.Series, baseline: pd.Series) -> Significance:
    """The test that suits these samples: of means if it can be had, and else of ranks."""
    x, y = candidate.dropna(), baseline.dropna()
    means = _t_test(x, y)
    if means is not None and len(x) == len(candidate) and len(y) == len(baseline):
        return means

    ranks = _rank_test(candidate.fillna(_WORST), baseline.fillna(_WORST))
    winner, loser = (candidate, baseline) if ranks.lower else (baseline, candidate)
    if means is None or winner.isna().mean() < loser.isna().mean():
        return ranks
    # This win rests on the survivors alone. Ranks can mistake skew for a difference, so their means must agree.
    return ranks._replace(p_value=max(ranks.p_value, means.p_value) if means.lower == ranks.lower else 1.0)


def both(first: Significance, second: Significance) -> Significance:
    """`first`, weakened to what `second` also supports."""

    def interval(level: float) -> tuple[float, float]:
        lows, highs = zip(first.interval(level), second.interval(level), strict=True)
        return min(lows), max(highs)

    p_value = max(first.p_value, second.p_value) if first.lower == second.lower else 1.0
    return first._replace(p_value=p_value, interval=interval)


def no_margin(level: float) -> float:
    """The margin of what has no luck in it."""
    return 0.0


def widened(outcome: Significance, below: Margin, above: Margin, bias: float) -> Significance:
    """`outcome`, allowing for what the seeds cannot show: the scenarios' luck on either side, and a `bias`."""
    centre = outcome.difference
    if not math.isfinite(centre):
        return outcome

    def interval(level: float) -> tuple[float, float]:
        low, high = outcome.interval(level)
        down, up = math.hypot(centre - low, below(level)), math.hypot(high - centre, above(level))
        return centre - down - bias, centre + up + bias

    p_value = p_value_of(interval, outcome.lower, outcome.p_value)
    return outcome._replace(p_value=p_value, interval=interval)


def p_value_of(interval: Interval, lower: bool, least: float = 0.0) -> float:
    """The level at which the interval reaches 0, from below if `lower`. It is never taken to be under `least`."""

    def clearance(log_level: float) -> float:
        low, high = interval(math.exp(log_level))
        return max(-high if lower else low, -_WORST)

    start = math.log(max(least, _LEAST_P))
    if not clearance(0.0) > 0:
        return 1.0
    return math.exp(start if clearance(start) > 0 else optimize.bisect(clearance, start, 0.0, xtol=1e-6))


def holm(p_values: np.ndarray, alpha: float) -> np.ndarray:
    """The level that each test must reach, so that any false rejection has a chance of at most `alpha`.

    The i-th smallest of m is held to α/(m − i), counting from 0. The first that fails sets the level
    of all that follow, and so they fail too.
    """
    order = np.argsort(p_values, kind="stable")
    steps = alpha / np.arange(len(order), 0, -1)
    failed = np.flatnonzero(p_values[order] > steps)
    if len(failed):
        steps[failed[0] :] = steps[failed[0]]
    levels = np.empty(len(order))
    levels[order] = steps
    return levels


def seeds_needed(p_value: float, seeds: int, level: float) -> float:
    """About how many seeds a side would reach `level` four times in five, if the observed effect is real."""
    observed = stats.norm.isf(p_value / 2)
    if observed <= 0:
        return math.inf
    wanted = stats.norm.isf(level / 2) + stats.norm.ppf(POWER)
    return max(seeds + 1, math.ceil(seeds * (wanted / observed) ** 2))


def unseen_share(seeds: int, alpha: float) -> float:
    """The largest share of bad seeds that would leave none among `seeds` with a chance of `alpha`."""
    return float(1 - alpha ** (1 / seeds))


def _t_test(x: pd.Series, y: pd.Series) -> Significance | None:
    """Welch and Satterthwaite's test of the means. It is None where the samples have no variance to go by.

    The difference is a sum over the shared seeds, plus a sum over each side's other seeds. With only shared seeds this
    is the paired t test, and with none it is Welch's.
    """
    shared, in_x, in_y = np.intersect1d(x.index, y.index, return_indices=True)
    n, m, k = len(x), len(y), len(shared) if len(shared) > 1 else 0
    if min(n, m) < 2:
        return None
    name = "paired t" if n == m == k else "partly paired t" if k else "Welch"
    xs, ys = x.to_numpy(), y.to_numpy()
    difference, pairs = float(xs.mean() - ys.mean()), xs[in_x] - ys[in_y] * (n / m)
    if (np.ptp(pairs) if n == m == k else np.ptp(xs) + np.ptp(ys)) <= _ROUNDING * abs(difference):
        return None

    # Each part is a variance with its degrees of freedom.
    parts = [((n - k) * xs.var(ddof=1) / n**2, n - 1), ((m - k) * ys.var(ddof=1) / m**2, m - 1)]
    parts += [(k * pairs.var(ddof=1) / n**2, k - 1)] if k else []
    variance = sum(part for part, _ in parts)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    if k:  # the three variances come from the same seeds, so their degrees of freedom do not add up
        freedom = min(freedom, max(n, m) - 1)
    error = math.sqrt(variance)

    def interval(level: float) -> tuple[float, float]:
        margin = -error * float(special.stdtrit(freedom, level / 2))
        return difference - margin, difference + margin

    p_value = 2 * float(special.stdtr(freedom, -abs(difference) / error))
    return Significance(name, difference, p_value, difference < 0, interval)


def _rank_test(x: pd.Series, y: pd.Series) -> Significance:
    if set(x.index) == set(y.index):
        return _signed_rank(x.to_numpy(), y[x.index].to_numpy())
    return _rank_sum(x.to_numpy(), y.to_numpy())


def _signed_rank(x: np.ndarray, y: np.ndarray) -> Significance:
    """Wilcoxon's test. Pairs that tie, as two diverged seeds do, say nothing and are left out."""
    gaps = x - y
    unequal = gaps[gaps != 0]
    signed = np.sign(unequal) * stats.rankdata(np.abs(unequal))
    if len(signed) < 2:
        p_value = 1.0
    elif 2 ** len(signed) <= _MAX_PERMUTATIONS:
        p_value = stats.permutation_test((signed,), np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    else:
        p_value = stats.wilcoxon(signed).pvalue

    n, few = len(gaps), _thinned(gaps)
    averages = (np.add.outer(few, few) / 2)[np.triu_indices(len(few))]
    difference, interval = _median(averages, math.sqrt((2 * n + 1) / (6 * n * (n + 1))))

    def fewest(level: float) -> int:
        return max(MIN_SEEDS, math.ceil(math.log2(2 / level)))

    return Significance("signed rank", difference, float(p_value), bool(signed.sum() < 0), interval, fewest)


def _rank_sum(x: np.ndarray, y: np.ndarray) -> Significance:
    """Mann and Whitney's test."""
    n, m = len(x), len(y)
    ranks = stats.rankdata(np.concatenate([x, y]))
    if np.ptp(ranks) == 0 or min(n, m) < 2:
        p_value = 1.0
    elif math.comb(n + m, n) <= _MAX_PERMUTATIONS:
        samples = ranks[:n], ranks[n:]
        p_value = stats.permutation_test(samples, lambda first, _, axis: first.sum(axis), n_resamples=np.inf).pvalue
    else:
        p_value = stats.mannwhitneyu(x, y).pvalue

    gaps = np.subtract.outer(_thinned(x), _thinned(y)).ravel()
    difference, interval = _median(gaps, math.sqrt((n + m + 1) / (12 * n * m)))

    def fewest(level: float) -> int:
        return next(seeds for seeds in range(MIN_SEEDS, 100) if 2 / math.comb(2 * seeds, seeds) <= level)

    return Significance(
        "rank sum", difference, float(p_value), bool(ranks[:n].mean() < ranks[n:].mean()), interval, fewest
    )


def _thinned(values: np.ndarray) -> np.ndarray:
    """Evenly spaced order statistics, so that all their pairs fit in memory."""
    count = min(len(values), _MAX_ORDER_STATISTICS)
    return np.quantile(values, (np.arange(count) + 0.5) / count, method="inverted_cdf")


def _median(gaps: np.ndarray, deviation: float) -> tuple[float, Interval]:
    """Hodges and Lehmann's estimate and interval. `deviation` is that of the share of `gaps` above the truth."""

    def cost(value: float) -> float:
        return math.copysign(math.inf, value) if abs(value) > _WORST / 8 else float(value)

    def interval(level: float) -> tuple[float, float]:
        share = max(0.0, 0.5 - stats.norm.isf(level / 2) * deviation)
        return cost(np.quantile(gaps, share, method="lower")), cost(np.quantile(gaps, 1 - share, method="higher"))

    return cost(np.median(gaps)), interval
