"""Cost against the varied parameters (curves for one, heat maps for two), and against a training setting."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from rcai.reporting.figures import cells as shared
from rcai.reporting.figures import paper, style
from rcai.stats.formatting import amount, as_typed, setting_label, telling_apart
from rcai.stats.names import variant_name
from rcai.stats.summary import Cell, by_variant
from rcai.stats.sweeps import Line, Slice
from rcai.stats.variants import is_controller

_MOST_NUMBERED = 6


def _held(own: Slice) -> str:
    return shared.spaced(setting_label(own.held))


def _held_setting(name: str, value: object) -> str:
    return f"edit {str(value)[:8]}" if name == "algo_hash" else f"{name} = {as_typed(value)}"


def _by_eta(cells: Sequence[Cell]) -> dict[float, list[Cell]]:
    return {eta: [cell for cell in cells if cell.eta == eta] for eta in sorted({cell.eta for cell in cells})}


def sweep(
    found: Mapping[str, Slice], beside: Sequence[Cell], parameter: str, colours: style.Colours, metric: str
) -> Figure:
    """A panel for each variant, with the controllers among `beside` that met the same settings."""
    cells = [cell for own in found.values() for cell in own.cells]
    caption = f"{cells[0].measures.title} against {parameter}, without retraining. "
    caption += "Thin: seeds. Bands: mean and 95% interval over seeds."
    figure, axes = style.wrapped(len(found), caption + shared.provenance(cells, metric), sharey=True)
    limits = shared.limits([*cells, *beside], metric)
    looks = shared.looks(cell.variant for cell in beside if is_controller(cell.variant))
    for ax, own in zip(axes, found.values(), strict=True):
        for eta, line in _by_eta(own.cells).items():
            x, per_seed, estimates = _along(line, parameter, metric)
            colour = shared.own_colours(line[0].variant, colours)[eta]
            style.faint_lines(ax, x, per_seed, colour)
            style.band(ax, x, estimates, colour, limits, marker="o", markersize=3)
        controllers = dict.fromkeys(other for cell in own.cells for other in shared.controllers(cell, beside))
        for controller, line in by_variant(controllers).items():
            x, _, estimates = _along(line, parameter, metric)
            ax.plot(x, estimates[0], linewidth=1.1, **looks[controller])
        style.note_diverged(ax, shared.diverged([*own.cells, *controllers]))
        style.title(ax, variant_name(own.cells[0].variant), _held(own))
        ax.set(xlabel=parameter, ylabel=shared.axis_label(cells[0], metric))
    style.legend(figure, shared.eta_colours(cells, colours), also=shared.handles(looks, (c.variant for c in beside)))
    return figure


def _along(cells: Sequence[Cell], parameter: str, metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parameter's values [x], each seed's figures [seeds, x], and their estimates [3, x]."""
    ordered = sorted(cells, key=lambda cell: cell.setting[parameter])
    x = np.array([cell.setting[parameter] for cell in ordered])
    per_seed = pd.concat([pd.Series(cell.metrics[metric], cell.seeds) for cell in ordered], axis=1)
    return x, per_seed.to_numpy(), np.array([cell.estimate(metric) for cell in ordered]).T


def heat_maps(found: Mapping[str, Slice], first: str, second: str, metric: str) -> Figure:
    """A panel for each variant and η, all on one scale of colour."""
    cells = [cell for own in found.values() for cell in own.cells]
    values = {cell: cell.estimate(metric).centre for cell in cells}
    finite = [value for value in values.values() if math.isfinite(value)] or [0.0]
    groups = [(name, eta, grid) for name, own in found.items() for eta, grid in _by_eta(own.cells).items()]
    caption = f"{cells[0].measures.title} against {first} and {second}, as a mean over seeds."
    caption += shared.provenance(cells, metric)
    figure, axes = style.wrapped(len(groups), caption)
    for ax, (name, eta, grid) in zip(axes, groups, strict=True):
        points = {(cell.setting[first], cell.setting[second]): values[cell] for cell in grid}
        image = _heat_map(ax, points, min(finite), max(finite))
        ax.set(xlabel=first, ylabel=second)
        lost = max(cell.diverged for cell in grid)
        style.title(ax, shared.series_name(grid[0].variant, eta), _held(found[name]), f"{lost} diverged" * (lost > 0))
    figure.colorbar(image, ax=axes, label=shared.axis_label(cells[0], metric))
    figure.set_figwidth(figure.get_figwidth() + 0.8)
    return figure


def _heat_map(ax: Axes, points: Mapping[tuple[float, float], float], low: float, high: float) -> AxesImage:
    xs, ys = sorted({x for x, _ in points}), sorted({y for _, y in points})
    grid = np.full((len(ys), len(xs)), np.nan)
    like = telling_apart(low, high)
    for (x, y), value in points.items():
        column, row = xs.index(x), ys.index(y)
        grid[row, column] = value
        if max(grid.shape) <= _MOST_NUMBERED:
            shade = "white" if value < (low + high) / 2 else "black"
            ax.text(column, row, amount(value, min(abs(value), like)), ha="center", va="center", size=7, color=shade)
    for axis, values in ((ax.xaxis, xs), (ax.yaxis, ys)):
        shown = range(0, len(values), 1 + len(values) // 7)
        axis.set_ticks(shown, [style.signed(values[i]) for i in shown])
    return ax.imshow(grid, origin="lower", aspect="auto", cmap="cividis", vmin=low, vmax=high)


def comparable(line: Line, cells: Sequence[Cell]) -> list[Cell]:
    """The cells of a line's variants, at the settings that at least two of them met."""
    own = [cell for cell in cells if cell.variant.name in line.values]
    met: dict[str, set[str]] = {}
    for cell in own:
        met.setdefault(cell.label, set()).add(cell.variant.name)
    return [cell for cell in own if len(met[cell.label]) > 1]


def cost_against_setting(
    name: str, lines: Sequence[Line], cells: Sequence[Cell], colours: style.Colours, metric: str
) -> Figure:
    """A row for each line of variants, and a column for each setting of the evaluation."""
    rows = [comparable(line, cells) for line in lines]
    drawn = [cell for row in rows for cell in row]
    labels, omitted = shared.shown_settings(drawn)
    caption = f"{cells[0].measures.title} against the {name} of training. Bars: mean and 95% interval over seeds."
    figure, axes = style.panels(
        len(lines), len(labels), caption + shared.provenance(drawn, metric) + omitted, sharey="col"
    )
    limits = shared.limits(cells, metric)
    controllers = {label: shared.controllers(next(c for c in drawn if c.label == label), cells) for label in labels}
    looks = shared.looks(cell.variant for own in controllers.values() for cell in own)
    for line, row, row_axes in zip(lines, rows, axes, strict=True):
        for label, ax in zip(labels, row_axes, strict=True):
            _setting_panel(ax, line, [cell for cell in row if cell.label == label], colours, metric, limits)
            for cell in controllers[label]:
                paper.level(ax, cell, metric, looks[cell.variant.name], limits)
            held = ", ".join(_held_setting(other, value) for other, value in line.held.items())
            style.title(ax, held, shared.spaced(label))
            following = f" (and {', '.join(line.following)} with it)" if line.following else ""
            ax.set(xlabel=f"{name} in training{following}", ylabel=shared.axis_label(drawn[0], metric))
    style.legend(
        figure, shared.eta_colours(drawn, colours), also=shared.handles(looks, (c.variant for c in cells), marker="")
    )
    return figure


def _setting_panel(
    ax: Axes, line: Line, cells: Sequence[Cell], colours: style.Colours, metric: str, limits: style.Limits
) -> None:
    names = sorted(line.values, key=lambda name: (line.values[name] is not None, line.values[name]))
    values = [line.values[name] for name in names]
    labels = ["default" if value is None else style.signed(value) for value in values]
    positions = [math.nan if value is None else value for value in values]
    places, gap = style.value_axis(ax, positions, labels)
    place = dict(zip(names, places, strict=True))
    series = _by_eta(cells)
    for i, (eta, own) in enumerate(series.items()):
        own.sort(key=lambda cell: place[cell.variant.name])
        shift = 0.2 * gap * ((i + 0.5) / len(series) - 0.5)
        x = [place[cell.variant.name] + shift for cell in own]
        estimates = np.array([cell.estimate(metric) for cell in own])
        colour = shared.own_colours(own[0].variant, colours)[eta]
        ax.errorbar(x, estimates[:, 0], style.bars(estimates, limits), color=colour, marker="o", ms=4, lw=1.1)
    style.note_diverged(ax, {shared.series_name(cell.variant, cell.eta): cell.diverged for cell in cells})
