"""For a host task alone: keep its episodes in a checkpoint, bring them back, and foresee a run's time."""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from rcai import devices
from rcai.envs.acting import Play
from rcai.envs.simulator import Simulator
from rcai.errors import RunError

JOURNAL = "host_journal"
"""In a checkpoint: the seed and the actions of each episode under way. It needs no pickle of the task."""


class Hosted:
    """A wave is any tree, with its agents on a first axis. Each `Play` in it is an episode under way."""

    def __init__(self, simulator: Simulator) -> None:
        task: Any = simulator.task
        self._task = task
        self._episodes = task.episodes({name: 0.0 for name, _, _ in simulator.randomize})

    def journal(self, wave: PyTree) -> dict[str, np.ndarray]:
        return {} if (heads := _heads(wave)) is None else {JOURNAL: self._episodes.journal(heads)}

    def resumed(self, wave: PyTree, journal: np.ndarray, start: Callable[[], PyTree]) -> PyTree:
        """`wave`, with its episodes brought back. If the task does not repeat them, it gets those of a new `start`."""
        try:
            repeated = self._task.findings.repeats and self._episodes.replay(_heads(wave), np.asarray(journal))
        except RunError:  # an action may not suit the state to which the task has strayed
            repeated = False
        if repeated:
            return wave
        self._task.env.replay_failed = True
        return jax.tree.map(lambda old, new: new if _is_play(old) else old, wave, start(), is_leaf=_is_play)

    def release(self, waves: PyTree) -> None:
        if (heads := _heads(waves)) is not None:
            self._episodes.forget(heads)


def _is_play(node: object) -> bool:
    return isinstance(node, Play)


def _heads(wave: PyTree) -> np.ndarray | None:
    """[agents, episodes, head]"""
    heads = [np.asarray(node.episode.state.head) for node in filter(_is_play, jax.tree.leaves(wave, _is_play))]
    return np.concatenate([each.reshape(len(each), -1, each.shape[-1]) for each in heads], 1) if heads else None


def forecast(simulator: Simulator, steps: int) -> str:
    """For the title of a run of so many steps in all."""
    task: Any = simulator.task
    seconds = task.findings.step_seconds
    total = timedelta(seconds=math.ceil(steps * seconds / devices.cores()))
    return f", where the task's steps alone take about {total} ({1000 * seconds:.2g} ms each)"
