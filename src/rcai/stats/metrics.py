"""From each seed's episodes to its estimates, with what their intervals need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rcai.errors import InputError, exactly, unknown
from rcai.limits import COST, check_signal, passes
from rcai.risk import entropic_risk
from rcai.stats import statistics
from rcai.stats.formatting import PLAIN, Words, number
from rcai.stats.statistics import Weights

METRIC_NAMES = {
    "mean": "mean",
    "cvar": "CVaR",
    "entropic": "entropic risk",
    "var": "VaR",
    "evar": "EVaR",
    "chance": "chance",
}
METRICS = tuple(METRIC_NAMES)
USUAL = METRICS[:2]
"""These are always measured, and the others when they are asked for."""
TAIL = 0.05
SCENARIO_GROUPS = 1021
"""Scenarios are grouped by their remainder on division by this prime, so that their number costs no memory."""

PerSeed = dict[str, np.ndarray]
"""Arrays by name, each with the seeds on its first axis."""


@dataclass(frozen=True)
class Measures:
    """Which estimates to take, and of which signal."""

    asked: Sequence[str] = ()
    tail: float = TAIL
    risk_eta: float | None = None
    """The η of the entropic risk, which is measured only if one is given. No default suits every task's units."""
    threshold: float | None = None
    signal: str = COST
    words: Words = PLAIN
    """How they are shown. That changes no estimate."""

    def __post_init__(self) -> None:
        for name in self.asked:
            if name not in METRICS:
                raise unknown("metric", name, METRICS)
        if not 0 < self.tail <= 1:
            raise InputError(
                f"tail is the share of episodes that CVaR averages: above 0 and at most 1, not {exactly(self.tail)}."
            )
        if "entropic" in self.asked and self.risk_eta is None:
            raise InputError("The metric entropic needs --risk-eta ETA. Give an η that you trained at.")
        if not math.isfinite(self.risk_eta or 0):
            raise InputError("risk_eta must be finite.")
        if "chance" in self.asked and self.threshold is None:
            raise InputError("The metric chance needs --threshold X. It is the chance that an episode passes X.")
        if self.threshold is not None and "chance" not in self.asked:
            raise InputError("--threshold is for the metric chance. Add --metric chance, or leave it out.")
        if not math.isfinite(self.threshold or 0):
            raise InputError("threshold must be finite.")
        if check_signal(self.signal) != COST and self.words.rewards:
            raise InputError(f"--rewards is for the cost, and {self.signal} is shown as it is. Leave one of them out.")

    @property
    def noun(self) -> str:
        """What is measured: "cost", "reward" or "info.KEY"."""
        return self.words.noun if self.signal == COST else self.signal

    @property
    def names(self) -> tuple[str, ...]:
        """The metrics that are measured."""
        wanted = {*USUAL, *self.asked, *(() if self.risk_eta is None else ["entropic"])}
        return tuple(name for name in METRICS if name in wanted)

    @property
    def title(self) -> str:
        """What is measured, as the first word of a title or a caption."""
        return self.noun.capitalize() if self.signal == COST else self.signal

    @property
    def cost_words(self) -> Words:
        """How the cost itself is shown. If another signal is measured, the unit is that signal's."""
        return self.words if self.signal == COST else PLAIN

    def words_for(self, metric: str) -> Words:
        """How a metric is shown. A chance has no unit, and keeps its sign."""
        return PLAIN if metric == "chance" else self.words

    def name_of(self, metric: str) -> str:
        """A metric in words, such as "CVaR", "mean of info.cost" or "chance of cost > 500"."""
        if metric == "chance":
            threshold = self.words.with_unit(number(self.words.shown(self.threshold or 0)))
            return f"chance of {self.noun} {'<' if self.words.rewards else '>'} {threshold}"
        if self.noun == COST:
            return METRIC_NAMES[metric]
        return f"mean {self.noun}" if metric == "mean" else f"{METRIC_NAMES[metric]} of {self.noun}"


def per_seed(costs: np.ndarray, scenarios: np.ndarray | None, measures: Measures, weights: Weights = None) -> PerSeed:
    """The estimates of costs [seeds, episodes]. A seed with any non-finite episode counts as diverged, and gets NaN.

    Beside NAME there is NAME_corrected, for its bias; NAME_error, its standard error; and NAME_carriers, the episodes
    behind that. With `scenarios`, NAME_effects [seeds, groups] is how far each scenario moves the estimate.
    """
    finite = np.isfinite(costs).all(1)
    costs = np.where(finite[:, None], costs, 0.0)
    weights = None if weights is None else np.where(finite[:, None], weights, 1.0)
    independent = costs.shape[1]
    if scenarios is not None:
        scenarios = np.nan_to_num(scenarios).astype(np.int64)
        independent = min(independent, len(np.unique(scenarios[finite])) or 1)
        order = shuffled_whole(scenarios)
        costs, scenarios = (np.take_along_axis(each, order, 1) for each in (costs, scenarios))
        weights = None if weights is None else np.take_along_axis(weights, order, 1)

    spread = np.sqrt(statistics.mean((costs - statistics.mean(costs, weights)[:, None]) ** 2, weights))
    estimates = {"lowest": costs.min(1), "highest": costs.max(1), "spread": spread}
    if measures.risk_eta is not None:
        estimates["effective_episodes"] = statistics.effective_episodes(costs, measures.risk_eta, weights)
    for name in measures.names:
        measured, terms = linearised(name, costs, weights, measures, independent)
        estimates |= measured
        estimates[f"{name}_error"], estimates[f"{name}_carriers"] = statistics.episode_error(terms, weights)
        if scenarios is not None:
            rows = zip(scenarios % SCENARIO_GROUPS, statistics.episode_effects(terms, weights), strict=True)
            estimates[f"{name}_effects"] = np.stack([np.bincount(*row, SCENARIO_GROUPS) for row in rows])
    for values in estimates.values():
        values[~finite] = np.nan
    return estimates


def shuffled_whole(scenarios: np.ndarray) -> np.ndarray:
    """An order of the episodes that shuffles whole scenarios. The halves that show a bias then have none in common."""
    return np.argsort(scenarios * 2654435761 % 2**32, kind="stable")


def linearised(
    name: str, costs: np.ndarray, weights: Weights, measures: Measures, independent: int
) -> tuple[PerSeed, np.ndarray]:
    """A metric's estimates, and terms [seeds, episodes]. To first order, the metric is a constant plus their mean."""
    tail = measures.tail
    if name in ("mean", "chance"):
        terms = costs if name == "mean" else passes(costs, measures.threshold or 0.0).astype(float)
        return {name: statistics.mean(terms, weights)}, terms

    risk_eta = measures.risk_eta or 0.0
    risk = {
        "cvar": partial(statistics.cvar, tail=tail),
        "var": partial(statistics.value_at_risk, tail=tail),
        "evar": partial(statistics.evar, tail=tail),
        "entropic": partial(entropic_risk, eta=risk_eta),
    }[name]
    value = risk(costs, weights=weights)
    # An EVaR rests on the few worst episodes, however many there are, so its bias shrinks slowly.
    rate = 0.2 if name == "evar" else 0.5
    estimates = {name: value, f"{name}_corrected": statistics.corrected(risk, costs, rate, weights)}
    if name == "cvar":
        return estimates, statistics.cvar_terms(costs, tail, weights)
    if name == "var":
        slope, estimates["var_jump"] = statistics.around_the_edge(costs, tail, independent, weights)
        return estimates, (costs > value[:, None]) * slope[:, None]

    # EVaR is an entropic risk at its best η, and to first order a change in that η does nothing.
    eta = statistics.evar_eta(costs, tail, weights) if name == "evar" else risk_eta
    return estimates, (statistics.tilted(costs, eta, weights) - 1) / eta if np.any(eta) else costs
