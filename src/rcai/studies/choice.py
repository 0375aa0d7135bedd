"""What `frontier` decides: the ladder of η, the best setting, and whether fresh seeds bear it out."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from rcai.analysis.amounts import amount, estimate
from rcai.analysis.comparisons import Pair, judge
from rcai.analysis.likeness import has_eta
from rcai.analysis.names import tail_of
from rcai.analysis.summary import Cell, number
from rcai.inputs import MAX_ETA
from rcai.progress import counted
from rcai.render.conclusions import unseen_seeds

RUNGS = (1, 2, 4, 8)
"""Values of ησ, where σ is the spread of a risk-neutral agent's episode costs."""


def rounding(cost: float, horizon: int) -> float:
    """A bound on the spread that float32 alone gives an episode's `cost`, since it rounds each step's."""
    return math.sqrt(horizon) * float(np.spacing(np.float32(abs(cost) / horizon))) / 2


def ladder(costs: np.ndarray, horizon: int = 1) -> tuple[float, ...]:
    """The η to try, from risk-neutral agents' finite costs [seeds, episodes]. None if no cost varies."""
    spreads = costs.std(1)
    spreads = spreads[spreads > rounding(costs.mean(), horizon)]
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


def benefit(chosen: Cell, confirmation: pd.DataFrame) -> str:
    """The conclusion where the fresh seeds bore the choice out."""
    risk = confirmation.loc["cvar"]
    return (
        f"Use {setting_name(chosen)}: on {_fresh_seeds(risk)} it {_change(risk, _tail(chosen))}, and "
        f"{_change(confirmation.loc['mean'], 'the mean cost')}. {unseen_seeds(risk.unseen_share)}"
    )


def no_benefit(chosen: Cell, confirmation: pd.DataFrame | None, seeds: Collection[int]) -> str:
    """Without a `confirmation`, the risk-neutral agents were themselves the best."""
    if confirmation is None:
        cvar = chosen.on(seeds).estimate("cvar")
        value = estimate(cvar.centre, cvar.high, cvar.low)
        reason = f"where {_tail(chosen)} is {value} and, over {counted(len(seeds), 'seed')}, nothing beat it"
    else:
        risk = confirmation.loc["cvar"]
        best = f"the best other setting, {setting_name(chosen)},"
        reason = f"since on {_fresh_seeds(risk)} {best} {_change(risk, _tail(chosen))}"
    return f"Risk aversion buys nothing here: keep η = 0, {reason}."


def setting_name(cell: Cell) -> str:
    algo = cell.variant.settings["algo"]
    own = f"η = {number(cell.eta)}" if has_eta(cell.variant) else tail_of(cell.variant)
    return f"{algo} at {own}" if own else algo


def _tail(cell: Cell) -> str:
    return f"the CVaR of the worst {100 * cell.tail:g}% of episodes"


def _fresh_seeds(risk: pd.Series) -> str:
    fresh = counted(risk.seeds, "fresh seed")
    if risk.diverged or risk.baseline_diverged:
        fresh += f" (of which {risk.diverged} diverged, against {risk.baseline_diverged} at η = 0)"
    return fresh


def _change(row: pd.Series, what: str) -> str:
    """Such as "lowers the mean cost by 12 from 340 (95% interval of the change: -15 to -9)"."""
    changes = [abs(value) for value in (row.difference, row.low, row.high) if math.isfinite(value)]
    largest = max(changes, default=0.0)
    like = min(max(abs(row.baseline_value), largest), 100 * largest or math.inf)
    before = amount(row.baseline_value, like)
    if row.difference == 0 or math.isnan(row.difference):
        words = f"leaves {what} at {before}"
    else:
        verb = "lowers" if row.difference < 0 else "raises"
        words = f"{verb} {what} by {amount(abs(row.difference), like)} from {before}"
    if math.isnan(row.low):
        return words
    return f"{words} (95% interval of the change: {amount(row.low, like, '+')} to {amount(row.high, like, '+')})"
