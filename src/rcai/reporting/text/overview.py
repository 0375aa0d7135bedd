"""The table of a report's first screen: a row for each policy, on held-out data and on the training data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from rcai.limits import Limit, as_meant, parse_limits
from rcai.notices import kinds
from rcai.progress import counted
from rcai.reporting.text.tables import TextTable
from rcai.stats.bounds import estimate_of
from rcai.stats.formatting import Words, amount, as_typed, listed, setting_label, telling_apart
from rcai.stats.metrics import METRIC_NAMES, Measures
from rcai.stats.names import baseline_name, policy_name
from rcai.stats.summary import Cell, by_variant
from rcai.stats.variants import grouped, limits_of, task_of
from rcai.store.certificates import Attempt
from rcai.store.folder import Variant

if TYPE_CHECKING:  # it loads scipy.stats, for which `plot` and `robustness` need not wait
    from rcai.stats.analysis import Analysis

Policy = tuple[str, float, int | None]
"""A variant's name, an η, and the seed of a certified agent or else None."""
_MOST_LIMITS = 4


class Entry(NamedTuple):
    """A cell of the table, as text."""

    value: str
    remark: str = ""
    """How it stands against the baseline, or against a limit."""
    outcome: str = ""
    """"better" or "worse" where the remark is good or bad news."""


class Column(NamedTuple):
    """One quantity on one set of data."""

    name: str
    entries: list[Entry]
    stored: dict[str, list[Any]]
    """Its columns of `Report.policies`, which hold costs."""


@dataclass(frozen=True)
class Overview:
    """The policies of one training task, and those that stand beside them."""

    title: str
    names: dict[Policy, str]
    cells: dict[str, dict[Policy, Cell]]
    """The policies' cells on each set of data, by that data's name. Held-out data comes first."""
    columns: dict[str, list[Column]]
    legend: str
    certified: set[Policy]
    is_whole: bool
    """Whether it shows all the evaluations of its policies."""

    def table(self) -> TextTable:
        """The table with a plain header, for Markdown and a notebook."""
        named = {f"{data}: {each.name}": each for data, group in self.columns.items() for each in group}
        return TextTable(self.title, ["policy", *named], self._rows(named.values()))

    def parts(self) -> Iterator[TextTable]:
        """The table in a part for each set of data, which fits a terminal."""
        for data, group in self.columns.items():
            rows = [
                row for policy, row in zip(self.names, self._rows(group), strict=True) if policy in self.cells[data]
            ]
            yield TextTable(f"{self.title}, on {data}", ["policy", *(each.name for each in group)], rows)

    def _rows(self, columns: Iterable[Column]) -> list[list[str]]:
        texts = [[f"{value} ({remark})" if remark else value for value, remark, _ in each.entries] for each in columns]
        return [list(row) for row in zip(self.names.values(), *texts, strict=True)]

    def frame(self) -> pd.DataFrame:
        """The table's numbers, as docs/figures.md describes them."""
        frame = pd.DataFrame(list(self.names), columns=["variant", "eta", "seed"]).astype({"seed": "Int64"})
        frame.insert(0, "policy", list(self.names.values()))
        uses: dict[str, int] = {}
        for data, group in self.columns.items():
            prefix = "held_out" if any(map(is_held_out, self.cells[data].values())) else "training"
            uses[prefix] = uses.get(prefix, 0) + 1
            prefix += f"_{uses[prefix]}" if uses[prefix] > 1 else ""
            frame[f"{prefix}_data"] = data
            frame = frame.assign(
                **{f"{prefix}_{name}": values for each in group for name, values in each.stored.items()}
            )
        return frame


def is_held_out(cell: Cell) -> bool:
    """Whether the cell's episodes are of other data than its variant was made with."""
    return bool(cell.evaluation.protocol.env_args) and "not-held-out" not in kinds(cell.evaluation.notices)


def data_name(cells: Sequence[Cell]) -> str:
    """What these cells, which met the same episodes, were evaluated on: such as "held-out data (year=2017)"."""
    cell = max(cells, key=lambda each: (each.variant.is_trained, bool(each.evaluation.protocol.env_args)))
    evaluation = cell.evaluation
    details = [as_typed(evaluation.protocol.arguments)] if evaluation.protocol.env_args else []
    if details:
        name = "held-out data" if is_held_out(cell) else "data not held out"
    else:
        name = f"the {'training ' * cell.variant.is_trained}{'data' if cell.scenarios else 'task'}"
        details = [as_typed(cell.arguments)] if cell.arguments and not cell.variant.is_trained else []
    details += [setting_label(evaluation.departures)] if evaluation.departures else []
    return f"{name} ({', '.join(details)})" if details else name


def cell_name(cell: Cell, labels: Mapping[str, Variant]) -> str:
    """What a cell's policy is called. `labels` holds each variant with its short name."""
    name = policy_name(labels[cell.variant.name], cell.eta)
    return name if cell.agent is None else f"{name}, seed {cell.agent}"


def policy_of(cell: Cell) -> Policy:
    """The key of a cell's row."""
    return cell.variant.name, cell.eta, cell.agent


def overviews(
    analysis: Analysis, labels: Mapping[str, Variant], tried: Sequence[tuple[str, Attempt]]
) -> list[Overview]:
    """A table for each training task. `tried` holds the attempts at a certificate, with their variants' names.

    A task with a certificate comes first. A controller or a file of results joins every table whose episodes
    it met, and has a table of its own only if there is none.
    """
    cells = [*analysis.cells, *analysis.certified]
    fixed = [cell for cell in cells if not cell.variant.is_trained]
    holding = {(name, attempt.eta, attempt.seed) for name, attempt in tried if attempt.holds}
    certified = {policy_of(cell) for cell in cells if cell.is_one_policy and _agent_of(cell) in holding}

    def importance(group: Sequence[Cell]) -> tuple[bool, bool, int]:
        acting = sum(not cell.variant.is_results for cell in group)
        return any(policy_of(cell) in certified for cell in group), any(c.variant.is_trained for c in group), acting

    tasks = grouped(cells, lambda cell: (task_of(cell.variant), frozenset(cell.variant.parameters.items())))
    found: list[Overview] = []
    shown: set[Cell] = set()
    for group in sorted(tasks.values(), key=importance, reverse=True):
        if not shown.issuperset(group):
            is_limited = any(policy_of(cell) in certified or cell.variant.config.limit for cell in group)
            views = _views(group, fixed, deterministic=is_limited)
            shown.update(cell for view in views.values() for cell in view.values())
            found.append(_overview(analysis, labels, views, tried, certified, is_whole=shown.issuperset(group)))
    return found


def _agent_of(cell: Cell) -> tuple[str, float, int]:
    """A single policy as a certificate names it. One that was not trained is stored as seed 0."""
    return cell.variant.name, cell.eta, int(cell.seeds[0]) if cell.variant.is_trained else 0


def _views(cells: Sequence[Cell], fixed: Sequence[Cell], deterministic: bool) -> dict[str, dict[Policy, Cell]]:
    """For each set of data, the one evaluation that most policies had, with the `fixed` ones that met its episodes.

    Among equals it is the nearest to the task's own parameters, and then the one whose actions are `deterministic`
    or not, as asked. A limit is about deterministic ones. Added results meet any evaluation, so they choose none.
    """

    def rank(group: Sequence[Cell]) -> tuple[int, ...]:
        eval_seed, is_deterministic, *_ = group[0].evaluation.protocol
        nearness = len(group[0].evaluation.departures), is_deterministic != deterministic, eval_seed
        return group[0].variant.is_results, -len(group), *nearness

    views: dict[str, dict[Policy, Cell]] = {}
    by_data = grouped(cells, lambda cell: cell.evaluation.protocol.data)
    for data in sorted(by_data, key=lambda data: (not is_held_out(by_data[data][0]), -len(by_data[data]))):
        best = min(grouped(by_data[data], lambda cell: cell.conditions).values(), key=rank)
        name = data_name(best)
        others = [cell for cell in fixed if cell.meets(best[0]) and cell.variant.name not in by_variant(best)]
        views[f"{name}, {data}" if name in views else name] = {policy_of(cell): cell for cell in (*best, *others)}
    return views


def _overview(
    analysis: Analysis,
    labels: Mapping[str, Variant],
    views: dict[str, dict[Policy, Cell]],
    tried: Sequence[tuple[str, Attempt]],
    certified: set[Policy],
    is_whole: bool,
) -> Overview:
    measures = analysis.measures
    cells = [cell for view in views.values() for cell in view.values()]
    rows = {policy_of(cell): cell for cell in reversed(cells)}
    policies = sorted(rows, key=lambda each: (rows[each].variant.is_trained, *each[:2], each[2] is not None))
    names = {each: f"{cell_name(rows[each], labels)} ({_kind(rows[each], each in certified)})" for each in policies}

    variants = by_variant(cells)
    limits = [text for name, attempt in reversed(tried) if name in variants for text in attempt.limits]
    limits += [text for name in variants for text in labels[name].config.limit]
    quantities = list(grouped(parse_limits(limits), lambda limit: limit.quantity).values())

    verdicts = _Verdicts(analysis, labels, cells)
    columns = {}
    for data, view in views.items():
        here = [view.get(policy) for policy in policies]
        columns[data] = [_metric_column(metric, measures, here, verdicts) for metric in measures.names]
        columns[data] += [_limit_column(each, measures.cost_words, here) for each in quantities[:_MOST_LIMITS]]
    title = f"{measures.words.labelled(measures.title)} of each policy for {cells[0].variant.env}"
    legend = " ".join(_legend(measures, views, verdicts, len(quantities), is_whole))
    return Overview(title, names, views, columns, legend, certified & names.keys(), is_whole)


class _Verdicts:
    """How some cells stand against their baselines."""

    def __init__(self, analysis: Analysis, labels: Mapping[str, Variant], cells: Sequence[Cell]) -> None:
        pairs = {cell: i for cell in cells if (i := analysis.pair_of(cell)) is not None}
        self.rows = {
            (cell, row["metric"]): row for cell, i in pairs.items() for row in analysis.rows_of(i).to_dict("records")
        }
        self.baselines = {cell: analysis.pairs[i].baseline for cell, i in pairs.items()}
        is_shared = len(set(map(policy_of, self.baselines.values()))) == 1
        self._against = {
            cell: cell_name(other, labels)
            if is_shared
            else baseline_name(cell.variant, labels[other.variant.name], other.eta)
            for cell, other in self.baselines.items()
        }
        self.names = list(dict.fromkeys(self._against.values()))

    def against(self, cell: Cell) -> str:
        """The end of a cell's remark, which names its baseline if there are several."""
        return f" against {self._against[cell]}" if len(self.names) > 1 else ""


def _kind(cell: Cell, is_certified: bool) -> str:
    variant = cell.variant
    if is_certified:
        return "certified"
    if not variant.is_trained:
        return "added results" if variant.is_results else variant.config.algo
    return counted(len(cell.seeds), "seed") + (f", {cell.diverged} diverged" if cell.diverged else "")


def _metric_column(metric: str, measures: Measures, cells: Sequence[Cell | None], verdicts: _Verdicts) -> Column:
    """Each policy's value of a metric, with its difference from its baseline and the verdict on that."""
    words = measures.words_for(metric)
    values = [cell.estimate(metric).centre if cell else math.nan for cell in cells]
    rows: list[dict[str, Any]] = [verdicts.rows.get((cell, metric), {}) if cell else {} for cell in cells]
    entries = []
    for cell, value, row in zip(cells, values, rows, strict=True):
        if cell is None:
            entries.append(Entry("–"))
            continue
        text = _amount(words.shown(value), values) + " †" * cell.rests_on_few(metric)
        outcome = row["verdict"] if row.get("verdict") in ("better", "worse") else ""
        remark = "baseline" if cell in verdicts.baselines.values() else ""
        if row:
            remark = f"{_amount(words.shown(row['difference']), values, '+')} {outcome}".strip() + verdicts.against(
                cell
            )
        entries.append(Entry(text, remark, outcome))

    name = measures.name_of(metric) if metric == "chance" else METRIC_NAMES[metric]
    name += f" {100 * measures.tail:g}%" if metric in ("cvar", "var", "evar") else ""
    stored = {metric: values, f"{metric}_difference": [row.get("difference", math.nan) for row in rows]}
    stored[f"{metric}_verdict"] = [row.get("verdict", "") for row in rows]
    return Column(f"{name} {'↑' if words.rewards else '↓'}", entries, stored)


def _limit_column(limits: Sequence[Limit], words: Words, cells: Sequence[Cell | None]) -> Column:
    """Each policy's value of what these limits bound, and whether it kept its own limit, or the only one."""
    first = limits[0]
    shown = words.of_limit(first)
    per_seed = [_measured(first, cell) if cell else np.empty(0) for cell in cells]
    values = [float(each.mean()) if len(each) else math.nan for each in per_seed]
    entries = []
    for cell, seeds, value in zip(cells, per_seed, values, strict=True):
        entry = Entry(_amount(shown.shown(value), [*values, first.bound]) if len(seeds) else "–")
        own = [limit for limit in limits if cell and (len(limits) == 1 or limit in limits_of(cell.variant))]
        if cell and own and len(seeds):
            bound = min(limit.bound for limit in own)
            seeds = seeds if cell.variant.is_trained else np.array([value])
            kept = int((as_meant(seeds, bound) <= bound).sum())
            remark = {0: "missed", len(seeds): "kept"}.get(kept, f"kept by {kept} of {len(seeds)}")
            entry = Entry(entry.value, remark, {"kept": "better", "missed": "worse"}.get(remark, ""))
        entries.append(entry)
    name = words.limit(first) if len(limits) == 1 else words.quantity(first)
    return Column(f"{name} {'↑' if shown.rewards else '↓'}", entries, {first.quantity: values})


def _measured(limit: Limit, cell: Cell) -> np.ndarray:
    """What a limit bounds, for each seed that did not diverge. It is empty if the signal was not stored."""
    if not cell.evaluation.has(limit.signal):
        return np.empty(0)
    return estimate_of(limit, *(each[cell.alive] for each in cell.values(limit.signal)))


def _amount(value: float, among: Sequence[float], sign: str = "") -> str:
    """A number with the decimals of its column, or with more if it is far smaller than the column's largest."""
    return amount(value, min(telling_apart(*among), 100 * abs(value) or math.inf), sign)


def _legend(
    measures: Measures, views: Mapping[str, Mapping[Policy, Cell]], verdicts: _Verdicts, limits: int, is_whole: bool
) -> Iterator[str]:
    yield "↑: higher is better. ↓: lower is better." if measures.words.rewards else "↓: lower is better."
    yield f"CVaR is the mean of the worst {100 * measures.tail:g}% of episodes."
    if verdicts.names:
        yield (
            f"With each value is its difference from {listed(verdicts.names, 3, ' or ')}. "
            "It is called better or worse only where that is more than luck."
        )
    if any(row["unit"] != "seed" and cell.variant.is_trained for (cell, _), row in verdicts.rows.items()):
        yield "Of one agent, or of too few seeds, that is said of those agents and not of their learner."
    if limits:
        yield "A limit that was kept in these episodes is not thereby certified."
    if limits > _MOST_LIMITS:
        yield f"{_MOST_LIMITS} of the {limits} limited quantities are shown."
    cells = [cell for view in views.values() for cell in view.values()]
    if lacking := [cell.lacking for cell in cells if any(map(cell.rests_on_few, measures.names))]:
        yield f"†: too few {lacking[0]} lie behind this value."
    for data, view in views.items():
        cell = next(iter(view.values()))
        scenarios = f" of {counted(cell.scenarios, 'scenario')}" if cell.scenarios else ""
        actions = "deterministic" if cell.evaluation.protocol.deterministic else "sampled"
        actions = f", with {actions} actions" if any(each.variant.is_trained for each in view.values()) else ""
        yield f"On {data}: {counted(cell.evaluation.episodes, 'episode')}{scenarios}{actions}."
    if not is_whole:
        yield "The policies were also evaluated in other ways, or at other settings. The detailed tables have those."
