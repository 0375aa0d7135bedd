"""What all figures share: colours, panels, legends, and the way seeds and intervals are drawn."""

import io
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from rcai.stats.formatting import number
from rcai.stats.names import short_name, variant_name
from rcai.stats.statistics import mean_interval
from rcai.stats.variants import has_eta, is_controller
from rcai.store.folder import Variant

RC: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "figure.titlesize": 10,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "rcai",
    "text.parse_math": False,  # a variant's name is text, dollar signs and all
    "text.usetex": False,
}
FORMATS = ("png", "pdf", "svg")
EXACT: dict[str, Any] = {"color": "#009E73", "linewidth": 1.2, "linestyle": "--", "zorder": 4}
_HUES = ("#D55E00", "#0072B2", "#AA4499", "#E69F00", "#56B4E9", "#882255", "#999933", "#332288")
_CONTROLLER_HUES = ("#000000", "#C51B7D", "#8C510A", "#666666")
_WITHOUT_ETA = "#7B3294"
_MARKERS = "os^DvPX"
_OTHER_PROBLEM = ":"
"""The line of an exact policy that solves another problem than the agents'."""
_MANY_SEEDS = 300
_MOST_TICKS = 30
_LEGEND_ROWS = 13
_SQUEEZING = 12
"""A value of this many times the usual size would squeeze the others on a linear axis."""
_SAVING: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 2}},  # the usual level takes longer, for a slightly smaller file
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}

Colours = dict[float, Any]
"""The colour of each η."""
Look = dict[str, Any]
"""The colour, line style and marker of a line, as matplotlib's keywords."""
Limits = tuple[float, float]
"""The least and the greatest value that is possible. Bands and bars stop there."""
UNLIMITED = (-math.inf, math.inf)


def palette(etas: Iterable[float]) -> Colours:
    """Blues for risk-seeking, grey for η = 0 and oranges for risk-averse; darker is further from 0."""
    values = sorted(set(etas), key=abs)
    colours: Colours = {0.0: "#4d4d4d"} if 0.0 in values else {}
    for sign, name in ((-1, "Blues"), (1, "Oranges")):
        side = [eta for eta in values if eta * sign > 0]
        shades = np.linspace(0.48, 0.88, len(side)) if len(side) > 1 else [0.65] * len(side)
        colours |= {eta: colormaps[name](shade) for eta, shade in zip(side, shades, strict=True)}
    return dict(sorted(colours.items()))


def looks(variants: Iterable[Variant], optimal: Sequence[str] = ()) -> dict[str, Look]:
    """A colour, line and marker for each variant on shared axes.

    Of the exact policies only those named `optimal` are green, since the others solve another problem.
    """
    unique = {variant.name: variant for variant in variants}.values()
    found: dict[str, Look] = {}
    for i, variant in enumerate(v for v in unique if v.is_trained):
        found[variant.name] = {"color": _HUES[i % len(_HUES)], "linestyle": "-", "marker": _MARKERS[i % len(_MARKERS)]}
    for i, variant in enumerate(v for v in unique if v.is_exact):
        green = variant.name in optimal
        line = "--" if green else _OTHER_PROBLEM
        colour = EXACT["color"] if green else colormaps["Greys"](0.5 + 0.12 * (i % 3))
        found[variant.name] = {"color": colour, "linestyle": line, "marker": "xdos^v"[i % 6], "fillstyle": "none"}
    for i, variant in enumerate(v for v in unique if is_controller(v)):
        colour = _CONTROLLER_HUES[i % len(_CONTROLLER_HUES)]
        found[variant.name] = {"color": colour, "linestyle": "-.", "marker": "*hp"[i % 3]}
    return found


def shaded(look: Look, eta: float, etas: Sequence[float]) -> Look:
    """The look of one of a variant's `etas` on shared axes. A greater η is darker."""
    whiteness = 0.65 * (1 - (etas.index(eta) + 1) / len(etas))
    colour = tuple((1 - whiteness) * np.array(to_rgb(look["color"])) + whiteness)
    return {"color": colour, "linestyle": look["linestyle"]}


def eta_label(eta: float) -> str:
    """A label such as "η = −0.1"."""
    return f"η = {signed(eta)}"


def series_name(variant: Variant, eta: float) -> str:
    """What a legend calls a variant at one η. A line of text never breaks within the η."""
    unbroken = eta_label(eta).replace(" ", "\N{NO-BREAK SPACE}")
    return f"{short_name(variant)}, {unbroken}" if has_eta(variant) else variant_name(variant)


def colours_of(variant: Variant, colours: Colours) -> Colours:
    """The colours of a variant's η. Grey means risk-neutral, so a policy without η gets another."""
    return colours if has_eta(variant) else {0.0: _WITHOUT_ETA}


def panels(rows: int, columns: int, caption: str, **sharing: Any) -> tuple[Figure, np.ndarray]:
    """A figure with a grid of panels. The caption becomes its label, and is not drawn: a paper sets its own."""
    figure = Figure(figsize=(max(4.2, 2.9 * columns + 0.3), 2.5 * rows + 0.5), layout="constrained")
    figure.set_label(caption)
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def encode(figure: Figure, format: str) -> bytes:
    """The figure's file. Call it under `RC`."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)  # or savefig would draw everything once more, only to lay it out
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, **_SAVING[format])
    return buffer.getvalue()


def wrapped(count: int, caption: str, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, three to a row."""
    figure, axes = panels(-(-count // 3), min(count, 3), caption, **sharing)
    for spare in axes.flat[count:]:
        spare.remove()
    for lowest in axes.flat[max(0, count - 3) : count]:  # a shared axis is otherwise numbered in the last row alone
        lowest.tick_params(labelbottom=True)
    return figure, list(axes.flat[:count])


def title(ax: Axes, *lines: str) -> None:
    """Give a panel a title of these lines, leaving out any that is empty."""
    ax.set_title("\n".join(textwrap.fill(line, 38) for line in lines if line))


def legend(figure: Figure, colours: Colours, looks: Mapping[str, Look] | None = None) -> None:
    """Name the `colours` of η and other `looks` to the right of the panels, and widen the figure for that."""
    entries = {eta_label(eta): {"color": colours[eta]} for eta in sorted(colours)} | dict(looks or {})
    if not entries:
        return
    handles, labels = [], []
    for label, look in entries.items():
        handles.append(Line2D([], [], markersize=4, **look))
        labels.append(textwrap.wrap(label + " (for another problem)" * (look.get("linestyle") == _OTHER_PROBLEM), 36))
    columns = min(len(labels), math.ceil(sum(map(len, labels)) / _LEGEND_ROWS))
    figure.legend(handles, ["\n".join(lines) for lines in labels], loc="outside right upper", ncols=columns)
    longest = max(len(line) for lines in labels for line in lines)
    figure.set_figwidth(figure.get_figwidth() + columns * (0.6 + 0.07 * longest))


def sign_limits(values: Iterable[float]) -> Limits:
    """The range of possible values. Costs that never change their sign are taken to be so by their nature."""
    finite = [value for value in values if math.isfinite(value)]
    return 0.0 if min(finite, default=-1) >= 0 else -math.inf, 0.0 if max(finite, default=1) <= 0 else math.inf


def signed(value: float) -> str:
    """A number with a true minus sign."""
    return number(value).replace("-", "−")


def curves(ax: Axes, x: np.ndarray, per_seed: np.ndarray, limits: Limits, with_seeds: bool = True, **look: Any) -> None:
    """The mean of values [seeds, x] with its 95% interval, and a faint line for each seed."""
    if with_seeds:
        faint_lines(ax, x, per_seed, look["color"])
    mean, half = mean_interval(per_seed)
    band(ax, x, np.stack([mean, mean - half, mean + half]), limits, **look)


def faint_lines(ax: Axes, x: np.ndarray, per_seed: np.ndarray, colour: Any) -> None:
    """A thin line for each seed of [seeds, x], if there are several."""
    if (seeds := len(per_seed)) > 1:
        segments = list(np.stack([np.broadcast_to(x, per_seed.shape), per_seed], -1))
        alpha = float(np.clip(2.5 / seeds, 0.02, 0.3))
        ax.add_collection(LineCollection(segments, color=colour, lw=0.5, alpha=alpha, rasterized=seeds > _MANY_SEEDS))


def band(ax: Axes, x: Any, estimates: np.ndarray, limits: Limits, **look: Any) -> None:
    """A line with its interval, from estimates [3, x]: the centre, the low end and the high end."""
    low, high = np.clip(estimates[1:], *limits)
    ax.fill_between(x, low, high, color=look["color"], alpha=0.22, linewidth=0)
    look.setdefault("linewidth", 1.6)
    ax.plot(x, estimates[0], **look)


def bars(estimates: Any, limits: Limits = UNLIMITED) -> np.ndarray:
    """The lengths [2, points] of the error bars of estimates [points, 3]."""
    centre, low, high = np.asarray(estimates, float).T
    return np.abs(np.clip([low, high], *limits) - centre)


def value_axis(ax: Axes, values: Sequence[float], labels: Sequence[str]) -> tuple[list[float], float]:
    """Where each of the sorted `values` goes, and the least gap. They are to scale unless that would crowd them.

    Many values widen the figure, and beyond that only some are labelled.
    """
    gaps = np.diff(values)
    to_scale = len(gaps) > 0 and gaps.min() * 9 > gaps.sum()
    places = list(values) if to_scale else [float(i) for i in range(len(values))]
    gap = float(gaps.min()) if to_scale else 1.0
    ax.set_xlim(places[0] - 0.6 * gap, places[-1] + 0.6 * gap)

    slots, every = (places[-1] - places[0]) / gap + 1.2, math.ceil(len(values) / _MOST_TICKS)
    first = list(values).index(0) % every if 0 in values else 0
    upright = slots * (1 + max(map(len, labels))) > 32
    ax.set_xticks(places[first::every], labels[first::every], rotation=90 if upright else 0)
    figure, grid = ax.figure, ax.get_gridspec()
    if isinstance(figure, Figure) and grid is not None:
        figure.set_figwidth(max(figure.get_figwidth(), grid.ncols * (0.8 + 0.17 * slots / every)))
    return places, gap


def make_room(axes: Sequence[Axes], which: str, values: Any, share: float = 0.8) -> None:
    """Where a few large `values` would squeeze this `share` of them, make the axis "x" or "y" logarithmic beyond those.

    Call it once the axes have their lines and labels.
    """
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    usual = np.quantile(np.abs(values), share) if len(values) else 0.0
    if not np.abs(values).max(initial=0) > _SQUEEZING * usual > 0:
        return
    edge = MaxNLocator(1, steps=[1, 2, 5], min_n_ticks=1).tick_values(0, usual)[-1]
    decades = math.ceil(math.log10(np.abs(values).max() / edge))
    halves = [edge / 2] if values.min() > -edge or values.max() < edge else []
    sizes = np.array([0, *halves, *(edge * 10.0 ** np.arange(0, decades + 1, 1 + decades // 5))])
    for ax in axes:
        axis = ax.xaxis if which == "x" else ax.yaxis
        (ax.set_xscale if which == "x" else ax.set_yscale)("symlog", linthresh=edge, linscale=1.5)
        ax.autoscale(axis="x" if which == "x" else "y")
        low, high = axis.get_view_interval()
        axis.set_ticks([tick for tick in np.union1d(sizes, 0 - sizes) if low <= tick <= high])
        axis.set(major_formatter=EngFormatter(sep="") if edge >= 1 else "{x:g}", minor_locator=NullLocator())
        if label := axis.get_label_text():
            axis.set_label_text(f"{label}\n(log scale beyond {'±' * bool(low < -edge)}{number(edge)})")


def eta_axis(ax: Axes, etas: Sequence[float]) -> tuple[dict[float, float], float]:
    """Where each η goes, and the least gap."""
    places, gap = value_axis(ax, etas, [signed(eta) for eta in etas])
    ax.set_xlabel("risk sensitivity η")
    return dict(zip(etas, places, strict=True)), gap


def strips(
    ax: Axes,
    places: dict[float, float],
    gap: float,
    per_seed: dict[float, np.ndarray],
    colours: Colours,
    estimates: Mapping[float, Sequence[float]] | None = None,
    limits: Limits = UNLIMITED,
) -> None:
    """At each η a dot for each seed, their mean with its 95% interval, and a count of the diverged.

    `estimates` are each η's centre, low and high, where Student's interval will not do.
    """
    points, lost = [], {}
    for eta, values in per_seed.items():
        x = places[eta] + (np.linspace(-0.25, 0.25, len(values)) * gap if len(values) > 1 else np.zeros(1))
        ax.scatter(x, values, 9, color=colours[eta], alpha=0.5, linewidths=0, rasterized=len(values) > _MANY_SEEDS)
        mean, half = map(float, mean_interval(values))
        points.append(estimates[eta] if estimates else (mean, mean - half, mean + half))
        if count := int(np.isnan(values).sum()):
            lost[places[eta]] = f"{count}/{len(values)}"
    at, means = [places[eta] for eta in per_seed], [point[0] for point in points]
    ax.plot(at, means, color="0.6", linewidth=0.8, zorder=0)
    ax.errorbar(at, means, bars(points, limits), fmt="none", ecolor="black", lw=0.9, capsize=3)
    ax.scatter(at, means, 25, color=[to_rgba(colours[eta]) for eta in per_seed], ec="black", lw=0.6, zorder=3)
    if lost:
        above = ax.secondary_xaxis("top")
        above.set_xticks(list(lost), list(lost.values()), size=7, rotation=90 if len(places) > 6 else 0)
        above.set_xlabel("seeds diverged", size=7)
        above.spines["top"].set_visible(False)


def note_diverged(ax: Axes, lost: Mapping[Any, int]) -> None:
    """Write in a panel's corner how many seeds diverged. `lost` counts them by η, or by any label."""
    counts = {key if isinstance(key, str) else eta_label(key): count for key, count in lost.items() if count}
    lines = [f"{key if len(key) <= 36 else '…' + key[-35:]}: {count} diverged" for key, count in counts.items()]
    if len(lines) > 4:
        lines = [f"{sum(counts.values())} diverged, in {len(counts)} groups"]
    if lines:
        ax.text(0.99, 0.99, "\n".join(lines), transform=ax.transAxes, ha="right", va="top", size=7, in_layout=False)
