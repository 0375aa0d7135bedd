"""The user's words for a figure: costs or rewards, and their unit. Stored tables always hold costs."""

import re
import unicodedata
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rcai.errors import InputError
from rcai.stats.amounts import amount

MAX_UNIT_LENGTH = 20
Costs = TypeVar("Costs", float, np.ndarray)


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
        return "reward" if self.rewards else "cost"

    def shown(self, cost: Costs) -> Costs:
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

    def labelled(self, name: str) -> str:
        """The name of an axis or a column with the unit, such as "mean reward ($)"."""
        return f"{name} ({self.unit})" if self.unit else name


PLAIN = Words()
