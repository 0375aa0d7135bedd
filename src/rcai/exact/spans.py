"""Sets of numbers, as sorted spans [n, 2] that do not meet.

Where costs differ widely in size, their sums lie in clusters with nothing between. Spans let the CVaR solver spend
its budgets on the clusters. An operation may close gaps to stay small, so its result can hold more than the true set.
"""

import numpy as np
from jaxtyping import Bool, Float

Spans = Float[np.ndarray, "n 2"]

_MAX_SPANS = 300


def union(lows: np.ndarray, highs: np.ndarray) -> Spans:
    """The spans from each low to its high. The gaps that stay open are the widest for their distance from 0."""
    order = np.argsort(lows, axis=None)
    lows = lows.ravel()[order]
    highs = np.maximum.accumulate(highs.ravel()[order])
    gaps = np.flatnonzero(lows[1:] > highs[:-1])
    left, right = highs[gaps], lows[gaps + 1]
    widest = np.argsort((right - left) / np.maximum(np.abs(left), np.abs(right)))[-_MAX_SPANS:]
    gaps = np.sort(gaps[widest])
    return np.column_stack([lows[np.append(0, gaps + 1)], highs[np.append(gaps, -1)]])


def plus(one: Spans, other: Spans) -> Spans:
    """Every sum of a number from each."""
    return union(one[:, :1] + other[:, 0], one[:, 1:] + other[:, 1])


def sums(terms: Spans, count: int) -> Spans:
    """Every sum of `count` of the terms, which may repeat."""
    if count == 1:
        return terms
    half = sums(terms, count // 2)
    doubled = plus(half, half)
    return plus(doubled, terms) if count % 2 else doubled


def intersection(one: Spans, other: Spans) -> Spans:
    lows = np.maximum(one[:, :1], other[:, 0])
    highs = np.minimum(one[:, 1:], other[:, 1])
    return np.column_stack([lows[lows <= highs], highs[lows <= highs]])


def contains(spans: Spans, numbers: Float[np.ndarray, " k"]) -> Bool[np.ndarray, " k"]:
    begun = np.searchsorted(spans[:, 0], numbers, side="right")
    ended = np.searchsorted(spans[:, 1], numbers, side="left")
    return begun > ended
