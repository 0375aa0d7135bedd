"""Variants on shared axes, with a panel for each setting."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from rcai.reporting.figures import cells as shared
from rcai.reporting.figures import paper, style
from rcai.stats.formatting import listed
from rcai.stats.names import short_name, tail_of, variant_name
from rcai.stats.summary import Cell, by_variant
from rcai.stats.variants import has_eta, solves

_SEEDS_FOR_A_BAR = 4
_BARS = "Bars: mean and 95% interval over seeds."
_POINT_RADIUS = 0.018
_BEHIND_LABELS = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}


def _looks(cells: Sequence[Cell]) -> tuple[dict[str, shared.Look], str]:
    """Each variant's look, and a caption's sentences about the exact policies."""
    variants = [own[0].variant for own in by_variant(cells).values()]
    learners = [variant for variant in variants if variant.is_trained]
    exact = [variant for variant in variants if variant.is_exact]
    optimal, words = [], ""
    for variant in exact:
        if solved := [variant_name(learner) for learner in learners if solves(variant, learner)]:
            words += f" {short_name(variant)} (green) is the exact optimum of the problem of {listed(solved)}."
        elif tail_of(variant) and all(variant.parameters == learner.parameters for learner in learners):
            words += f" {short_name(variant)} (green) has the least CVaR at {tail_of(variant)}, exactly."
        elif learners:
            words += (
                f" {short_name(variant)} (grey) is exact for other parameters or another objective than any learner's."
            )
            continue
        optimal.append(variant.name)
    return shared.looks(variants, optimal), words


def _panels(cells: Sequence[Cell], caption: str) -> tuple[Figure, list[tuple[Axes, list[Cell]]]]:
    labels, omitted = shared.shown_settings(cells)
    figure, axes = style.wrapped(len(labels), caption + omitted)
    panels = []
    for ax, label in zip(axes, labels, strict=True):
        here = [cell for cell in cells if cell.label == label]
        style.title(ax, shared.spaced(label))
        style.note_diverged(ax, {shared.series_name(cell.variant, cell.eta): cell.diverged for cell in here})
        panels.append((ax, here))
    return figure, panels


def _barless(cells: Sequence[Cell]) -> list[Cell]:
    """The cells of very few seeds among others of more. Their bars would dwarf every point, and are not drawn."""
    few = [cell for cell in cells if len(cell.seeds) < _SEEDS_FOR_A_BAR]
    return few if len(few) < len(cells) else []


def _bars(cells: Sequence[Cell]) -> str:
    return _BARS + (
        f" A point of fewer than {_SEEDS_FOR_A_BAR} seeds has none, and is uncertain." * bool(_barless(cells))
    )


def _estimates(own: Sequence[Cell], metric: str, cells: Sequence[Cell]) -> np.ndarray:
    estimates, barless = np.array([cell.estimate(metric) for cell in own]), _barless(cells)
    estimates[[cell in barless for cell in own], 1:] = np.nan
    return estimates


def mean_against_cvar(cells: Sequence[Cell]) -> Figure:
    """What each variant and η pays in the mean for what it saves in the tail."""
    looks, exact = _looks(cells)
    corner = "upper right" if cells[0].measures.words.rewards else "lower left"
    caption = f"The tail against the mean; {corner} is best. A line joins each variant's values of η. {_bars(cells)}"
    figure, panels = _panels(cells, caption + exact + shared.provenance(cells, "mean", "cvar"))
    figure.set_size_inches(figure.get_size_inches() * 1.2)
    limits = shared.limits(cells)
    for ax, here in panels:
        points = []
        for name, own in by_variant(here).items():
            means, tails = (_estimates(own, metric, cells) for metric in ("mean", "cvar"))
            errors = style.bars(tails, limits), style.bars(means, limits)
            ax.errorbar(means[:, 0], tails[:, 0], *errors, fmt="none", color=looks[name]["color"], lw=0.8, alpha=0.5)
            ax.plot(means[:, 0], tails[:, 0], label=name, markersize=4.5, linewidth=1.1, **looks[name])
            points += [(x, y, c, looks[name]) for x, y, c in zip(means[:, 0], tails[:, 0], own, strict=True)]
        ax.set(xlabel=shared.axis_label(here[0], "mean"), ylabel=shared.axis_label(here[0], "cvar"))
        ax.locator_params(nbins=5)
        ax.margins(0.1)
        _label_points(ax, points)
    style.legend(figure, {}, also=shared.handles(looks, (cell.variant for cell in cells)))
    return figure


def _label_points(ax: Axes, points: Sequence[tuple[float, float, Cell, shared.Look]]) -> None:
    """Write each point's η where it covers no point and no other label, with a line that leads to it.

    The legend names the policies that have no η. Learners go first, and η = 0 among them.
    Places are shares of the panel's width and height.
    """
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    points = [point for point in points if np.isfinite(point[:2]).all()]
    points.sort(key=lambda point: (not point[2].variant.is_trained, point[2].eta != 0))
    places = [(point[:2] - limits[:, 0]) / np.ptp(limits, axis=1) for point in points]
    taken = [Bbox([place - _POINT_RADIUS, place + _POINT_RADIUS]) for place in places]
    for (x, y, cell, look), place in zip(points, places, strict=True):
        text = f"η = {cell.eta:.3g}".replace("-", "−")  # a bare number would take a bar beside it for its sign
        if not has_eta(cell.variant) or (box := _free_box(place, len(text), taken)) is None:
            continue
        taken.append(box)
        is_right, is_above = box.x1 > box.x0, box.y1 > box.y0
        line = {"arrowstyle": "-", "color": look["color"], "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
        line["relpos"] = (0 if is_right else 1, 0 if is_above else 1)
        label = ax.annotate(text, (x, y), (box.x0, box.y0), textcoords="axes fraction", size=7, arrowprops=line)
        label.set(ha="left" if is_right else "right", va="bottom" if is_above else "top")
        label.set(color=look["color"], in_layout=False, bbox=_BEHIND_LABELS)


def _free_box(place: np.ndarray, characters: int, taken: Sequence[Bbox]) -> Bbox | None:
    """The nearest room for a label that lies inside the panel. Its first corner is the one that faces `place`."""
    size = np.array([0.019 * (characters + 1), 0.06])
    for distance in (0.04, 0.08, 0.14, 0.2, 0.28):
        for direction in np.array([(1, -1), (-1, 1), (1, 1), (-1, -1)]):
            corner = place + direction * (distance / 2, distance)
            box = Bbox([corner, corner + direction * size])
            if box.extents.min() >= 0 and box.extents.max() <= 1.05 and not any(map(box.overlaps, taken)):
                return box
    return None


def cost_against_eta(cells: Sequence[Cell], metric: str) -> Figure:
    """A metric against η, with a line for each variant."""
    looks, exact = _looks(cells)
    levels = "" if all(has_eta(cell.variant) for cell in cells) else " A policy without η is a level line."
    caption = f"{cells[0].measures.title} against risk sensitivity. {_bars(cells)}{levels}{exact}"
    figure, panels = _panels(cells, caption + shared.provenance(cells, metric))
    limits = shared.limits(cells, metric)
    for ax, here in panels:
        lines = by_variant(cell for cell in here if has_eta(cell.variant))
        places, gap = style.eta_axis(ax, sorted({cell.eta for own in lines.values() for cell in own}) or [0.0])
        if not lines:
            ax.set(xlabel="", xticks=[])
        for i, (name, own) in enumerate(lines.items()):
            shift = 0.4 * gap * ((i + 0.5) / len(lines) - 0.5)  # so that bars do not hide each other
            x, estimates = [places[cell.eta] + shift for cell in own], _estimates(own, metric, cells)
            ax.errorbar(x, estimates[:, 0], style.bars(estimates, limits), label=name, ms=4.5, lw=1.1, **looks[name])
        for cell in here:
            if not has_eta(cell.variant):
                paper.level(ax, cell, metric, looks[cell.variant.name], limits)
        ax.set_ylabel(shared.axis_label(here[0], metric))
    levelled = {cell.variant.name for cell in cells if not has_eta(cell.variant)}
    looks = {name: look | {"marker": ""} if name in levelled else look for name, look in looks.items()}
    style.legend(figure, {}, also=shared.handles(looks, (cell.variant for cell in cells)))
    return figure


def _series(cells: Sequence[Cell], looks: dict[str, shared.Look]) -> Iterator[tuple[str, shared.Look, list[Cell]]]:
    """The name, look and cells of each variant and η."""
    for name, own in by_variant(cells).items():
        etas = sorted({cell.eta for cell in own})
        for eta in etas:
            at_eta = [cell for cell in own if cell.eta == eta]
            yield shared.series_name(own[0].variant, eta), shared.shaded(looks[name], eta, etas), at_eta


def cost_distribution(cells: Sequence[Cell]) -> Figure:
    """The share of episodes beyond each cost, with a band for each variant and η."""
    looks, exact = _looks(cells)
    caption = f"{paper.share_caption(cells)} Bands: mean and 95% interval over seeds."
    figure, panels = _panels(cells, caption + exact + shared.provenance(cells))
    series = list(_series(cells, looks))
    for ax, here in panels:
        x = paper.cost_range(here)
        shares = paper.exceeding(here, x)
        for _, look, own in series:
            for cell in filter(shares.__contains__, own):
                estimates = paper.share_estimates(cell, shares[cell])
                style.band(ax, x, estimates, look["color"], paper.SHARES, linestyle=look["linestyle"])
        paper.share_axis(ax, here)
    style.legend(figure, {}, also=shared.handles({name: look for name, look, _ in series}))
    return figure


def sweep(cells: Sequence[Cell], parameter: str, metric: str) -> Figure:
    """A metric against one parameter. The `cells` differ in no other."""
    looks, exact = _looks(cells)
    caption = f"{cells[0].measures.title} against {parameter}, without retraining. "
    caption += "Bands: mean and 95% interval over seeds."
    figure, (ax,) = style.wrapped(1, caption + exact + shared.provenance(cells, metric))
    series, limits = list(_series(cells, looks)), shared.limits(cells, metric)
    for _, look, own in series:
        own.sort(key=lambda cell: cell.setting[parameter])
        x, estimates = [cell.setting[parameter] for cell in own], np.array([cell.estimate(metric) for cell in own])
        style.band(ax, x, estimates.T, look["color"], limits, linestyle=look["linestyle"], marker="o", markersize=3)
    style.note_diverged(ax, {name: max(cell.diverged for cell in own) for name, _, own in series})
    style.title(ax, ", ".join(f"{k} = {style.signed(v)}" for k, v in cells[0].setting.items() if k != parameter))
    ax.set(xlabel=parameter, ylabel=shared.axis_label(cells[0], metric))
    style.legend(figure, {}, also=shared.handles({name: look for name, look, _ in series}))
    return figure
