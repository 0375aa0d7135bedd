"""The stages of a search, in the order in which its race asks for them. A dry run takes the same course."""

from collections.abc import Callable, Sequence

import numpy as np

from rcai.errors import RunError
from rcai.stats.summary import Cell
from rcai.studies import choice
from rcai.studies.race import Entrant, Race, Runner, rounds
from rcai.studies.search import Phase, Search


class Course:
    """Runs a race, and turns what it asks for into stages. `carry_out` trains and evaluates those."""

    def __init__(self, search: Search, carry_out: Callable[[list[Phase]], None]) -> None:
        self.search = search
        self.race = Race(list(search.learners), search.metric, self._run, self._ladder)
        self.stages: list[Phase] = []
        """The stages so far. No two have an agent in common."""
        self._carry_out = carry_out

    def take(self) -> Entrant:
        """The winner, once it and η = 0 have their fresh seeds."""
        search, race = self.search, self.race
        best = race.carry_out(rounds(search.seeds))
        if best != race.neutral:
            self._train(dict.fromkeys([race.neutral, best], search.fresh))
        return best

    def cell(self, entrant: Entrant, is_held_out: bool = False) -> Cell:
        """A setting's figures, on all the seeds that the folder has."""
        return self.search.cells(self.search.name_of(entrant.runner), is_held_out)[entrant.eta]

    def _run(self, entrants: Sequence[Entrant], seeds: range) -> list[Cell]:
        had = {entrant: len(cell.seeds) for entrant, cell in self.race.cells.items()}
        self._train({entrant: seeds[had.get(entrant, 0) :] for entrant in entrants})
        cells = {
            runner: self.search.cells(self.search.name_of(runner)) for runner in {each.runner for each in entrants}
        }
        return [cells[runner][eta].on(seeds) for runner, eta in entrants]

    def _train(self, wanted: dict[Entrant, range]) -> None:
        etas: dict[tuple[Runner, range], list[float]] = {}
        for (runner, eta), seeds in wanted.items():
            etas.setdefault((runner, seeds), []).append(eta)
        stages = [self.search.stage(runner, sorted(own), seeds) for (runner, seeds), own in etas.items()]
        self.stages += stages
        self._carry_out(stages)

    def _ladder(self, seeds: range) -> tuple[float, ...]:
        search = self.search
        evaluation = search.evaluation(search.neutral.plan.variant.name)
        assert evaluation is not None
        etas, own, costs = evaluation.load()
        costs = costs[(etas == 0) & np.isin(own, seeds), : search.episodes]
        finite = np.isfinite(costs).all(1)
        if not finite.any() and len(seeds) == search.seeds:
            raise RunError(
                "Every risk-neutral agent diverged, so there is no spread of costs to take η from. "
                "Get `rcai train` to learn this task first."
            )
        return choice.ladder(costs[finite], search.horizon) if finite.any() else ()

    def study(self, remarks: Sequence[str] = ()) -> str:
        solves, _ = self.search.exact(self.race.etas)
        return self.search.study(self.stages, [table for table, _ in solves], [*self.search.notes, *remarks])


class _Unknown(Exception):
    """The folder's results decide no more."""


def known_course(search: Search) -> tuple[Course, list[str]]:
    """The course as far as the folder's evaluations already decide it, and remarks on what is still to come."""

    def look_up(stages: list[Phase]) -> None:
        if not search.is_evaluated(stages):
            raise _Unknown

    course = Course(search, look_up)
    try:
        course.take()
    except _Unknown:
        remarks = [
            "It gives more seeds to those that lead, and confirms the best. A dry run shows each stage once known."
        ]
        if not course.race.cells:
            climbers = [runner for runner in search.learners if runner.climbs]
            first = range(course.stages[0].plan.request.seeds)
            course.stages += [search.stage(runner, [0.0], first) for runner in climbers[1:] if not runner.is_optional]
            rungs = ", ".join(map(str, choice.RUNGS))
            names = " and ".join(runner.name for runner in climbers)
            remarks.insert(0, f"Next, {names}: η = {rungs} over the spread of the episode costs at η = 0.")
        return course, remarks
    return course, []
