"""Figures of training: the paper's Figure 5, the learner's other metrics, and what a limit costs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, NullLocator

from rcai.reporting.figures import style
from rcai.stats.formatting import Words
from rcai.stats.names import variant_name
from rcai.stats.variants import has_eta, limits_of
from rcai.store.folder import Variant

_BANDS = "Thin: seeds. Bands: mean and 95% interval over seeds."
_KEYS = ("variant", "eta", "seed", "step")
_POSITIVE = (0.0, np.inf)


class Metric(NamedTuple):
    """How a column of the training log is drawn."""

    label: str
    limits: style.Limits | None = None
    """By default, those of its sign."""
    logarithmic: bool = False
    """If its values span over two decades."""
    only_if_not_zero: bool = False


METRICS = {
    "cost_std": Metric("spread of episode cost", _POSITIVE),
    "critic_loss": Metric("critic's loss", logarithmic=True),
    "q": Metric("mean Q", style.UNLIMITED),
    "start_value": Metric("critics' value of a start", style.UNLIMITED),
    "entropy": Metric("policy's entropy", style.UNLIMITED),
    "at_bound": Metric("share of actions at a bound", (0.0, 1.0)),
    "epsilon": Metric("ε", _POSITIVE, logarithmic=True),
    "cap_rate": Metric("share of samples capped", (0.0, 1.0), only_if_not_zero=True),
    "cap_bias": Metric("cost a step hidden by the cap", only_if_not_zero=True),
}
"""A metric that is not listed is drawn under its own name."""


def _by_seed(rows: pd.DataFrame, metrics: Sequence[str]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each metric, the steps [steps] at which it was logged and its values [seeds, steps]."""
    table = rows.pivot(index="step", columns="seed", values=list(metrics)).astype(float)
    found = {}
    for metric in metrics:
        wide = table[metric].where(np.isfinite).dropna(how="all")
        if wide.isna().any(axis=None):  # seeds logged at different steps: join each one's points
            wide = wide.interpolate("index", limit_area="inside")
        found[metric] = wide.index.to_numpy(float), wide.to_numpy().T
    return found


def _step_axis(ax: Axes, has_legs: bool = False) -> None:
    """The legs of `best` double in length, and would leave RSAC's stage a sliver of a linear axis."""
    if has_legs:
        ax.set(xlabel="environment steps, at most", xscale="log")
        ax.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        return
    ax.set(xlabel="environment steps", xlim=(0, None))
    ax.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter=EngFormatter(sep=""))


def _lost(agents: pd.DataFrame, variant: Variant) -> dict[str, int]:
    """How many seeds of each of a variant's policies diverged."""
    counts = agents[(agents.variant == variant.name) & (agents.status == "diverged")].groupby("eta").size()
    return {style.series_name(variant, eta): count for eta, count in counts.items()}


def _marker(steps: np.ndarray) -> str:
    return "o" if len(steps) < 3 else ""


def training_curves(
    log: pd.DataFrame, agents: pd.DataFrame, variants: Sequence[Variant], colours: style.Colours | None, words: Words
) -> Figure:
    """The paper's Figure 5: episode cost during training. Without the `colours` of η, the variants are overlaid."""
    log = log.assign(cost=words.shown(log.cost))
    variants = [variant for variant in variants if (log.variant == variant.name).any()]
    groups = [[variant] for variant in variants] if colours else [variants]
    about = f". {_BANDS}" if colours else ", each variant on its own training task. Bands: 95% interval over seeds."
    figure, axes = style.wrapped(len(groups), f"Episode {words.noun} during training{about}", sharey=True)
    limits, looks = style.sign_limits([log.cost.min(), log.cost.max()]), style.looks(variants)
    etas: style.Colours = {}
    lines = {}
    for ax, group in zip(axes, groups, strict=True):
        for variant in group:
            by_eta = dict(list(log[log.variant == variant.name].groupby("eta")))
            for eta, rows in by_eta.items():
                if colours:
                    look = {"color": style.colours_of(variant, colours)[eta]}
                    etas |= {eta: colours[eta]} if has_eta(variant) else {}
                else:
                    look = lines[style.series_name(variant, eta)] = style.shaded(looks[variant.name], eta, list(by_eta))
                steps, costs = _by_seed(rows, ["cost"])["cost"]
                style.curves(ax, steps, costs, limits, with_seeds=bool(colours), marker=_marker(steps), **look)
        style.note_diverged(ax, {name: count for variant in group for name, count in _lost(agents, variant).items()})
        style.title(ax, variant_name(group[0]) if colours else "")
        ax.set_ylabel(words.labelled(f"episode {words.noun} in training"))
        _step_axis(ax, has_legs=any(variant.config.stages for variant in group))
    style.make_room(axes, "y", log.cost, share=0.95)
    style.legend(figure, etas, lines)
    return figure


def logged_metrics(rows: pd.DataFrame) -> dict[str, Metric]:
    """The metrics other than the cost that these rows have something to show of."""
    numeric = rows.select_dtypes("number").drop(columns=[*_KEYS, "cost", "episodes"], errors="ignore")
    found = {}
    for name in dict.fromkeys([*METRICS, *numeric]):
        metric = METRICS.get(name, Metric(name))
        values = numeric[name][np.isfinite(numeric[name])] if name in numeric else ()
        if len(values) and (np.any(values) or not metric.only_if_not_zero):
            found[name] = metric
    return found


def diagnostics(rows: pd.DataFrame, agents: pd.DataFrame, variant: Variant, colours: style.Colours) -> Figure:
    """A panel for each of the `logged_metrics` in one variant's rows."""
    title, metrics = variant_name(variant), logged_metrics(rows)
    figure, axes = style.wrapped(len(metrics), f"What the learner logged while {title} trained. {_BANDS}")
    series = {eta: _by_seed(at_eta, list(metrics)) for eta, at_eta in rows.groupby("eta")}
    for ax, (name, metric) in zip(axes, metrics.items(), strict=True):
        finite = rows[name][np.isfinite(rows[name])]
        limits = metric.limits or style.sign_limits([finite.min(), finite.max()])
        if metric.logarithmic and finite.max() > 100 * finite.min() > 0:
            limits = (finite.min(), np.inf)
            ax.set_yscale("log")
            ax.yaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())
        else:
            ax.locator_params("y", nbins=4)
        for eta, by_metric in series.items():
            steps, values = by_metric[name]
            style.curves(
                ax, steps, values, limits, color=style.colours_of(variant, colours)[eta], marker=_marker(steps)
            )
        ax.set_ylabel(metric.label)
        _step_axis(ax, has_legs=bool(variant.config.stages) and name == "cost_std")
    style.title(axes[0], title)
    style.note_diverged(axes[0], _lost(agents, variant))
    style.legend(figure, {eta: colours[eta] for eta in series if has_eta(variant)})
    return figure


class TradeOff(NamedTuple):
    """What a variant's agents trade under limits. The last axis holds the mean cost, and then each limit's value."""

    variant: Variant
    tried: np.ndarray
    """[seeds, multipliers, 1 + limits]"""
    chosen: np.ndarray
    """[seeds, 1 + limits]"""


def cost_of_limits(found: Sequence[TradeOff], words: Words) -> Figure:
    """The mean cost against each quantity that a limit is on."""
    variants = [each.variant for each in found]
    quantities = list(dict.fromkeys(limit.quantity for variant in variants for limit in limits_of(variant)))
    caption = (
        "What a tighter limit costs. A line is one seed's policy over a range of Lagrange multipliers, and a "
        "mark is the policy that was kept. A line may rest on fewer episodes than its mark. The dashed line is the "
        "limit. Actions are deterministic, and several limits tighten together."
    )
    figure, axes = style.wrapped(len(quantities), caption, sharey=True)
    looks = style.looks(variants)
    for variant, tried, chosen in found:
        colour, marker = looks[variant.name]["color"], looks[variant.name]["marker"]
        for column, limit in enumerate(limits_of(variant), 1):
            ax = axes[quantities.index(limit.quantity)]
            shown = words.of_limit(limit).shown
            ax.plot(shown(tried[..., column].T), words.shown(tried[..., 0].T), color=colour, linewidth=0.8, alpha=0.5)
            ax.scatter(shown(chosen[:, column]), words.shown(chosen[:, 0]), 16, color=colour, marker=marker)
            ax.axvline(shown(limit.bound), color=colour, linestyle="--", linewidth=1)
            ax.set(xlabel=words.quantity(limit), ylabel=words.labelled(f"mean {words.noun}"))
    style.legend(figure, {}, {variant_name(variant): looks[variant.name] for variant in variants})
    return figure
