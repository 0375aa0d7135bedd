"""Run an agent of a Gym task, forecast how long its steps will take, and measure a random policy on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, cast

import jax
import numpy as np
from jaxtyping import PyTree

from rcai import devices
from rcai.learning.gym_player import compiled
from rcai.learning.trainer import Learned, Trainer
from rcai.policies.networks import Weights
from rcai.tasks.gym.task import GymTask
from rcai.training.program import Carry, Inputs, Numbers, finish_agent, keys_of, start_agent


@dataclass(frozen=True)
class GymProgram:
    """A `WaveProgram` for one agent of a Gym task. It works on a copy of the wave, so the wave stays whole."""

    trainer: Trainer
    device: jax.Device
    consumes: ClassVar[bool] = False

    @property
    def block(self) -> int:
        return self.trainer.block

    def start(self, per_agent: Numbers, shared: Numbers) -> Carry:
        with jax.default_device(self.device):
            return _as_wave(compiled(self.trainer, start_agent, _of_agent(per_agent), shared))

    def run(self, wave: Carry, per_agent: Numbers, shared: Numbers, start: int, stop: int) -> Carry:
        per_agent = _of_agent(per_agent)
        state, tally, finite = _of_agent(wave)
        with self._uncompiled():
            _, key = compiled(self.trainer, _both_keys, per_agent["seed"])
            span: Any = start, stop
            state, tally = self.trainer.given(per_agent, shared).advance(key, state, tally, *span)
        numbers = jax.tree.leaves((state.learned, tally["cost"]))
        return _as_wave(Carry(state, tally, finite & all(np.isfinite(each).all() for each in numbers)))

    def finish(self, learned: Learned, per_agent: Numbers, shared: Numbers) -> Weights:
        arguments = jax.device_put(_of_agent(learned), self.device), _of_agent(per_agent), shared
        with self._uncompiled():
            return _as_wave(finish_agent(self.trainer, *arguments))

    @contextmanager
    def _uncompiled(self) -> Iterator[None]:
        """Within this JAX's loops and branches are Python's, so episodes can be played inside them."""
        task = cast(GymTask, self.trainer.simulator.task)
        with task.env.pool.lent(), jax.default_device(self.device), jax.disable_jit():
            yield


def _both_keys(trainer: Trainer, seed: Any) -> tuple[Any, ...]:
    return tuple(keys_of(trainer, seed))


def _of_agent(wave: PyTree) -> PyTree:
    return jax.tree.map(lambda each: np.array(np.asarray(each)[0]), wave)


def _as_wave(agent: PyTree) -> PyTree:
    return jax.tree.map(lambda each: np.asarray(each)[None], agent)


def forecast(trainer: Trainer, inputs: Inputs, agents: int) -> str:
    """Return the end of a run's title. It counts the episodes on which a trainer chooses its policy too."""
    trainer = trainer.given(*inputs)
    steps = int(inputs.shared["iterations"]) * trainer.stride + trainer.trial_episodes * trainer.horizon
    seconds = trainer.simulator.task.info.step_seconds or 0.0
    total = timedelta(seconds=math.ceil(steps * seconds * math.ceil(agents / len(devices.core_lanes()))))
    return f", where the task's steps alone take about {total} ({1000 * seconds:.2g} ms each)"


def at_random(trainer: Trainer, inputs: Inputs, episodes: int) -> tuple[np.ndarray, float]:
    """Return the costs of episodes with random actions, and the scale of a step's cost.

    It plays an eighth of the `episodes` that a JAX task would, and no more steps than an agent will take.
    """
    task = cast(GymTask, trainer.simulator.task)
    conditions = task.conditions(trainer.simulator, inputs.per_agent["task_params"])
    seen = task.sample(conditions, 2, 8 * math.ceil(episodes / 64), int(inputs.shared["steps"]))
    for signal in trainer.objective.signals:
        task.check_reports(signal, conditions)

    steps = np.concatenate(seen.costs)
    about_zero = any(each.steps < task.horizon for each in seen.endings) or steps.min() == steps.max()
    with np.errstate(invalid="ignore"):
        unit = np.sqrt(steps.var() + about_zero * steps.mean() ** 2) or 1.0
    return np.array([each.cost for each in seen.endings]), float(unit)
