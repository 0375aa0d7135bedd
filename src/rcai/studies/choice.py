"""What `frontier` decides: the ladder of η, the best setting, and whether fresh seeds bear it out."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rcai.analysis.comparisons import Pair, judge
from rcai.analysis.significance import MIN_SEEDS
from rcai.analysis.summary import Cell, number
from rcai.inputs import MAX_ETA
from rcai.progress import counted
from rcai.render.documents import amount

RUNGS = (1, 2, 4, 8)
"""Values of ησ, where σ is the spread of a risk-neutral agent's episode costs."""
_ROUNDING = 1e-6


def ladder(costs: np.ndarray) -> tuple[float, ...]:
    """The η to try, from risk-neutral agents' finite costs [seeds, episodes]. None if no cost varies."""
    spreads = costs.std(1)
    spreads = spreads[spreads > _ROUNDING * np.abs(costs).mean(1)]
    if not len(spreads):
        return ()
    sigma = np.median(spreads)
    return tuple(dict.fromkeys(min(float(f"{rung / sigma:.2g}"), MAX_ETA) for rung in RUNGS))


def choose(cells: Sequence[Cell], seeds: Collection[int]) -> Cell:
    """The cell whose `seeds` have the lowest CVaR. A diverged seed is worse than any cost; a tie goes to the first."""

    def rank(cell: Cell) -> tuple[int, float]:
        own = cell.on(seeds)
        return own.diverged, own.metrics["cvar"][own.alive].sum()

    return min(cells, key=rank)


def confirm(chosen: Cell, neutral: Cell, fresh: Collection[int]) -> pd.DataFrame:
    """Rows "cvar" and "mean" of `chosen` against `neutral`, on seeds that had no part in the choice.

    Only CVaR decides, so there is one test and no correction.
    """
    pair = Pair(chosen.on(fresh), neutral.on(fresh))
    rows = pd.concat([judge([pair], [metric]) for metric in ("cvar", "mean")], ignore_index=True)
    rows["baseline_value"] = [pair.baseline.estimate(metric).centre for metric in rows.metric]
    rows["diverged"], rows["baseline_diverged"] = pair.candidate.diverged, pair.baseline.diverged
    return rows.set_index("metric")


def is_benefit(confirmation: pd.DataFrame | None) -> bool:
    return confirmation is not None and confirmation.verdict["cvar"] == "better"


def conclusion(chosen: Cell, confirmation: pd.DataFrame | None, seeds: Collection[int]) -> str:
    """The closing sentence. Without a `confirmation`, the risk-neutral agents were themselves the best."""
    tail = f"the CVaR of the worst {100 * chosen.tail:g}% of episodes"
    count, setting = counted(len(seeds), "seed"), _setting(chosen)
    if len(seeds) < MIN_SEEDS:
        return f"No verdict: {setting} did best on {tail}, but with only {count}, and a verdict needs {MIN_SEEDS}."
    if confirmation is None:
        value = amount(chosen.on(seeds).estimate("cvar").centre)
        return (
            f"Risk aversion buys nothing here: keep η = 0, where {tail} is {value} and, over {count}, nothing beat it."
        )

    risk, mean = (confirmation.loc[metric] for metric in ("cvar", "mean"))
    fresh = counted(len(seeds), "fresh seed")
    if risk.diverged or risk.baseline_diverged:
        fresh += f" (of which {risk.diverged} diverged, against {risk.baseline_diverged} at η = 0)"
    if is_benefit(confirmation):
        return f"Use {setting}: on {fresh} it {_change(risk, tail)}, and {_change(mean, 'the mean cost')}."
    if risk.verdict in ("not resolved", "worse"):
        shown = "" if risk.verdict == "worse" else " that these seeds can show"
        return (
            f"Risk aversion buys nothing here{shown}: keep η = 0, since on {fresh} the best other setting, "
            f"{setting}, {_change(risk, tail)}."
        )
    cure = "--episodes" if risk.verdict == "too few episodes" else "--seeds"
    return f"No verdict: on {fresh}, {setting} {_change(risk, tail)}, which rests on {risk.verdict}, so raise {cure}."


def _setting(cell: Cell) -> str:
    settings = cell.variant.settings
    own = f"tail {number(settings['tail'])}" if "tail" in settings else f"η = {number(cell.eta)}"
    return f"{settings['algo']} at {own}"


def _change(row: Any, what: str) -> str:
    """Such as "lowers the mean cost by 12 from 340 (95% interval: -15 to -9)"."""
    if row.difference == 0 or math.isnan(row.difference):
        words = f"leaves {what} at {amount(row.baseline_value)}"
    else:
        size = amount(abs(row.difference), max(abs(row.difference), abs(row.baseline_value)))
        words = f"{'lowers' if row.difference < 0 else 'raises'} {what} by {size} from {amount(row.baseline_value)}"
    if math.isnan(row.low):
        return words
    like = max(abs(value) for value in (row.baseline_value, row.low, row.high, 0) if math.isfinite(value))
    return f"{words} (95% interval of the change: {amount(row.low, like, '+')} to {amount(row.high, like, '+')})"
