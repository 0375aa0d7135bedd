"""The answer of a search: use this setting, risk aversion buys nothing, or cannot tell.

Only fresh seeds can show a benefit. Where they show none, `Evidence` decides whether that rules one out.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rcai.progress import counted
from rcai.reporting.conclusions import unseen_seeds
from rcai.stats.comparisons import Pair, judge
from rcai.stats.diagnostics import RANDOM, UNTRAINED, more_steps
from rcai.stats.formatting import amount, estimate, listed, number
from rcai.stats.metrics import METRIC_NAMES
from rcai.stats.names import tail_of
from rcai.stats.significance import MIN_SEEDS
from rcai.stats.statistics import mean_interval
from rcai.stats.summary import Cell
from rcai.stats.variants import has_eta
from rcai.studies.race import in_common, is_worse_everywhere, negligible, possible_gain, rounding, scenarios_margin
from rcai.studies.search import SEEDS, usual_episodes

MANY = 0.25
"""Where this share of a setting's seeds failed to learn, the others are no evidence of what it can do."""
_SHORT_EPISODE = 10

Cure = dict[str, float | str]
"""The options to change in the next search."""
Faults = Mapping[tuple[str, float], str]
"""For each variant and η at which that share of the seeds failed to learn, how they failed."""


class Doubt(NamedTuple):
    """A reason why a search cannot tell. It becomes a clause of the conclusion."""

    reason: str
    cure: Cure
    """It is empty where only more scenarios would help."""


class Evidence:
    """What a search that confirmed no benefit can say of whether there is none.

    Args:
        cells: Each setting on the seeds that made the choice, with η = 0 first.
        fresh: The winner and η = 0 on fresh seeds. The winner is judged on those, since luck helped to choose it.
        seeds: The most seeds that a setting was given.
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
        self.margin = negligible(self.neutral, metric)
        self.rounding = rounding(self.neutral.estimate("mean").centre, horizon)
        self.has_tail = bool((self.neutral.metrics["spread"] > self.rounding).any())

    def doubts(self) -> list[Doubt]:
        """Why the search cannot tell, with the first cause first."""
        return self._of_the_winner() or self._of_the_rest()

    def _of_the_winner(self) -> list[Doubt]:
        """The doubts about the winner and η = 0. While there is one, the settings that lost are beside the point."""
        cells = list(self.fresh or [self.neutral])
        found = [
            self._few_scenarios(cells),
            self._few_seeds(),
            self._few_episodes(cells),
            self._diverged(cells),
            self._flat() or self._unlearned(cells),
        ]
        if not any(found) and self.fresh and self.has_tail:
            found = [self._beaten([self.fresh]) or self._unresolved([self.fresh])]
        return [doubt for doubt in found if doubt]

    def _of_the_rest(self) -> list[Doubt]:
        """The first reason why the settings that lost do not show that nothing helps.

        A failure comes before a lack of data, since the costs of agents that ran away rest on a few episodes.
        """
        if not self.has_tail:
            return []
        cells = [self.neutral, *(cell for cell, _ in self.pairs)]
        if failure := self._diverged(cells) or self._unlearned(cells) or self._beaten(self.pairs):
            return [failure._replace(reason=f"no setting showed a gain, but {failure.reason}")]
        lack = self._few_scenarios(cells) or self._few_episodes(cells) or self._stopped_early(self.pairs)
        doubt = lack or self._unresolved(self.pairs)
        return [doubt] if doubt else []

    @property
    def rests_on_the_winner(self) -> bool:
        """Whether the answer would be the same whatever became of the settings that lost."""
        return not self.has_tail or bool(self._of_the_winner())

    def grounds(self) -> str:
        """Where there are no doubts, what shows that there is nothing to gain."""
        if not self.has_tail:
            episodes = counted(len(self.neutral.seeds) * self.neutral.evaluation.episodes, "episode")
            met = counted(self.neutral.scenarios, "scenario") if self.neutral.scenarios else episodes
            return (
                f"Every episode of a risk-neutral agent comes to the same total, up to rounding, so there "
                f"is no tail to cut, unless it is too rare to be met in {met}."
            )
        if self._actions_change_nothing():
            return "No action that was tried changed the outcome of any episode."
        gain = max([0.0, *(possible_gain(*pair, self.metric) for pair in self.pairs)])
        tried = _names([cell for cell, _ in self.pairs])
        return f"With 95% confidence, none of {tried} {self._improves} it more than {self._size(gain, self.margin)}."

    def _few_seeds(self) -> Doubt | None:
        if self.seeds >= MIN_SEEDS:
            return None
        return Doubt(f"a verdict needs {MIN_SEEDS} seeds, and this search had {self.seeds}", {"seeds": SEEDS})

    def _few_scenarios(self, cells: Sequence[Cell]) -> Doubt | None:
        for cell in cells:
            if cell.lacking == "scenarios" and cell.rests_on_few(self.metric):
                data = f" with {cell.evaluation.protocol.data}" if cell.evaluation.protocol.env_args else ""
                return Doubt(f"of {counted(cell.scenarios, 'scenario')}{data}, too few lie in the tail", {})
        return None

    def _few_episodes(self, cells: Sequence[Cell]) -> Doubt | None:
        episodes = cells[0].evaluation.episodes
        usual = usual_episodes(self.neutral.tail)
        are_few = any(cell.lacking == "episodes" and cell.rests_on_few(self.metric) for cell in cells)
        if not are_few and (self.has_tail or episodes >= usual):
            return None
        reason = f"with {counted(episodes, 'episode')} an agent, too few lie in the tail"
        return Doubt(reason, {"episodes": usual if episodes < usual else 10 * episodes})

    def _diverged(self, cells: Sequence[Cell]) -> Doubt | None:
        if not (lost := [cell for cell in cells if cell.diverged]):
            return None
        config = self.neutral.variant.config
        cure: Cure = {"lr": float(f"{config.lr / 3:.1g}")} if config.auto and config.lr else {"preset": "auto"}
        return Doubt(f"seeds of {_names(lost)} diverged", cure)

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
        return Doubt(reason, self._longer())

    def _unlearned(self, cells: Sequence[Cell]) -> Doubt | None:
        failed: dict[str, list[Cell]] = {}
        for cell in cells if self.has_tail else [self.neutral]:
            fault = self.faults.get(_key(cell))
            if fault == UNTRAINED or (fault and not self._actions_change_nothing()):
                failed.setdefault(fault, []).append(cell)
        if not failed and not self._beats_random(self.neutral) and not self._actions_change_nothing():
            failed[RANDOM] = [self.neutral]
        reasons = [f"a quarter or more of the seeds of {_names(some)} are {fault}" for fault, some in failed.items()]
        return Doubt(", and ".join(reasons), self._longer()) if failed else None

    def _beaten(self, pairs: Sequence[Pair]) -> Doubt | None:
        if not (beaten := [cell for cell, neutral in pairs if is_worse_everywhere(cell, neutral)]):
            return None
        reason = f"{_names(beaten)} failed to learn, being worse than η = 0 in the mean, the tail and the worst episode"
        return Doubt(reason, self._longer())

    def _stopped_early(self, pairs: Sequence[Pair]) -> Doubt | None:
        if not (stopped := [cell for cell, _ in pairs if len(cell.seeds) < MIN_SEEDS]):
            return None
        if unsure := [cell for cell, neutral in pairs if scenarios_margin(cell, neutral, self.metric) > self.margin]:
            return Doubt(f"{counted(unsure[0].scenarios, 'scenario')} cannot rule out a gain from {_names(unsure)}", {})
        reason = f"{_names(stopped)} had too few seeds to rule out a gain, since another setting seemed clearly ahead"
        return Doubt(reason, {"seeds": 2 * self.seeds})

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
        return Doubt(reason, dict(cure))

    @property
    def _improves(self) -> str:
        return "raises" if self.neutral.measures.words_for(self.metric).rewards else "lowers"

    def _size(self, gain: float, like: float) -> str:
        return self.neutral.measures.words_for(self.metric).with_unit(amount(gain, 10 * like))

    def _longer(self) -> Cure:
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
            and math.isclose(np.nanmedian(self.neutral.metrics["spread"]), at_random, rel_tol=0.25)
        )


def _key(cell: Cell) -> tuple[str, float]:
    return cell.variant.name, cell.eta


def _names(cells: Sequence[Cell]) -> str:
    """These settings in a sentence, such as "rsac at η = 1, 2 and dsac at tail 0.05"."""
    values: dict[str, dict[str, None]] = {}
    for cell in sorted(cells, key=lambda cell: cell.eta):
        setting, _, value = setting_name(cell).rpartition(" ")
        values.setdefault(setting, {})[value] = None
    return " and ".join(f"{setting} {listed(list(each), 8)}".strip() for setting, each in values.items())


def conclude(
    evidence: Evidence, confirmation: pd.DataFrame | None, repeat_with: Callable[[Cure], str], is_held_out: bool = False
) -> str:
    """The search's answer. `repeat_with` gives the command that repeats the search with other options."""
    best = evidence.fresh.candidate if evidence.fresh else evidence.neutral
    if confirmation is not None and is_benefit(confirmation):
        return _benefit(best, confirmation, is_held_out)
    if doubts := evidence.doubts():
        reasons = "; and ".join(doubt.reason for doubt in doubts)
        cure = {option: value for doubt in doubts for option, value in doubt.cure.items()}
        if confirmation is not None:
            reasons += f". The best setting was {setting_name(best)}, which fresh seeds did not confirm"
        # No option makes up for a lack of scenarios, so where that is the first cause it is the only advice.
        step = repeat_with(cure) if doubts[0].cure else "give the task more scenarios."
        return f"Cannot tell whether risk aversion helps here: {reasons}. Next: {step}"
    return f"{_no_benefit(best, confirmation, evidence.metric)} {evidence.grounds()}"


def confirm(fresh: Pair, metric: str) -> pd.DataFrame:
    """Test the chosen setting against η = 0 on fresh seeds, in a row for the `metric` and a row for the mean.

    Only the first decides, so there is one test and no correction.
    """
    rows = pd.concat([judge([fresh], [name]) for name in (metric, "mean")], ignore_index=True)
    rows["baseline_value"] = [fresh.baseline.estimate(name).centre for name in rows.metric]
    rows["diverged"], rows["baseline_diverged"] = fresh.candidate.diverged, fresh.baseline.diverged
    return rows.set_index("metric")


def is_benefit(confirmation: pd.DataFrame | None) -> bool:
    """Whether the fresh seeds showed the chosen setting to be better than η = 0."""
    return confirmation is not None and confirmation.verdict.iloc[0] == "better"


def _benefit(chosen: Cell, confirmation: pd.DataFrame, is_held_out: bool = False) -> str:
    """The conclusion where the fresh seeds bore the choice out. `is_held_out` says that they met other data."""
    risk = confirmation.iloc[0]
    sentence = (
        f"Use {setting_name(chosen)}: on {_fresh_seeds(chosen, risk)} it {change(chosen, risk)}, "
        f"and {change(chosen, confirmation.loc['mean'])}. {unseen_seeds(risk.unseen_share)}"
    )
    if chosen.scenarios and not is_held_out:
        sentence += (
            " These are scenarios that the agents trained on. To confirm on others, give a --test-arg that makes "
            "the task read other data."
        )
    return sentence


def _no_benefit(chosen: Cell, confirmation: pd.DataFrame | None, metric: str) -> str:
    """The conclusion that nothing helps. Without a `confirmation`, the risk-neutral agents were themselves the best."""
    if confirmation is None:
        found = chosen.shown(chosen.variant).estimate(metric)
        value = chosen.measures.words_for(metric).with_unit(estimate(found.centre, found.high, found.low))
        seeds = counted(len(chosen.seeds), "seed") + _scenarios(chosen)
        reason = f"where {metric_phrase(chosen, metric)} is {value}. Over {seeds}, no other setting beat it"
    else:
        risk = confirmation.iloc[0]
        best = f"the best other setting, {setting_name(chosen)},"
        reason = f"since on {_fresh_seeds(chosen, risk)} {best} {change(chosen, risk)}"
    return f"Risk aversion buys nothing here: keep η = 0, {reason}."


def setting_name(cell: Cell) -> str:
    """A setting in a sentence, such as "rsac at η = 0.01"."""
    algo = cell.variant.config.algo
    risk = f"η = {number(cell.eta)}" if has_eta(cell.variant) else tail_of(cell.variant)
    return f"{algo} at {risk}" if risk else algo


def metric_phrase(cell: Cell, metric: str) -> str:
    """A metric in a sentence, such as "the CVaR of the worst 5% of episodes"."""
    if metric == "chance":
        return f"the {cell.measures.name_of(metric)}"
    if metric == "mean":
        return f"the mean {cell.measures.noun}"
    return f"the {METRIC_NAMES[metric]} of the worst {100 * cell.tail:g}% of episodes"


def _fresh_seeds(chosen: Cell, risk: pd.Series) -> str:
    fresh = counted(risk.seeds, "fresh seed")
    if risk.diverged or risk.baseline_diverged:
        fresh += f" (of which {risk.diverged} diverged, against {risk.baseline_diverged} at η = 0)"
    fresh += _scenarios(chosen)
    way = chosen.evaluation.protocol
    return f"{fresh}, tested with {way.data}," if way.env_args else fresh


def _scenarios(cell: Cell) -> str:
    return f" and {counted(cell.scenarios, 'scenario')}" if cell.scenarios else ""


def change(cell: Cell, row: pd.Series) -> str:
    """A difference in a sentence, such as "lowers the mean cost by 12 from 340", with its interval."""
    what, words = metric_phrase(cell, str(row.name)), cell.measures.words_for(str(row.name))
    changes = [abs(value) for value in (row.difference, row.low, row.high) if math.isfinite(value)]
    largest = max(changes, default=0.0)
    like = min(max(abs(row.baseline_value), largest), 100 * largest or math.inf)

    def text(value: float, sign: str = "") -> str:
        return words.with_unit(amount(value, like, sign))

    before = text(words.shown(row.baseline_value))
    if row.difference == 0 or math.isnan(row.difference):
        said = f"leaves {what} at {before}"
    else:
        verb = "lowers" if words.shown(row.difference) < 0 else "raises"
        said = f"{verb} {what} by {text(abs(row.difference))} from {before}"
    if math.isnan(row.low):
        return said
    low, high = words.ends(row.low, row.high)
    return f"{said} (95% interval of the change: {text(low, '+')} to {text(high, '+')})"
