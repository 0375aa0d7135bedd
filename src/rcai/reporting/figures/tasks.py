"""The kinds of figure that show what policies do. A task chooses one, and names the columns to draw."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rcai.reporting.figures import style


class Recorded(NamedTuple):
    """The `rows` that `robustness` recorded of what policies do, with all that is needed to draw them."""

    rows: pd.DataFrame
    agents: pd.DataFrame
    parameters: Mapping[str, Mapping[str, float]]
    """Each variant's parameters of the task."""
    colours: style.Colours
    titles: Mapping[str, str]
    """What each variant is called."""
    without_eta: Collection[str] = ()
    """The variants that have no η, though they are stored at 0."""

    def by_variant(self) -> dict[str, pd.DataFrame]:
        """The rows of each variant that has any."""
        found = {name: self.rows[self.rows.variant == name] for name in self.parameters}
        return {name: rows for name, rows in found.items() if len(rows)}

    def diverged(self, name: str) -> dict[float, int]:
        """How many of a variant's seeds have no policy, at each η."""
        lost = self.agents[(self.agents.variant == name) & (self.agents.status == "diverged")]
        return lost.groupby("eta").size().to_dict()


def against_exact(recorded: Recorded, learned: str, exact: str, label: str) -> Figure:
    """One number of each agent against η, beside its exact value."""
    groups = recorded.by_variant()
    figure, axes = style.wrapped(len(groups), "Dots: seeds. Bars: mean and 95% interval over seeds.")
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        optimum = rows.groupby("eta")[exact].first()
        places, gap = style.eta_axis(ax, optimum.index.tolist())
        per_seed = {eta: values.to_numpy() for eta, values in rows.groupby("eta")[learned]}
        style.strips(ax, places, gap, per_seed, recorded.colours)
        ax.plot(list(places.values()), optimum, marker="x", label="exact", **style.EXACT)
        ax.set_ylabel(label)
        style.title(ax, recorded.titles[name])
    style.legend(figure, {}, {"exact": style.EXACT})
    return figure


def curves(recorded: Recorded, x: str, y: str, xlabel: str, ylabel: str, limits: style.Limits) -> Figure:
    """A panel for each variant, with a curve for each η."""
    groups = recorded.by_variant()
    caption = "Thin: each training seed, over episodes of its own. Thick: their mean, with its 95% interval."
    figure, axes = style.wrapped(len(groups), caption, sharey=True)
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        for eta, of_eta in rows.groupby("eta"):
            per_seed = of_eta.pivot(index="seed", columns=x, values=y).dropna(axis="columns")
            style.curves(ax, per_seed.columns.to_numpy(), per_seed.to_numpy(), limits, color=recorded.colours[eta])
        ax.set_xlabel(xlabel)
        if ax in axes[::3]:
            ax.set_ylabel(ylabel)
        style.note_diverged(ax, recorded.diverged(name))
        style.title(ax, recorded.titles[name])
    style.legend(figure, {eta: recorded.colours[eta] for eta in recorded.rows.eta.unique()})
    return figure


def region(recorded: Recorded, x: str, y: str, value: str, label: str) -> Figure:
    """The mean over seeds of a `value` between 0 and 1, on a grid of `x` and `y`."""
    figure, panels = _by_variant_and_eta(recorded, f"Shade: the {label}, with deterministic actions.")
    for ax, _, _, rows in panels:
        shares = rows.pivot_table(index=y, columns=x, values=value)
        mesh = ax.pcolormesh(shares.columns, shares.index, shares, cmap="Purples", vmin=0, vmax=1, rasterized=True)
        ax.set(xlabel=x, ylabel=y)
    figure.colorbar(mesh, ax=figure.axes, label=label, shrink=0.8)
    return figure


def paths(recorded: Recorded, backdrop: Callable[[Axes, Mapping[str, float]], None], with_mean: bool) -> Figure:
    """The paths that agents take, over the task's `backdrop`."""
    caption = "Lines: the first episodes that each training seed is evaluated on. An exact policy has those of seed 0."
    figure, panels = _by_variant_and_eta(recorded, caption + " Thick: the mean position at each step." * with_mean)
    for ax, name, eta, rows in panels:
        backdrop(ax, recorded.parameters[name])
        colour = recorded.colours[eta]
        walks = [walk.to_numpy() for _, walk in rows.groupby(["seed", "episode"])[["x", "y"]]]
        alpha = float(np.clip(12 / len(walks), 0.05, 0.5))
        ax.add_collection(LineCollection(walks, color=colour, lw=0.5 if with_mean else 1.0, alpha=alpha))
        if with_mean:
            mean = rows.groupby("step")[["x", "y"]].mean()
            ax.plot(mean.x, mean.y, color=colour, linewidth=2.2)
    return figure


def _by_variant_and_eta(recorded: Recorded, caption: str) -> tuple[Figure, list[tuple[Axes, str, float, pd.DataFrame]]]:
    """A row of panels for each variant and a column for each η; and each panel that has rows, with those."""
    groups = recorded.by_variant()
    etas = sorted({*recorded.rows.eta, *(eta for name in groups for eta in recorded.diverged(name))})
    figure, axes = style.panels(len(groups), len(etas), caption)
    filled = []
    for (name, of_variant), row in zip(groups.items(), axes, strict=True):
        for eta, ax in zip(etas, row, strict=True):
            rows, lost = of_variant[of_variant.eta == eta], recorded.diverged(name).get(eta, 0)
            style.title(ax, recorded.titles[name], "" if name in recorded.without_eta else style.eta_label(eta))
            style.note_diverged(ax, {eta: lost})
            if len(rows):
                filled.append((ax, name, eta, rows))
            elif lost:
                ax.set_axis_off()
            else:
                ax.remove()
    return figure, filled
