"""What tasks build their `Behaviour` from. Matplotlib is imported only when a figure is drawn."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rcai.deferred import Deferred
from rcai.tasks.spec import Columns, Subject

EPISODES_FOR_A_MEAN = 250
PATHS_PER_AGENT = 20
GOAL, DANGER = "#bfe6da", "#f3d9e4"
_render = Deferred("rcai.render.tasks")

Draw = Callable[[Any], Any]


def positions(locate: Callable[[np.ndarray], np.ndarray], with_last: bool = True) -> Callable[[Subject], Columns]:
    """The rows of `paths`. `locate` takes observations to (x, y); `with_last` keeps where the last step ends."""

    def rows(subject: Subject) -> Columns:
        episodes = subject.episodes(PATHS_PER_AGENT)
        lengths = episodes.alive.sum(1) + with_last
        episode, step = np.nonzero(np.arange(episodes.obs.shape[1]) < lengths[:, None])
        x, y = locate(episodes.obs)[episode, step].astype(np.float64).T
        return {"episode": episode, "step": step, "x": x, "y": y}

    return rows


def paths(backdrop: Callable[[Any, Mapping[str, float]], None], with_mean: bool = False) -> Draw:
    """`backdrop` draws the task on an `Axes`, given its parameters."""
    return lambda recorded: _render.paths(recorded, backdrop, with_mean)


def curves(x: str, y: str, xlabel: str, ylabel: str, limits: tuple[float, float]) -> Draw:
    """`limits` bound what `y` can be."""
    return lambda recorded: _render.curves(recorded, x, y, xlabel, ylabel, limits)


def region(x: str, y: str, value: str, label: str) -> Draw:
    return lambda recorded: _render.region(recorded, x, y, value, label)


def against_exact(learned: str, exact: str, label: str) -> Draw:
    return lambda recorded: _render.against_exact(recorded, learned, exact, label)


def disc(ax: Any, centre: tuple[float, ...], radius: float, colour: str) -> None:
    angles = np.linspace(0, 2 * np.pi, 100)
    ax.fill(centre[0] + radius * np.cos(angles), centre[1] + radius * np.sin(angles), color=colour, linewidth=0)
