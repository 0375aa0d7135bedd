"""A GIF of several agents in the same episode of a built-in task."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from rcai.render import style
from rcai.render.tasks import draw_cliff

MAX_FRAMES = 300
Pose = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""The x and y of an agent's line at a step."""


class Clip(NamedTuple):
    variant: str
    eta: float
    states: np.ndarray
    """[steps, ...]: the pendulum's observations, the walker's positions, or x."""
    parameters: Mapping[str, float]


def _pendulum(ax: Axes, clip: Clip) -> Pose:
    length = clip.parameters["length"]
    reach = 1.15 * max(1.5, length)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    ax.plot(0, 0, "k+")
    ax.set_axis_off()
    return lambda t: (np.array([0, -length * clip.states[t, 1]]), np.array([0, length * clip.states[t, 0]]))


def _cliff(ax: Axes, clip: Clip) -> Pose:
    draw_cliff(ax)
    return lambda t: (clip.states[: t + 1, 0], clip.states[: t + 1, 1])


def _lqg(ax: Axes, clip: Clip) -> Pose:
    limit = clip.parameters["limit"]
    ax.axhline(0, color="0.8", linewidth=0.8)
    ax.set(xlim=(0, len(clip.states) - 1), ylim=(-limit / 2, limit / 2), xlabel="step", ylabel="x")
    return lambda t: (np.arange(t + 1), clip.states[: t + 1, 0])


SCENES: dict[str, tuple[Callable[[Axes, Clip], Pose], int]] = {
    "pendulum": (_pendulum, 50),
    "cliff": (_cliff, 200),
    "lqg": (_lqg, 200),
}
"""How to draw each task, and the milliseconds that a step lasts."""


def gif(env: str, clips: Sequence[Clip], caption: str) -> bytes:
    scene, duration = SCENES[env]
    colours, steps = style.palette(clip.eta for clip in clips), max(len(clip.states) for clip in clips)
    with matplotlib.rc_context(style.RC):
        figure, axes = style.wrapped(len(clips), caption)
        moving = []
        for ax, clip in zip(axes, clips, strict=True):
            style.title(ax, clip.variant, f"η = {style.signed(clip.eta)}")
            line = Line2D([], [], color=colours[clip.eta], lw=2.5, marker="o", markevery=[-1], animated=True)
            moving.append((ax.add_line(line), scene(ax, clip), len(clip.states) - 1))
        every = -(-steps // MAX_FRAMES)
        first, *rest = _frames(figure, moving, range(0, steps, every))
    first.save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=duration * every, loop=0)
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
