"""How `frontier` compares: the ladder of η, the rank of a setting, and whether fresh seeds bear a choice out."""

import math

import numpy as np
import pandas as pd

from rcai.inputs import MAX_ETA
from rcai.progress import counted
from rcai.reporting.conclusions import unseen_seeds
from rcai.stats.comparisons import Pair, judge
from rcai.stats.formatting import PLAIN, Words, amount, estimate, number
from rcai.stats.metrics import METRIC_NAMES
from rcai.stats.names import tail_of
from rcai.stats.statistics import mean_interval, scenario_margin
from rcai.stats.summary import Cell
from rcai.stats.variants import has_eta

RUNGS = (1, 2, 4, 8)
"""Values of ησ, where σ is the spread of a risk-neutral agent's episode costs."""
NEGLIGIBLE = 0.1
"""A change counts as none below this share of the gap between a figure and the mean at η = 0, or of a chance."""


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
    return tuple(dict.fromkeys(rung(each / sigma) for each in RUNGS))


def rung(eta: float) -> float:
    return min(float(f"{eta:.2g}"), MAX_ETA)


def rank(cell: Cell, metric: str) -> tuple[int, float]:
    """A key that sorts cells of the same seeds, the best first. A diverged seed is worse than any cost."""
    return cell.diverged, cell.metrics[metric][cell.alive].sum()


def in_common(cell: Cell, other: Cell) -> Pair:
    """The two cells, on the seeds that both have."""
    return Pair(cell.on(other.seeds), other.on(cell.seeds))


def margin(neutral: Cell, metric: str) -> float:
    """A change in the metric that counts as none."""
    origin = 0.0 if metric == "chance" else neutral.estimate("mean").centre
    return NEGLIGIBLE * abs(neutral.estimate(metric).centre - origin)


def possible_gain(cell: Cell, neutral: Cell, metric: str) -> float:
    """The upper end of the 95% interval of what `cell` saves. All must be small, so none is corrected."""
    gain, half = mean_interval(neutral.metrics[metric] - cell.metrics[metric])
    if (scenarios := min(cell.scenarios, neutral.scenarios)) > 1:
        half = np.hypot(half, scenario_margin(neutral.effects(metric) - cell.effects(metric), scenarios))
    return min(float(gain + half), 1.0) if metric == "chance" else float(gain + half)


def confirm(fresh: Pair, metric: str) -> pd.DataFrame:
    """Rows for the `metric` and the mean, of the chosen setting against η = 0, on seeds that had no part in the choice.

    Only the first decides, so there is one test and no correction.
    """
    rows = pd.concat([judge([fresh], [name]) for name in (metric, "mean")], ignore_index=True)
    rows["baseline_value"] = [fresh.baseline.estimate(name).centre for name in rows.metric]
    rows["diverged"], rows["baseline_diverged"] = fresh.candidate.diverged, fresh.baseline.diverged
    return rows.set_index("metric")


def is_benefit(confirmation: pd.DataFrame | None) -> bool:
    return confirmation is not None and confirmation.verdict.iloc[0] == "better"


def benefit(chosen: Cell, confirmation: pd.DataFrame, is_held_out: bool = False) -> str:
    """The conclusion where the fresh seeds bore the choice out. `is_held_out` says that they met other data."""
    risk = confirmation.iloc[0]
    sentence = (
        f"Use {setting_name(chosen)}: on {_fresh_seeds(chosen, risk)} it {_change(chosen, risk)}, "
        f"and {_change(chosen, confirmation.loc['mean'])}. {unseen_seeds(risk.unseen_share)}"
    )
    if chosen.scenarios and not is_held_out:
        sentence += (
            " These are scenarios that the agents trained on. To confirm on others, give a --test-arg that makes "
            "the task read other data."
        )
    return sentence


def no_benefit(chosen: Cell, confirmation: pd.DataFrame | None, metric: str) -> str:
    """The conclusion that nothing helps. Without a `confirmation`, the risk-neutral agents were themselves the best."""
    if confirmation is None:
        found = chosen.shown(chosen.variant).estimate(metric)
        value = words_for(chosen, metric).with_unit(estimate(found.centre, found.high, found.low))
        reason = (
            f"where {figure(chosen, metric)} is {value} and, over {counted(len(chosen.seeds), 'seed')}, nothing beat it"
        )
    else:
        risk = confirmation.iloc[0]
        best = f"the best other setting, {setting_name(chosen)},"
        reason = f"since on {_fresh_seeds(chosen, risk)} {best} {_change(chosen, risk)}"
    return f"Risk aversion buys nothing here: keep η = 0, {reason}."


def setting_name(cell: Cell) -> str:
    algo = cell.variant.settings["algo"]
    own = f"η = {number(cell.eta)}" if has_eta(cell.variant) else tail_of(cell.variant)
    return f"{algo} at {own}" if own else algo


def figure(cell: Cell, metric: str) -> str:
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
    way = chosen.evaluation.way
    return f"{fresh}, tested with {way.data}," if way.env_args else fresh


def words_for(cell: Cell, metric: str) -> Words:
    """How a metric is shown. A chance has no unit, and keeps its sign."""
    return PLAIN if metric == "chance" else cell.measures.words


def improves(cell: Cell, metric: str) -> str:
    return "raises" if words_for(cell, metric).rewards else "lowers"


def _change(cell: Cell, row: pd.Series) -> str:
    """A difference in a sentence, such as "lowers the mean cost by 12 from 340", with its interval."""
    what, words = figure(cell, str(row.name)), words_for(cell, str(row.name))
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
