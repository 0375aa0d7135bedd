"""The summary, the verdicts and the settings as tables of text."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from rcai.analysis.amounts import amount, estimate
from rcai.analysis.metrics import Measures
from rcai.analysis.names import baseline_name, eta_cell, variant_name
from rcai.analysis.summary import number
from rcai.analysis.words import PLAIN, Words
from rcai.render.documents import METRIC_NAMES, TextTable, heading, metric_name, quantity
from rcai.store.episodes import Way
from rcai.store.folder import Variant

_GROUP = ["variant", *Way._fields]
_FIGURES = ("mean", "iqm", "cvar", "entropic", "var", "evar", "chance")
_MANY_SEEDS = 1000


def result_tables(
    summary: pd.DataFrame, comparisons: pd.DataFrame, variants: Sequence[Variant], measures: Measures
) -> list[TextTable]:
    """For each variant and way of evaluating: its figures, and then its verdicts. `summary` is as it is to be shown."""
    named = {variant.name: variant for variant in variants}
    compared = dict(list(comparisons.groupby(_GROUP)))
    tables = []
    for key, rows in with_text(summary).groupby(_GROUP, sort=False):
        variant = named[key[0]]
        tables.append(_costs(variant, rows, measures))
        if key in compared:
            first = compared[key].iloc[0]
            against = baseline_name(variant, named[first.baseline], first.baseline_eta)
            tables.append(_verdicts(variant, against, compared[key], measures))
    return tables


def _costs(variant: Variant, summary: pd.DataFrame, measures: Measures) -> TextTable:
    """The number of episodes goes in the title, or in a column if the rows differ in it."""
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


def with_text(summary: pd.DataFrame) -> pd.DataFrame:
    """With a column `<figure>_text` for each of its figures, marked † where that rests on few episodes."""
    rows = summary.to_dict("records")
    texts = {}
    for name in filter(summary.columns.__contains__, _FIGURES):
        ends = summary[name].min(), summary[name].max()
        texts[f"{name}_text"] = [
            estimate(row[name], row[f"{name}_high"], row[f"{name}_low"], among=ends)
            + (" †" if row.get(f"{name}_few_episodes") else "")
            for row in rows
        ]
    return summary.assign(**texts)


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
    rows = [[name, as_typed(value)] for name, value in recorded.items() if value not in (None, {}, [])]
    return TextTable(variant.name, ["name", "value"], rows)


def as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={as_typed(own)}" for name, own in value.items())
    if isinstance(value, float):
        return number(value)
    return value if isinstance(value, str) else json.dumps(value)
