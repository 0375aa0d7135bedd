"""Cost against the varied parameters: curves for one, heat maps for two."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rcai.analysis.statistics import mean_interval
from rcai.analysis.summary import Cell, setting_label
from rcai.render import style
from rcai.render.documents import amount

Slices = dict[str, tuple[str, list[Cell]]]
"""For each variant, the values at which the other parameters are held, and the cells."""


def slices(cells: Sequence[Cell], free: Sequence[str]) -> Slices:
    """Per variant, the fullest grid over `free`; among equals, that with the rest nearest to nominal."""
    found: Slices = {}
    for name in dict.fromkeys(cell.evaluation.variant.name for cell in cells):
        groups: dict[tuple[tuple[str, float], ...], list[Cell]] = {}
        for cell in cells:
            if cell.evaluation.variant.name == name:
                groups.setdefault(tuple((k, v) for k, v in cell.setting.items() if k not in free), []).append(cell)
        ranked = []
        for held, group in groups.items():
            sizes = [len({cell.setting[key] for cell in group}) for key in free]
            points, nominal = len({cell.label for cell in group}), group[0].evaluation.variant.parameters
            if min(sizes) > 1 and points > sum(sizes) - len(free) + 1 - (len(free) == 1):  # more than a cross
                ranked.append((-points, sum(abs(v - nominal.get(k, v)) for k, v in held), held))
        if ranked:
            held = min(ranked)[2]
            found[name] = setting_label(dict(held)) if held else "", groups[held]
    return found


def sweep(found: Slices, exact: Slices, parameter: str, colours: style.Colours) -> Figure:
    way = next(iter(found.values()))[1][0].evaluation.way
    caption = f"Thin: seeds. Bands: mean and 95% interval over seeds. With {way}."
    figure, axes = style.wrapped(len(found | exact), caption, sharey=True)
    for ax, (name, (held, cells)) in zip(axes, (found | exact).items(), strict=True):
        lost = {}
        for eta in sorted({cell.eta for cell in cells}):
            own = [cell for cell in cells if cell.eta == eta]
            wide = pd.DataFrame({c.setting[parameter]: pd.Series(c.metrics["mean"], c.seeds) for c in own}).sort_index(
                axis=1
            )
            style.curves(ax, wide.columns.to_numpy(), wide.to_numpy(), colours[eta], marker="o", markersize=3)
            lost[eta] = max(cell.diverged for cell in own)
        style.note_diverged(ax, lost)
        style.title(ax, name, held)
        ax.set(xlabel=parameter, ylabel="mean episode cost")
    style.legend(figure, colours)
    return figure


def heat_maps(found: Slices, first: str, second: str) -> Figure:
    cells = [cell for _, own in found.values() for cell in own]
    groups = [(name, held, eta) for name, (held, own) in found.items() for eta in sorted({c.eta for c in own})]
    means = {cell: float(mean_interval(cell.metrics["mean"])[0]) for cell in cells}
    finite = [mean for mean in means.values() if math.isfinite(mean)] or [0.0]
    low, high = min(finite), max(finite)
    figure, axes = style.wrapped(len(groups), f"Mean over seeds, with {cells[0].evaluation.way}.")
    for ax, (name, held, eta) in zip(axes, groups, strict=True):
        own = [cell for cell in found[name][1] if cell.eta == eta]
        xs, ys = (sorted({cell.setting[key] for cell in own}) for key in (first, second))
        grid = np.full((len(ys), len(xs)), np.nan)
        for cell in own:
            x, y = xs.index(cell.setting[first]), ys.index(cell.setting[second])
            grid[y, x] = means[cell]
            if max(grid.shape) <= 6:
                shade = "white" if means[cell] < (low + high) / 2 else "black"
                ax.text(x, y, amount(means[cell]), ha="center", va="center", size=7, color=shade)
        image = ax.imshow(grid, origin="lower", aspect="auto", cmap="cividis", vmin=low, vmax=high)
        for axis, key, values in ((ax.xaxis, first, xs), (ax.yaxis, second, ys)):
            shown = range(0, len(values), 1 + len(values) // 8)
            axis.set_ticks(shown, [style.signed(values[i]) for i in shown])
            axis.set_label_text(key)
        lost = max(cell.diverged for cell in own)
        style.title(ax, name, held, f"η = {style.signed(eta)}" + (f", {lost} diverged" if lost else ""))
    figure.colorbar(image, ax=axes, label="mean episode cost")
    return figure
