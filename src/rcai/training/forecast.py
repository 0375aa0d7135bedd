"""Say how long training will take, before it starts. The forecast is meant to be right within a factor of 2."""

import itertools
import math
import timeit
from dataclasses import dataclass
from functools import cache

import jax
import numpy as np

from rcai import devices
from rcai.learning.learners.best import BestTrainer
from rcai.learning.trainer import Trainer, Work
from rcai.training.calibration import timing
from rcai.training.program import Inputs

_COMPILING = 7.0
"""The seconds in which one learner compiles, apart from its task."""
_ITERATION = 5e-5
"""The seconds of an iteration on a CPU, apart from its networks and its task."""
_GYM_STEP = 4e-5
"""The seconds in which a worker chooses an action and records the step."""
_ACCELERATOR_ITERATION = 5e-4
_ACCELERATOR_FLOPS = 2e13


@dataclass(frozen=True)
class Forecast:
    """Seconds on the clock."""

    compiling: float = 0.0
    running: float = 0.0

    def __add__(self, other: "Forecast") -> "Forecast":
        return Forecast(self.compiling + other.compiling, self.running + other.running)

    @property
    def in_all(self) -> float:
        return self.compiling + self.running


def lanes_for(trainer: Trainer) -> list[jax.Device]:
    return devices.core_lanes() if trainer.simulator.task.is_gym else devices.lanes()


def forecast(trainer: Trainer, inputs: Inputs, agents: float, evaluated: int = 0) -> Forecast:
    """Forecast the training of so many agents, and the playing of so many `evaluated` episodes by each."""
    task, lanes = trainer.simulator.task, lanes_for(trainer)
    work = trainer.given(*inputs).work() + Work.playing(evaluated * trainer.horizon)
    sizes = trainer.learner.input_size, *trainer.settings.hidden, trainer.distribution.outputs
    flops = work.passes * sum(2 * rows * columns for rows, columns in itertools.pairwise(sizes))

    task_compiling, step = (
        (0.0, (task.info.step_seconds or 0.0) + _GYM_STEP) if task.is_gym else timing(trainer, inputs)
    )
    learners = 3 if isinstance(trainer, BestTrainer) else 1
    compiling = learners * (_COMPILING + 2 * task_compiling)
    turns = math.ceil(agents / len(lanes))
    if devices.is_cpu(lanes):
        return Forecast(compiling, turns * (work.steps * step + flops / _core_flops() + work.iterations * _ITERATION))
    waiting = work.iterations * _ACCELERATOR_ITERATION + work.steps * step  # the agents of a wave wait together
    return Forecast(compiling, waiting + turns * flops / _ACCELERATOR_FLOPS)


@cache
def _core_flops() -> float:
    """Time a product of a usual layer's size. It is too small for NumPy to spread over the cores."""
    x = np.ones((64, 64), np.float32)
    return 2 * 64**3 * 20 / min(timeit.repeat(lambda: x @ x, number=20, repeat=20))
