"""Cost against the varied parameters (curves for one, heat maps for two), and against a training setting."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from rcai.reporting.figures import panels, style
from rcai.stats.formatting import amount, as_typed, setting_label, telling_apart
from rcai.stats.names import variant_name
from rcai.stats.summary import Cell, by_variant
from rcai.stats.sweeps import Line, Slice
from rcai.stats.variants import grouped, has_eta, is_controller

_MOST_NUMBERED = 6


def _held_setting(name: str, value: object) -> str:
    return f"edit {str(value)[:8]}" if name == "algo_hash" else f"{name} = {as_typed(value)}"


def sweep(
    slices: Sequence[Slice], beside: Sequence[Cell], parameter: str, colours: style.Colours | None, metric: str
) -> Figure:
    """A metric against one parameter, with a panel for each slice, and the controllers among `beside`.

    With the `colours` of η each slice is of one variant, and without them the variants are overlaid.
    """
    cells = [cell for each in slices for cell in each.cells]
    caption = f"{cells[0].measures.title} against {parameter}, without retraining. {'Thin: seeds. ' if colours else ''}"
    caption += "Bands: mean and 95% interval over seeds." + ("" if colours else panels.exact_policies(cells)[1])
    figure, axes = style.wrapped(len(slices), caption + panels.basis(cells, metric), sharey=True)
    limits, all_series = panels.value_limits([*cells, *beside], metric), []
    for ax, (held, here) in zip(axes, slices, strict=True):
        panel = panels.Panel(ax, here, _controllers(here, beside))
        series = panels.series_of(panel, colours, beside if colours else cells)
        for _, look, line, with_seeds in series:
            line.sort(key=lambda cell: cell.setting[parameter])
            x = np.array([cell.setting[parameter] for cell in line])
            if with_seeds:
                per_seed = pd.concat([pd.Series(cell.metrics[metric], cell.seeds) for cell in line], axis=1)
                style.faint_lines(ax, x, per_seed.to_numpy(), look["color"])
            estimates = np.array([cell.estimate(metric) for cell in line]).T
            style.band(ax, x, estimates, limits, **{"marker": "o", "markersize": 3} | look)
        panels.note_diverged(ax, here + panel.beside)
        style.title(ax, variant_name(here[0].variant) if colours else "", panels.spaced(setting_label(held)))
        ax.set(xlabel=parameter, ylabel=panels.axis_label(cells[0], metric))
        all_series += series
    panels.name_series(figure, all_series)
    return figure


def _controllers(cells: Sequence[Cell], others: Sequence[Cell]) -> list[Cell]:
    """The controllers that met the same conditions as any of these cells."""
    found = (other for cell in cells for other in panels.references(cell, others) if is_controller(other.variant))
    return list(dict.fromkeys(found))


def heat_maps(slices: Sequence[Slice], first: str, second: str, metric: str) -> Figure:
    """A metric against two parameters, with a panel for each variant and η, all on one scale of colour."""
    cells = [cell for each in slices for cell in each.cells]
    values = {cell: cell.estimate(metric).centre for cell in cells}
    finite = [value for value in values.values() if math.isfinite(value)] or [0.0]
    grids = [(held, grid) for held, here in slices for _, grid in sorted(grouped(here, lambda cell: cell.eta).items())]
    caption = f"{cells[0].measures.title} against {first} and {second}, as a mean over seeds."
    figure, axes = style.wrapped(len(grids), caption + panels.basis(cells, metric))
    for ax, (held, grid) in zip(axes, grids, strict=True):
        points = {(cell.setting[first], cell.setting[second]): values[cell] for cell in grid}
        image = _heat_map(ax, points, min(finite), max(finite))
        ax.set(xlabel=first, ylabel=second)
        name, lost = style.series_name(grid[0].variant, grid[0].eta), max(cell.diverged for cell in grid)
        style.title(ax, name, panels.spaced(setting_label(held)), f"{lost} diverged" if lost else "")
    figure.colorbar(image, ax=axes, label=panels.axis_label(cells[0], metric))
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
    settings = grouped((cell for cell in cells if cell.variant.name in line.values), lambda cell: cell.label)
    return [cell for here in settings.values() if len(by_variant(here)) > 1 for cell in here]


def cost_against_setting(
    name: str, lines: Sequence[Line], cells: Sequence[Cell], colours: style.Colours, metric: str
) -> Figure:
    """A metric against a setting of training: a row for each line of variants, a column for each evaluated setting."""
    rows = [comparable(line, cells) for line in lines]
    drawn = [cell for row in rows for cell in row]
    labels, omitted = panels.shown_settings(drawn)
    caption = f"{cells[0].measures.title} against the {name} of training. Bars: mean and 95% interval over seeds."
    figure, axes = style.panels(len(lines), len(labels), caption + panels.basis(drawn, metric) + omitted, sharey="col")
    limits, looks, legend = panels.value_limits(drawn + _controllers(drawn, cells), metric), panels.looks_of(cells), {}
    for line, row, row_axes in zip(lines, rows, axes, strict=True):
        held = ", ".join(_held_setting(other, value) for other, value in line.held.items())
        following = f" (and {', '.join(line.following)} with it)" if line.following else ""
        for label, ax in zip(labels, row_axes, strict=True):
            here = [cell for cell in row if cell.label == label]
            _setting_panel(ax, line, here, colours, metric, limits)
            for cell in _controllers(here, cells):
                panels.level(ax, cell, metric, looks[cell.variant.name], limits)
                legend[variant_name(cell.variant)] = looks[cell.variant.name] | {"marker": ""}
            style.title(ax, held, panels.spaced(label))
            ax.set(xlabel=f"{name} in training{following}", ylabel=panels.axis_label(drawn[0], metric))
    style.legend(figure, {cell.eta: colours[cell.eta] for cell in drawn if has_eta(cell.variant)}, legend)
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
    series = sorted(grouped(cells, lambda cell: cell.eta).items())
    for i, (eta, points) in enumerate(series):
        points.sort(key=lambda cell: place[cell.variant.name])
        shift = 0.2 * gap * ((i + 0.5) / len(series) - 0.5)
        x = [place[cell.variant.name] + shift for cell in points]
        estimates = np.array([cell.estimate(metric) for cell in points])
        colour = style.colours_of(points[0].variant, colours)[eta]
        ax.errorbar(x, estimates[:, 0], style.bars(estimates, limits), color=colour, marker="o", ms=4, lw=1.1)
    panels.note_diverged(ax, cells)
