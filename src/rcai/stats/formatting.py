"""Numbers and costs as text: how many digits they get, and with which sign and unit they are shown."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rcai.errors import InputError, exactly
from rcai.limits import COST, Limit

MAX_UNIT_LENGTH = 20
Costs = TypeVar("Costs", float, np.ndarray)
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
    """The `like` that has `amount` show these values to four digits, or to as many as tell them apart."""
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
    """An estimate with both ends of its interval, as in "0.02 (0.00 to 0.31)", where ± would misstate it."""
    half = max(high - centre, centre - low)
    like = min(max(abs(centre), half), 100 * half)
    return f"{amount(centre, like)} ({amount(low, like)} to {amount(high, like)})"


def _order(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def number(value: float) -> str:
    """η or a parameter, as it was typed."""
    return f"{value:.12g}"


def as_typed(value: Any) -> str:
    """A setting's value as a user would type it."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={as_typed(each)}" for name, each in value.items())
    if isinstance(value, float):
        return number(value)
    return value if isinstance(value, str) else json.dumps(value)


def setting_label(setting: dict[str, float]) -> str:
    """The values of the varied parameters, such as "length=1.5, m=2", or "nominal" if there are none."""
    return ", ".join(f"{name}={number(value)}" for name, value in setting.items()) or "nominal"


def listed(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """The first few of `items`, and a count of the others."""
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])


@dataclass(frozen=True)
class Words:
    """How costs are shown: as they are or as rewards, and in which unit."""

    rewards: bool = False
    """Whether costs are shown with the other sign."""
    unit: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.unit, str) or not self.unit.isprintable() or len(self.unit) > MAX_UNIT_LENGTH:
            raise InputError(f"A unit is up to {MAX_UNIT_LENGTH} printable characters, not {self.unit!r}.")

    @property
    def noun(self) -> str:
        """ "cost" or "reward"."""
        return "reward" if self.rewards else "cost"

    def shown(self, cost: Costs) -> Costs:
        """A cost, with the sign with which it is shown."""
        return 0.0 - cost if self.rewards else cost

    def amount(self, cost: float, like: float) -> str:
        """A cost as text, with its sign and unit, and with the digits that tell it apart from others `like` it."""
        return self.with_unit(amount(self.shown(cost), min(abs(cost), like)))

    def ends(self, low: float, high: float) -> tuple[float, float]:
        """The low and the high end of an interval of costs, as they are shown."""
        return (self.shown(high), self.shown(low)) if self.rewards else (low, high)

    def with_unit(self, number: str) -> str:
        """A number with the unit, such as "-$410" or "410 kWh". A currency's sign goes first."""
        if number == "n/a":
            return number
        if len(self.unit) == 1 and unicodedata.category(self.unit) == "Sc":
            return re.sub(r"^[-+]?", lambda sign: sign[0] + self.unit, number)
        return f"{number} {self.unit}".strip()

    def of_limit(self, limit: Limit) -> "Words":
        """How the quantity that a limit bounds is shown. These words are for the cost, and a chance has none."""
        return self if limit.signal == COST and limit.measure != "chance" else PLAIN

    def quantity(self, limit: Limit) -> str:
        """The left side of a limit, with the sign in which costs are shown."""
        if limit.signal != COST or not self.rewards:
            return limit.quantity
        if limit.measure == "chance":
            return f"chance(reward < {exactly(self.shown(limit.threshold))})"
        return limit.quantity.replace(COST, "reward")

    def limit(self, limit: Limit) -> str:
        """A whole limit, such as "cvar(reward, 0.05) >= -900"."""
        words = self.of_limit(limit)
        return f"{self.quantity(limit)} {'>=' if words.rewards else '<='} {exactly(words.shown(limit.bound))}"

    def labelled(self, name: str) -> str:
        """The name of an axis or a column with the unit, such as "mean reward ($)"."""
        return f"{name} ({self.unit})" if self.unit else name


PLAIN = Words()
