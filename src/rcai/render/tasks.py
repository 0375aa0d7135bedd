"""What the policies of `lqg` and `cliff` do."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from rcai.render import style


def gains(table: pd.DataFrame, colours: style.Colours) -> Figure:
    groups = table.groupby("variant")
    figure, axes = style.wrapped(len(groups), "Dots: seeds. Bars: mean and 95% interval over seeds.")
    for ax, (name, rows) in zip(axes, groups, strict=True):
        exact = rows.groupby("eta").exact_gain.first()
        places, gap = style.eta_axis(ax, exact.index.tolist())
        style.strips(ax, places, gap, {eta: gain.to_numpy() for eta, gain in rows.groupby("eta").gain}, colours)
        ax.plot(list(places.values()), exact, marker="x", label="exact", **style.EXACT)
        ax.set_ylabel("gain K in u = −Kx")
        style.title(ax, name)
    style.legend(figure, {}, style.EXACT["color"])
    return figure


def draw_cliff(ax: Axes) -> None:
    ax.axhspan(-1, 0, color="0.88", linewidth=0)
    ax.add_patch(Circle((8, 0), 1, color="#bfe6da"))
    ax.text(3.5, -0.5, "cliff", ha="center", va="center", color="0.35")
    ax.text(7.55, -0.4, "goal", ha="center", va="center", color="0.35", size=7)
    ax.set(xlim=(0, 8), ylim=(-1, 5), aspect="equal", xlabel="x", ylabel="y")


def paths(table: pd.DataFrame, agents: pd.DataFrame, colours: style.Colours) -> Figure:
    names, etas = list(table.variant.unique()), sorted(table.eta.unique())
    figure, axes = style.panels(
        len(names), len(etas), "Thin: episodes of each seed. Thick: the mean position at each step."
    )
    for name, row in zip(names, axes, strict=True):
        for eta, ax in zip(etas, row, strict=True):
            rows = table[(table.variant == name) & (table.eta == eta)]
            if rows.empty:
                ax.remove()
                continue
            draw_cliff(ax)
            walks = [walk.to_numpy() for _, walk in rows.groupby(["seed", "episode"])[["x", "y"]]]
            ax.add_collection(
                LineCollection(walks, color=colours[eta], lw=0.5, alpha=max(0.05, min(0.5, 12 / len(walks))))
            )
            mean = rows.groupby("step")[["x", "y"]].mean()
            ax.plot(mean.x, mean.y, color=colours[eta], linewidth=2.2)
            lost = agents[(agents.variant == name) & (agents.eta == eta) & (agents.status == "diverged")]
            style.note_diverged(ax, {eta: len(lost)})
            style.title(ax, name, f"η = {style.signed(eta)}")
    return figure
