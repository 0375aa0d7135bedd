"""The parts from which tasks build their `Behaviour`. Matplotlib is imported only when a figure is drawn."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rcai.deferred import Deferred
from rcai.tasks.builtin.spec import Columns, Subject

EPISODES_FOR_A_MEAN = 250
"""A curve of an agent's mean behaviour is taken over this many episodes."""
PATHS_PER_AGENT = 20
GOAL, DANGER = "#bfe6da", "#f3d9e4"
"""The colours of a goal and of a dangerous region."""
_render = Deferred("rcai.reporting.figures.tasks")

Draw = Callable[[Any], Any]
"""A function from the recorded rows to a figure."""


def positions(locate: Callable[[np.ndarray], np.ndarray], with_last: bool = True) -> Callable[[Subject], Columns]:
    """Return a function that records where an agent goes, as rows of the table "paths".

    `locate` turns observations into (x, y). With `with_last`, a path includes the point at which its last step ends.
    """

    def rows(subject: Subject) -> Columns:
        episodes = subject.episodes(PATHS_PER_AGENT)
        lengths = episodes.alive.sum(1) + with_last
        episode, step = np.nonzero(np.arange(episodes.obs.shape[1]) < lengths[:, None])
        x, y = locate(episodes.obs)[episode, step].astype(np.float64).T
        return {"episode": episode, "step": step, "x": x, "y": y}

    return rows


def paths(backdrop: Callable[[Any, Mapping[str, float]], None], with_mean: bool = False) -> Draw:
    """Return a function that draws agents' paths. `backdrop` draws the task on an `Axes`, given its parameters."""
    return lambda recorded: _render.paths(recorded, backdrop, with_mean)


def curves(x: str, y: str, xlabel: str, ylabel: str, limits: tuple[float, float]) -> Draw:
    """Return a function that draws the column `y` against the column `x`. `limits` bound what `y` can be."""
    return lambda recorded: _render.curves(recorded, x, y, xlabel, ylabel, limits)


def region(x: str, y: str, value: str, label: str) -> Draw:
    """Return a function that draws the column `value` as a map over the columns `x` and `y`."""
    return lambda recorded: _render.region(recorded, x, y, value, label)


def against_exact(learned: str, exact: str, label: str) -> Draw:
    """Return a function that draws the columns `learned` and `exact` against η."""
    return lambda recorded: _render.against_exact(recorded, learned, exact, label)


def disc(ax: Any, centre: tuple[float, ...], radius: float, colour: str) -> None:
    """Draw a filled circle on the axes `ax`."""
    angles = np.linspace(0, 2 * np.pi, 100)
    ax.fill(centre[0] + radius * np.cos(angles), centre[1] + radius * np.sin(angles), color=colour, linewidth=0)
