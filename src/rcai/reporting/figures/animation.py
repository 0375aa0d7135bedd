"""A GIF of several agents in the same episode of a built-in task."""

import io
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from rcai.reporting.figures import style

MAX_FRAMES = 300
Pose = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""The x and y of an agent's line at a step."""


class Clip(NamedTuple):
    """One agent's episode."""

    variant: str
    eta: float
    obs: np.ndarray
    """[steps, ...]"""
    parameters: Mapping[str, float]


def gif(
    stage: Callable[[Axes, np.ndarray, Mapping[str, float]], Pose], milliseconds: int, clips: Sequence[Clip], label: str
) -> bytes:
    """Animate the clips of the episode `label`. `stage` draws a clip's backdrop, and a step lasts `milliseconds`."""
    colours, steps = style.palette(clip.eta for clip in clips), max(len(clip.obs) for clip in clips)
    with matplotlib.rc_context(style.RC):
        figure, axes = style.wrapped(len(clips), "")
        figure.supxlabel(textwrap.fill(label, int(15 * figure.get_figwidth())), color="0.35")
        moving = []
        for ax, clip in zip(axes, clips, strict=True):
            style.title(ax, clip.variant, style.eta_label(clip.eta))
            line = Line2D([], [], color=colours[clip.eta], lw=2.5, marker="o", markevery=[-1], animated=True)
            moving.append((ax.add_line(line), stage(ax, clip.obs, clip.parameters), len(clip.obs) - 1))
        every = -(-steps // MAX_FRAMES)
        first, *rest = _frames(figure, moving, range(0, steps, every))
    first.save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=milliseconds * every, loop=0)
    return buffer.getvalue()


def _frames(figure: Figure, moving: Sequence[tuple[Line2D, Pose, int]], steps: range) -> list[Image.Image]:
    figure.set_dpi(80)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background, frames = canvas.copy_from_bbox(figure.bbox), []
    for t in steps:
        canvas.restore_region(background)
        for line, pose, last in moving:
            line.set_data(*pose(min(t, last)))
            figure.draw_artist(line)
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())[..., :3]).quantize(64, Image.Quantize.FASTOCTREE))
    return frames
