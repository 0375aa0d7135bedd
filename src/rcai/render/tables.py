"""The summary, the verdicts and the settings as tables of text."""

import json
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rcai.analysis.likeness import is_controller
from rcai.analysis.summary import number
from rcai.render.documents import METRIC_NAMES, TextTable, amount, estimate, heading
from rcai.store.folder import Variant

_GROUP = ["variant", "eval_seed", "deterministic"]
_MANY_SEEDS = 1000


def result_tables(summary: pd.DataFrame, comparisons: pd.DataFrame, variants: Sequence[Variant]) -> list[TextTable]:
    """For each variant and way of evaluating: its costs, and then its verdicts."""
    controllers = {v.name for v in variants if is_controller(v)}
    compared = dict(list(comparisons.groupby(_GROUP)))
    tables = []
    for key, rows in summary.groupby(_GROUP, sort=False):
        tables.append(_costs(rows))
        if key in compared:
            first = compared[key].iloc[0]
            against = baseline_name(first.variant, first.baseline, first.baseline_eta, first.baseline in controllers)
            tables.append(_verdicts(f"{first.variant} against {against}", compared[key]))
    return tables


def baseline_name(variant: str, baseline: str, eta: float, is_controller: bool) -> str:
    if is_controller:
        return baseline
    return f"{'its own' if baseline == variant else f'{baseline} at'} η = {number(eta)}"


def _costs(summary: pd.DataFrame) -> TextTable:
    """The number of episodes goes in the title, or in a column if the rows differ in it."""
    first, mixed = summary.iloc[0], summary.episodes.nunique() > 1
    title = heading("Cost of", first.variant, first.eval_seed, first.deterministic, None if mixed else first.episodes)
    header = ["setting", "η", "seeds", "diverged", *["episodes"] * mixed, "mean", "IQM", "CVaR", "entropic risk"]
    rows = []
    for row in summary.to_dict("records"):
        counts = [row["seeds"], row["diverged"], *[row["episodes"]] * mixed]
        figures = [figure(row, name) for name in ("mean", "iqm", "cvar", "entropic")]
        rows.append([row["setting"], number(row["eta"]), *(f"{count:,}" for count in counts), *figures])
    return TextTable(title, header, rows)


def figure(row: dict[str, Any], name: str) -> str:
    """One figure of a summary's row, with † if it rests on few episodes."""
    mark = " †" if row.get(f"{name}_few_episodes") else ""
    return estimate(row[name], row[f"{name}_high"], row[f"{name}_low"]) + mark


def _verdicts(title: str, comparisons: pd.DataFrame) -> TextTable:
    rows = []
    for row in comparisons.to_dict("records"):
        metric = METRIC_NAMES[row["metric"]]
        rows.append([row["setting"], number(row["eta"]), metric, *difference(row), _verdict(row), row["test"]])
    return TextTable(title, ["setting", "η", "metric", "difference", "interval", "verdict", "test"], rows)


def difference(row: dict[str, Any]) -> tuple[str, str]:
    """A comparison's difference and its interval, to three digits of the largest."""
    values = [row["difference"], row["low"], row["high"]]
    size = 10 * max((abs(value) for value in values if math.isfinite(value)), default=1)
    centre, low, high = (amount(value, size, "+") for value in values)
    return centre, "n/a" if math.isnan(row["low"]) else f"{low} to {high}"


def _verdict(row: dict[str, Any]) -> str:
    verdict, needed = row["verdict"], row["seeds_needed"]
    if verdict == "too few seeds":
        return f"{verdict}: no verdict below {needed:.0f} each"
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
