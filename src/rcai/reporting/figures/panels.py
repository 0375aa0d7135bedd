"""The two layouts of evaluated costs, and what their captions and axes say.

Side by side, each variant has panels of its own, and colours tell the values of η apart.
Overlaid, all variants share a panel for each setting, and colours tell the variants apart.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rcai.limits import COST
from rcai.reporting.figures import style
from rcai.stats.formatting import listed
from rcai.stats.metrics import METRIC_NAMES
from rcai.stats.names import policy_name, short_name, tail_of, variant_name
from rcai.stats.summary import Cell, by_variant
from rcai.stats.variants import grouped, has_eta, is_controller, solves

MAX_SETTINGS = 6


class Series(NamedTuple):
    """What one line of a panel shows: a variant at one η."""

    name: str
    look: style.Look
    cells: list[Cell]
    with_seeds: bool = False


class Panel(NamedTuple):
    """Axes with their `cells`, and the exact policies and controllers that are drawn `beside` those."""

    ax: Axes
    cells: list[Cell]
    beside: list[Cell]


def side_by_side(cells: Sequence[Cell], beside: Sequence[Cell], caption: str, share: str) -> tuple[Figure, list[Panel]]:
    """A row of panels for each variant, and a column for each setting. `share` is "sharex" or "sharey"."""
    variants, (labels, omitted) = by_variant(cells), shown_settings(cells)
    if len(labels) > 1:
        figure, axes = style.panels(len(variants), len(labels), "", **{share: "col"})
    else:  # one tall column would not fit a page
        figure, flat = style.wrapped(len(variants), "", **{share: True})
        axes = np.array(flat)[:, None]
    panels = []
    for group, row in zip(variants.values(), axes, strict=True):
        for label, ax in zip(labels, row, strict=True):
            style.title(ax, variant_name(group[0].variant), spaced(label))
            if here := [cell for cell in group if cell.label == label]:
                panels.append(Panel(ax, here, references(here[0], beside)))
            else:
                ax.text(0.5, 0.5, "not evaluated", transform=ax.transAxes, ha="center", color="0.5")
                ax.set_axis_off()
    if exact := by_variant(cell for panel in panels for cell in panel.beside if cell.variant.is_exact):
        caption += f" Dashed: the exact optimum of the same problem ({listed(list(exact))})."
    figure.set_label(caption + omitted)
    return figure, panels


def overlaid(cells: Sequence[Cell], caption: str) -> tuple[Figure, list[Panel]]:
    """A panel for each setting, which all variants share."""
    labels, omitted = shown_settings(cells)
    figure, axes = style.wrapped(len(labels), caption + exact_policies(cells)[1] + omitted)
    panels = []
    for ax, label in zip(axes, labels, strict=True):
        style.title(ax, spaced(label))
        panels.append(Panel(ax, [cell for cell in cells if cell.label == label], []))
    return figure, panels


def references(cell: Cell, others: Sequence[Cell]) -> list[Cell]:
    """What is drawn beside a trained cell: its exact optimum at each η, and the controllers of equal conditions."""
    alike = [other for other in others if cell.variant.is_trained and cell.meets(other)]
    optima = by_variant(other for other in alike if solves(other.variant, cell.variant))
    return next(iter(optima.values()), []) + [other for other in alike if is_controller(other.variant)]


def series_of(panel: Panel, colours: style.Colours | None, among: Sequence[Cell]) -> list[Series]:
    """The lines of a panel. A variant has the same look in all panels that are drawn from `among`.

    With the `colours` of η the panel is of one variant, whose lines come with their seeds, and before those that
    stand beside it. Without them there is a line for each variant and η.
    """
    looks, series = looks_of(among), []
    for (name, eta), cells in grouped(panel.cells + panel.beside, lambda cell: (cell.variant.name, cell.eta)).items():
        variant = cells[0].variant
        label = style.series_name(variant, eta)
        if not colours:
            look = style.shaded(looks[name], eta, sorted({cell.eta for cell in among if cell.variant.name == name}))
            series.append(Series(label, look, cells))
        elif cells[0] in panel.beside:
            look = style.EXACT | {"color": colours[eta]} if variant.is_exact else looks[name] | {"marker": ""}
            series.append(Series(label, look, cells))
        else:
            look = {"color": style.colours_of(variant, colours)[eta]}
            series.append(Series(style.eta_label(eta) if has_eta(variant) else label, look, cells, with_seeds=True))
    return series


def name_series(figure: Figure, series: Iterable[Series]) -> None:
    """Give a figure the legend of these lines. Those that are named by their η alone come first, in order."""
    ordered = sorted(series, key=lambda each: each.cells[0].eta if each.with_seeds else math.inf)
    style.legend(figure, {}, {each.name: each.look for each in ordered})


def name_variants(figure: Figure, cells: Sequence[Cell], looks: Mapping[str, style.Look]) -> None:
    """Give a figure the legend of these cells' variants."""
    style.legend(figure, {}, {variant_name(cell.variant): looks[cell.variant.name] for cell in cells})


def note_diverged(ax: Axes, cells: Iterable[Cell]) -> None:
    """Write in a panel the most seeds that each policy lost at any setting."""
    policies = grouped(cells, lambda cell: style.series_name(cell.variant, cell.eta))
    style.note_diverged(ax, {name: max(cell.diverged for cell in group) for name, group in policies.items()})


def level(ax: Axes, cell: Cell, metric: str, look: style.Look, limits: style.Limits) -> None:
    """Draw a policy that has no η as a level line across the panel."""
    estimate = np.tile(cell.estimate(metric), (2, 1)).T
    style.band(ax, ax.get_xlim(), estimate, limits, **look | {"marker": ""}, linewidth=1.1, label=cell.variant.name)


def looks_of(cells: Sequence[Cell]) -> dict[str, style.Look]:
    """The look of each of these cells' variants."""
    return style.looks((cell.variant for cell in cells), exact_policies(cells)[0])


def exact_policies(cells: Sequence[Cell]) -> tuple[list[str], str]:
    """The exact policies that are the optimum of a learner's problem, and a caption's sentence on each exact policy."""
    variants = [group[0].variant for group in by_variant(cells).values()]
    learners = [variant for variant in variants if variant.is_trained]
    optimal, sentences = [], ""
    for variant in (each for each in variants if each.is_exact):
        name = short_name(variant)
        if solved := [variant_name(learner) for learner in learners if solves(variant, learner)]:
            sentences += f" {name} (green) is the exact optimum of the problem of {listed(solved)}."
        elif tail_of(variant) and all(variant.parameters == learner.parameters for learner in learners):
            sentences += f" {name} (green) has exactly the least CVaR at {tail_of(variant)}."
        elif learners:
            sentences += f" {name} (grey) is exact for other parameters or another objective than any learner's."
            continue
        optimal.append(variant.name)
    return optimal, sentences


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


def value_limits(cells: Sequence[Cell], metric: str = "mean") -> style.Limits:
    """The least and the greatest value that a metric of these cells can take."""
    if metric == "chance":
        return 0.0, 1.0
    return style.sign_limits(np.concatenate([cell.metrics[end] for cell in cells for end in ("lowest", "highest")]))


def basis(cells: Sequence[Cell], *metrics: str) -> str:
    """The end of a caption: what the figure rests on, and where that is little."""
    seeds = _span([len(cell.seeds) for cell in cells if cell.variant.is_trained] or [len(cells[0].seeds)], "seed")
    episodes = _span([cell.evaluation.episodes for cell in cells], "episode")
    sentences = f" Each policy has {seeds} of {episodes}, with {cells[0].evaluation.protocol}."
    if scenarios := [cell.scenarios for cell in cells if cell.scenarios]:
        sentences += f" The intervals also allow for the luck of the data's {_span(scenarios, 'scenario')}."
    if any(cell.diverged for cell in cells):
        sentences += " Diverged seeds are counted in the panels, and are left out of every mean."
    doubtful = [cell for cell in cells if any(cell.rests_on_few(metric) for metric in metrics)]
    if names := list(dict.fromkeys(policy_name(cell.variant, cell.eta) for cell in doubtful)):
        sentences += f" Too few {doubtful[0].lacking} lie behind the values of {listed(names)}."
    if any(cell.ignores_seed and not cell.scenarios for cell in cells):
        sentences += " The task does not follow its seeds, so the intervals may be too narrow, and support no verdict."
    elif not all(cell.independent_seeds or cell.ignores_seed for cell in cells):
        sentences += " Some seeds may have shared their episodes, so the intervals support no verdict."
    return sentences


def _span(counts: Sequence[int], noun: str) -> str:
    low, high = min(counts), max(counts)
    return f"{low:,} {noun}{'s' * (low != 1)}" if low == high else f"{low:,} to {high:,} {noun}s"
