"""What all figures share: colours, panels, legends, and the way seeds and intervals are drawn."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rcai.analysis.statistics import mean_interval
from rcai.analysis.summary import number

RC: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "figure.titlesize": 10,
    "figure.labelsize": 8,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "rcai",
    "text.parse_math": False,  # a variant's name is text, dollar signs and all
    "text.usetex": False,
}
EXACT: dict[str, Any] = {"color": "#009E73", "linewidth": 1.2, "linestyle": "--", "zorder": 4}
_MANY_SEEDS = 300

Colours = dict[float, Any]


def palette(etas: Iterable[float]) -> Colours:
    """Blues for risk-seeking, grey for η = 0 and oranges for risk-averse; darker is further from 0."""
    values = sorted(set(etas), key=abs)
    colours: Colours = {0.0: "#4d4d4d"} if 0.0 in values else {}
    for sign, name in ((-1, "Blues"), (1, "Oranges")):
        side = [eta for eta in values if eta * sign > 0]
        shades = np.linspace(0.48, 0.88, len(side)) if len(side) > 1 else [0.65] * len(side)
        colours |= {eta: colormaps[name](shade) for eta, shade in zip(side, shades, strict=True)}
    return dict(sorted(colours.items()))


def panels(rows: int, columns: int, caption: str, **sharing: Any) -> tuple[Figure, np.ndarray]:
    width = max(5.2, 2.9 * columns + 0.9)
    figure = Figure(figsize=(width, 2.5 * rows + 0.8), layout="constrained")
    figure.supxlabel(textwrap.fill(caption, int(15 * width)), color="0.35")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def wrapped(count: int, caption: str, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """`count` panels, three to a row."""
    figure, axes = panels(-(-count // 3), min(count, 3), caption, **sharing)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def title(ax: Axes, *lines: str) -> None:
    ax.set_title("\n".join(textwrap.fill(line, 38) for line in lines if line))


def legend(figure: Figure, colours: Colours, exact_colour: str | None = None) -> None:
    handles = [Line2D([], [], color=colour, label=f"η = {signed(eta)}") for eta, colour in colours.items()]
    if exact_colour:
        handles.append(Line2D([], [], label="exact", color=exact_colour, linestyle=EXACT["linestyle"]))
    figure.legend(handles=handles, loc="outside right upper", ncols=1 + len(handles) // 14)


def signed(value: float) -> str:
    return number(value).replace("-", "−")


def curves(ax: Axes, x: np.ndarray, per_seed: np.ndarray, colour: Any, **line: Any) -> None:
    """A faint line for each seed [seeds, x], their mean, and its 95% interval."""
    if (seeds := len(per_seed)) > 1:
        segments = np.stack([np.broadcast_to(x, per_seed.shape), per_seed], -1)
        alpha = float(np.clip(2.5 / seeds, 0.02, 0.3))
        ax.add_collection(
            LineCollection(list(segments), color=colour, lw=0.5, alpha=alpha, rasterized=seeds > _MANY_SEEDS)
        )
    mean, half = mean_interval(per_seed)
    ax.fill_between(x, mean - half, mean + half, color=colour, alpha=0.25, linewidth=0)
    ax.plot(x, mean, color=colour, linewidth=1.6, **line)


def eta_axis(ax: Axes, etas: Sequence[float]) -> tuple[dict[float, float], float]:
    """Where each η goes, and the least gap. They are to scale unless that would crowd them."""
    gaps = np.diff(etas)
    to_scale = len(gaps) > 0 and gaps.min() * 9 > gaps.sum()
    places = list(etas) if to_scale else list(range(len(etas)))
    gap = float(gaps.min()) if to_scale else 1.0
    ax.set_xticks(places, [signed(eta) for eta in etas], rotation=60 if len(etas) > 6 else 0)
    ax.set_xlim(places[0] - 0.6 * gap, places[-1] + 0.6 * gap)
    ax.set_xlabel("risk sensitivity η")
    return dict(zip(etas, places, strict=True)), gap


def strips(
    ax: Axes, places: dict[float, float], gap: float, per_seed: dict[float, np.ndarray], colours: Colours
) -> None:
    """At each η a dot for each seed, their mean with its 95% interval, and a count of the diverged."""
    means, lost = [], {}
    for eta, values in per_seed.items():
        x, colour = places[eta], colours[eta]
        spread = np.linspace(-0.25, 0.25, len(values)) * gap if len(values) > 1 else np.zeros(1)
        ax.scatter(x + spread, values, 9, color=colour, alpha=0.5, linewidths=0, rasterized=len(values) > _MANY_SEEDS)
        mean, half = mean_interval(values)
        ax.errorbar(
            x,
            mean,
            half,
            fmt="o",
            color=colour,
            mec="black",
            mew=0.6,
            ms=5,
            ecolor="black",
            lw=0.9,
            capsize=3,
        )
        means.append(mean)
        if count := int(np.isnan(values).sum()):
            lost[x] = f"{count}/{len(values)}"
    ax.plot([places[eta] for eta in per_seed], means, color="0.6", linewidth=0.8, zorder=0)
    if lost:
        above = ax.secondary_xaxis("top")
        above.set_xticks(list(lost), list(lost.values()), size=7)
        above.set_xlabel("seeds diverged", size=7)
        above.spines["top"].set_visible(False)


def note_diverged(ax: Axes, lost: dict[float, int]) -> None:
    if lines := [f"η = {signed(eta)}: {count} diverged" for eta, count in lost.items() if count]:
        ax.text(0.99, 0.99, "\n".join(lines), transform=ax.transAxes, ha="right", va="top", size=7)
