"""Costs as text. A constant that is added to every cost must not crowd out the digits in which they differ."""

import math
from collections.abc import Iterable

_FINEST = 1e-12
"""A difference below this share of a number is the rounding of float64's sums."""


def amount(value: float, like: float | None = None, sign: str = "") -> str:
    """A number as text, to the place of the fourth significant digit of `like`, which is by default itself."""
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else "+∞" if value > 0 else "-∞"
    size = abs(value if like is None or not math.isfinite(like) else like) or 1.0
    if size < 1e7 and max(size, abs(value)) >= 1e-4:
        return f"{value:{sign}.{max(0, 3 - _order(size))}f}"
    further = max(0, _order(value) - _order(size)) if value else 0
    return f"{value:{sign}.{3 + further}e}"


def telling_apart(*values: float) -> float:
    """A `like` for `amount`: four digits of the largest value, or more, so as to show two of their range."""
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    largest = max(map(abs, finite))
    span = max(finite) - min(finite)
    return min(largest, 100 * span) if span > _FINEST * largest else largest


def estimate(centre: float, high: float, low: float | None = None, among: Iterable[float] = ()) -> str:
    """The centre ± the longer side of its interval. Where that has no width, it is told apart from those `among`."""
    half = high - centre if low is None else max(high - centre, centre - low)
    if half > _FINEST * abs(centre):
        like = min(max(abs(centre), half), 100 * half)
        return f"{amount(centre, like)} ± {amount(half, like)}"
    alone = amount(centre, min(abs(centre), telling_apart(centre, *among)))
    return alone if math.isnan(high) else f"{alone} ± 0"


def with_ends(centre: float, low: float, high: float) -> str:
    """Such as "0.02 (0.00 to 0.31)", for an interval that ± would misstate."""
    half = max(high - centre, centre - low)
    like = min(max(abs(centre), half), 100 * half)
    return f"{amount(centre, like)} ({amount(low, like)} to {amount(high, like)})"


def _order(value: float) -> int:
    return math.floor(math.log10(abs(value)))
