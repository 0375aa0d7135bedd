"""How `frontier` spends its seeds: in rounds, and on the settings that lead. It trains nothing itself."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rcai.stats.significance import MIN_SEEDS
from rcai.stats.summary import Cell
from rcai.studies import choice

PLACES = (4, 2)
"""How many leading settings may go on to the second round, and to the third."""
MOST_MOVES = 3
"""How many values of η a search may add beyond the ends of its first ladder."""
_FIRST_ROUND = 2


class Runner(NamedTuple):
    """A learner in a search."""

    name: str
    climbs: bool
    """Whether it tries a ladder of η."""
    is_optional: bool = False
    """True for one that the user did not name. It may fail without casting doubt on the answer."""


class Entrant(NamedTuple):
    runner: Runner
    eta: float


Run = Callable[[Sequence[Entrant], range], Sequence[Cell]]
"""Gives these settings' figures on these seeds, once it has trained what is missing."""


def rounds(seeds: int) -> list[int]:
    """How many seeds a setting has after each round: a quarter, half, and all."""
    return sorted({min(seeds, max(_FIRST_ROUND, math.ceil(seeds / share))) for share in (4, 2, 1)})


class Race:
    """The first of the `runners` is the baseline's. `ladder` gives the first rungs, from its η = 0 on some seeds."""

    def __init__(
        self, runners: Sequence[Runner], metric: str, run: Run, ladder: Callable[[range], Sequence[float]]
    ) -> None:
        self.runners = list(runners)
        self.metric = metric
        self.neutral = Entrant(runners[0], 0.0)
        self.cells: dict[Entrant, Cell] = {}
        """The figures of every setting that was tried, on the seeds that it was given."""
        self._run = run
        self._ladder = ladder
        self._running: list[Entrant] = []
        self._seeds = range(0)

    def carry_out(self, seeds: Sequence[int]) -> Entrant:
        """The winner, after rounds that end at so many `seeds`."""
        moves = MOST_MOVES
        going_on = [self.neutral, *(Entrant(runner, 0.0) for runner in self.runners if not runner.climbs)]
        for count, places in zip(seeds, (*PLACES, 1), strict=False):
            self._seeds = range(count)
            self._running = []
            self._enter(going_on)
            if not self.etas and (etas := self._ladder(self._seeds)):
                self._enter([Entrant(runner, eta) for runner in self.runners if runner.climbs for eta in etas])
            while moves and (rung := self._next_rung()):
                self._enter([rung])
                moves -= 1
            going_on = self._contenders(places)
            if not going_on:
                break
        return self._ranked(self._running)[0]

    @property
    def entrants(self) -> list[Entrant]:
        """The settings that were tried, learner by learner, with η = 0 first."""
        return sorted(self.cells, key=lambda entrant: (self.runners.index(entrant.runner), entrant.eta))

    @property
    def etas(self) -> list[float]:
        return sorted({entrant.eta for entrant in self.cells} - {0.0})

    @property
    def judged(self) -> list[Entrant]:
        """The settings on which "no benefit" must rest: all except those of optional learners that dropped out."""
        return [each for each in self.entrants if each in self._running or not each.runner.is_optional]

    def beyond(self, entrant: Entrant) -> float | None:
        """The next η, if this setting is at an end of its learner's ladder and beats the rung beside it."""
        rungs = [each for each in self.entrants if each.runner == entrant.runner and each.eta]
        if len(rungs) < 2 or entrant not in (rungs[0], rungs[-1]):
            return None
        beside, factor = (rungs[1], 0.5) if entrant == rungs[0] else (rungs[-2], 2.0)
        own, other = choice.in_common(self.cells[entrant], self.cells[beside])
        eta = choice.rung(factor * entrant.eta)
        is_better = choice.rank(own, self.metric) < choice.rank(other, self.metric)
        return eta if is_better and eta != entrant.eta else None

    def _enter(self, entrants: Sequence[Entrant]) -> None:
        self.cells |= zip(entrants, self._run(entrants, self._seeds), strict=True)
        self._running += entrants

    def _ranked(self, entrants: Sequence[Entrant]) -> list[Entrant]:
        """These settings, the best first. A tie goes to η = 0, and else to the lower mean."""

        def key(entrant: Entrant) -> tuple[object, ...]:
            cell = self.cells[entrant]
            return choice.rank(cell, self.metric), entrant != self.neutral, choice.rank(cell, "mean")

        return sorted((each for each in self.entrants if each in entrants), key=key)

    def _next_rung(self) -> Entrant | None:
        """The setting that extends the ladder of the best η, if that η lies at one of its ends."""
        best = next((each for each in self._ranked(self._running) if each.eta), None)
        eta = self.beyond(best) if best else None
        return Entrant(best.runner, eta) if best and eta else None

    def _contenders(self, places: int) -> list[Entrant]:
        """Who gets more seeds. Nobody does, once one setting is clearly ahead of all the others."""
        leader, *others = self._ranked(self._running)
        close = [each for each in others if not self._is_behind(each, leader)][: places - 1]
        margin = choice.margin(self.cells[self.neutral], self.metric)
        if self.etas and self._is_behind(self.neutral, leader, margin):
            return [leader, *close] if close else []
        # The answer may be that nothing helps. That takes enough seeds to bound every setting's gain.
        open_ = [each for each in self.cells if not each.runner.is_optional and self._may_gain(each, margin)]
        return [each for each in self.entrants if each in (self.neutral, leader, *close, *open_)]

    def _is_behind(self, entrant: Entrant, leader: Entrant, margin: float = 0.0) -> bool:
        """Whether it lost on every seed, by more than the standard error of the leader's episodes."""
        own, ahead = choice.in_common(self.cells[entrant], self.cells[leader])
        gaps = np.where(own.alive, own.metrics[self.metric], math.inf) - ahead.metrics[self.metric]
        return bool((gaps > np.fmax(ahead.metrics[f"{self.metric}_error"], margin)).all())

    def _may_gain(self, entrant: Entrant, margin: float) -> bool:
        own, neutral = choice.in_common(self.cells[entrant], self.cells[self.neutral])
        return len(own.seeds) < MIN_SEEDS or choice.possible_gain(own, neutral, self.metric) > margin
