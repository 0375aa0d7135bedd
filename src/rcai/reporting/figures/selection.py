"""Which figures the results of one task allow, and what each one's file is called."""

import base64
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rcai.limits import COST
from rcai.reporting.figures import costs, panels, steps, style, sweeps, training
from rcai.reporting.figures.tasks import Recorded
from rcai.reporting.text.documents import MAX_FIGURES, Picture
from rcai.reporting.text.overview import Overview, is_held_out
from rcai.stats.formatting import Words
from rcai.stats.metrics import USUAL, Measures
from rcai.stats.names import labelled, policy_name, variant_name
from rcai.stats.summary import Cell, by_variant
from rcai.stats.sweeps import fullest, slices, swept_lines
from rcai.stats.variants import Item, grouped, has_eta, is_controller, limits_of, solves, task_of
from rcai.store.batches import BatchStore, read_table
from rcai.store.folder import Folder, Variant
from rcai.store.steps import Recording
from rcai.tasks import built_in

_VARIANTS_PER_FIGURE = 6
_VARIANTS_PER_OVERLAY = 24
_BEHAVIOUR_TABLES = ("gains", "paths", "policy")

Named = Iterator[tuple[str, Figure]]
"""Figures with their names. A name comes again where the variants need several figures."""


def task_figures(
    folder: Folder,
    variants: list[Variant],
    cells: list[Cell],
    fixed: Sequence[Cell],
    agents: pd.DataFrame,
    measures: Measures,
    overlay: bool,
) -> Named:
    """All that `plot` draws of the variants of one task, apart from a recording. `fixed` may stand beside them."""
    variants, (metric,) = labelled(variants), measures.asked
    colours = style.palette([*agents.get("eta", ()), *(cell.eta for cell in cells)])
    for ending, alike in _by_protocol(cells, variants, fixed):
        figures = _overlaid(alike, metric) if overlay else _side_by_side(alike, colours, metric)
        for name, figure in itertools.chain(figures, _mean_against_cvar(alike), _swept(alike, colours, metric)):
            yield name + ending, figure
        for cell in alike if measures.signal == COST else ():
            if cell.variant in variants and (failing := steps.worst_scenarios(cell)):
                yield f"worst-{readable(policy_name(cell.variant, cell.eta).replace('η', 'eta'))}{ending}", failing

    trained = [variant for variant in variants if variant.is_trained]
    yield from _of_training(folder, trained, agents, colours, measures.cost_words, overlay)

    optima = [variant for variant in variants if any(solves(variant, learner) for learner in trained)]
    for page in _pages([variant for variant in variants if variant not in optima]):
        beside = [variant for variant in optima if any(solves(variant, learner) for learner in page)]
        yield from behaviour_figures(folder, page, beside, colours)


def page_pictures(
    cells: Sequence[Cell], overviews: Sequence[Overview], recording: Recording | None, words: Words
) -> dict[str, list[Picture]]:
    """The figures of each section of the report's page: the first few of worst scenarios and of evaluations."""

    def pictures(figures: Iterable[tuple[str, Figure]]) -> list[Picture]:
        return [
            Picture(
                title,
                str(figure.get_label()),
                base64.b64encode(style.encode(figure, "svg")).decode(),
                figure.get_figwidth(),
            )
            for title, figure in itertools.islice(figures, MAX_FIGURES)
        ]

    worst = (
        (name, figure)
        for overview in overviews
        for view in itertools.islice(overview.cells.values(), 1)  # the held-out data, if there is any
        for policy, name in reversed(overview.names.items())
        if policy in view and (figure := steps.worst_scenarios(view[policy]))
    )
    fixed = [cell for cell in cells if is_controller(cell.variant)]
    tasks = grouped(
        (cell for cell in cells if not cell.variant.is_results), lambda cell: task_of(cell.variant)
    ).values()
    recorded = steps.figures(recording, words) if recording else []
    with matplotlib.rc_context(style.RC):
        return {
            "worst": pictures(worst),
            "figures": pictures(
                (task[0].variant.env, figure) for task in tasks for figure in _page_figures(task, fixed)
            ),
            "episodes": pictures(("", figure) for _, figure in recorded),
        }


def _page_figures(cells: Sequence[Cell], fixed: Sequence[Cell]) -> Iterator[Figure]:
    """Held-out data comes first. A figure against η is left out where it would only repeat the first table."""
    variants = labelled([group[0].variant for group in by_variant(cells).values()])
    for _, alike in sorted(_by_protocol(cells, variants, fixed), key=lambda each: not is_held_out(each[1][0])):
        yield from (figure for _, figure in _mean_against_cvar(alike))
        if len(by_variant(alike)) == len(alike) and all(cell.is_one_policy for cell in alike):
            continue
        for metric in ("mean", *(name for name in alike[0].measures.names if name not in USUAL)):
            if len(by_variant(alike)) == 1:
                yield costs.cost_against_eta(alike, [], style.palette(cell.eta for cell in alike), metric)
            else:
                yield from (costs.cost_against_eta_overlaid(page, metric) for page in _overlay_pages(alike))


def _by_protocol(
    cells: Sequence[Cell], variants: Sequence[Variant], fixed: Sequence[Cell]
) -> Iterator[tuple[str, list[Cell]]]:
    """The cells of each protocol of evaluation as figures show them, with the ending of those figures' names.

    Controllers and added results among `fixed` join the cells that met their episodes, however they were added.
    """
    named = {variant.name: variant for variant in variants}
    for protocol, alike in sorted(grouped(cells, lambda cell: cell.evaluation.protocol).items()):
        ending = "-deterministic" * protocol.deterministic + (
            f"-seed{protocol.eval_seed}" if protocol.eval_seed else ""
        )
        if protocol.env_args:
            ending += "-on-" + readable("-".join(map(str, protocol.arguments.values())))
        if (signal := cells[0].measures.signal) != COST:
            ending += f"-{readable(signal)}"
        # Variants that trained at different parameters must not share a panel, so those count as settings.
        values = {item for cell in alike for item in cell.variant.parameters.items()}
        differing = sorted(name for name, count in Counter(name for name, _ in values).items() if count > 1)
        shown = []
        for cell in alike:
            setting = cell.setting | {name: cell.evaluation.value(name) for name in differing}
            shown.append(replace(cell.shown(named[cell.variant.name]), setting=setting))
        own = by_variant(alike)
        for other in (other for other in fixed if other.variant.name not in own):
            if met := next((each for cell, each in zip(alike, shown, strict=False) if cell.meets(other)), None):
                shown.append(replace(other.shown(other.variant), setting=met.setting))
        yield ending, shown


def _side_by_side(cells: Sequence[Cell], colours: style.Colours, metric: str) -> Named:
    untrained = [cell for cell in cells if not cell.variant.is_trained]
    evaluations = {cell.evaluation.path: cell for cell in cells}.values()
    references = {other.variant.name for cell in evaluations for other in panels.references(cell, untrained)}
    beside = [cell for cell in untrained if cell.variant.name in references]
    exact = [cell for cell in beside if cell.variant.is_exact]
    for page in _cell_pages([cell for cell in cells if cell.variant.name not in references], _VARIANTS_PER_FIGURE):
        yield _against(metric, "eta"), costs.cost_against_eta(page, beside, colours, metric)
        yield "cost-distribution", costs.cost_distribution(page, beside, colours)
        for name in page[0].setting:
            if found := slices(page + exact, [name]):
                yield _over("sweep", [name], metric), sweeps.sweep(found, beside, name, colours, metric)
        for pair in itertools.combinations(page[0].setting, 2):
            if found := slices(page + beside, pair):
                yield _over("heatmap", pair, metric), sweeps.heat_maps(found, *pair, metric)


def _overlaid(cells: Sequence[Cell], metric: str) -> Named:
    for page in _overlay_pages(cells):
        yield f"{_against(metric, 'eta')}-overlay", costs.cost_against_eta_overlaid(page, metric)
        yield "cost-distribution-overlay", costs.cost_distribution(page, [], None)
        for name in page[0].setting:
            if slices(page, [name]) and (found := fullest(page, [name])):
                yield f"{_over('sweep', [name], metric)}-overlay", sweeps.sweep([found], [], name, None, metric)


def _mean_against_cvar(cells: Sequence[Cell]) -> Named:
    for page in _overlay_pages(cells):
        if len({cell.label for cell in page}) < len(page):  # some setting has two points to compare
            yield "mean-vs-cvar", costs.mean_against_cvar(page)


def _swept(cells: Sequence[Cell], colours: style.Colours, metric: str) -> Named:
    for name, lines in swept_lines([group[0].variant for group in by_variant(cells).values()]).items():
        for page in _pages([line for line in lines if sweeps.comparable(line, cells)]):
            yield _against(metric, name), sweeps.cost_against_setting(name, page, cells, colours, metric)


def _of_training(
    folder: Folder, variants: list[Variant], agents: pd.DataFrame, colours: style.Colours, words: Words, overlay: bool
) -> Named:
    for page in _pages(variants, _VARIANTS_PER_OVERLAY if overlay else _VARIANTS_PER_FIGURE):
        log = read_table(folder, "training", page)
        if log.empty:
            continue
        if "cost" in log:
            figure = training.training_curves(log, agents, page, None if overlay else colours, words)
            yield "training" + "-overlay" * overlay, figure
        for variant in page:
            if training.logged_metrics(rows := log[log.variant == variant.name]):
                short = variant.name.removeprefix(f"{variant.env.rpartition(':')[2]}-")  # the file names the task
                ending = f"-{readable(short)}" if len(variants) > 1 else ""
                yield f"diagnostics{ending}", training.diagnostics(rows, agents, variant, colours)
    if trade_offs := [found for variant in variants if (found := _trade_off(folder, variant))]:
        yield "limits", training.cost_of_limits(trade_offs, words)


def _trade_off(folder: Folder, variant: Variant) -> training.TradeOff | None:
    """What each finished agent would cost at a range of Lagrange multipliers. It is None without limits."""
    store = BatchStore(folder, variant)
    batches = [batch for batch in store.all() if "done" in batch.statuses()] if limits_of(variant) else []
    if not batches:
        return None
    is_done = np.concatenate([batch.statuses() for batch in batches]) == "done"
    policies = [store.load(batch, "policy") for batch in batches]
    return training.TradeOff(
        variant, *(np.concatenate([policy[name] for policy in policies])[is_done] for name in ("ladder", "trial"))
    )


def behaviour_figures(
    folder: Folder, variants: Sequence[Variant], exact: Sequence[Variant], colours: style.Colours
) -> Named:
    """Yield the name and the figure of each table of behaviour that has rows for these variants.

    The `variants`, and the `exact` policies to compare them with, are all of one task. That task's module is imported
    only if there are rows to draw.
    """
    both = [*variants, *exact]
    for table in _BEHAVIOUR_TABLES:
        rows = read_table(folder, table, both)
        known = built_in(both[0].env) if len(rows) else None
        if known is None or known.behaviour is None:
            continue
        shown = {v.name: v.parameters for v in (both if known.behaviour.beside_exact else variants)}
        rows = rows[rows.variant.isin(shown)]
        if len(rows):
            palette = style.palette(rows.eta.unique().tolist()) | colours
            titles = {variant.name: variant_name(variant) for variant in both}
            without_eta = {variant.name for variant in both if not has_eta(variant)}
            recorded = Recorded(rows, read_table(folder, "agents", both), shown, palette, titles, without_eta)
            yield table, known.behaviour.draw(recorded)


def readable(text: str) -> str:
    """Any text as part of a file's name."""
    return re.sub(r"\W+", "-", text.lower())[:40].strip("-") or "x"


def _against(metric: str, setting: str) -> str:
    return f"{'cost' if metric == 'mean' else metric}-vs-{readable(setting)}"


def _over(kind: str, parameters: Sequence[str], metric: str) -> str:
    return "-".join([kind, *map(readable, parameters)]) + ("" if metric == "mean" else f"-{metric}")


def _pages(items: Sequence[Item], size: int = _VARIANTS_PER_FIGURE) -> list[Sequence[Item]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _cell_pages(cells: Sequence[Cell], variants: int) -> list[list[Cell]]:
    """The cells, in pages of so many variants."""
    return [[cell for group in page for cell in group] for page in _pages(list(by_variant(cells).values()), variants)]


def _overlay_pages(cells: Sequence[Cell]) -> list[list[Cell]]:
    """The pages of overlaid cells. Exact policies and controllers are on every page."""
    untrained = [cell for cell in cells if not cell.variant.is_trained]
    trained = _cell_pages([cell for cell in cells if cell.variant.is_trained], _VARIANTS_PER_OVERLAY)
    return [page + untrained for page in trained or [[]]]
