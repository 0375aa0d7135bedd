"""The verdict on each pair of a row and its baseline."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rcai.limits import SCENARIO
from rcai.stats import fixed_policies, significance
from rcai.stats.fixed_policies import Paired, Sample
from rcai.stats.significance import Margin, Significance, no_margin
from rcai.stats.statistics import ALPHA, RARE_MARGIN
from rcai.stats.summary import FEW_SCENARIOS, Cell, with_setting
from rcai.store.episodes import EvaluationProtocol

COLUMNS = (
    *("variant", "env", *EvaluationProtocol._fields, "setting", "eta", "seed", "metric", "baseline", "baseline_eta"),
    *("unit", "difference", "ahead", "behind", "tied", "verdict", "low", "high", "seeds_needed", "confidence"),
    *("test", "p_value", "seeds", "baseline_seeds", "diverged", "baseline_diverged", "episodes", "scenarios"),
    *("unpaired", "trained_on", "unseen_share"),
)
UNSEEDED = "unseeded episodes"


class Pair(NamedTuple):
    """A row and its baseline, to be compared over training seeds."""

    candidate: Cell
    baseline: Cell

    @property
    def unit(self) -> str:
        """What the verdict takes to be independent: "seed", "scenario" or "episode"."""
        return "seed"

    @property
    def names_scenarios(self) -> bool:
        """Whether both can be paired by their scenarios' names."""
        return any(cell.scenarios for cell in self) and all(cell.scenarios or not cell.alive.any() for cell in self)

    @property
    def has_same_scenarios(self) -> bool:
        """Whether both replayed just the same scenarios."""
        return self.candidate.scenarios > 0 and self.candidate.scenario_key == self.baseline.scenario_key

    @property
    def unpaired_episodes(self) -> str | None:
        """Why the episodes are not known to be independent, if they are not."""
        if any(cell.ignores_seed for cell in self):
            return UNSEEDED
        return None if all(cell.independent_seeds for cell in self) else "shared episodes"


class FixedPair(Pair):
    """A row and its baseline, to be compared as fixed policies. Several agents stand for their average."""

    @property
    def unit(self) -> str:
        return "scenario" if self.names_scenarios else "episode"


def judge(pairs: Sequence[Pair], metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each pair and metric. The chance that any of their verdicts is false is at most ALPHA."""
    tests = [test for pair in pairs for test in _tests(pair, metrics)]
    p_values = [1.0 if test.withheld else test.outcome.p_value for test in tests]
    levels = significance.holm(np.array(p_values), ALPHA)
    rows = [dict.fromkeys(COLUMNS) | _row(test, level) for test, level in zip(tests, levels, strict=True)]
    return pd.DataFrame(rows, columns=None if rows else COLUMNS)


class _Test(NamedTuple):
    """The test of one pair on one metric, before the correction for many tests."""

    pair: Pair
    metric: str
    outcome: Significance
    withheld: str | None
    facts: dict[str, int]
    """The columns that say what was counted."""
    luck: Margin
    """In a test over seeds, how far towards 0 the scenarios alone may move the difference."""


def _tests(pair: Pair, metrics: Sequence[str]) -> list[_Test]:
    """A pair's tests. Its episodes are read only if it needs them."""
    candidate, baseline = _on_same_seeds(pair)
    facts = {"scenarios": min(cell.scenarios for cell in pair), "unpaired": 0}

    def read() -> Paired:
        return Paired(_samples(candidate, pair), _samples(baseline, pair), by_name=pair.unit == "scenario")

    if pair.unit == "seed":
        x, y = _by_seed(pair, lambda cell: cell.metrics["mean"])
        facts |= {"seeds": len(x), "baseline_seeds": len(y)}
        if not pair.names_scenarios:
            facts |= fixed_policies.tally(x.fillna(np.inf), y.fillna(np.inf))
            return [_over_seeds(pair, metric, facts, no_margin, no_margin) for metric in metrics]
        facts |= (paired := read()).tally()
        return [_over_seeds(pair, metric, facts, *paired.margins(metric, candidate.measures)) for metric in metrics]

    facts |= (paired := read()).tally() | {"seeds": len(candidate.seeds), "baseline_seeds": len(baseline.seeds)}
    if pair.names_scenarios:
        facts |= {"scenarios": paired.count, "unpaired": paired.unpaired}
    in_common = [replace(cell, scenarios=facts["scenarios"]) for cell in pair]
    tests = []
    for metric in metrics:
        withheld = _unpaired(pair, by_name=pair.names_scenarios)
        if paired.count < FEW_SCENARIOS or _is_thin(in_common, metric):
            withheld = withheld or _too_few(pair)
        tests.append(_Test(pair, metric, paired.test(metric, candidate.measures), withheld, facts, no_margin))
    return tests


def _on_same_seeds(pair: Pair) -> tuple[Cell, Cell]:
    """The two cells. A policy that was not trained is taken on the other's episodes alone, if it has played some."""
    candidate, baseline = pair
    shared = np.intersect1d(candidate.seeds, baseline.seeds)
    if not len(shared) or candidate.way != baseline.way:
        return candidate, baseline
    candidate, baseline = (cell if cell.variant.is_trained or cell.diverged else cell.on(shared) for cell in pair)
    return candidate, baseline


def _samples(cell: Cell, pair: Pair) -> list[Sample]:
    """Each seed's episodes. Where the two sides have no seed in common, episodes are paired by their numbers."""
    costs, weights = cell.values(cell.measures.signal)
    if pair.names_scenarios:
        units = cell.values(SCENARIO)[0] if cell.scenarios else np.full(costs.shape, np.nan)
    else:
        shares_a_seed = np.isin(pair.candidate.seeds, pair.baseline.seeds).any()
        sets = cell.seeds if shares_a_seed else np.arange(len(costs))
        units = sets[:, None] * costs.shape[1] + np.arange(costs.shape[1])[None]
    return list(map(Sample, costs, weights, units))


def _over_seeds(pair: Pair, metric: str, facts: dict[str, int], below: Margin, above: Margin) -> _Test:
    """The test over seeds. `below` and `above` are the margins for the luck of the scenarios."""
    outcome = significance.compare(*_by_seed(pair, lambda cell: cell.metrics[metric]))
    if metric not in ("mean", "chance"):
        # Two policies' estimates can be biased by different amounts.
        corrected = _by_seed(pair, lambda cell: cell.corrected(metric))
        outcome = significance.both(outcome, significance.compare(*corrected))
    if (jump := sum(cell.jump(metric) for cell in pair)) or pair.names_scenarios:
        outcome = significance.widened(outcome, below, above, jump)

    withheld = _unpaired(pair, by_name=pair.has_same_scenarios)
    if min(facts["seeds"], facts["baseline_seeds"]) < significance.MIN_SEEDS:
        withheld = withheld or "too few seeds"
    # The margin of scenarios already allows for rare losses, and only for those in which the two sides differ.
    rare_error = 0.0 if pair.names_scenarios else math.hypot(*(cell.rare_error(metric) for cell in pair))
    if _is_thin(pair, metric) or abs(outcome.difference) < RARE_MARGIN * rare_error:
        withheld = withheld or _too_few(pair)
    return _Test(pair, metric, outcome, withheld, facts, above if outcome.lower else below)


def _by_seed(pair: Pair, values: Callable[[Cell], np.ndarray]) -> tuple[pd.Series, pd.Series]:
    """Each side's estimates by seed. A baseline that was not trained is taken on the candidate's episodes alone.

    If it has not played those, but the same scenarios, every seed meets its one value. The scenarios' luck covers that.
    """
    x, y = (pd.Series(values(cell), cell.seeds) for cell in pair)
    if pair.baseline.variant.is_trained or y.hasnans:
        return x, y
    if x.index.isin(y.index).all():
        return x, y[x.index]
    return x, pd.Series(y.mean(), x.index) if pair.has_same_scenarios else y


def seeds_suffice(pair: Pair) -> bool:
    """Whether the seeds could give a verdict, even in a report of fifty comparisons. A rank test needs more of them."""
    x, y = _by_seed(pair, lambda cell: cell.metrics["mean"])
    fewest = significance.compare(x, y).fewest_seeds(ALPHA / 50)
    return min(len(x), len(y)) >= fewest and not _unpaired(pair, by_name=pair.has_same_scenarios)


def _unpaired(pair: Pair, by_name: bool) -> str | None:
    """Why the episodes allow no verdict. A task that ignores its seeds can still be paired by its scenarios' names."""
    return None if by_name and pair.unpaired_episodes == UNSEEDED else pair.unpaired_episodes


def _is_thin(cells: Sequence[Cell], metric: str) -> bool:
    """Whether an estimate rests on too little, or is a chance that no episode of either side showed."""
    never_passed = metric == "chance" and not any(cell.metrics[metric].any() for cell in cells)
    return never_passed or any(cell.is_thin(metric) for cell in cells)


def _too_few(pair: Pair) -> str:
    """More episodes help only if both sides could have them."""
    return "too few scenarios" if any(cell.lacking == "scenarios" for cell in pair) else "too few episodes"


def _row(test: _Test, level: float) -> dict[str, Any]:
    """A row of comparisons.parquet. `level` is what Holm's correction holds this test to."""
    (cell, other), outcome = test.pair, test.outcome
    is_over_seeds = test.pair.unit == "seed"
    seeds, fewest = min(test.facts["seeds"], test.facts["baseline_seeds"]), outcome.fewest_seeds(level)
    low = high = needed = math.nan
    if test.withheld:
        verdict = test.withheld
    elif outcome.p_value <= level:
        verdict = "better" if outcome.lower else "worse"
    elif is_over_seeds and seeds < fewest and outcome.difference != 0:
        verdict = "too few seeds"
    else:
        verdict = "not resolved"

    if verdict == "too few seeds":
        needed = max(fewest if seeds > 1 else 0, significance.MIN_SEEDS)
    elif not test.withheld:
        low, high = _agreeing(outcome.interval(level), verdict)
        if test.metric == "chance":
            low, high = max(low, -1.0), min(high, 1.0)
    if verdict == "not resolved" and is_over_seeds:
        is_within_luck = 0 < abs(outcome.difference) <= test.luck(level)
        needed = math.inf if is_within_luck else significance.seeds_needed(outcome.p_value, seeds, level)

    # Only training makes a seed bad.
    trained = [len(each.seeds) for each in test.pair if each.variant.is_trained and len(each.seeds) and is_over_seeds]
    protocol = (cell if cell.way else other).evaluation.protocol
    row = cell.identity() | test.facts
    row |= {
        "eval_seed": protocol.eval_seed,
        "deterministic": protocol.deterministic,
        "seed": math.nan if cell.agent is None else cell.agent,
        "metric": test.metric,
        "baseline": other.variant.name,
        "baseline_eta": other.eta,
        "unit": test.pair.unit,
        "verdict": verdict,
        "difference": outcome.difference,
        "low": low,
        "high": high,
        "seeds_needed": float(needed),
        "confidence": 1 - level,
        "test": outcome.test,
        "p_value": math.nan if test.withheld else float(outcome.p_value),
        "diverged": cell.diverged,
        "baseline_diverged": other.diverged,
        "episodes": cell.evaluation.episodes,
        "trained_on": cell.is_on_training_data or other.is_on_training_data,
        "unseen_share": significance.unseen_share(min(trained), ALPHA) if trained else math.nan,
    }
    return with_setting(row, cell)


def _agreeing(interval: tuple[float, float], verdict: str) -> tuple[float, float]:
    """The interval, made to agree with the verdict. Under ties that of a rank test is only approximate."""
    low, high = map(float, interval)
    if verdict == "not resolved":
        return min(low, 0.0), max(high, 0.0)
    return (min(low, 0.0), min(high, 0.0)) if verdict == "better" else (max(low, 0.0), max(high, 0.0))
