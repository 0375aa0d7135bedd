"""Which rows may be compared, and the verdict on each."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rcai.stats import significance
from rcai.stats.significance import Significance
from rcai.stats.statistics import ALPHA, RARE_MARGIN, scenario_margin
from rcai.stats.summary import Cell, with_setting
from rcai.stats.variants import task_of
from rcai.store.episodes import EvaluationProtocol
from rcai.store.folder import Variant

COLUMNS = (
    *("variant", "env", *EvaluationProtocol._fields, "setting", "eta", "metric", "baseline", "baseline_eta"),
    *("verdict", "difference", "low", "high", "seeds_needed", "confidence"),
    *("test", "p_value", "seeds", "baseline_seeds", "episodes", "scenarios", "unseen_share"),
)


class Pair(NamedTuple):
    """A row, and the baseline that it is compared with."""

    candidate: Cell
    baseline: Cell


class Unmatched(NamedTuple):
    """A row without a baseline."""

    cell: Cell
    baseline: Variant
    reason: str
    """"task", "eta", "conditions" or "episodes": the first thing in which the baseline's rows differ."""
    baseline_episodes: int = 0


def match(cells: Sequence[Cell], baseline: Variant | None, eta: float) -> tuple[list[Pair], list[Unmatched]]:
    """Each cell with the one at `eta` of `baseline`, or else of its own variant.

    An exact policy is never judged, and a controller only against a named baseline.
    """
    references = {(c.variant.name, c.conditions): c for c in cells if c.eta == eta}
    evaluated = {name for name, _ in references}
    pairs, unmatched = [], []
    for cell in cells:
        if cell.variant.is_exact or not (baseline or cell.variant.is_trained):
            continue
        variant = baseline or cell.variant
        other = references.get((variant.name, cell.conditions))
        if task_of(variant) != task_of(cell.variant):
            unmatched.append(Unmatched(cell, variant, "task"))
        elif other is None:
            unmatched.append(Unmatched(cell, variant, "conditions" if variant.name in evaluated else "eta"))
        elif other.evaluation.episodes != cell.evaluation.episodes:
            unmatched.append(Unmatched(cell, variant, "episodes", other.evaluation.episodes))
        elif other is not cell:
            pairs.append(Pair(cell, other))
    return pairs, unmatched


def judge(pairs: Sequence[Pair], metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each pair and metric. The chance that any of their verdicts is false is at most ALPHA."""
    tests = [_test(pair, metric) for pair in pairs for metric in metrics]
    levels = significance.holm(np.array([test.p_value for test in tests]), ALPHA)
    rows = [_row(test, level) for test, level in zip(tests, levels, strict=True)]
    return pd.DataFrame(rows, columns=None if rows else COLUMNS)


class _Test(NamedTuple):
    """The test of one pair on one metric, before the correction for many tests."""

    pair: Pair
    metric: str
    outcome: Significance
    seeds: tuple[int, int]
    withheld: str | None
    luck: Callable[[float], float]
    """From a level to the margin that the scenarios alone give the difference."""

    @property
    def p_value(self) -> float:
        return 1.0 if self.withheld else self.outcome.p_value


def _test(pair: Pair, metric: str) -> _Test:
    plain = _samples(pair, [cell.metrics[metric] for cell in pair])
    outcome = significance.compare(*plain)
    if metric not in ("mean", "chance"):
        # Two policies' estimates can be biased by different amounts.
        corrected = _samples(pair, [cell.corrected(metric) for cell in pair])
        outcome = significance.both(outcome, significance.compare(*corrected))
    scenarios = min(cell.scenarios for cell in pair)

    def luck(level: float) -> float:
        if scenarios < 2:
            return 0.0
        return scenario_margin(pair.candidate.effects(metric) - pair.baseline.effects(metric), scenarios, level)

    if (jump := sum(cell.jump(metric) for cell in pair)) or scenarios:
        outcome = significance.widened(outcome, luck, jump)

    seeds = len(plain[0]), len(plain[1])
    rare_error = math.hypot(*(cell.rare_error(metric) for cell in pair))
    is_within_rare_error = abs(outcome.difference) < RARE_MARGIN * rare_error
    withheld = None
    if any(cell.ignores_seed for cell in pair):
        withheld = "unseeded episodes"
    elif not all(cell.independent_seeds for cell in pair):
        withheld = "shared episodes"
    elif min(seeds) < significance.MIN_SEEDS:
        withheld = "too few seeds"
    elif any(cell.is_thin(metric) for cell in pair) or _never_passed(pair, metric) or is_within_rare_error:
        withheld = f"too few {pair.candidate.lacking}"
    return _Test(pair, metric, outcome, seeds, withheld, luck)


def _never_passed(pair: Pair, metric: str) -> bool:
    """Whether this is a chance that no episode of either side showed, so that there is nothing to compare."""
    return metric == "chance" and not any(cell.metrics[metric].any() for cell in pair)


def _samples(pair: Pair, values: list[np.ndarray]) -> tuple[pd.Series, pd.Series]:
    """Each side's estimates by seed. A policy that was not trained is taken on the other side's episodes alone."""
    x, y = (pd.Series(side, cell.seeds) for cell, side in zip(pair, values, strict=True))
    if not pair.baseline.variant.is_trained and not y.hasnans and x.index.isin(y.index).all():
        return x, y[x.index]
    if not pair.candidate.variant.is_trained and not x.hasnans and y.index.isin(x.index).all():
        return x[y.index], y
    return x, y


def _row(test: _Test, level: float) -> dict[str, Any]:
    """A row of comparisons.parquet. `level` is what Holm's correction holds this test to."""
    (cell, other), outcome = test.pair, test.outcome
    fewest = outcome.fewest_seeds(level)
    low = high = needed = math.nan
    if test.withheld:
        verdict = test.withheld
    elif outcome.p_value <= level:
        verdict = "better" if outcome.lower else "worse"
    elif min(test.seeds) < fewest and outcome.difference != 0:
        verdict = "too few seeds"
    else:
        verdict = "not resolved"

    if verdict == "too few seeds":
        needed = max(fewest if min(test.seeds) > 1 else 0, significance.MIN_SEEDS)
    elif not test.withheld:
        low, high = _agreeing(outcome.interval(level), verdict)
        if test.metric == "chance":
            low, high = max(low, -1.0), min(high, 1.0)
    if verdict == "not resolved":
        needed = significance.seeds_needed(outcome.p_value, min(test.seeds), level)
        if 0 < abs(outcome.difference) <= test.luck(level):
            needed = math.inf

    row = cell.identity() | {
        "metric": test.metric,
        "baseline": other.variant.name,
        "baseline_eta": other.eta,
        "verdict": verdict,
        "difference": outcome.difference,
        "low": low,
        "high": high,
        "seeds_needed": float(needed),
        "confidence": 1 - level,
        "test": outcome.test,
        "p_value": math.nan if test.withheld else float(outcome.p_value),
        "seeds": test.seeds[0],
        "baseline_seeds": test.seeds[1],
        "episodes": cell.evaluation.episodes,
        "scenarios": min(cell.scenarios, other.scenarios),
        "unseen_share": _unseen_share(test),
    }
    return with_setting(row, cell)


def _unseen_share(test: _Test) -> float:
    """What share of bad seeds either side could have, though none occurred. Only training makes a seed bad."""
    counts = [len(cell.seeds) for cell in test.pair if cell.variant.is_trained and len(cell.seeds)]
    return significance.unseen_share(min(counts), ALPHA) if counts else math.nan


def _agreeing(interval: tuple[float, float], verdict: str) -> tuple[float, float]:
    """The interval, made to agree with the verdict. Under ties that of a rank test is only approximate."""
    low, high = map(float, interval)
    if verdict == "not resolved":
        return min(low, 0.0), max(high, 0.0)
    return (min(low, 0.0), min(high, 0.0)) if verdict == "better" else (max(low, 0.0), max(high, 0.0))
