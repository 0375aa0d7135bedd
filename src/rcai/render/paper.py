"""The paper's three figures, with every seed shown."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from rcai.analysis.summary import Cell
from rcai.render import style

MAX_SETTINGS = 6


def _grid(
    cells: Sequence[Cell], exact: Sequence[Cell], caption: str, **sharing: str
) -> tuple[Figure, Iterator[tuple[Axes, list[Cell], list[Cell]]]]:
    """A row for each variant and a column for each setting; each panel with its cells and the exact ones."""
    names = list(dict.fromkeys(cell.evaluation.variant.name for cell in cells))
    labels = list(dict.fromkeys(cell.label for cell in sorted(cells, key=lambda cell: list(cell.setting.values()))))
    if len(labels) > MAX_SETTINGS:
        caption += f" {MAX_SETTINGS} of the {len(labels)} settings are shown."
        labels = [labels[i] for i in np.linspace(0, len(labels) - 1, MAX_SETTINGS).round().astype(int)]
    figure, axes = style.panels(len(names), len(labels), f"{caption} With {cells[0].evaluation.way}.", **sharing)

    def each() -> Iterator[tuple[Axes, list[Cell], list[Cell]]]:
        for (row, column), ax in np.ndenumerate(axes):
            name, label = names[row], labels[column]
            style.title(ax, name, label.replace("=", " = "))
            if here := [cell for cell in cells if (cell.evaluation.variant.name, cell.label) == (name, label)]:
                yield ax, here, optimum_for(here[0], exact)
            else:
                ax.text(0.5, 0.5, "not evaluated", transform=ax.transAxes, ha="center", color="0.5")
                ax.set_axis_off()

    return figure, each()


def optimum_for(cell: Cell, exact: Sequence[Cell]) -> list[Cell]:
    """The exact policies solved for the same parameters as `cell`'s variant, at the same setting."""
    parameters = cell.evaluation.variant.parameters
    fitting = [c for c in exact if c.label == cell.label and c.evaluation.variant.parameters == parameters]
    return [c for c in fitting if c.evaluation is fitting[0].evaluation]


def cost_against_eta(cells: Sequence[Cell], exact: Sequence[Cell], colours: style.Colours) -> Figure:
    """Figure 3."""
    figure, each = _grid(cells, exact, "Dots: seeds. Bars: mean and 95% interval over seeds.", sharey="col")
    for ax, here, optimum in each:
        places, gap = style.eta_axis(ax, sorted({cell.eta for cell in (*here, *optimum)}))
        style.strips(ax, places, gap, {cell.eta: cell.metrics["mean"] for cell in here}, colours)
        if optimum:
            x, y = [places[cell.eta] for cell in optimum], [cell.metrics["mean"][0] for cell in optimum]
            ax.plot(x, y, marker="x", label="exact", **style.EXACT)
        ax.set_ylabel("mean episode cost")
    if exact:
        style.legend(figure, {}, style.EXACT["color"])
    return figure


def cost_distribution(cells: Sequence[Cell], exact: Sequence[Cell], colours: style.Colours) -> Figure:
    """Figure 4, as the share of episodes that exceed each cost, which shows the tail."""
    figure, each = _grid(cells, exact, "Thin: seeds. Bands: mean and 95% interval over seeds.", sharex="col")
    for ax, here, optimum in each:
        etas, _, costs = here[0].evaluation.load()
        alive = np.isfinite(costs).all(1)
        if alive.any():
            x = np.linspace(costs[alive].min(), costs[alive].max(), 150)
            for cell in here:
                style.curves(ax, x, _exceeding(costs[alive & (etas == cell.eta)], x), colours[cell.eta])
            for cell in optimum:
                exact_etas, _, exact_costs = cell.evaluation.load()
                dashed = style.EXACT | {"color": colours[cell.eta]}
                ax.plot(x, _exceeding(exact_costs[exact_etas == cell.eta], x)[0], **dashed)
        style.note_diverged(ax, {cell.eta: cell.diverged for cell in here})
        ax.set_ylim(min(0.1, 1 / costs.shape[1]), 1.2)  # first, or a panel without curves has no log scale
        ax.set(yscale="log", xlabel="episode cost", ylabel="share of episodes above")
        ax.yaxis.set(major_formatter=FuncFormatter(lambda share, _: f"{share:g}"), minor_formatter=NullFormatter())
    style.legend(figure, colours, "#4d4d4d" if exact else None)
    return figure


def _exceeding(costs: np.ndarray, x: np.ndarray) -> np.ndarray:
    below = [np.searchsorted(row, x, "right") for row in np.sort(costs, axis=1)]
    return 1 - np.reshape(below, (-1, len(x))) / costs.shape[1]


def training_curves(training: pd.DataFrame, agents: pd.DataFrame, colours: style.Colours) -> Figure:
    """Figure 5."""
    groups = training.groupby("variant")
    figure, axes = style.wrapped(len(groups), "Thin: seeds. Bands: mean and 95% interval over seeds.", sharey=True)
    for ax, (name, rows) in zip(axes, groups, strict=True):
        for eta, at_eta in rows.groupby("eta"):
            wide = at_eta.pivot(index="seed", columns="step", values="cost").dropna(axis=1, how="all")
            # Seeds may have logged at different steps; join each one's points rather than leave gaps.
            wide = wide.T.interpolate("index", limit_area="inside").T if wide.isna().any(axis=None) else wide
            marker = "o" if wide.shape[1] < 3 else ""
            style.curves(ax, wide.columns.to_numpy(float), wide.to_numpy(float), colours[eta], marker=marker)
        lost = agents[(agents.variant == name) & (agents.status == "diverged")]
        style.note_diverged(ax, lost.groupby("eta").size().to_dict())
        style.title(ax, name)
        ax.set(xlabel="environment steps", ylabel="episode cost in training", xlim=(0, None))
        ax.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter="{x:,.0f}")
    style.legend(figure, colours)
    return figure
