"""Signals, and limits on them such as `chance(cost > 500) <= 0.01`. A limit is parsed, and never run as code."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from rcai.errors import InputError, exactly

COST = "cost"
SCENARIO = "info.scenario"
"""The piece of data that an episode replays. It is stored as a signal is, but has no sum."""
FORMS = "mean(info.cost) <= 25, chance(cost > 500) <= 0.01 or cvar(cost, 0.05) <= 2900"
CONFIDENCE = 0.95
SKEW_ALLOWANCE = 1.3
"""A sample that missed the far tail has both too low a mean and too low a spread."""
KEPT, NARROW, MISSED = "kept", "narrow", "missed"
"""What a trial says of an agent's limits. A narrow one is too near to be certified."""

_SIGNAL = r"cost|info\.[\w/.:-]+"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ARGUMENTS = {
    "mean": rf"(?P<signal>{_SIGNAL})",
    "chance": rf"(?P<signal>{_SIGNAL}) *> *(?P<threshold>{_NUMBER})",
    "cvar": rf"(?P<signal>{_SIGNAL}) *, *(?P<tail>{_NUMBER})",
}
_AS_TYPED = str.maketrans({"−": "-", "≤": "<="})


@dataclass(frozen=True)
class Limit:
    """A measure of a signal's sum over the episode must be at most `bound`."""

    measure: str
    """mean, chance or cvar"""
    signal: str
    """cost or info.KEY"""
    bound: float
    threshold: float = math.inf
    """For a chance: the sum must pass this, and not just reach it."""
    tail: float = 1.0
    """For a CVaR: the share of worst episodes that it averages."""

    @property
    def quantity(self) -> str:
        """The left side, such as "chance(cost > 500)"."""
        argument = {"mean": "", "chance": f" > {exactly(self.threshold)}", "cvar": f", {exactly(self.tail)}"}
        return f"{self.measure}({self.signal}{argument[self.measure]})"

    @property
    def is_a_mean(self) -> bool:
        return self.measure != "chance" and self.tail == 1

    @property
    def usual_episodes(self) -> int:
        """Enough episodes to certify half the limit's chance nine times in ten, or to put 250 in the tail."""
        return max(3000, math.ceil(50 / self.bound if self.measure == "chance" else 250 / self.tail))

    def __str__(self) -> str:
        """One spelling for each limit, which `parse_limit` reads back."""
        return f"{self.quantity} <= {exactly(self.bound)}"


def as_meant(sums: np.ndarray, number: float) -> np.ndarray:
    """`sums` for a comparison with a user's `number`: any that is this number in float32 becomes the number itself.

    A task that caps a cost at 0.3 in float32 gives 0.30000001, which must not count as passing 0.3. Nothing else is
    forgiven: 100,000,000 passes 99,999,999, though float32 cannot tell the two apart.
    """
    with np.errstate(over="ignore"):
        rounded = np.float32(number)
    sums = np.asarray(sums, np.float64)
    return np.where(sums == float(rounded), number, sums) if float(str(rounded)) == number else sums


def passes(sums: np.ndarray, threshold: float) -> np.ndarray:
    """Whether each sum is above a user's `threshold`. Every chance that rcai reports counts these."""
    return as_meant(sums, threshold) > threshold


def signals_in(limits: Iterable[Limit]) -> tuple[str, ...]:
    """The signals that these limits name, apart from the cost."""
    return tuple(sorted({limit.signal for limit in limits} - {COST}))


def bound_errors(limits: Sequence[Limit]) -> float:
    """About how many standard errors a certificate of these limits adds to each estimate."""
    return SKEW_ALLOWANCE * NormalDist().inv_cdf(1 - (1 - CONFIDENCE) / len(limits))


def parse_limits(given: str | Iterable[str]) -> tuple[Limit, ...]:
    """The limits in one text or in several, each once and in order."""
    texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(dict.fromkeys(map(parse_limit, texts)))


def parse_limit(text: str) -> Limit:
    """The limit that a user typed, or a refusal."""
    typed = " ".join(str(text).translate(_AS_TYPED).split())
    for measure, arguments in _ARGUMENTS.items():
        if found := re.fullmatch(rf"(?i:{measure}) *\( *{arguments} *\) *<= *(?P<bound>{_NUMBER})", typed):
            numbers = {name: float(value) + 0.0 for name, value in found.groupdict().items() if name != "signal"}
            if not all(map(math.isfinite, numbers.values())):
                raise InputError(f"The numbers of the limit '{text}' must be finite.")
            return _checked(Limit(measure, check_signal(found["signal"]), **numbers))
    raise InputError(f"Cannot read the limit '{text}'. Write it in quotes, like one of these: {FORMS}.")


def _checked(limit: Limit) -> Limit:
    if limit.measure == "chance" and not 0 < limit.bound < 1:
        raise InputError(f"In '{limit}', the chance must be above 0 and below 1: write 0.01 for 1%.")
    if not 0 < limit.tail <= 1:
        raise InputError(f"In '{limit}', the tail must be above 0 and at most 1: write 0.05 for the worst 5%.")
    return limit


def check_signal(signal: str) -> str:
    """Return the name of a signal, or refuse one that cannot be summed."""
    if not isinstance(signal, str) or not re.fullmatch(_SIGNAL, signal):
        raise InputError(f"A signal is cost, or info.KEY for a number in a step's info, not '{signal}'.")
    if signal == SCENARIO:
        raise InputError(f"{SCENARIO} names the data that an episode replays, so it has no sum.")
    return signal


def column_of(signal: str) -> str:
    """A signal's name in a table: cost, or info_KEY."""
    return signal.replace(".", "_", 1)
