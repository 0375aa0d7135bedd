"""An upper bound on what a limit measures, from one policy's independent episodes. See docs/certificates.md."""

import math
from dataclasses import dataclass

import numpy as np

from rcai.deferred import special
from rcai.limits import SKEW_ALLOWANCE, Limit, as_meant, passes
from rcai.stats import statistics

FEWEST_EPISODES = 100
FEWEST_IN_TAIL = 10
FEWEST_ALIKE = 2000
"""Episodes that are all alike bound a mean only if they would have met a loss at chance 1 in 500."""
_POWER = 0.9


@dataclass(frozen=True)
class Bound:
    """What some episodes say about one limit."""

    limit: Limit
    estimate: float
    upper: float
    """Infinite if it is withheld."""
    withheld: str = ""
    """Why it is withheld, if it is: "not finite", "few", "alike", "rare" or "no sample"."""
    needed: int = 0
    """If it does not hold, about how many episodes would do. 0 if no number would."""

    @property
    def holds(self) -> bool:
        """Whether the bound keeps the limit."""
        return self.upper <= self.limit.bound

    @property
    def clearance(self) -> float:
        """How far the estimate is inside the limit, in margins. From 1 on, the limit is certified."""
        room, margin = self.limit.bound - self.estimate, self.upper - self.estimate
        if not math.isfinite(room):
            return -math.inf
        return room / margin if margin > 0 else math.inf if room >= 0 else -math.inf


def estimate_of(limit: Limit, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What a limit bounds, from the sums [..., episodes] of its signal. A mean is the CVaR of all episodes."""
    values = passes(sums, limit.threshold).astype(float) if limit.measure == "chance" else sums
    return statistics.cvar(values, limit.tail, weights)


def bound_of(limit: Limit, values: np.ndarray, level: float) -> Bound:
    """The bound from each episode's sum of the signal. It is too low with a probability of at most `level`."""
    if not np.isfinite(values).all():
        return Bound(limit, math.nan, math.inf, "not finite")
    return (_of_a_chance if limit.measure == "chance" else _of_an_average)(limit, values, level)


def _of_a_chance(limit: Limit, values: np.ndarray, level: float) -> Bound:
    """The exact bound of Clopper and Pearson."""
    count, events = len(values), int(passes(values, limit.threshold).sum())
    share, upper = events / count, statistics.chance_bound(events, count, level)
    if upper <= limit.bound or share >= limit.bound:
        return Bound(limit, share, upper)
    if events == 0:
        return Bound(limit, share, upper, needed=math.ceil(math.log(level) / math.log1p(-limit.bound)))

    needed = count
    while True:
        needed = math.ceil(1.05 * needed)
        unlucky = needed * share + special.ndtri(_POWER) * math.sqrt(needed * share * (1 - share))
        if needed > 1e12 or statistics.chance_bound(unlucky, needed, level) <= limit.bound:
            return Bound(limit, share, upper, needed=needed)


def _of_an_average(limit: Limit, values: np.ndarray, level: float) -> Bound:
    """The approximate bound on a CVaR, or on a mean, which is the CVaR of all episodes."""
    values = as_meant(values, limit.bound)
    count = len(values)
    estimate = min(float(statistics.cvar(values, limit.tail)), float(values.max()))  # summing may round it up
    room = limit.bound - estimate
    error, carriers = map(float, statistics.episode_error(statistics.cvar_terms(values, limit.tail)))

    def enough(fewest: float, errors: float) -> int:
        """At least `fewest`, and so many that the estimate would likely be that many standard errors inside."""
        if room < 0 or (room == 0 and error > 0):
            return 0
        spread = (errors + special.ndtri(_POWER)) * error
        return math.ceil(max(fewest, count * (spread / room) ** 2 if error else 0))

    usual = SKEW_ALLOWANCE * -special.ndtri(level)
    fewest = max(FEWEST_EPISODES, math.ceil(round(FEWEST_IN_TAIL / limit.tail, 6)))
    if error == 0:
        fewest = max(fewest, FEWEST_ALIKE)
    if count < fewest:
        return Bound(limit, estimate, math.inf, "few" if error else "alike", enough(fewest, usual))
    if carriers < max(2, statistics.rare_below(count * limit.tail)):
        if statistics.RARE_MARGIN * error <= room:
            return Bound(limit, estimate, estimate + statistics.RARE_MARGIN * error)
        return Bound(limit, estimate, math.inf, "rare", enough(1.5 * count * statistics.FEW_RARE / carriers, usual))

    errors = SKEW_ALLOWANCE * statistics.count_margin(1.0, carriers, 2 * level)
    upper = estimate + errors * error
    return Bound(limit, estimate, upper, needed=0 if upper <= limit.bound else enough(count + 1, errors))
