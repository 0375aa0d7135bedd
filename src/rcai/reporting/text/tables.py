"""The summary, the verdicts and the settings as tables of text."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from rcai.reporting.text.documents import METRIC_NAMES, TextTable, heading, metric_name, quantity
from rcai.stats.formatting import PLAIN, Words, amount, estimate, number, with_ends
from rcai.stats.metrics import Measures
from rcai.stats.names import baseline_name, eta_cell, variant_name
from rcai.store.episodes import Way
from rcai.store.folder import Variant

_GROUP = ["variant", *Way._fields]
_FIGURES = ("mean", "iqm", "cvar", "entropic", "var", "evar", "chance")
_MANY_SEEDS = 1000


def result_tables(
    summary: pd.DataFrame, comparisons: pd.DataFrame, variants: Sequence[Variant], measures: Measures
) -> list[TextTable]:
    """For each variant and way of evaluating: its figures, and then its verdicts."""
    named = {variant.name: variant for variant in variants}
    compared = dict(list(comparisons.groupby(_GROUP)))
    tables = []
    for key, rows in with_text(summary, measures.words).groupby(_GROUP, sort=False):
        variant = named[key[0]]
        tables.append(_costs(variant, rows, measures))
        if key in compared:
            first = compared[key].iloc[0]
            against = baseline_name(variant, named[first.baseline], first.baseline_eta)
            tables.append(_verdicts(variant, against, compared[key], measures))
    return tables


def _costs(variant: Variant, summary: pd.DataFrame, measures: Measures) -> TextTable:
    """A variant's figures. The number of episodes goes in the title, or in a column if the rows differ in it."""
    first, mixed = summary.iloc[0], summary.episodes.nunique() > 1
    episodes = None if mixed else first.episodes
    what = quantity(measures) + (f", in {measures.words.unit}," if measures.words.unit else "")
    title = heading(f"{what} of", variant_name(variant), Way.of(first), episodes)
    names = {name: METRIC_NAMES.get(name, "IQM") for name in _FIGURES if name in summary}
    header = ["setting", "η", "seeds", "diverged", *["episodes"] * mixed, *names.values()]
    rows = []
    for row in summary.to_dict("records"):
        counts = [row["seeds"], row["diverged"], *[row["episodes"]] * mixed]
        figures = [row[f"{name}_text"] for name in names]
        rows.append([row["setting"], eta_cell(variant, row["eta"]), *(f"{count:,}" for count in counts), *figures])
    return TextTable(title, header, rows)


def with_text(summary: pd.DataFrame, words: Words = PLAIN) -> pd.DataFrame:
    """A summary of costs, with a column `<figure>_text` for each figure, which is in these `words`."""
    names = [name for name in _FIGURES if name in summary]
    shown = summary.copy()
    for name in set(names) - {"chance"}:
        shown[name] = words.shown(summary[name])
        shown[f"{name}_low"], shown[f"{name}_high"] = words.ends(summary[f"{name}_low"], summary[f"{name}_high"])
    rows = shown.to_dict("records")
    ranges = {name: (shown[name].min(), shown[name].max()) for name in names}
    return summary.assign(**{f"{name}_text": [_text(row, name, ranges[name]) for row in rows] for name in names})


def _text(row: Mapping[str, Any], name: str, among: tuple[float, float]) -> str:
    """A figure with its interval, marked † where it rests on too little. ± is used unless it would reach too far."""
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
    """What `robustness` shows: a table for each variant. With their `variants`, policies without an η show none."""
    tables = []
    for name, group in with_text(summary, words).groupby("variant", sort=False):
        variant = (variants or {}).get(name)
        rows = [
            [
                row["setting"],
                eta_cell(variant, row["eta"]) if variant else number(row["eta"]),
                str(row["seeds"]),
                str(row["diverged"]),
                row["mean_text"],
            ]
            for row in group.to_dict("records")
        ]
        episodes = group.episodes.iloc[0] if group.episodes.nunique() == 1 else None
        over = f"seeds and {group.scenarios.max():,} scenarios" if group.scenarios.any() else "seeds"
        header = ["setting", "η", "seeds", "diverged", f"{words.labelled(f'mean {words.noun}')} ± 95% over {over}"]
        what = f"{words.noun.capitalize()} of"
        title = heading(what, variant_name(variant) if variant else name, Way.of(group.iloc[0]), episodes)
        tables.append(TextTable(title, header, rows))
    return tables


def frontier_table(table: pd.DataFrame, variants: Mapping[str, Variant], measures: Measures) -> TextTable:
    """What `frontier` shows of each setting that it tried, with the best one and the failures marked."""
    (metric,) = measures.asked
    rows = [
        [
            row["variant"],
            eta_cell(variants[row["variant"]], row["eta"]),
            str(row["seeds"]),
            str(row["diverged"]),
            row["mean_text"],
            row[f"{metric}_text"],
            "; ".join(filter(None, ["best" if row["chosen"] else "", row["fault"]])),
        ]
        for row in with_text(table, measures.words).to_dict("records")
    ]
    figure = metric_name(metric, measures) if metric == "chance" else f"{METRIC_NAMES[metric]} {100 * measures.tail:g}%"
    title = f"{measures.words.labelled(quantity(measures))} over the seeds that chose, with 95% intervals"
    return TextTable(title, ["variant", "η", "seeds", "diverged", "mean", figure, "outcome"], rows)


def _verdicts(variant: Variant, against: str, comparisons: pd.DataFrame, measures: Measures) -> TextTable:
    rows = []
    for row in comparisons.to_dict("records"):
        eta, metric = eta_cell(variant, row["eta"]), metric_name(row["metric"], measures)
        rows.append(
            [
                row["setting"],
                eta,
                metric,
                *difference(row, replace(measures.words, unit="")),
                _verdict(row),
                row["test"],
            ]
        )
    header = ["setting", "η", "metric", "difference", "interval", "verdict", "test"]
    return TextTable(f"{variant_name(variant)} against {against}", header, rows)


def difference(row: dict[str, Any], words: Words = PLAIN) -> tuple[str, str]:
    """A comparison's difference and its interval, to three digits of the largest."""
    words = PLAIN if row["metric"] == "chance" else words
    values = [words.shown(row["difference"]), *words.ends(row["low"], row["high"])]
    size = 10 * max((abs(value) for value in values if math.isfinite(value)), default=1)
    centre, low, high = (words.with_unit(amount(value, size, "+")) for value in values)
    return centre, "n/a" if math.isnan(row["low"]) else f"{low} to {high}"


def _verdict(row: dict[str, Any]) -> str:
    verdict, needed = row["verdict"], row["seeds_needed"]
    if verdict == "too few seeds":
        return f"{verdict}: no verdict below {needed:.0f} each"
    if verdict == "not resolved" and row["scenarios"] and needed == math.inf:
        return f"{verdict}: needs more scenarios"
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


def as_typed(value: Any) -> str:
    """A setting's value as a user would type it."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={as_typed(own)}" for name, own in value.items())
    if isinstance(value, float):
        return number(value)
    return value if isinstance(value, str) else json.dumps(value)
