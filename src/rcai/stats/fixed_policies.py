"""The test between two fixed policies, paired over scenarios or episodes. docs/statistics.md gives the reasons.

A unit is a scenario with all its episodes, or one episode where the task names no scenarios. Units are independent.
To first order, the difference in any metric is a constant plus the sum of the units' effects.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from rcai.stats.metrics import Measures, linearised, shuffled_whole
from rcai.stats.significance import Margin, Significance, no_margin, p_value_of
from rcai.stats.statistics import Luck, episode_effects

LUCKIEST = 5
"""So many of the units that most favour a policy may be luck, but no more than one in twenty."""
UNSEEN_SIZE = 3
"""k rare losses tell their size poorly too, so their margin is widened by a factor of 1 + UNSEEN_SIZE/k."""
_ROUNDING = 1e-6
"""A difference below this share of the costs is the rounding of float32, in which tasks and policies may compute."""


class Sample(NamedTuple):
    """The episodes of one seed."""

    costs: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    """A number that names each episode's unit. It is NaN for an agent that diverged in training."""


class Paired:
    """The episodes of a candidate and of its baseline. A side with several samples stands for their average.

    With `by_name` the units are scenarios, and only those that both sides played are compared.
    """

    def __init__(self, candidate: Sequence[Sample], baseline: Sequence[Sample], by_name: bool) -> None:
        means = [_unit_means(side) for side in (candidate, baseline)]
        every = means[0].index.union(means[1].index)
        # A policy that diverged in training played nothing, and so has failed on every unit.
        self._means = [each if len(each) else pd.Series(np.inf, every) for each in means]
        self._units = self._means[0].index.intersection(self._means[1].index) if by_name else every
        self.count = len(self._units)
        self.unpaired = len(every) - self.count
        self._survivors = [self._surviving(side) for side in (candidate, baseline)]
        self._diverged = [np.mean([not _is_finite(each) for each in side]) for side in (candidate, baseline)]

    def _surviving(self, samples: Sequence[Sample]) -> list[Sample]:
        """The samples that did not diverge, on the units that are compared. Those are now numbered from 0."""
        found = []
        for sample in filter(_is_finite, samples):
            places = self._units.get_indexer(sample.units)
            order = shuffled_whole(places)
            if len(kept := order[places[order] >= 0]):
                found.append(Sample(sample.costs[kept], sample.weights[kept], places[kept]))
        return found

    def tally(self) -> dict[str, int]:
        """On how many units the candidate was ahead, behind and tied."""
        return tally(*self._means)

    def margins(self, metric: str, measures: Measures) -> tuple[Margin, Margin]:
        """How far below and above the measured difference the luck of the units may have put the true one."""
        if self.count < 2 or not all(self._survivors):
            return no_margin, no_margin
        x, y = (self._estimate(side, metric, measures).effects for side in self._survivors)
        return _reach(y - x, metric), _reach(x - y, metric)

    def test(self, metric: str, measures: Measures) -> Significance:
        """The difference in a metric, and whether it should hold on other units."""
        if not all(self._survivors):
            return self._by_failures()
        x, y = (self._estimate(side, metric, measures) for side in self._survivors)
        difference = x.value - y.value
        centres = difference, x.corrected - y.corrected
        bias = x.jump + y.jump + _ROUNDING * max(abs(x.value), abs(y.value))
        below, above = _reach(y.effects - x.effects, metric), _reach(x.effects - y.effects, metric)

        def interval(level: float) -> tuple[float, float]:
            return min(centres) - below(level) - bias, max(centres) + above(level) + bias

        lower = difference < 0
        winner, loser = self._diverged if lower else self._diverged[::-1]
        p_value = 1.0 if winner > loser else p_value_of(interval, lower)  # no policy wins by losing its bad seeds
        return Significance("paired, winsorised", difference, p_value, lower, interval)

    def _estimate(self, samples: Sequence[Sample], metric: str, measures: Measures) -> "_Estimate":
        figures, effects = np.zeros(3), np.zeros(self.count)
        for costs, weights, units in samples:
            found, terms = linearised(metric, costs[None], weights[None], measures, min(self.count, len(costs)))
            value = found[metric]
            figures += np.concatenate([value, found.get(f"{metric}_corrected", value), found.get("var_jump", [0.0])])
            np.add.at(effects, units, episode_effects(terms[0], weights))
        value, corrected, jump = (figures / len(samples)).tolist()
        return _Estimate(value, corrected, jump, effects / len(samples))

    def _by_failures(self) -> Significance:
        """The sign test on the units in which just one policy gave a number that is not finite."""
        failed = tally(*(np.isinf(each).astype(float) for each in self._means))
        trials = failed["ahead"] + failed["behind"]
        p_value = stats.binomtest(failed["ahead"], trials).pvalue if trials else 1.0
        x, y = (math.inf if diverged == 1 else 0.0 for diverged in self._diverged)
        difference = x - y if self.count else math.nan
        return Significance(
            "sign", difference, p_value, failed["ahead"] > failed["behind"], lambda level: (-math.inf, math.inf)
        )


class _Estimate(NamedTuple):
    value: float
    corrected: float
    jump: float
    effects: np.ndarray


def tally(candidate: pd.Series, baseline: pd.Series) -> dict[str, int]:
    """Of the units that both have, on how many the candidate's cost was lower, higher and the same."""
    x, y = (each.to_numpy() for each in candidate.align(baseline, join="inner"))
    usual = np.median(np.abs(np.nan_to_num(y, posinf=0))) if len(y) else 0  # a cost near 0 may be a sum of larger ones
    tied = np.isclose(x, y, rtol=_ROUNDING, atol=_ROUNDING * usual)
    return {"ahead": int((x < y)[~tied].sum()), "behind": int((x > y)[~tied].sum()), "tied": int(tied.sum())}


def _is_finite(sample: Sample) -> bool:
    return bool(np.isfinite(sample.costs).all())


def _unit_means(samples: Sequence[Sample]) -> pd.Series:
    """The mean cost of each unit. It is infinite if any of its episodes was not finite."""
    costs, _, units = map(np.concatenate, zip(*samples, strict=True))
    finite = np.isfinite(costs)
    means = pd.DataFrame({"cost": np.where(finite, costs, 0.0), "finite": finite}).groupby(units).mean()
    return means.cost.where(means.finite == 1, np.inf)


def _reach(effects: np.ndarray, metric: str) -> Margin:
    """How far a true difference may lie above the measured one, on which the units have these `effects`.

    The lowest few effects are raised to the next. That can only raise the difference, so its bound still holds. And a
    few huge gains no longer hide a steady one, by swelling the spread. Student's interval misses too often on the side
    of a long tail, so the effects on this side get the margin of a count.
    """
    units = len(effects)
    if metric == "evar":  # one extreme unit moves it far more than its effect says, in either direction
        shift, adverse, favourable = 0.0, effects, 0 * effects
    else:
        luckiest = min(LUCKIEST, units // 20)
        raised = np.maximum(effects, np.partition(effects, luckiest)[luckiest])
        shift, centred = float(raised.sum()), raised - raised.mean()
        adverse, favourable = np.maximum(centred, 0), np.minimum(centred, 0)
    losses, gains = Luck.of(adverse, units), Luck.of(favourable, units)
    widening = 1 + UNSEEN_SIZE / losses.carriers
    return lambda level: shift + math.hypot(widening * losses.margin(level), gains.students_margin(level))
