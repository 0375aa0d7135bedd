"""`report`: did η make a difference beyond the luck of seeds? docs/statistics.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rcai.analysis import statistics
from rcai.analysis.diagnostics import training_warnings
from rcai.analysis.summary import METRICS, RISK_ETA, TAIL, Cell, cells_of, number, summarise, with_setting
from rcai.errors import InputError, unknown
from rcai.hints import command
from rcai.render import documents
from rcai.render.documents import TextTable, amount, estimate
from rcai.store import files
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant
from rcai.store.tables import read_table

FEW_EPISODES = 10
_COMPARISON_COLUMNS = (
    "variant",
    "setting",
    "eta",
    "metric",
    "baseline",
    "baseline_eta",
    *statistics.Comparison._fields,
)


@dataclass(frozen=True)
class Report:
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    tables: list[TextTable]
    notes: list[str]
    paths: list[Path]


def check_report_options(metric: Sequence[str], tail: float, risk_eta: float, baseline_eta: float) -> None:
    for name in metric:
        if name not in METRICS:
            raise unknown("metric", name, METRICS)
    if not 0 < tail <= 1:
        raise InputError(f"tail is the share of episodes that CVaR averages: above 0 and at most 1, not {tail:g}.")
    if not (math.isfinite(risk_eta) and math.isfinite(baseline_eta)):
        raise InputError("risk_eta and baseline_eta must be finite.")


def report(
    dir: files.StrPath = "results",
    *,
    variant: str | Sequence[str] | None = None,
    baseline: str | None = None,
    baseline_eta: float = 0.0,
    metric: str | Sequence[str] = ("mean", "cvar"),
    tail: float = TAIL,
    risk_eta: float = RISK_ETA,
) -> Report:
    """Summarise every evaluation, compare it with its baseline, and write `dir`/report/.

    The baseline is `baseline_eta` of the variant `baseline`, or else of each variant itself.
    """
    metrics = list(dict.fromkeys([metric] if isinstance(metric, str) else metric))
    check_report_options(metrics, tail, risk_eta, baseline_eta)
    folder = Folder.open(dir)
    variants = folder.select(variant)
    if baseline is not None and baseline not in (known := folder.variants()):
        raise unknown("baseline variant", baseline, known)
    extra = [v for v in folder.select(baseline) if v not in variants] if baseline else []
    cells = cells_of(list_evaluations(folder, variants + extra), tail, risk_eta)
    if not any(cell.evaluation.variant in variants for cell in cells):
        raise InputError(f"Nothing has been evaluated yet. Run `{command(dir, 'robustness')}` first.")

    pairs, lacking = _pair(cells, baseline, baseline_eta)
    count = len(pairs) * len(metrics)
    rows = [_compare(*pair, name, statistics.ALPHA / count) for pair in pairs for name in metrics]
    comparisons = pd.DataFrame(rows, columns=None if rows else _COMPARISON_COLUMNS)
    summary = summarise(cells).assign(cvar_tail=tail, risk_eta=risk_eta)
    summary["dominated"] = summary.effective_episodes < summary.episodes.clip(upper=2 * FEW_EPISODES) / 2

    tables = _tables(summary, comparisons)
    notes = _method_notes(summary, comparisons) + _advice(folder, variants, cells, lacking, baseline_eta)
    paths = [
        folder.path / "report" / name for name in ("report.md", "report.tex", "summary.parquet", "comparisons.parquet")
    ]
    files.write_bytes(paths[0], documents.markdown("rcai report", tables, notes).encode())
    files.write_bytes(paths[1], documents.latex(tables, notes).encode())
    for path, frame in zip(paths[2:], (summary, comparisons), strict=True):
        files.write_table(path, pa.Table.from_pandas(frame))
    return Report(summary, comparisons, tables, notes, paths)


def _pair(cells: list[Cell], baseline: str | None, eta: float) -> tuple[list[tuple[Cell, Cell]], list[str]]:
    """Each trained cell with its baseline under the same conditions; and the variants that lack one."""

    def key(cell: Cell, name: str, eta: float) -> tuple[Any, ...]:
        conditions = cell.evaluation.variant.parameters | cell.evaluation.varied
        return name, eta, cell.evaluation.variant.env, cell.evaluation.way, *sorted(conditions.items())

    index = {key(cell, cell.evaluation.variant.name, cell.eta): cell for cell in cells}
    pairs, lacking = [], []
    for cell in cells:
        if not cell.evaluation.variant.is_exact:
            name = baseline or cell.evaluation.variant.name
            other = index.get(key(cell, name, eta))
            if other is None:
                lacking.append(name)
            elif other is not cell:
                pairs.append((cell, other))
    return pairs, list(dict.fromkeys(lacking))


def _compare(cell: Cell, other: Cell, metric: str, alpha: float) -> dict[str, Any]:
    variant = other.evaluation.variant
    result = statistics.compare(cell.metrics[metric], other.metrics[metric], alpha, variant.is_exact)
    row = cell.identity() | {"metric": metric, "baseline": variant.name, "baseline_eta": other.eta}
    return with_setting(row | result._asdict() | {"confidence": 1 - alpha}, cell)


def _tables(summary: pd.DataFrame, comparisons: pd.DataFrame) -> list[TextTable]:
    tables, by = [], ["variant", "eval_seed", "deterministic"]
    compared = dict(list(comparisons.groupby(by))) if len(comparisons) else {}
    for key, group in summary.groupby(by, sort=False):
        header = ["setting", "η", "seeds", "diverged", "mean", "IQM", "CVaR", "entropic risk"]
        rows = [
            [row["setting"], number(row["eta"]), str(row["seeds"]), str(row["diverged"])]
            + [estimate(row[name], row[f"{name}_high"]) for name in ("mean", "iqm", "cvar")]
            + [estimate(row["entropic"], row["entropic_high"]) + " †" * row["dominated"]]
            for row in group.to_dict("records")
        ]
        tables.append(TextTable(documents.heading("Cost of", *key), header, rows))
        if key in compared:
            first = compared[key].iloc[0]
            whose = "its own" if first.baseline == key[0] else f"{first.baseline} at"
            title = f"{key[0]} against {whose} η = {number(first.baseline_eta)}"
            header = ["setting", "η", "metric", "difference", "interval", "verdict"]
            tables.append(TextTable(title, header, [_verdict_row(row) for row in compared[key].to_dict("records")]))
    return tables


def _verdict_row(row: dict[str, Any]) -> list[str]:
    words, needed = row["verdict"], row["seeds_needed"]
    if words == "too few seeds":
        words += f": no verdict below {needed:.0f} each"
    elif words == "not resolved":
        words += f": needs {'over 1,000' if needed > 1000 else f'about {needed:.0f}'} seeds"
    size = max((abs(row[k]) for k in ("difference", "low", "high") if math.isfinite(row[k])), default=1) * 10
    difference, low, high = (amount(row[k], size, "+") for k in ("difference", "low", "high"))
    interval = "n/a" if math.isnan(row["low"]) else f"{low} to {high}"
    return [
        row["setting"],
        number(row["eta"]),
        row["metric"].replace("cvar", "CVaR"),
        difference,
        interval,
        words,
    ]


def _method_notes(summary: pd.DataFrame, comparisons: pd.DataFrame) -> list[str]:
    notes = [
        "Lower is better. Each figure is over the seeds that did not diverge, ± its 95% interval over seeds. "
        f"CVaR is the mean of the worst {100 * summary.cvar_tail[0]:g}% of a seed's episodes, and entropic risk "
        f"is taken at η = {number(summary.risk_eta[0])} in every row."
    ]
    if summary.dominated.any():
        notes.append(
            f"† Fewer than {FEW_EPISODES} episodes dominate this entropic risk, so the true value is likely more "
            "extreme. Evaluate more episodes, or use a --risk-eta nearer to 0."
        )
    if len(comparisons):
        notes.append(
            "Verdicts compare ranks of seeds, and diverged seeds rank worst. The difference is the median over "
            f"pairs of seeds. Its interval is widened for the {len(comparisons)} comparisons made (Bonferroni), "
            "so the chance of any false verdict is at most 5%."
        )
    return notes


def _advice(folder: Folder, variants: list[Variant], cells: list[Cell], lacking: list[str], eta: float) -> list[str]:
    """What is absent from the report, with the command that adds it; and what the training log warns of."""
    notes, known = [], folder.variants()
    agents = read_table(folder, "agents", list(known.values()))
    for name in lacking:
        own = agents[agents.variant == name]
        if (own.eta == eta).any() or known[name].is_exact:
            cure = f"Evaluate it on the same task and settings with {command(folder.path, 'robustness')}"
        else:
            seeds = ("--seeds", max(2, own.seed.nunique()))
            train = command(folder.path, "train", "--like", name, "--eta", number(eta), *seeds)
            cure = f"Train one with {train} and then repeat rcai robustness"
        notes.append(f"Some rows have no verdict, for want of the baseline η = {number(eta)} of {name}. {cure}.")
    for variant in variants:
        own = agents[agents.variant == variant.name]
        counts: dict[Path, int] = {}
        for cell in cells:
            if cell.evaluation.variant == variant:
                counts[cell.evaluation.path] = counts.get(cell.evaluation.path, 0) + len(cell.seeds)
        if absent := len(own) - min(counts.values(), default=0):
            notes.append(
                f"{absent} of the {len(own)} agents of {variant.name} are unfinished or not yet evaluated at every "
                "setting, and are left out there. Finish training, then repeat rcai robustness."
            )
        notes += training_warnings(variant, read_table(folder, "training", [variant]))
    return notes
