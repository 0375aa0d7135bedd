"""Which figures the evaluated cells of one task allow, and what each is called."""

import base64
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

import matplotlib
from matplotlib.figure import Figure

from rcai.limits import COST
from rcai.reporting.figures import cells as shared
from rcai.reporting.figures import overlay, paper, steps, style, sweeps
from rcai.reporting.text.documents import MAX_FIGURES, Picture
from rcai.stats.formatting import Words
from rcai.stats.metrics import USUAL
from rcai.stats.names import labelled
from rcai.stats.summary import Cell, by_variant
from rcai.stats.sweeps import Line, fullest, slices, swept_lines
from rcai.stats.variants import grouped, task_of
from rcai.store.folder import Variant
from rcai.store.steps import Recording

VARIANTS_PER_FIGURE = 6
VARIANTS_PER_OVERLAY = 24

Named = Iterator[tuple[str, Figure]]
Item = TypeVar("Item")


def readable(text: str) -> str:
    """Any text as part of a file's name."""
    return re.sub(r"\W+", "-", text.lower())[:40].strip("-") or "x"


def pages(items: Sequence[Item], size: int = VARIANTS_PER_FIGURE) -> list[Sequence[Item]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def shown(cells: Sequence[Cell], variants: Sequence[Variant]) -> list[Cell]:
    """The cells as figures show them, under these `labelled` variants."""
    named = {variant.name: variant for variant in variants}
    return [cell.shown(named[cell.variant.name]) for cell in cells]


def by_way(cells: Sequence[Cell]) -> Iterator[tuple[str, list[Cell]]]:
    """The cells of each way of evaluating, with the ending of its figures' names."""
    for way in sorted({cell.evaluation.way for cell in cells}):
        ending = "-deterministic" * way.deterministic + (f"-seed{way.eval_seed}" if way.eval_seed else "")
        if way.env_args:
            ending += "-on-" + readable("-".join(map(str, way.arguments.values())))
        if (signal := cells[0].measures.signal) != COST:
            ending += f"-{readable(signal)}"
        yield ending, shared.with_differences([cell for cell in cells if cell.evaluation.way == way])


def evaluation_figures(cells: Sequence[Cell], colours: style.Colours, metric: str, overlaid: bool) -> Named:
    """A name may come twice, where the variants need several pages."""
    for ending, own in by_way(cells):
        costs = _overlaid(own, metric) if overlaid else _side_by_side(own, colours, metric)
        for name, figure in itertools.chain(costs, risk_figures(own), _swept(own, colours, metric)):
            yield name + ending, figure


def _cost(metric: str) -> str:
    return "cost" if metric == "mean" else metric


def _ending(metric: str) -> str:
    return "" if metric == "mean" else f"-{metric}"


def _paged(cells: Sequence[Cell], size: int) -> list[list[Cell]]:
    variants = list(by_variant(cells).values())
    return [[cell for own in page for cell in own] for page in pages(variants, size)]


def _side_by_side(cells: Sequence[Cell], colours: style.Colours, metric: str) -> Named:
    hosts, guests = shared.apart(cells)
    exact = [cell for cell in guests if cell.variant.is_exact]
    for page in _paged(hosts, VARIANTS_PER_FIGURE):
        yield f"{_cost(metric)}-vs-eta", paper.cost_against_eta(page, guests, colours, metric)
        yield "cost-distribution", paper.cost_distribution(page, guests, colours)
        for name in page[0].setting:
            if found := slices(page + exact, [name]):
                yield f"sweep-{readable(name)}{_ending(metric)}", sweeps.sweep(found, guests, name, colours, metric)
        for first, second in itertools.combinations(page[0].setting, 2):
            if found := slices(page + guests, [first, second]):
                name = f"heatmap-{readable(first)}-{readable(second)}{_ending(metric)}"
                yield name, sweeps.heat_maps(found, first, second, metric)


def overlay_pages(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Exact policies and controllers are on every page."""
    untrained = [cell for cell in cells if not cell.variant.is_trained]
    trained = _paged([cell for cell in cells if cell.variant.is_trained], VARIANTS_PER_OVERLAY)
    return [page + untrained for page in trained or [[]]]


def _overlaid(cells: Sequence[Cell], metric: str) -> Named:
    for page in overlay_pages(cells):
        yield f"{_cost(metric)}-vs-eta-overlay", overlay.cost_against_eta(page, metric)
        yield "cost-distribution-overlay", overlay.cost_distribution(page)
        for name in page[0].setting:
            if slices(page, [name]) and (found := fullest(page, [name])):
                yield f"sweep-{readable(name)}{_ending(metric)}-overlay", overlay.sweep(found.cells, name, metric)


def risk_figures(cells: Sequence[Cell]) -> Named:
    """Mean against CVaR, where some setting has two points to compare."""
    for page in overlay_pages(cells):
        if len({cell.label for cell in page}) < len(page):
            yield "mean-vs-cvar", overlay.mean_against_cvar(page)


def _swept(cells: Sequence[Cell], colours: style.Colours, metric: str) -> Named:
    groups = by_variant(cells)
    untrained = [cell for cell in cells if not cell.variant.is_trained]

    def cells_on(lines: Sequence[Line]) -> list[Cell]:
        return [cell for line in lines for variant in line.values for cell in groups[variant]]

    for name, lines in swept_lines([own[0].variant for own in groups.values()]).items():
        for page in pages([line for line in lines if sweeps.comparable(line, cells_on([line]))]):
            figure = sweeps.cost_against_setting(name, page, cells_on(page) + untrained, colours, metric)
            yield f"{_cost(metric)}-vs-{readable(name)}", figure


def page_pictures(
    cells: Sequence[Cell], recording: Recording | None, words: Words
) -> tuple[list[Picture], list[Picture]]:
    """What the report's page shows: a few figures of the evaluations, and the figures of any recorded steps."""

    def picture(variant: Variant, figure: Figure) -> Picture:
        svg = base64.b64encode(style.encode(figure, "svg")).decode()
        return Picture(variant.env, str(figure.get_label()), svg, figure.get_figwidth())

    with matplotlib.rc_context(style.RC):
        tasks = grouped(cells, lambda cell: task_of(cell.variant)).values()
        pictures = (picture(task[0].variant, figure) for task in tasks for figure in _page_figures(task))
        behaviour = []
        if recording:
            recorded = recording.tracks[0].evaluation.variant
            behaviour = [picture(recorded, figure) for _, figure in steps.figures(recording, words)]
        return list(itertools.islice(pictures, MAX_FIGURES)), behaviour


def _page_figures(cells: Sequence[Cell]) -> Iterator[Figure]:
    variants = labelled([group[0].variant for group in by_variant(cells).values()])
    for _, alike in by_way(shown(cells, variants)):
        yield from (figure for _, figure in risk_figures(alike))
        for metric in ("mean", *(name for name in alike[0].measures.names if name not in USUAL)):
            if len(by_variant(alike)) == 1:
                yield paper.cost_against_eta(alike, [], style.palette(cell.eta for cell in alike), metric)
            else:
                yield from (overlay.cost_against_eta(page, metric) for page in overlay_pages(alike))
