"""Whether a search that confirmed no benefit has shown that there is none. Mostly it has not."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rcai.analysis.amounts import amount
from rcai.analysis.diagnostics import RANDOM, UNTRAINED, more_steps
from rcai.analysis.significance import MIN_SEEDS
from rcai.analysis.statistics import mean_interval
from rcai.analysis.summary import Cell
from rcai.progress import counted
from rcai.render.documents import listed
from rcai.studies.choice import rounding, setting_name
from rcai.studies.search import SEEDS, usual_episodes

NEGLIGIBLE = 0.1
"""A change of less than this share of the gap between the CVaR and the mean at η = 0 counts as none."""
_SHORT_EPISODE = 10

Faults = Mapping[tuple[str, float], str]
"""For each variant and η at which half the seeds or more failed to learn, how they failed."""


class Doubt(NamedTuple):
    reason: str
    cure: dict[str, float | str]
    """The options to change."""


class Evidence:
    """The `cells` of a search, with η = 0 first. The `best` is judged on the `fresh` seeds, since luck chose it."""

    def __init__(
        self, cells: Sequence[Cell], best: Cell, seeds: range, fresh: range, faults: Faults, horizon: int
    ) -> None:
        self.seeds = seeds
        self.faults = faults
        self.horizon = horizon
        self.neutral = cells[0].on(seeds)
        self.pairs = [(cell.on(seeds), self.neutral) for cell in cells[1:]]
        if best is not cells[0]:
            self.pairs[cells.index(best) - 1] = best.on(fresh), cells[0].on(fresh)
        self.cells = [*(cell.on([*seeds, *fresh]) for cell in (cells[0], best)), *(cell for cell, _ in self.pairs)]
        mean = self.neutral.estimate("mean").centre
        self.margin = NEGLIGIBLE * (self.neutral.estimate("cvar").centre - mean)
        self.rounding = rounding(mean, horizon)
        self.has_tail = bool(np.nanmax(_spreads(self.neutral)) > self.rounding)

    def doubts(self) -> list[Doubt]:
        """Those that make the figures meaningless; and if there are none, those that the figures raise."""
        found = [self._few_seeds(), self._few_episodes(), self._diverged(), self._flat() or self._unlearned()]
        if not any(found) and self.has_tail:
            found = [self._beaten() or self._unresolved()]
        return [doubt for doubt in found if doubt]

    def grounds(self) -> str:
        """Where there are no doubts, what shows that there is nothing to gain."""
        if not self.has_tail:
            episodes = len(self.seeds) * self.neutral.evaluation.episodes
            return (
                f"Every episode of a risk-neutral agent costs the same, to the rounding of a step's cost, so there "
                f"is no tail to cut, unless it is too rare to be met in {episodes:,} episodes."
            )
        if self._actions_change_nothing():
            return "No action that was tried changed the cost of any episode."
        gain = max([0.0, *(_possible_gain(*pair) for pair in self.pairs)])
        return f"With 95% confidence, no setting that was tried lowers it more than {amount(gain, 10 * self.margin)}."

    def _few_seeds(self) -> Doubt | None:
        if len(self.seeds) >= MIN_SEEDS:
            return None
        return Doubt(f"a verdict needs {MIN_SEEDS} seeds, and this search had {len(self.seeds)}", {"seeds": SEEDS})

    def _few_episodes(self) -> Doubt | None:
        episodes = self.neutral.evaluation.episodes
        usual = usual_episodes(self.neutral.tail)
        if not any(cell.rests_on_few("cvar") for cell in self.cells) and (self.has_tail or episodes >= usual):
            return None
        reason = f"with {counted(episodes, 'episode')} an agent, too few lie in the tail"
        return Doubt(reason, {"episodes": usual if episodes < usual else 10 * episodes})

    def _diverged(self) -> Doubt | None:
        if not (lost := [cell for cell in self.cells if cell.diverged]):
            return None
        settings = self.neutral.variant.settings
        can_slow_down = settings.get("auto") and "lr" in settings
        cure: dict[str, float | str] = (
            {"lr": float(f"{settings['lr'] / 3:.1g}")} if can_slow_down else {"preset": "auto"}
        )
        return Doubt(f"seeds of {_names(lost)} diverged", cure)

    def _flat(self) -> Doubt | None:
        chosen = self.neutral.variant.chosen
        if self.has_tail or chosen.get("random_cost_std", math.inf) > self.rounding or self._beats_random(self.neutral):
            return None
        cost = amount(self.neutral.estimate("mean").centre)
        reason = (
            f"every episode costs {cost}, under random actions too. Either no agent found what changes the cost, "
            f"or float32 loses the changes, since it rounds costs of this size by about {self.rounding:.2g}. "
            "If the costs hold a large constant, take it out of the task"
        )
        return Doubt(reason, self._longer())

    def _unlearned(self) -> Doubt | None:
        failed: dict[str, list[Cell]] = {}
        for cell in self.cells if self.has_tail else [self.neutral]:
            fault = self.faults.get((cell.variant.name, cell.eta))
            if fault == UNTRAINED or (fault and not self._actions_change_nothing()):
                failed.setdefault(fault, []).append(cell)
        if not failed and not self._beats_random(self.neutral) and not self._actions_change_nothing():
            failed[RANDOM] = [self.neutral]
        reasons = [f"half or more of the seeds of {_names(cells)} are {fault}" for fault, cells in failed.items()]
        return Doubt(", and ".join(reasons), self._longer()) if failed else None

    def _beaten(self) -> Doubt | None:
        """A policy that minds risk may lose in the mean, and in a tail that it does not mind, but not everywhere."""

        def is_beaten(cell: Cell, neutral: Cell) -> bool:
            loss = {name: np.mean(cell.metrics[name] - neutral.metrics[name]) for name in ("mean", "cvar", "highest")}
            return bool(min(loss["mean"], loss["cvar"]) > self.margin and loss["highest"] > 0)

        if not (beaten := [cell for cell, neutral in self.pairs if is_beaten(cell, neutral)]):
            return None
        reason = f"{_names(beaten)} failed to learn, being worse than η = 0 in the mean, the tail and the worst episode"
        return Doubt(reason, self._longer())

    def _unresolved(self) -> Doubt | None:
        gains = {cell: _possible_gain(cell, neutral) for cell, neutral in self.pairs}
        cell = max(gains, key=gains.__getitem__, default=None)
        if cell is None or gains[cell] <= self.margin:
            return None
        reason = (
            f"{counted(len(self.seeds), 'seed')} can neither show nor rule out that {setting_name(cell)} lowers the "
            f"CVaR, by as much as {amount(gains[cell], 10 * gains[cell])}"
        )
        return Doubt(reason, {"seeds": 2 * len(self.seeds)})

    def _longer(self) -> dict[str, float | str]:
        return {"steps": more_steps(self.neutral.variant)}

    def _gains_over_random(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        """Each surviving seed's gain in the mean, and its standard error."""
        chosen = cell.variant.chosen
        error = chosen["random_cost_std"] / math.sqrt(chosen["random_episodes"])
        gains = chosen["random_cost"] - cell.metrics["mean"]
        return gains[cell.alive], np.hypot(error, cell.metrics["mean_error"][cell.alive])

    def _beats_random(self, cell: Cell) -> bool:
        """True too where a random policy was not measured, or blew up."""
        if "random_cost_std" not in cell.variant.chosen:
            return True
        gains, errors = self._gains_over_random(cell)
        return bool(np.median(gains - 2 * errors) > self.rounding)

    def _actions_change_nothing(self) -> bool:
        """Then no agent can beat a random policy. In long episodes, all may only have missed a distant goal."""
        at_random = self.neutral.variant.chosen.get("random_cost_std")
        if not at_random or not self.pairs or self.horizon > _SHORT_EPISODE:
            return False
        gains, errors = self._gains_over_random(self.neutral)
        return (
            all(np.array_equal(cell.metrics["mean"], neutral.metrics["mean"]) for cell, neutral in self.pairs)
            and bool((np.abs(gains) < 4 * errors).all())
            and math.isclose(np.nanmedian(_spreads(self.neutral)), at_random, rel_tol=0.25)
        )


def _spreads(cell: Cell) -> np.ndarray:
    """The standard deviation of each seed's episode costs."""
    return cell.metrics["mean_error"] * math.sqrt(cell.evaluation.episodes)


def _possible_gain(cell: Cell, neutral: Cell) -> float:
    """The upper end of the 95% interval of what `cell` saves in CVaR. All must be small, so none is corrected."""
    gain, half = mean_interval(neutral.metrics["cvar"] - cell.metrics["cvar"])
    return float(gain + half)


def _names(cells: Sequence[Cell]) -> str:
    """Such as "rsac at η = 1, 2 and dsac at tail 0.05"."""
    values: dict[str, dict[str, None]] = {}
    for cell in sorted(cells, key=lambda cell: cell.eta):
        setting, _, value = setting_name(cell).rpartition(" ")
        values.setdefault(setting, {})[value] = None
    return " and ".join(f"{setting} {listed(list(own))}".strip() for setting, own in values.items())
