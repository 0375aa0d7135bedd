"""What a tighter limit costs: the mean cost against each limit's figure, along the prices that agents learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rcai.reporting.figures import cells as shared
from rcai.reporting.figures import style
from rcai.stats.formatting import Words
from rcai.stats.variants import limits_of
from rcai.store.folder import Variant


class Ladders(NamedTuple):
    """A variant's agents. The last axis holds the mean cost, and then each limit's figure."""

    variant: Variant
    rungs: np.ndarray
    """[seeds, rungs, 1 + limits]"""
    chosen: np.ndarray
    """[seeds, 1 + limits]"""


def price_of_limits(found: Sequence[Ladders], words: Words) -> Figure:
    """A panel for each quantity that a limit is on."""
    variants = [each.variant for each in found]
    quantities = list(dict.fromkeys(limit.quantity for variant in variants for limit in limits_of(variant)))
    caption = (
        "What a tighter limit costs. A line is one seed's policy at a range of prices, and a mark the price that was "
        "kept. Lines can rest on fewer episodes. Dashed: the limit, which is on costs. Actions are deterministic, and "
        "several limits tighten together."
    )
    figure, axes = style.wrapped(len(quantities), caption, sharey=True)
    looks = shared.looks(variants)
    for variant, rungs, chosen in found:
        look = looks[variant.name]
        for column, limit in enumerate(limits_of(variant), 1):
            ax = axes[quantities.index(limit.quantity)]
            ax.plot(rungs[..., column].T, words.shown(rungs[..., 0].T), color=look["color"], linewidth=0.8, alpha=0.5)
            ax.scatter(chosen[:, column], words.shown(chosen[:, 0]), 16, color=look["color"], marker=look["marker"])
            ax.axvline(limit.bound, color=look["color"], linestyle="--", linewidth=1)
            ax.set(xlabel=limit.quantity, ylabel=words.labelled(f"mean {words.noun}"))
    style.legend(figure, {}, also=shared.handles(looks, variants))
    return figure
