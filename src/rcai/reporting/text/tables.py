"""The summary, the verdicts and the settings as tables of text."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from rcai.progress import counted
from rcai.stats.formatting import PLAIN, Words, amount, as_typed, estimate, number, with_ends
from rcai.stats.metrics import METRIC_NAMES, Measures
from rcai.stats.names import baseline_name, eta_cell, variant_name
from rcai.store.episodes import EvaluationProtocol
from rcai.store.folder import Variant

WORD_COLUMNS = (
    "variant",
    "setting",
    "verdict",
    "metric",
    "test",
    "name",
    "value",
    "data",
    "limit",
    "outcome",
    "policy",
)
"""Columns of these names are set to the left, and others to the right."""
_PROTOCOL = list(EvaluationProtocol._fields)
_ESTIMATES = ("mean", "iqm", "cvar", "entropic", "var", "evar", "chance")
_SEEDS = ("η", "seeds", "diverged")
_MANY_SEEDS = 1000


class TextTable(NamedTuple):
    """A table whose cells are already text. The terminal, a notebook and each document render it."""

    title: str
    header: list[str]
    rows: list[list[str]]


def result_tables(
    summary: pd.DataFrame, comparisons: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures
) -> list[TextTable]:
    """For each variant: its estimates by each protocol of evaluation, and then its verdicts against each baseline."""
    if summary.empty:
        return []
    tables = []
    for name, own in _with_text(summary, measures.words).groupby("variant", sort=False):
        variant = variants[name]
        tables += [_costs(variant, rows, measures) for _, rows in own.groupby(_PROTOCOL, sort=False)]
        compared = comparisons[comparisons.variant == name].groupby([*_PROTOCOL, "baseline"], sort=False)
        tables += [_verdicts(variant, variants[key[-1]], rows, measures) for key, rows in compared]
    return tables


def _costs(variant: Variant, summary: pd.DataFrame, measures: Measures) -> TextTable:
    """A variant's estimates. The number of episodes gets a column if the rows differ in it."""
    what = measures.title + (f", in {measures.words.unit}," if measures.words.unit else "")
    columns = {"episodes": "episodes_text"} if summary.episodes.nunique() > 1 else {}
    columns |= {METRIC_NAMES.get(name, "IQM"): f"{name}_text" for name in _ESTIMATES if name in summary}
    rows = [
        [row["setting"], *_seeds(variant, row), *map(row.get, columns.values())] for row in summary.to_dict("records")
    ]
    return TextTable(_title(what, variant, summary), ["setting", *_SEEDS, *columns], rows)


def _seeds(variant: Variant | None, row: Mapping[str, Any]) -> list[str]:
    """A row's cells under the header `_SEEDS`."""
    return [
        eta_cell(variant, row["eta"]) if variant else number(row["eta"]),
        f"{row['seeds']:,}",
        f"{row['diverged']:,}",
    ]


def _title(what: str, variant: Variant | str, summary: pd.DataFrame) -> str:
    first = summary.iloc[0]
    name = variant if isinstance(variant, str) else variant_name(variant)
    if isinstance(variant, Variant) and variant.is_results:
        return f"{what} of {name} ({counted(first.episodes, 'scenario')}, added from a file)"
    episodes = f"{counted(first.episodes, 'episode')} a seed, " if summary.episodes.nunique() == 1 else ""
    return f"{what} of {name} ({episodes}{EvaluationProtocol.of(first)})"


def _with_text(summary: pd.DataFrame, words: Words = PLAIN) -> pd.DataFrame:
    """A summary of costs, with a column `<estimate>_text` for each estimate, in these `words`."""
    names = [name for name in _ESTIMATES if name in summary]
    shown = summary.copy()
    for name in set(names) - {"chance"}:
        shown[name] = words.shown(summary[name])
        shown[f"{name}_low"], shown[f"{name}_high"] = words.ends(summary[f"{name}_low"], summary[f"{name}_high"])
    rows = shown.to_dict("records")
    ranges = {name: (shown[name].min(), shown[name].max()) for name in names}
    texts = {f"{name}_text": [_text(row, name, ranges[name]) for row in rows] for name in names}
    return summary.assign(episodes_text=summary.episodes.map("{:,}".format), **texts)


def _text(row: Mapping[str, Any], name: str, among: tuple[float, float]) -> str:
    """An estimate with its interval, marked † where it rests on too little. ± is used unless it would reach too far."""
    centre, low, high = row[name], row[f"{name}_low"], row[f"{name}_high"]
    half = max(high - centre, centre - low)
    if name == "chance":
        overreach = max(half - centre, centre + half - 1)
    elif name in ("cvar", "evar", "entropic"):
        overreach = row["mean_low"] - (centre - half) if centre >= row["mean"] else centre + half - row["mean_high"]
    else:
        overreach = 0.0
    is_lopsided = min(high - centre, centre - low) < 0.999 * half
    text = with_ends(centre, low, high) if overreach > 0 and is_lopsided else estimate(centre, high, low, among)
    return text + (" †" if row.get(f"{name}_few_episodes") else "")


def evaluation_tables(
    summary: pd.DataFrame, words: Words = PLAIN, variants: Mapping[str, Variant] | None = None
) -> list[TextTable]:
    """What `robustness` shows: a table for each variant. Given the `variants`, a policy without an η shows none."""
    tables = []
    for name, group in _with_text(summary, words).groupby("variant", sort=False):
        variant = (variants or {}).get(name)
        title = _title(words.noun.capitalize(), variant or name, group)
        over = f"seeds and {group.scenarios.max():,} scenarios" if group.scenarios.any() else "seeds"
        header = ["setting", *_SEEDS, f"{words.labelled(f'mean {words.noun}')} ± 95% over {over}"]
        rows = [[row["setting"], *_seeds(variant, row), row["mean_text"]] for row in group.to_dict("records")]
        tables.append(TextTable(title, header, rows))
    return tables


def frontier_table(table: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures) -> TextTable:
    """What `frontier` shows of each setting that it tried, with the best one and the failures marked."""
    (metric,) = measures.asked
    rows = []
    for row in _with_text(table, measures.words).to_dict("records"):
        outcome = "; ".join(filter(None, ["best" if row["chosen"] else "", row["fault"]]))
        rows.append(
            [row["variant"], *_seeds(variants[row["variant"]], row), row["mean_text"], row[f"{metric}_text"], outcome]
        )
    risk = measures.name_of(metric) if metric == "chance" else f"{METRIC_NAMES[metric]} {100 * measures.tail:g}%"
    title = f"{measures.words.labelled(measures.title)} over the seeds that made the choice, with 95% intervals"
    return TextTable(title, ["variant", *_SEEDS, "mean", risk, "outcome"], rows)


def _verdicts(variant: Variant, baseline: Variant, comparisons: pd.DataFrame, measures: Measures) -> TextTable:
    rows = []
    for row in comparisons.to_dict("records"):
        eta = eta_cell(variant, row["eta"]) + ("" if math.isnan(row["seed"]) else f", seed {row['seed']:.0f}")
        change = difference(row, replace(measures.words_for(row["metric"]), unit=""))
        test = f"{row['test']}, over {row['unit']}s"
        rows.append([row["setting"], eta, measures.name_of(row["metric"]), *change, _verdict(row), test])
    first = comparisons.iloc[0]
    title = f"{variant_name(variant)} against {baseline_name(variant, baseline, first.baseline_eta)}"
    title += f" (on {EvaluationProtocol.of(first).data})" if first.env_args else ""
    return TextTable(title, ["setting", "η", "metric", "difference", "interval", "verdict", "test"], rows)


def difference(row: dict[str, Any], words: Words) -> tuple[str, str]:
    """A comparison's difference and its interval, to three digits of the largest."""
    values = [words.shown(row["difference"]), *words.ends(row["low"], row["high"])]
    size = 10 * max((abs(value) for value in values if math.isfinite(value)), default=1)
    centre, low, high = (words.with_unit(amount(value, size, "+")) for value in values)
    return centre, "n/a" if math.isnan(row["low"]) else f"{low} to {high}"


def _verdict(row: dict[str, Any]) -> str:
    verdict, needed = row["verdict"], row["seeds_needed"]
    if verdict == "too few seeds":
        return f"{verdict}: needs {needed:.0f} on each side"
    if verdict == "not resolved" and (row["unit"] != "seed" or (row["scenarios"] and needed == math.inf)):
        return f"{verdict}: needs more {'scenarios' if row['scenarios'] else 'episodes'}"
    if verdict == "not resolved":
        return f"{verdict}: needs {f'over {_MANY_SEEDS:,}' if needed > _MANY_SEEDS else f'about {needed:.0f}'} seeds"
    return str(verdict)


def settings_table(variant: Variant) -> TextTable:
    """Everything recorded about how a variant was made."""
    recorded = (
        variant.settings
        | {f"chosen {name}": value for name, value in variant.chosen.items() if isinstance(value, int | float | str)}
        | {"task parameters": variant.parameters, "device": variant.device, "packages": variant.packages}
    )
    rows = [[name, as_typed(value)] for name, value in recorded.items() if value not in (None, {}, [], (), "")]
    return TextTable(variant.name, ["name", "value"], rows)
