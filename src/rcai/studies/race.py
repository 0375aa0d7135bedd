"""How `frontier` spends its seeds: by successive halving, in rounds that favour the settings that lead.

A race trains nothing itself. The values of η that a learner tries are its ladder, and each is a rung.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rcai.inputs import MAX_ETA
from rcai.stats.comparisons import Pair
from rcai.stats.significance import MIN_SEEDS
from rcai.stats.statistics import Luck, mean_interval
from rcai.stats.summary import Cell

RUNGS = (1, 2, 4, 8)
"""Values of ησ, where σ is the spread of a risk-neutral agent's episode costs."""
NEGLIGIBLE = 0.1
"""A change counts as none below this share of the gap between an estimate and the mean at η = 0, or of a chance."""
PLACES = (4, 2)
"""How many leading settings may go on to the second round, and to the third."""
MOST_MOVES = 3
"""How many values of η a search may add beyond the ends of its first ladder."""
_FIRST_ROUND = 2


class SearchLearner(NamedTuple):
    """A learner in a search."""

    name: str
    tries_etas: bool
    """Whether it tries a ladder of η."""
    is_optional: bool = False
    """True for one that the user did not name. It may fail without casting doubt on the answer."""


class Candidate(NamedTuple):
    """A setting in a search: a learner at one η."""

    learner: SearchLearner
    eta: float


Run = Callable[[Sequence[Candidate], range], Sequence[Cell]]
"""Gives these settings' estimates on these seeds, once it has trained what is missing."""


def rounds(seeds: int) -> list[int]:
    """How many seeds a setting has after each round: a quarter, half, and all."""
    return sorted({min(seeds, max(_FIRST_ROUND, math.ceil(seeds / share))) for share in (4, 2, 1)})


def rounding(cost: float, horizon: int) -> float:
    """A bound on the spread that float32 alone gives an episode's `cost`, since it rounds each step's."""
    return math.sqrt(horizon) * float(np.spacing(np.float32(abs(cost) / horizon))) / 2


def ladder(costs: np.ndarray, weights: np.ndarray, horizon: int = 1) -> tuple[float, ...]:
    """The η to try, from risk-neutral agents' finite costs [seeds, episodes]. There are none if no cost varies."""
    means = np.average(costs, 1, weights, keepdims=True)
    spreads = np.sqrt(np.average((costs - means) ** 2, 1, weights))
    spreads = spreads[spreads > rounding(means.mean(), horizon)]
    if not len(spreads):
        return ()
    sigma = np.median(spreads)
    return tuple(dict.fromkeys(rung(each / sigma) for each in RUNGS))


def rung(eta: float) -> float:
    """An η rounded to two digits, and no larger than rcai allows."""
    return min(float(f"{eta:.2g}"), MAX_ETA)


def rank(cell: Cell, metric: str) -> tuple[int, float]:
    """A key that sorts cells of the same seeds, the best first. A diverged seed is worse than any cost."""
    return cell.diverged, cell.metrics[metric][cell.alive].sum()


def in_common(cell: Cell, other: Cell) -> Pair:
    """The two cells, on the seeds that both have."""
    return Pair(cell.on(other.seeds), other.on(cell.seeds))


def negligible(neutral: Cell, metric: str) -> float:
    """The largest change in a metric that counts as none."""
    origin = 0.0 if metric == "chance" else neutral.estimate("mean").centre
    return NEGLIGIBLE * abs(neutral.estimate(metric).centre - origin)


def possible_gain(cell: Cell, neutral: Cell, metric: str) -> float:
    """The upper end of the 95% interval of what `cell` saves.

    To rule out a gain, every setting's must be small, so no correction for many tests is needed.
    """
    gain, half = mean_interval(neutral.metrics[metric] - cell.metrics[metric])
    if (scenarios := min(cell.scenarios, neutral.scenarios)) > 1:
        half = np.hypot(half, Luck.of(neutral.effects(metric) - cell.effects(metric), scenarios).margin())
    return min(float(gain + half), 1.0) if metric == "chance" else float(gain + half)


class Race:
    """A race between settings. The first of the `learners` is the baseline's.

    `ladder` gives the first values of η to try, from the baseline's costs at η = 0 on some seeds.
    """

    def __init__(
        self, learners: Sequence[SearchLearner], metric: str, run: Run, ladder: Callable[[range], Sequence[float]]
    ) -> None:
        self.learners = list(learners)
        self.metric = metric
        self.neutral = Candidate(learners[0], 0.0)
        self.cells: dict[Candidate, Cell] = {}
        """The estimates of every setting that was tried, on the seeds that it was given."""
        self._run = run
        self._ladder = ladder
        self._running: list[Candidate] = []
        self._seeds = range(0)

    def carry_out(self, seeds: Sequence[int]) -> Candidate:
        """The winner, after rounds that end at so many `seeds`."""
        moves = MOST_MOVES
        going_on = [self.neutral, *(Candidate(learner, 0.0) for learner in self.learners if not learner.tries_etas)]
        for count, places in zip(seeds, (*PLACES, 1), strict=False):
            self._seeds = range(count)
            self._running = []
            self._enter(going_on)
            if not self.etas and (etas := self._ladder(self._seeds)):
                self._enter(
                    [Candidate(learner, eta) for learner in self.learners if learner.tries_etas for eta in etas]
                )
            while moves and (further := self._next_rung()):
                self._enter([further])
                moves -= 1
            going_on = self._contenders(places)
            if not going_on:
                break
        return self._ranked(self._running)[0]

    @property
    def candidates(self) -> list[Candidate]:
        """The settings that were tried, learner by learner, with η = 0 first."""
        return sorted(self.cells, key=lambda candidate: (self.learners.index(candidate.learner), candidate.eta))

    @property
    def etas(self) -> list[float]:
        """The values of η that were tried, other than 0."""
        return sorted({candidate.eta for candidate in self.cells} - {0.0})

    @property
    def judged(self) -> list[Candidate]:
        """The settings on which "no benefit" must rest: all except those of optional learners that dropped out."""
        return [each for each in self.candidates if each in self._running or not each.learner.is_optional]

    def beyond(self, candidate: Candidate) -> float | None:
        """The next η, if this setting is at an end of its learner's ladder and beats the rung beside it."""
        rungs = [each for each in self.candidates if each.learner == candidate.learner and each.eta]
        if len(rungs) < 2 or candidate not in (rungs[0], rungs[-1]):
            return None
        beside, factor = (rungs[1], 0.5) if candidate == rungs[0] else (rungs[-2], 2.0)
        cell, other = in_common(self.cells[candidate], self.cells[beside])
        eta = rung(factor * candidate.eta)
        is_better = rank(cell, self.metric) < rank(other, self.metric)
        return eta if is_better and eta != candidate.eta else None

    def _enter(self, candidates: Sequence[Candidate]) -> None:
        self.cells |= zip(candidates, self._run(candidates, self._seeds), strict=True)
        self._running += candidates

    def _ranked(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """These settings, the best first. A tie goes to η = 0, and else to the lower mean."""

        def key(candidate: Candidate) -> tuple[object, ...]:
            cell = self.cells[candidate]
            return rank(cell, self.metric), candidate != self.neutral, rank(cell, "mean")

        return sorted((each for each in self.candidates if each in candidates), key=key)

    def _next_rung(self) -> Candidate | None:
        """The setting that extends the ladder of the best η, if that η lies at one of its ends."""
        best = next((each for each in self._ranked(self._running) if each.eta), None)
        eta = self.beyond(best) if best else None
        return Candidate(best.learner, eta) if best and eta else None

    def _contenders(self, places: int) -> list[Candidate]:
        """Who gets more seeds. Nobody does, once one setting is clearly ahead of all the others."""
        leader, *others = self._ranked(self._running)
        close = [each for each in others if not self._is_behind(each, leader)][: places - 1]
        margin = negligible(self.cells[self.neutral], self.metric)
        if self.etas and self._is_behind(self.neutral, leader, margin):
            return [leader, *close] if close else []
        # The answer may be that nothing helps. That takes enough seeds to bound every setting's gain.
        open_ = [each for each in self.cells if not each.learner.is_optional and self._may_gain(each, margin)]
        return [each for each in self.candidates if each in (self.neutral, leader, *close, *open_)]

    def _is_behind(self, candidate: Candidate, leader: Candidate, margin: float = 0.0) -> bool:
        """Whether it lost on every seed, by more than the standard error of the leader's episodes."""
        cell, ahead = in_common(self.cells[candidate], self.cells[leader])
        gaps = np.where(cell.alive, cell.metrics[self.metric], math.inf) - ahead.metrics[self.metric]
        return bool((gaps > np.fmax(ahead.metrics[f"{self.metric}_error"], margin)).all())

    def _may_gain(self, candidate: Candidate, margin: float) -> bool:
        cell, neutral = in_common(self.cells[candidate], self.cells[self.neutral])
        return len(cell.seeds) < MIN_SEEDS or possible_gain(cell, neutral, self.metric) > margin
