"""Whether a search that confirmed no benefit has shown that there is none. Mostly it has not."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rcai.progress import counted
from rcai.stats.comparisons import Pair
from rcai.stats.diagnostics import RANDOM, UNTRAINED, more_steps
from rcai.stats.formatting import amount, listed
from rcai.stats.significance import MIN_SEEDS
from rcai.stats.statistics import mean_interval
from rcai.stats.summary import Cell
from rcai.studies.choice import improves, in_common, margin, possible_gain, rounding, setting_name, words_for
from rcai.studies.search import SEEDS, usual_episodes

MANY = 0.25
"""Where this share of a setting's seeds failed to learn, the others are no evidence of what it can do."""
_SHORT_EPISODE = 10

Faults = Mapping[tuple[str, float], str]
"""For each variant and η at which that share of the seeds failed to learn, how they failed."""


class Doubt(NamedTuple):
    """A reason why a search cannot tell. It becomes a clause of the conclusion."""

    kind: str
    reason: str
    cure: dict[str, float | str]
    """The options to change. There are none where only more scenarios would help."""


class Evidence:
    """The `cells` of a search of so many `seeds`, with η = 0 first.

    `fresh` has the winner and η = 0 on fresh seeds. The winner is judged on those, since luck chose it.
    """

    def __init__(
        self, cells: Sequence[Cell], fresh: Pair | None, metric: str, seeds: int, faults: Faults, horizon: int
    ) -> None:
        self.fresh = fresh
        self.metric = metric
        self.seeds = seeds
        self.faults = faults
        self.horizon = horizon
        self.neutral = cells[0]
        self.pairs = [
            fresh if fresh and _key(cell) == _key(fresh.candidate) else in_common(cell, self.neutral)
            for cell in cells[1:]
        ]
        self.margin = margin(self.neutral, metric)
        self.rounding = rounding(self.neutral.estimate("mean").centre, horizon)
        self.has_tail = bool((_spreads(self.neutral) > self.rounding).any())

    def doubts(self) -> list[Doubt]:
        """Why the search cannot tell, with the first cause first.

        While the winner against η = 0 is in doubt, the settings that lost are beside the point. They matter only to
        the claim that nothing helps.
        """
        return self._doubts_about([self.fresh] if self.fresh else []) or self._doubts_about(self.pairs)

    def _doubts_about(self, pairs: Sequence[Pair]) -> list[Doubt]:
        """The doubts that make these figures meaningless; and if there are none, the doubts that the figures raise."""
        cells = [self.neutral, *(cell for pair in pairs for cell in pair if pair is self.fresh or cell is pair[0])]
        found = [
            self._few_scenarios(cells),
            self._few_seeds(),
            self._few_episodes(cells),
            self._diverged(cells),
            self._flat() or self._unlearned(cells),
        ]
        if not any(found) and self.has_tail:
            found = [self._beaten(pairs) or self._stopped_early(pairs) or self._unresolved(pairs)]
        return [doubt for doubt in found if doubt]

    def grounds(self) -> str:
        """Where there are no doubts, what shows that there is nothing to gain."""
        if not self.has_tail:
            episodes = len(self.neutral.seeds) * self.neutral.evaluation.episodes
            return (
                f"Every episode of a risk-neutral agent comes to the same total, up to rounding, so there "
                f"is no tail to cut, unless it is too rare to be met in {episodes:,} episodes."
            )
        if self._actions_change_nothing():
            return "No action that was tried changed the outcome of any episode."
        gain = max([0.0, *(possible_gain(*pair, self.metric) for pair in self.pairs)])
        tried = _names([cell for cell, _ in self.pairs])
        return f"With 95% confidence, none of {tried} {self._improves} it more than {self._size(gain, self.margin)}."

    def _few_seeds(self) -> Doubt | None:
        if self.seeds >= MIN_SEEDS:
            return None
        return Doubt(
            "few-seeds", f"a verdict needs {MIN_SEEDS} seeds, and this search had {self.seeds}", {"seeds": SEEDS}
        )

    def _few_scenarios(self, cells: Sequence[Cell]) -> Doubt | None:
        for cell in cells:
            if cell.lacking == "scenarios" and cell.rests_on_few(self.metric):
                return Doubt("few-scenarios", f"of {counted(cell.scenarios, 'scenario')}, too few lie in the tail", {})
        return None

    def _few_episodes(self, cells: Sequence[Cell]) -> Doubt | None:
        episodes = self.neutral.evaluation.episodes
        usual = usual_episodes(self.neutral.tail)
        are_few = any(cell.lacking == "episodes" and cell.rests_on_few(self.metric) for cell in cells)
        if not are_few and (self.has_tail or episodes >= usual):
            return None
        reason = f"with {counted(episodes, 'episode')} an agent, too few lie in the tail"
        return Doubt("few-episodes", reason, {"episodes": usual if episodes < usual else 10 * episodes})

    def _diverged(self, cells: Sequence[Cell]) -> Doubt | None:
        if not (lost := [cell for cell in cells if cell.diverged]):
            return None
        settings = self.neutral.variant.settings
        can_slow_down = settings.get("auto") and "lr" in settings
        cure: dict[str, float | str] = (
            {"lr": float(f"{settings['lr'] / 3:.1g}")} if can_slow_down else {"preset": "auto"}
        )
        return Doubt("diverged", f"seeds of {_names(lost)} diverged", cure)

    def _flat(self) -> Doubt | None:
        chosen = self.neutral.variant.chosen
        if self.has_tail or chosen.get("random_cost_std", math.inf) > self.rounding or self._beats_random(self.neutral):
            return None
        words = self.neutral.measures.words
        level = words.amount(self.neutral.estimate("mean").centre, math.inf)
        reason = (
            f"every episode has the {words.noun} {level}, under random actions too. Either no agent found what "
            f"changes it, or float32 loses the changes, since it rounds numbers of this size by about "
            f"{self.rounding:.2g}. If the {words.noun}s hold a large constant, take it out of the task"
        )
        return Doubt("flat", reason, self._longer())

    def _unlearned(self, cells: Sequence[Cell]) -> Doubt | None:
        failed: dict[str, list[Cell]] = {}
        for cell in cells if self.has_tail else [self.neutral]:
            fault = self.faults.get(_key(cell))
            if fault == UNTRAINED or (fault and not self._actions_change_nothing()):
                failed.setdefault(fault, []).append(cell)
        if not failed and not self._beats_random(self.neutral) and not self._actions_change_nothing():
            failed[RANDOM] = [self.neutral]
        reasons = [f"a quarter or more of the seeds of {_names(some)} are {fault}" for fault, some in failed.items()]
        return Doubt("unlearned", ", and ".join(reasons), self._longer()) if failed else None

    def _beaten(self, pairs: Sequence[Pair]) -> Doubt | None:
        if not (beaten := [cell for cell, neutral in pairs if is_worse_everywhere(cell, neutral)]):
            return None
        reason = f"{_names(beaten)} failed to learn, being worse than η = 0 in the mean, the tail and the worst episode"
        return Doubt("beaten", reason, self._longer())

    def _stopped_early(self, pairs: Sequence[Pair]) -> Doubt | None:
        if not (stopped := [cell for cell, _ in pairs if len(cell.seeds) < MIN_SEEDS]):
            return None
        reason = f"{_names(stopped)} had too few seeds to rule out a gain, since another setting seemed clearly ahead"
        return Doubt("stopped-early", reason, {"seeds": 2 * self.seeds})

    def _unresolved(self, pairs: Sequence[Pair]) -> Doubt | None:
        gains = {pair: possible_gain(*pair, self.metric) for pair in pairs}
        pair = max(gains, key=gains.__getitem__, default=None)
        if pair is None or gains[pair] <= self.margin:
            return None
        cell, neutral = pair
        sample, cure = counted(len(cell.seeds), "seed"), {"seeds": 2 * self.seeds}
        if cell.scenarios:
            gain, half = mean_interval(neutral.metrics[self.metric] - cell.metrics[self.metric])
            if gains[pair] - gain > 2 * half:  # more seeds would hardly narrow it
                sample, cure = counted(cell.scenarios, "scenario"), {}
        reason = (
            f"{sample} can neither show nor rule out that {setting_name(cell)} {self._improves} the "
            f"{cell.measures.name_of(self.metric)}, by as much as {self._size(gains[pair], gains[pair])}"
        )
        return Doubt("unresolved", reason, dict(cure))

    @property
    def _improves(self) -> str:
        return improves(self.neutral, self.metric)

    def _size(self, gain: float, like: float) -> str:
        return words_for(self.neutral, self.metric).with_unit(amount(gain, 10 * like))

    def _longer(self) -> dict[str, float | str]:
        return {"steps": more_steps(self.neutral.variant)}

    def _gains_over_random(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        """Each surviving seed's gain in the mean, and its standard error."""
        chosen = cell.variant.chosen
        error = chosen["random_cost_std"] / math.sqrt(chosen["random_episodes"])
        gains = chosen["random_cost"] - cell.metrics["mean"]
        return gains[cell.alive], np.hypot(error, cell.metrics["mean_error"][cell.alive])

    def _beats_random(self, cell: Cell) -> bool:
        """Whether the median seed does better than random actions. It is also true where those were not measured."""
        if "random_cost_std" not in cell.variant.chosen:
            return True
        gains, errors = self._gains_over_random(cell)
        return bool(np.median(gains - 2 * errors) > self.rounding)

    def _actions_change_nothing(self) -> bool:
        """Whether the task ignores its actions, so that no agent can beat a random policy.

        This is never said of long episodes, in which every agent may only have missed a distant goal.
        """
        at_random = self.neutral.variant.chosen.get("random_cost_std")
        if not at_random or not self.pairs or self.horizon > _SHORT_EPISODE:
            return False
        gains, errors = self._gains_over_random(self.neutral)
        return (
            all(np.array_equal(cell.metrics["mean"], neutral.metrics["mean"]) for cell, neutral in self.pairs)
            and bool((np.abs(gains) < 4 * errors).all())
            and math.isclose(np.nanmedian(_spreads(self.neutral)), at_random, rel_tol=0.25)
        )


def is_worse_everywhere(cell: Cell, neutral: Cell) -> bool:
    """Whether a setting is worse than η = 0, on the same seeds, in the mean, the tail and the worst episode.

    A policy that minds risk may lose in the mean, and in a tail that it does not mind, but not in all three.
    """
    loss = {name: np.mean(cell.metrics[name] - neutral.metrics[name]) for name in ("mean", "cvar", "highest")}
    return bool(min(loss["mean"], loss["cvar"]) > margin(neutral, "cvar") and loss["highest"] > 0)


def _spreads(cell: Cell) -> np.ndarray:
    """The standard deviation of each seed's episode costs."""
    return cell.metrics["mean_error"] * math.sqrt(cell.evaluation.episodes)


def _key(cell: Cell) -> tuple[str, float]:
    return cell.variant.name, cell.eta


def _names(cells: Sequence[Cell]) -> str:
    """These settings in a sentence, such as "rsac at η = 1, 2 and dsac at tail 0.05"."""
    values: dict[str, dict[str, None]] = {}
    for cell in sorted(cells, key=lambda cell: cell.eta):
        setting, _, value = setting_name(cell).rpartition(" ")
        values.setdefault(setting, {})[value] = None
    return " and ".join(f"{setting} {listed(list(own), 8)}".strip() for setting, own in values.items())
