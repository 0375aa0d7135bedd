"""The course of a search: the stages that its race asks for, and what the rest of it will take."""

from collections.abc import Callable, Sequence

import numpy as np

from rcai.errors import RunError
from rcai.progress import counted, duration
from rcai.stats.summary import Cell
from rcai.store.batches import BatchStore
from rcai.studies.race import RUNGS, Candidate, Race, SearchLearner, ladder, rounds
from rcai.studies.search import Search, Stage
from rcai.training.forecast import Forecast, forecast
from rcai.training.worker import trainer_of

REPORTING = 15.0
"""About the seconds that a search spends on its baselines, its figures and its report."""


class Course:
    """The stages of a search, in the order in which its race asks for them. `carry_out` trains and evaluates them."""

    def __init__(self, search: Search, carry_out: Callable[[list[Stage]], None]) -> None:
        self.search = search
        self.race = Race(list(search.learners), search.asked.metric, self._run, self._ladder)
        self.stages: list[Stage] = []
        """The stages so far. No two have an agent in common."""
        self.has_chosen = False
        self._carry_out = carry_out

    def take(self) -> Candidate:
        """Run the race, give its winner and η = 0 their fresh seeds, and return the winner."""
        search, race = self.search, self.race
        best = race.carry_out(rounds(search.asked.seeds)[: 1 if search.too_little_data else None])
        self.has_chosen = True
        if best != race.neutral and not search.too_little_data:
            self._train(dict.fromkeys([race.neutral, best], search.fresh))
        return best

    def price(self) -> tuple[int, Forecast]:
        """About how many agents are still to train, and in what time. Until the winner is known, that is a guess."""
        search = self.search
        lacking = {search.name_of(learner): 0 for learner in search.learners}
        for _, plan in self.stages:
            lacking[plan.variant.name] += len(BatchStore(search.folder, plan.variant).unfinished(plan.request.agents))
        if not self.has_chosen:
            for learner, usual in self._usual_agents().items():
                name = search.name_of(learner)
                planned = sum(len(plan.request.agents) for _, plan in self.stages if plan.variant.name == name)
                lacking[name] += max(usual - planned, 0)

        episodes = search.grid["episodes"] + (search.test_grid["episodes"] if search.asked.test_args else 0)
        parts = [
            forecast(*trainer_of(plan.variant, plan.source, plan.algorithm), lacking[plan.variant.name], episodes)
            for _, plan in search.learners.values()
            if lacking[plan.variant.name]
        ]
        return sum(lacking.values()), sum(parts, Forecast(running=REPORTING))

    def _usual_agents(self) -> dict[SearchLearner, int]:
        """Guess each learner's agents. As a rule, two settings get a second round, and two get fresh seeds.

        Those are counted as the baseline's, since the winner is not known yet.
        """
        search = self.search
        first, *later = rounds(search.asked.seeds)
        agents = {each: first + len(RUNGS) * (each.tries_etas and not each.is_optional) for each in search.learners}
        if not search.too_little_data:
            agents[self.race.neutral.learner] += 2 * (later[0] - first if later else 0) + 2 * len(search.fresh)
        return agents

    def cell(self, candidate: Candidate, is_held_out: bool = False) -> Cell:
        """A setting's figures, on all the seeds that the folder has."""
        return self.search.cells(self.search.name_of(candidate.learner), is_held_out)[candidate.eta]

    def _run(self, candidates: Sequence[Candidate], seeds: range) -> list[Cell]:
        had = {candidate: len(cell.seeds) for candidate, cell in self.race.cells.items()}
        self._train({candidate: seeds[had.get(candidate, 0) :] for candidate in candidates})
        cells = {
            learner: self.search.cells(self.search.name_of(learner), to_choose=True)
            for learner in {each.learner for each in candidates}
        }
        return [cells[learner][eta].on(seeds) for learner, eta in candidates]

    def _train(self, wanted: dict[Candidate, range]) -> None:
        etas: dict[tuple[SearchLearner, range], list[float]] = {}
        for (learner, eta), seeds in wanted.items():
            if seeds:
                etas.setdefault((learner, seeds), []).append(eta)
        stages = [self.search.stage(learner, sorted(values), seeds) for (learner, seeds), values in etas.items()]
        self.stages += stages
        if stages:
            self._carry_out(stages)

    def _ladder(self, seeds: range) -> tuple[float, ...]:
        search = self.search
        evaluation = search.evaluation(search.neutral.plan.variant.name)
        assert evaluation is not None
        etas, evaluated, costs = evaluation.load()
        costs, weights = (each[:, : search.grid["episodes"]] for each in (costs, evaluation.weights()))
        finite = (etas == 0) & np.isin(evaluated, seeds) & np.isfinite(costs).all(1)
        if not finite.any() and len(seeds) == search.asked.seeds:
            raise RunError(
                "Every risk-neutral agent diverged, so there is no spread of costs to take η from. "
                "Get `rcai train` to learn this task first."
            )
        return ladder(costs[finite], weights[finite], search.task.horizon) if finite.any() else ()


def in_words(agents: int, foretold: Forecast) -> str:
    return (
        f"This search will train about {counted(agents, 'agent')}, and take {duration(foretold.in_all)} on this machine"
    )


class _Unknown(Exception):
    """The folder's results decide no more."""


def known_course(search: Search) -> tuple[Course, list[str]]:
    """The course as far as the folder's evaluations already decide it, and remarks on what is still to come."""

    def look_up(stages: list[Stage]) -> None:
        if not search.is_evaluated(stages):
            raise _Unknown

    course = Course(search, look_up)
    try:
        course.take()
    except _Unknown:
        remarks = [
            f"{in_words(*course.price())}.",
            "It gives more seeds to those that lead, and confirms the best. A dry run shows each stage once known.",
        ]
        if not course.race.cells:
            with_etas = [learner for learner in search.learners if learner.tries_etas and not learner.is_optional]
            first = range(course.stages[0].plan.request.seeds)
            course.stages += [search.stage(learner, [0.0], first) for learner in with_etas[1:]]
            rungs = ", ".join(map(str, RUNGS))
            names = " and ".join(learner.name for learner in with_etas)
            remarks.insert(1, f"Next, {names}: η = {rungs} over the spread of the episode costs at η = 0.")
        return course, remarks
    return course, []
