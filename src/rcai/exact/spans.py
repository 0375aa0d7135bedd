"""Sets of real numbers, held as sorted, disjoint intervals. Each interval, or span, is a row [low, high].

If costs differ widely in size, their sums lie in clusters with nothing between. `budget_grid.py` uses spans to find
those clusters. An operation may close some gaps to keep the number of spans small, so its result can be larger than the
true set.
"""

import numpy as np
from jaxtyping import Bool, Float

Spans = Float[np.ndarray, "n 2"]

_MAX_SPANS = 300


def union(lows: np.ndarray, highs: np.ndarray) -> Spans:
    """Return the union of the spans from each of `lows` to its entry of `highs`.

    If that has too many gaps, only those are kept that are widest relative to their distance from 0.
    """
    order = np.argsort(lows, axis=None)
    lows = lows.ravel()[order]
    highs = np.maximum.accumulate(highs.ravel()[order])
    gaps = np.flatnonzero(lows[1:] > highs[:-1])
    left, right = highs[gaps], lows[gaps + 1]
    widest = np.argsort((right - left) / np.maximum(np.abs(left), np.abs(right)))[-_MAX_SPANS:]
    gaps = np.sort(gaps[widest])
    return np.column_stack([lows[np.append(0, gaps + 1)], highs[np.append(gaps, -1)]])


def plus(one: Spans, other: Spans) -> Spans:
    """Return the set of all sums of a number from `one` and a number from `other`."""
    return union(one[:, :1] + other[:, 0], one[:, 1:] + other[:, 1])


def sums(terms: Spans, count: int) -> Spans:
    """Return the set of all sums of `count` numbers from `terms`. A number may be used more than once."""
    if count == 1:
        return terms
    half = sums(terms, count // 2)
    doubled = plus(half, half)
    return plus(doubled, terms) if count % 2 else doubled


def intersection(one: Spans, other: Spans) -> Spans:
    """Return the set of the numbers that are in both `one` and `other`."""
    lows = np.maximum(one[:, :1], other[:, 0])
    highs = np.minimum(one[:, 1:], other[:, 1])
    return np.column_stack([lows[lows <= highs], highs[lows <= highs]])


def contains(spans: Spans, numbers: Float[np.ndarray, " k"]) -> Bool[np.ndarray, " k"]:
    """Return whether each of the `numbers` lies in one of the `spans`."""
    begun = np.searchsorted(spans[:, 0], numbers, side="right")
    ended = np.searchsorted(spans[:, 1], numbers, side="left")
    return begun > ended
