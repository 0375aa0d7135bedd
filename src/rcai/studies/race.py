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
_RUNGS_GOING_ON = 2
_HOPELESS = 3
"""If the held-back scenarios leave this many times a negligible margin, all of them together cannot rule out a gain."""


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
    most = float(gain + np.hypot(half, scenarios_margin(cell, neutral, metric)))
    return min(most, 1.0) if metric == "chance" else most


def scenarios_margin(cell: Cell, other: Cell, metric: str) -> float:
    """The 95% margin that the luck of the scenarios leaves on the difference. No number of seeds narrows it."""
    scenarios = min(cell.scenarios, other.scenarios)
    return Luck.of(other.effects(metric) - cell.effects(metric), scenarios).margin() if scenarios > 1 else 0.0


def is_worse_everywhere(cell: Cell, neutral: Cell) -> bool:
    """Whether a setting is worse than η = 0, on the same seeds, in the mean, the tail and the worst episode.

    A risk-averse policy may lose in the mean, or in a tail that is not its objective, but not in all three.
    """
    loss = {name: np.mean(cell.metrics[name] - neutral.metrics[name]) for name in ("mean", "cvar", "highest")}
    return bool(min(loss["mean"], loss["cvar"]) > negligible(neutral, "cvar") and loss["highest"] > 0)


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
        self._moves = MOST_MOVES

    def carry_out(self, seeds: Sequence[int]) -> Candidate:
        """The winner, after rounds that end at so many `seeds`."""
        going_on = [self.neutral, *(Candidate(learner, 0.0) for learner in self.learners if not learner.tries_etas)]
        for count, places in zip(seeds, (*PLACES, 1), strict=False):
            self._seeds = range(count)
            self._running = self._tried(going_on, self._seeds)
            if not self.etas and (etas := self._ladder(self._seeds)):
                self._enter_rungs(etas)
            self._running = self._extended(self._running, self._seeds)
            going_on = self._contenders(places)
            if not going_on:
                break
        return self._ranked(self._running, self._seeds)[0]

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

    def _tried(self, candidates: list[Candidate], seeds: range) -> list[Candidate]:
        """Give these settings those seeds, and return them."""
        self.cells |= zip(candidates, self._run(candidates, seeds), strict=True)
        return candidates

    def _enter_rungs(self, etas: Sequence[float]) -> None:
        """Try each ladder on one seed, and let its best rungs into the running.

        An optional learner has the baseline's objective. So it gets only the baseline's best η, and only if no learner
        of another objective is clearly ahead of that.
        """
        leader, first = self._ranked(self._running, self._seeds)[0], range(1)
        best = []
        for learner in (each for each in self.learners if each.tries_etas and not each.is_optional):
            rungs = self._tried([Candidate(learner, eta) for eta in etas], first)
            rungs = self._ranked(self._extended(rungs, first), first)[:_RUNGS_GOING_ON]
            best.append(rungs[0])
            ahead = self._ranked([leader, rungs[0]], first)[0]
            self._running += self._tried([each for each in rungs if not self._is_behind(each, ahead)], self._seeds)
        if leader == self.neutral or not self._is_behind(best[0], leader):
            optional = [each for each in self.learners if each.tries_etas and each.is_optional]
            self._running += self._tried([Candidate(learner, best[0].eta) for learner in optional], self._seeds)

    def _extended(self, entered: list[Candidate], seeds: range) -> list[Candidate]:
        """While the best η of the `entered` settings lies at an end of its ladder, try the next. Return them all."""
        while self._moves:
            best = next((each for each in self._ranked(entered, seeds) if each.eta), None)
            if best is None or (eta := self.beyond(best)) is None or self._has_failed(best):
                break
            entered = entered + self._tried([Candidate(best.learner, eta)], seeds)
            self._moves -= 1
        return entered

    def _ranked(self, candidates: Sequence[Candidate], seeds: range) -> list[Candidate]:
        """These settings, the best on those seeds first. A tie goes to η = 0, and else to the lower mean."""

        def key(candidate: Candidate) -> tuple[object, ...]:
            cell = self.cells[candidate].on(seeds)
            return rank(cell, self.metric), candidate != self.neutral, rank(cell, "mean")

        return sorted((each for each in self.candidates if each in candidates), key=key)

    def _contenders(self, places: int) -> list[Candidate]:
        """Who gets more seeds. Nobody does, once more seeds could change neither the winner nor the answer."""
        leader, *others = self._ranked(self._running, self._seeds)
        close = [each for each in others if not self._is_behind(each, leader) and self._seeds_can_tell(each, leader)]
        margin = negligible(self.cells[self.neutral], self.metric)
        going_on = close[: places - 1]
        if not self.etas:  # a later round may yet give a ladder
            return [self.neutral, *(each for each in (leader, *going_on) if each != self.neutral)]
        if not self._is_behind(self.neutral, leader, margin) and (open_ := self._open(margin)):
            going_on += [self.neutral, *open_]
        return [each for each in self.candidates if each in (leader, *going_on)] if going_on else []

    def _open(self, margin: float) -> list[Candidate]:
        """To say that nothing helps takes a bound on every setting's gain. These lack one, which seeds can give."""
        pairs = {
            each: in_common(cell, self.cells[self.neutral])
            for each, cell in self.cells.items()
            if not each.learner.is_optional
        }
        for each, pair in pairs.items():
            if self._has_failed(each) or scenarios_margin(*pair, self.metric) > _HOPELESS * margin:
                return []
        return [
            each
            for each, pair in pairs.items()
            if len(pair.candidate.seeds) < MIN_SEEDS or possible_gain(*pair, self.metric) > margin
        ]

    def _has_failed(self, candidate: Candidate) -> bool:
        """Whether it has diverged or run away."""
        cell, neutral = in_common(self.cells[candidate], self.cells[self.neutral])
        return cell.diverged > neutral.diverged or is_worse_everywhere(cell, neutral)

    def _seeds_can_tell(self, candidate: Candidate, leader: Candidate) -> bool:
        """Whether the gap between the two is less certain for want of seeds than for want of scenarios."""
        cell, ahead = in_common(self.cells[candidate], self.cells[leader])
        gaps = cell.metrics[self.metric] - ahead.metrics[self.metric]
        return not 2 * gaps.std() / math.sqrt(max(len(gaps) - 1, 1)) < scenarios_margin(cell, ahead, self.metric)

    def _is_behind(self, candidate: Candidate, leader: Candidate, margin: float = 0.0) -> bool:
        """Whether it lost on every seed, by more than the standard error of the leader's episodes."""
        cell, ahead = in_common(self.cells[candidate], self.cells[leader])
        gaps = np.where(cell.alive, cell.metrics[self.metric], math.inf) - ahead.metrics[self.metric]
        return bool((gaps > np.fmax(ahead.metrics[f"{self.metric}_error"], margin)).all())
