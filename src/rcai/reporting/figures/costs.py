"""Evaluated costs against η (the paper's Figure 3), their distribution (Figure 4), and the mean against the CVaR."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from matplotlib.transforms import Bbox

from rcai.reporting.figures import panels, style
from rcai.stats.formatting import Words
from rcai.stats.names import tail_of, variant_name
from rcai.stats.statistics import mean_interval
from rcai.stats.summary import Cell, by_variant
from rcai.stats.variants import has_eta

_SEEDS_FOR_A_BAR = 4
_RANKS = 40
_POINT_RADIUS = 0.018
_APART = 0.12
"""A label that is this far from every point is read by its line alone."""
_BEHIND_LABELS = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}


def cost_against_eta(cells: Sequence[Cell], beside: Sequence[Cell], colours: style.Colours, metric: str) -> Figure:
    """Figure 3, with a dot for each seed. Exact policies and controllers among `beside` are drawn where they fit."""
    caption = (
        f"{cells[0].measures.title} against risk sensitivity. Dots: seeds. Bars: mean and 95% interval over seeds."
    )
    figure, drawn = panels.side_by_side(cells, beside, caption + panels.basis(cells, metric), "sharey")
    looks, limits = panels.looks_of(beside), panels.value_limits([*cells, *beside], metric)
    legend = {}
    for ax, here, references in drawn:
        variant, optimum = here[0].variant, [cell for cell in references if cell.variant.is_exact]
        places, gap = style.eta_axis(ax, sorted({cell.eta for cell in here + optimum}))
        if not has_eta(variant):
            ax.set(xlabel="", xticklabels=[tail_of(variant)])
        per_seed = {cell.eta: cell.metrics[metric] for cell in here}
        estimates = {cell.eta: cell.estimate(metric) for cell in here}
        style.strips(ax, places, gap, per_seed, style.colours_of(variant, colours), estimates, limits)
        if optimum:
            x, y = [places[cell.eta] for cell in optimum], [cell.estimate(metric).centre for cell in optimum]
            ax.plot(x, y, marker="x", label="exact", **style.EXACT)
            legend["exact"] = style.EXACT
        for cell in references[len(optimum) :]:
            panels.level(ax, cell, metric, looks[cell.variant.name], limits)
            legend[variant_name(cell.variant)] = looks[cell.variant.name] | {"marker": ""}
        panels.note_diverged(ax, references)
        ax.set_ylabel(panels.axis_label(here[0], metric))
    _make_room(drawn, metric)
    style.legend(figure, {}, legend)
    return figure


def cost_against_eta_overlaid(cells: Sequence[Cell], metric: str) -> Figure:
    """A metric against η, with a line for each variant."""
    levelled = {cell.variant.name for cell in cells if not has_eta(cell.variant)}
    caption = f"{cells[0].measures.title} against risk sensitivity. {_about_bars(cells)}"
    caption += " A policy without η is a level line." if levelled else ""
    figure, drawn = panels.overlaid(cells, caption + panels.basis(cells, metric))
    looks, limits = panels.looks_of(cells), panels.value_limits(cells, metric)
    looks |= {name: looks[name] | {"marker": ""} for name in levelled}
    for ax, here, _ in drawn:
        lines = by_variant(cell for cell in here if has_eta(cell.variant))
        places, gap = style.eta_axis(ax, sorted({cell.eta for line in lines.values() for cell in line}) or [0.0])
        if not lines:
            ax.set(xlabel="", xticks=[])
        for i, (name, line) in enumerate(lines.items()):
            shift = 0.4 * gap * ((i + 0.5) / len(lines) - 0.5)  # so that bars do not hide each other
            x, estimates = [places[cell.eta] + shift for cell in line], _estimates(line, metric, cells)
            ax.errorbar(x, estimates[:, 0], style.bars(estimates, limits), label=name, ms=4.5, lw=1.1, **looks[name])
        for cell in here:
            if cell.variant.name in levelled:
                panels.level(ax, cell, metric, looks[cell.variant.name], limits)
        panels.note_diverged(ax, here)
        ax.set_ylabel(panels.axis_label(here[0], metric))
    _make_room(drawn, metric)
    panels.name_variants(figure, cells, looks)
    return figure


def _make_room(drawn: Sequence[panels.Panel], metric: str) -> None:
    """Keep the other points apart where some ran away."""
    centres = [cell.estimate(metric).centre for panel in drawn for cell in panel.cells + panel.beside]
    style.make_room([panel.ax for panel in drawn], "y", [] if metric == "chance" else centres, share=0.5)


def cost_distribution(cells: Sequence[Cell], beside: Sequence[Cell], colours: style.Colours | None) -> Figure:
    """Figure 4, as the share of episodes beyond each cost. Without the `colours` of η, the variants are overlaid."""
    measures = cells[0].measures
    side = "below" if measures.words.rewards else "above"
    caption = f"The share of episodes {side} each {measures.noun}. {'Thin: seeds. ' if colours else ''}"
    caption += "Bands: mean and 95% interval over seeds." + panels.basis(cells)
    figure, drawn = (
        panels.side_by_side(cells, beside, caption, "sharex") if colours else panels.overlaid(cells, caption)
    )
    all_series, samples = [], []
    for panel in drawn:
        ax, here = panel.ax, panel.cells + panel.beside
        series = panels.series_of(panel, colours, beside if colours else cells)
        for _, look, (cell, *_), with_seeds in series:
            if cell.alive.any():
                costs, weights = (each[cell.alive] for each in cell.values(measures.signal))
                x, shares = exceedance(costs, weights)
                x = measures.words.shown(x)
                samples.append(np.quantile(measures.words.shown(costs), np.linspace(0, 1, 101)))
                if with_seeds:
                    style.faint_lines(ax, x, shares, look["color"])
                style.band(ax, x, _share_estimates(cell, shares), (0.0, 1.0), **look)
        panels.note_diverged(ax, here)
        share_axes(ax, measures.noun, measures.words, 1 / max(cell.independent for cell in panel.cells))
        all_series += series
    style.make_room([panel.ax for panel in drawn], "x", samples)
    panels.name_series(figure, all_series)
    return figure


def exceedance(costs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Costs x, and the weighted share [seeds, x] of each seed's episodes that cost more.

    The x lie at and just below costs that occurred, and ever closer in rank towards the worst, so that a few
    episodes of any size show as steps.
    """
    worst_first = np.sort(costs, axis=None)[::-1]
    ranks = np.r_[np.geomspace(1, costs.size, _RANKS), np.linspace(1, costs.size, _RANKS)].round().astype(int)
    x = worst_first[ranks - 1]
    x = np.union1d(x, np.nextafter(x, -np.inf))
    shares = []
    for row, weight in zip(costs, weights, strict=True):
        between = np.bincount(np.searchsorted(x, row), weight, len(x) + 1)
        shares.append(between[::-1].cumsum()[-2::-1] / weight.sum())
    return x, np.minimum(shares, 1.0)  # a sum of weights may round upwards


def share_axes(ax: Axes, noun: str, words: Words, least: float) -> None:
    """Label the axes of an exceedance curve, whose shares go down to `least` on a logarithmic scale."""
    ax.set_ylim(min(0.1, 0.7 * least), 1.2)  # first, or a panel without curves would get no logarithmic scale
    side = "below" if words.rewards else "above"
    ax.set(yscale="log", xlabel=words.labelled(f"episode {noun}"), ylabel=f"share of episodes {side}")
    ax.yaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())
    ax.locator_params("x", nbins=4)


def _share_estimates(cell: Cell, shares: np.ndarray) -> np.ndarray:
    """The mean of shares [seeds, x] and the ends of its interval. A share of n scenarios is a count of n."""
    mean, half = mean_interval(shares)
    if cell.scenarios:
        half = np.hypot(half, 2 * np.sqrt(mean * (1 - mean) / cell.scenarios))
    return np.stack([mean, mean - half, mean + half])


def mean_against_cvar(cells: Sequence[Cell]) -> Figure:
    """What each variant and η pays in the mean for what it saves in the tail."""
    corner = "upper right" if cells[0].measures.words.rewards else "lower left"
    caption = (
        f"The tail against the mean; {corner} is best. A line joins each variant's values of η. {_about_bars(cells)}"
    )
    figure, drawn = panels.overlaid(cells, caption + panels.basis(cells, "mean", "cvar"))
    figure.set_size_inches(figure.get_size_inches() * 1.2)
    looks, limits = panels.looks_of(cells), panels.value_limits(cells)
    for ax, here, _ in drawn:
        points = []
        for name, line in by_variant(here).items():
            means, tails = (_estimates(line, metric, cells) for metric in ("mean", "cvar"))
            errors = style.bars(tails, limits), style.bars(means, limits)
            ax.errorbar(means[:, 0], tails[:, 0], *errors, fmt="none", color=looks[name]["color"], lw=0.8, alpha=0.5)
            ax.plot(means[:, 0], tails[:, 0], label=name, markersize=4.5, linewidth=1.1, **looks[name])
            points += [(x, y, cell, looks[name]) for x, y, cell in zip(means[:, 0], tails[:, 0], line, strict=True)]
        ax.set(xlabel=panels.axis_label(here[0], "mean"), ylabel=panels.axis_label(here[0], "cvar"))
        ax.locator_params(nbins=5)
        ax.margins(0.1)
        for i, which in enumerate("xy"):
            style.make_room([ax], which, [point[i] for point in points], share=1 / 3)
        _label_points(ax, points)
        panels.note_diverged(ax, here)
    panels.name_variants(figure, cells, looks)
    return figure


def _label_points(ax: Axes, points: Sequence[tuple[float, float, Cell, style.Look]]) -> None:
    """Write each point's η where it covers nothing and is beside no other point, with a line that leads to it.

    A label that finds no such place is left out, and the legend names the policies that have no η. Learners go first,
    and η = 0 among them. Places are shares of the panel's width and height.
    """
    points = [point for point in points if np.isfinite(point[:2]).all()]
    points.sort(key=lambda point: (not point[2].variant.is_trained, point[2].eta != 0))
    ax.margins(0.12, 0.25)  # room for the labels of the outermost points
    ax.autoscale_view()
    places = (ax.transScale + ax.transLimits).transform(np.reshape([point[:2] for point in points], (-1, 2)))
    taken = [Bbox([place - _POINT_RADIUS, place + _POINT_RADIUS]) for place in places]
    for i, (x, y, cell, look) in enumerate(points):
        text = f"η = {cell.eta:.3g}".replace("-", "−")  # a bare number would take a bar beside it for its sign
        if (
            not has_eta(cell.variant)
            or (box := _free_box(places[i], len(text), taken, np.delete(places, i, 0))) is None
        ):
            continue
        taken.append(box)
        is_right, is_above = box.x1 > box.x0, box.y1 > box.y0
        line = {"arrowstyle": "-", "color": look["color"], "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
        line["relpos"] = (0 if is_right else 1, 0 if is_above else 1)
        label = ax.annotate(text, (x, y), (box.x0, box.y0), textcoords="axes fraction", size=7, arrowprops=line)
        label.set(ha="left" if is_right else "right", va="bottom" if is_above else "top")
        label.set(color=look["color"], in_layout=False, bbox=_BEHIND_LABELS)


def _free_box(place: np.ndarray, characters: int, taken: Sequence[Bbox], others: np.ndarray) -> Bbox | None:
    """The nearest room for a label that seems to belong to none of the `others`. Its first corner faces `place`."""
    size = np.array([0.019 * (characters + 1), 0.06])
    for distance in (0.04, 0.08, 0.14, 0.2, 0.28):
        for direction in np.array([(1, -1), (-1, 1), (1, 1), (-1, -1)]):
            corner = place + direction * (distance / 2, distance)
            box = Bbox([corner, corner + direction * size])
            gaps = np.linalg.norm(others - np.clip(others, box.min, box.max), axis=1)
            is_nearest = gaps.min(initial=1) >= min(1.5 * np.linalg.norm(corner - place), _APART)
            if is_nearest and min(box.extents) >= 0 and max(box.extents) <= 1 and not any(map(box.overlaps, taken)):
                return box
    return None


def _barless(cells: Sequence[Cell]) -> list[Cell]:
    """The cells of very few seeds among others of more. Their bars would dwarf every point, and are not drawn."""
    few = [cell for cell in cells if cell.variant.is_trained and len(cell.seeds) < _SEEDS_FOR_A_BAR]
    return few if len(few) < len(cells) else []


def _about_bars(cells: Sequence[Cell]) -> str:
    exception = (
        f" A learner of fewer than {_SEEDS_FOR_A_BAR} seeds has no bar, and is uncertain." if _barless(cells) else ""
    )
    return "Bars: mean and 95% interval over seeds." + exception


def _estimates(line: Sequence[Cell], metric: str, cells: Sequence[Cell]) -> np.ndarray:
    """The centre and the ends [points, 3] of each cell of a line, in a figure of all these `cells`."""
    estimates, barless = np.array([cell.estimate(metric) for cell in line]), _barless(cells)
    estimates[[cell in barless for cell in line], 1:] = np.nan
    return estimates
