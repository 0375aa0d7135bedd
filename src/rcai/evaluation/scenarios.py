"""Play every scenario of a task equally often: in shuffled passes, with weights that keep the task's own mix.

A task draws its scenario from an episode's random seed. So a scan of seeds finds episodes of each scenario, and no
task needs changing. This is stratified sampling, with the scenarios as strata.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rcai.deferred import special
from rcai.evaluation.evaluator import CENSUS, EpisodeSet

MAX_SCENARIOS = 20_000
"""A task with more is sampled as it draws them."""
_MET = 6
"""When every known scenario has come so often, an equally likely one is still unknown about once in 10,000."""
_UNEVEN_DRAWS = 25
"""A census goes on for this many times its least length, to measure shares that may be unequal."""
_SUSPECTED, _SHOWN = 1e-2, 1e-4
"""The p-values at which a census goes on, and at which it then takes the shares to be unequal."""
_UNSEEN = 1e-3
"""No list of scenarios stands for a task that draws others this often."""
_PATIENCE = 30
"""A scan for a pass looks at up to this many draws for each scenario."""

Scan = Callable[[EpisodeSet, np.ndarray], np.ndarray]
"""Gives the scenario of each of these draws of a set."""


@dataclass(frozen=True, eq=False)
class Passes:
    """A task's scenarios, and the order in which evaluations meet them.

    Attributes:
        names: The scenarios, each a whole number or text.
        shares: How often the task draws each one.
        scan: None for a task that walks through its scenarios by itself.
        census: The place in `names` of each draw of the census.
    """

    names: pd.Index
    shares: np.ndarray
    scan: Scan | None = None
    census: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    _dealt: dict[tuple[EpisodeSet, int], np.ndarray] = field(default_factory=dict)

    @property
    def is_even(self) -> bool:
        """Whether the task draws all its scenarios equally often."""
        return not np.ptp(self.shares)

    def whole(self, episodes: int) -> int:
        """The episodes of the fewest whole passes that have at least so many."""
        return len(self.names) * math.ceil(episodes / len(self.names))

    def draws(self, episodes: EpisodeSet, count: int) -> np.ndarray:
        """The draws that make a set's first `count` episodes. A scenario's k-th pass is its k-th draw in the set."""
        if self.scan is None:
            return np.arange(count)
        if (episodes, count) not in self._dealt:
            self._dealt[episodes, count] = self._deal(self.scan, episodes, count)
        return self._dealt[episodes, count]

    def weights(self, eval_seed: int, count: int) -> np.ndarray:
        """The weights of the first `count` episodes, with a mean of 1. A scenario's episodes divide its share."""
        order = self._order(eval_seed, count)
        weights = self.shares[order] / np.bincount(order)[order]
        return weights / weights.mean() if np.ptp(weights) else np.ones(count)

    def _order(self, eval_seed: int, count: int) -> np.ndarray:
        """The place in `names` of each episode. `RandomState` shuffles alike in every release of NumPy."""
        random = np.random.RandomState(eval_seed)
        size = len(self.names)
        return np.concatenate([random.permutation(size) for _ in range(0, count, size)])[:count]

    def _deal(self, scan: Scan, episodes: EpisodeSet, count: int) -> np.ndarray:
        size = len(self.names)
        order = self._order(episodes.eval_seed, count)
        passes = np.arange(count) // size
        patience = _PATIENCE * size * (passes + 1)
        places = np.zeros(0, int)
        while (draws := _occurrences(places, order, passes)).min() < 0 and len(places) < patience[-1]:
            more = np.arange(len(places), len(places) + max(count, len(places) // 4))
            places = np.append(places, self.names.get_indexer(scan(episodes, more)))

        # A scenario that is too rare to wait for gets one of its draws in the census, chosen at random.
        random = np.random.RandomState([each for each in episodes if each is not None])
        chosen = (random.random_sample(count) * np.bincount(self.census)[order]).astype(int)
        is_rare = (draws < 0) | (draws >= patience)
        return np.where(is_rare, CENSUS + _occurrences(self.census, order, chosen), draws)


def _occurrences(places: np.ndarray, wanted: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """For each of `wanted`, the index of its occurrence in `places` that has this rank, from 0; or else −1."""
    by_place = np.argsort(places, kind="stable")
    first, end = (np.searchsorted(places[by_place], wanted, side) for side in ("left", "right"))
    return np.append(by_place, -1)[np.where(first + ranks < end, first + ranks, -1)]


def census(scan: Scan, least: int) -> Passes | None:
    """List a task's scenarios from at least `least` draws. None if they are too many, or if the list has no end."""
    drawn = scan(EpisodeSet(0), CENSUS + np.arange(least))
    while True:
        places, names = pd.factorize(drawn, use_na_sentinel=False)
        counts = np.bincount(places)
        pairs = (counts * (counts - 1) // 2).sum()  # n equally likely scenarios give draws² / 2n of these
        if len(names) > MAX_SCENARIOS or len(drawn) ** 2 > 2 * MAX_SCENARIOS * (2 * pairs + 20):
            return None
        if counts.min() >= _MET and _evenness(counts) > _SUSPECTED:
            break
        if len(drawn) >= max(_UNEVEN_DRAWS * least, 10 * _MET * len(names)):
            break
        drawn = np.append(drawn, scan(EpisodeSet(0), CENSUS + len(drawn) + np.arange(len(drawn) // 4)))

    if (counts == 1).sum() > _UNSEEN * len(drawn):  # Good and Turing's estimate
        return None
    shares = counts / len(drawn) if _evenness(counts) < _SHOWN else np.full(len(names), 1 / len(names))
    return Passes(pd.Index(names), shares, scan, places)


def _evenness(counts: np.ndarray) -> float:
    """The p-value of equal shares, by Pearson's χ² test and by the commonest scenario's count."""
    if len(counts) == 1:
        return 1.0
    expected = counts.mean()
    overall = special.chdtrc(len(counts) - 1, ((counts - expected) ** 2).sum() / expected)
    return float(2 * min(overall, len(counts) * special.pdtrc(counts.max() - 1, expected)))


def walk(in_turn: Callable[[int], np.ndarray], least: int) -> Passes | None:
    """The scenarios of a task that ignores its seed, if it goes through them all before it repeats one.

    `in_turn` gives the scenarios of a new copy's first so many episodes.
    """
    while least <= 4 * MAX_SCENARIOS:
        places, names = pd.factorize(in_turn(least), use_na_sentinel=False)
        if len(names) < least:
            is_a_walk = places[len(names) - 1] == len(names) - 1 and np.ptp(np.bincount(places)) <= 1
            return Passes(pd.Index(names), np.full(len(names), 1 / len(names))) if is_a_walk else None
        least *= 2
    return None


def walked_weights(scenarios: np.ndarray) -> np.ndarray:
    """The weights of episodes that nobody dealt. If they are a walk, every scenario gets the same share."""
    places, _ = pd.factorize(scenarios, use_na_sentinel=False)
    counts = np.bincount(places)
    return counts.mean() / counts[places] if np.ptp(counts) == 1 else np.ones(len(scenarios))
