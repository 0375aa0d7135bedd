"""The parts from which tasks build their `Behaviour`. Matplotlib is imported only when a figure is drawn."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rcai.deferred import Deferred
from rcai.tasks.builtin.spec import Columns, Subject

EPISODES_FOR_A_MEAN = 250
"""A curve of an agent's mean behaviour is taken over this many episodes."""
PATHS_PER_AGENT = 20
GOAL, DANGER = "#bfe6da", "#f3d9e4"
"""The colours of a goal and of a dangerous region."""
figures = Deferred("rcai.reporting.figures.tasks")
"""Its functions draw the recorded rows: as `paths`, `curves`, a `region`, or `against_exact` values."""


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


def disc(ax: Any, centre: tuple[float, ...], radius: float, colour: str) -> None:
    """Draw a filled circle on the axes `ax`."""
    angles = np.linspace(0, 2 * np.pi, 100)
    ax.fill(centre[0] + radius * np.cos(angles), centre[1] + radius * np.sin(angles), color=colour, linewidth=0)
