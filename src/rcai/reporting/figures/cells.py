"""What the figures of evaluated costs share: labels, limits, and a look for each variant."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from rcai.limits import COST
from rcai.reporting.figures import style
from rcai.stats.formatting import listed
from rcai.stats.metrics import METRIC_NAMES
from rcai.stats.names import policy_name, short_name, variant_name
from rcai.stats.summary import Cell
from rcai.stats.variants import has_eta, is_controller, solves
from rcai.store.folder import Variant

MAX_SETTINGS = 6
_HUES = ("#D55E00", "#0072B2", "#AA4499", "#E69F00", "#56B4E9", "#882255", "#999933", "#332288")
_CONTROLLER_HUES = ("#000000", "#C51B7D", "#8C510A", "#666666")
_MARKERS = "os^DvPX"
_OTHER_PROBLEM = ":"
_WITHOUT_ETA = "#7B3294"

Look = dict[str, Any]


def axis_label(cell: Cell, metric: str) -> str:
    """The label of an axis that shows a metric, with its sign and unit."""
    measures = cell.measures
    if metric == "chance":
        return measures.name_of(metric)
    of_what = "" if measures.noun == COST else f"{measures.noun}: "
    labels = {
        name: f"{of_what}{METRIC_NAMES[name]} of the worst {100 * cell.tail:g}%" for name in ("cvar", "var", "evar")
    }
    labels["mean"] = f"mean episode {measures.noun}"
    labels["entropic"] = f"{of_what}entropic risk at η = {style.signed(measures.risk_eta or 0)}"
    return measures.words.labelled(labels[metric])


def beyond(cells: Sequence[Cell]) -> str:
    """The bad side of a value."""
    return "below" if cells[0].measures.words.rewards else "above"


def limits(cells: Sequence[Cell], metric: str = "mean") -> style.Limits:
    if metric == "chance":
        return 0.0, 1.0
    return style.sign_limits(np.concatenate([cell.metrics[end] for cell in cells for end in ("lowest", "highest")]))


def shown_settings(cells: Sequence[Cell]) -> tuple[list[str], str]:
    """The labels of the settings that get a panel, and a sentence if those are not all."""
    labels = list(dict.fromkeys(cell.label for cell in sorted(cells, key=lambda cell: list(cell.setting.values()))))
    if len(labels) <= MAX_SETTINGS:
        return labels, ""
    chosen = np.linspace(0, len(labels) - 1, MAX_SETTINGS).round().astype(int)
    return [labels[i] for i in chosen], f" {MAX_SETTINGS} of the {len(labels)} settings are shown."


def spaced(label: str) -> str:
    """A setting as a panel's title. Where nothing was varied there is nothing to say."""
    return "" if label == "nominal" else label.replace("=", " = ")


def provenance(cells: Sequence[Cell], *metrics: str) -> str:
    """The end of a caption: what the figure rests on, and where that is little."""
    seeds = _span([len(cell.seeds) for cell in cells if cell.variant.is_trained] or [len(cells[0].seeds)], "seed")
    episodes = _span([cell.evaluation.episodes for cell in cells], "episode")
    words = f" Each policy has {seeds} of {episodes}, with {cells[0].evaluation.way}."
    if scenarios := [cell.scenarios for cell in cells if cell.scenarios]:
        words += f" The intervals also allow for the luck of the data's {_span(scenarios, 'scenario')}."
    if any(cell.diverged for cell in cells):
        words += " Diverged seeds are counted in the panels, and are in no mean."
    doubtful = [cell for cell in cells if any(cell.rests_on_few(metric) for metric in metrics)]
    if names := list(dict.fromkeys(policy_name(cell.variant, cell.eta) for cell in doubtful)):
        words += f" Too few {doubtful[0].lacking} lie behind the figures of {listed(names)}."
    if any(cell.ignores_seed for cell in cells):
        words += " The task does not follow its seeds, so the intervals may be too narrow, and support no verdict."
    elif not all(cell.independent_seeds for cell in cells):
        words += " Some seeds may have shared their episodes, so the intervals support no verdict."
    return words


def _span(counts: Sequence[int], noun: str) -> str:
    low, high = min(counts), max(counts)
    return f"{low:,} {noun}{'s' * (low != 1)}" if low == high else f"{low:,} to {high:,} {noun}s"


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
        colour = style.EXACT["color"] if green else colormaps["Greys"](0.5 + 0.12 * (i % 3))
        found[variant.name] = {"color": colour, "linestyle": line, "marker": "xdos^v"[i % 6], "fillstyle": "none"}
    for i, variant in enumerate(v for v in unique if is_controller(v)):
        colour = _CONTROLLER_HUES[i % len(_CONTROLLER_HUES)]
        found[variant.name] = {"color": colour, "linestyle": "-.", "marker": "*hp"[i % 3]}
    return found


def shaded(look: Look, eta: float, etas: Sequence[float]) -> Look:
    """A variant's line for one of its `etas`. A greater η is darker."""
    whiteness = 0.65 * (1 - (etas.index(eta) + 1) / len(etas))
    colour = tuple((1 - whiteness) * np.array(to_rgb(look["color"])) + whiteness)
    return {"color": colour, "linestyle": look["linestyle"]}


def handles(styles: dict[str, Look], variants: Iterable[Variant] = (), **changes: Any) -> list[Line2D]:
    """A legend's entries. Those that bear the name of one of `variants` also show its tail."""
    labels = {variant.name: variant_name(variant) for variant in variants}
    found = []
    for name, look in styles.items():
        label = labels.get(name, name) + " (for another problem)" * (look["linestyle"] == _OTHER_PROBLEM)
        found.append(Line2D([], [], label=label, markersize=4, **look | changes))
    return found


def series_name(variant: Variant, eta: float) -> str:
    unbroken = f"η = {style.signed(eta)}".replace(" ", "\N{NO-BREAK SPACE}")
    return f"{short_name(variant)}, {unbroken}" if has_eta(variant) else variant_name(variant)


def own_colours(variant: Variant, colours: style.Colours) -> style.Colours:
    """The colours of a variant's η. Grey means risk-neutral, so a policy without η gets another."""
    return colours if has_eta(variant) else {0.0: _WITHOUT_ETA}


def eta_colours(cells: Iterable[Cell], colours: style.Colours) -> style.Colours:
    """For a legend: the colours of the η that these cells have."""
    return {eta: colours[eta] for eta in sorted({cell.eta for cell in cells if has_eta(cell.variant)})}


def diverged(cells: Iterable[Cell]) -> dict[Any, int]:
    """For `style.note_diverged`, in a panel of one variant: the most seeds that an η lost at any setting."""
    lost: dict[Any, int] = {}
    for cell in cells:
        key = cell.eta if has_eta(cell.variant) else short_name(cell.variant)
        lost[key] = max(lost.get(key, 0), cell.diverged)
    return lost


def with_differences(cells: Sequence[Cell]) -> list[Cell]:
    """The cells of one task, whose settings also name each parameter in which their variants differ."""
    values: dict[str, set[float]] = {}
    for cell in cells:
        for name, value in cell.variant.parameters.items():
            values.setdefault(name, set()).add(value)
    differing = sorted(name for name in values if len(values[name]) > 1)
    return [
        dataclasses.replace(cell, setting=cell.setting | {name: cell.evaluation.value(name) for name in differing})
        for cell in cells
    ]


def optimum(cell: Cell, others: Sequence[Cell]) -> list[Cell]:
    """The cells, one for each η, of an exact policy for `cell`'s problem under the same conditions."""
    fitting = [other for other in others if solves(other.variant, cell.variant) and other.conditions == cell.conditions]
    return [other for other in fitting if other.variant.name == fitting[0].variant.name]


def controllers(cell: Cell, others: Sequence[Cell]) -> list[Cell]:
    """The controllers that met the same conditions as a trained `cell`."""
    return [
        other
        for other in others
        if cell.variant.is_trained and is_controller(other.variant) and other.conditions == cell.conditions
    ]


def apart(cells: Sequence[Cell]) -> tuple[list[Cell], list[Cell]]:
    """The cells that need panels of their own, and those of variants that are drawn beside a learner's."""
    untrained = [cell for cell in cells if not cell.variant.is_trained]
    hosts = {cell.evaluation.path: cell for cell in cells if cell.variant.is_trained}.values()
    guests = {c.variant.name for host in hosts for c in optimum(host, untrained) + controllers(host, untrained)}
    return [c for c in cells if c.variant.name not in guests], [c for c in cells if c.variant.name in guests]
