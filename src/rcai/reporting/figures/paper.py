"""The paper's Figures 3 and 4, with every seed shown: a row for each variant and a column for each setting."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from rcai.reporting.figures import cells as shared
from rcai.reporting.figures import style
from rcai.stats.formatting import listed
from rcai.stats.names import tail_of, variant_name
from rcai.stats.statistics import mean_interval
from rcai.stats.summary import Cell, by_variant
from rcai.stats.variants import has_eta

SHARES = (0.0, 1.0)


class _Panel(NamedTuple):
    ax: Axes
    cells: list[Cell]
    optimum: list[Cell]
    controllers: list[Cell]


def _grid(cells: Sequence[Cell], beside: Sequence[Cell], caption: str, share: str) -> tuple[Figure, list[_Panel]]:
    variants, (labels, omitted) = by_variant(cells), shared.shown_settings(cells)
    if len(labels) > 1:
        figure, axes = style.panels(len(variants), len(labels), "", **{share: "col"})
    else:  # one tall column would not fit a page
        figure, flat = style.wrapped(len(variants), "", **{share: True})
        axes = np.array(flat)[:, None]
    panels = []
    for own, row in zip(variants.values(), axes, strict=True):
        for label, ax in zip(labels, row, strict=True):
            style.title(ax, variant_name(own[0].variant), shared.spaced(label))
            if here := [cell for cell in own if cell.label == label]:
                panels.append(_Panel(ax, here, shared.optimum(here[0], beside), shared.controllers(here[0], beside)))
            else:
                ax.text(0.5, 0.5, "not evaluated", transform=ax.transAxes, ha="center", color="0.5")
                ax.set_axis_off()
    if exact := list(by_variant(cell for panel in panels for cell in panel.optimum)):
        caption += f" Dashed: the exact optimum of the same problem ({listed(exact)})."
    figure.set_label(caption + omitted)
    return figure, panels


def _controller_looks(panels: Sequence[_Panel]) -> dict[str, shared.Look]:
    found = shared.looks(cell.variant for panel in panels for cell in panel.controllers)
    return {name: look | {"marker": ""} for name, look in found.items()}


def cost_against_eta(
    cells: Sequence[Cell], beside: Sequence[Cell], colours: style.Colours, metric: str = "mean"
) -> Figure:
    """Figure 3. Exact policies and controllers among `beside` are drawn where they fit."""
    caption = (
        f"{cells[0].measures.title} against risk sensitivity. Dots: seeds. Bars: mean and 95% interval over seeds."
    )
    figure, panels = _grid(cells, beside, caption + shared.provenance(cells, metric), "sharey")
    looks, limits = _controller_looks(panels), shared.limits([*cells, *beside], metric)
    for ax, here, optimum, controllers in panels:
        places, gap = style.eta_axis(ax, sorted({cell.eta for cell in here + optimum}))
        if not has_eta(here[0].variant):
            ax.set(xlabel="", xticklabels=[tail_of(here[0].variant)])
        per_seed = {cell.eta: cell.metrics[metric] for cell in here}
        estimates = {cell.eta: cell.estimate(metric) for cell in here}
        style.strips(ax, places, gap, per_seed, shared.own_colours(here[0].variant, colours), estimates, limits)
        if optimum:
            x, y = [places[cell.eta] for cell in optimum], [cell.estimate(metric).centre for cell in optimum]
            ax.plot(x, y, marker="x", label="exact", **style.EXACT)
        for cell in controllers:
            level(ax, cell, metric, looks[cell.variant.name], limits)
        style.note_diverged(ax, shared.diverged(controllers))
        ax.set_ylabel(shared.axis_label(here[0], metric))
    exact = any(panel.optimum for panel in panels)
    style.legend(
        figure, {}, style.EXACT["color"] if exact else None, shared.handles(looks, (c.variant for c in beside))
    )
    return figure


def level(ax: Axes, cell: Cell, metric: str, look: shared.Look, limits: style.Limits) -> None:
    """Draw a policy that has no η as a level line across the panel."""
    estimate = np.tile(cell.estimate(metric), (2, 1)).T
    name = cell.variant.name
    style.band(
        ax, ax.get_xlim(), estimate, look["color"], limits, linestyle=look["linestyle"], linewidth=1.1, label=name
    )


def cost_distribution(cells: Sequence[Cell], beside: Sequence[Cell], colours: style.Colours) -> Figure:
    """Figure 4, as the share of episodes that exceed each cost, which shows the tail."""
    caption = f"{share_caption(cells)} Thin: seeds. Bands: mean and 95% interval over seeds."
    figure, panels = _grid(cells, beside, caption + shared.provenance(cells), "sharex")
    looks = _controller_looks(panels)
    for ax, here, optimum, controllers in panels:
        x = cost_range(here + optimum + controllers)
        shares = exceeding(here + optimum + controllers, x)
        own = shared.own_colours(here[0].variant, colours)
        for cell in filter(shares.__contains__, here):
            style.faint_lines(ax, x, shares[cell], own[cell.eta])
            style.band(ax, x, share_estimates(cell, shares[cell]), own[cell.eta], SHARES)
        for cell in filter(shares.__contains__, optimum):
            ax.plot(x, shares[cell].mean(0), **style.EXACT | {"color": own[cell.eta]})
        for cell in filter(shares.__contains__, controllers):
            ax.plot(x, shares[cell].mean(0), linewidth=1.2, **looks[cell.variant.name])
        style.note_diverged(ax, shared.diverged(here + controllers))
        share_axis(ax, here)
    drawn = [cell for panel in panels for cell in panel.cells + panel.optimum]
    exact = "#4d4d4d" if any(panel.optimum for panel in panels) else None
    style.legend(figure, shared.eta_colours(drawn, colours), exact, shared.handles(looks, (c.variant for c in beside)))
    return figure


def cost_range(cells: Sequence[Cell]) -> np.ndarray:
    """Evenly spaced values that span these cells' episodes."""
    ends = np.concatenate([cell.metrics[end][cell.alive] for cell in cells for end in ("lowest", "highest")])
    low, high = (ends.min(), ends.max()) if len(ends) else (0.0, 1.0)
    margin = 0.01 * ((high - low) or abs(low) or 1)
    if cells[0].measures.words.rewards:
        return np.linspace(low, high + margin, 150)
    return np.linspace(low - margin, high, 150)


def exceeding(cells: Sequence[Cell], x: np.ndarray) -> dict[Cell, np.ndarray]:
    """For each cell with a surviving seed, the share [those seeds, x] of its episodes above each cost."""
    shares = {}
    x = -x if cells[0].measures.words.rewards else x
    for path, evaluation in {cell.evaluation.path: cell.evaluation for cell in cells}.items():
        etas, _, costs = evaluation.load(cells[0].measures.signal)
        for cell in cells:
            if cell.evaluation.path == path and cell.alive.any():
                ordered = np.sort(costs[etas == cell.eta][cell.alive], axis=1)
                below = np.array([np.searchsorted(row, x, "right") for row in ordered])
                shares[cell] = 1 - below / evaluation.episodes
    return shares


def share_estimates(cell: Cell, shares: np.ndarray) -> np.ndarray:
    """The mean of shares [seeds, x] and the ends of its interval. A share of n scenarios is a count of n."""
    mean, half = mean_interval(shares)
    if cell.scenarios:
        half = np.hypot(half, 2 * np.sqrt(mean * (1 - mean) / cell.scenarios))
    return np.stack([mean, mean - half, mean + half])


def share_caption(cells: Sequence[Cell]) -> str:
    return f"The share of episodes {shared.beyond(cells)} each {cells[0].measures.noun}."


def share_axis(ax: Axes, cells: Sequence[Cell]) -> None:
    """Set up the logarithmic axis of a share of episodes."""
    measures, episodes = cells[0].measures, max(cell.independent for cell in cells)
    ax.set_ylim(min(0.1, 1 / episodes), 1.2)  # first, or a panel without curves has no log scale
    ax.set(yscale="log", xlabel=measures.words.labelled(f"episode {measures.noun}"))
    ax.set_ylabel(f"share of episodes {shared.beyond(cells)}")
    ax.yaxis.set(major_formatter=FuncFormatter(lambda share, _: f"{share:g}"))
    ax.yaxis.set_ticks([], minor=True)
    ax.locator_params("x", nbins=4)
