"""Hold the latest of a task's scenarios back from training, so that every choice is made on scenarios it never met.

A learner can learn a year's days by heart, and a choice on fresh episodes of the same days would reward that. Real data
also drifts, which scenarios held back at random could not show.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from rcai import devices
from rcai.evaluation.rollouts import drawn_scenarios
from rcai.learning.objectives.objective import Scenarios
from rcai.simulation.player import AtRandom, Player
from rcai.simulation.simulator import NO_SCENARIO, prepare
from rcai.simulation.task import Task
from rcai.split import Split, in_order, is_held_back

FEWEST = 10
"""A task with fewer scenarios holds none back. They are then more likely kinds of episode than a sample of them."""
_GYM_DRAWS = 400
_STARTS = 2**14
"""A JAX task's episodes start from one of so many keys. Each still has its own chance at every step."""
_BLOCK = 256


class HeldBack(NamedTuple):
    """How a task's scenarios are split, if they are, and about how many there are."""

    split: Split | None = None
    scenarios: Scenarios = Scenarios()


@cache
def hold_back(task: Task, parameters: tuple[tuple[str, float], ...], share: float) -> HeldBack:
    """Split the scenarios of a task at these parameters, so that about this share of them is held back."""
    if not task.info.names_scenario:
        return HeldBack()
    if task.is_gym:
        drawn, listed = drawn_scenarios(task, dict(parameters), _GYM_DRAWS)
    else:
        drawn, listed = _scan(task, dict(parameters), _STARTS), None
    names = sorted(set(drawn) - {NO_SCENARIO}, key=in_order)
    count = listed or _effective_count(drawn)
    unsplit = HeldBack(scenarios=Scenarios(count, count))
    if len(names) < FEWEST or not share:
        return unsplit

    first = names[min(max(round((1 - share) * len(names)), 1), len(names) - 1)]
    is_held = np.array([is_held_back(name, first) for name in drawn])
    split = Split(first)
    if not task.is_gym:
        starts = np.asarray(jax.random.key_data(jax.vmap(_reset_key)(jax.numpy.arange(_STARTS))))
        split = Split(first, (starts[~is_held].tobytes(), starts[is_held].tobytes()))
        held = split.side(held=True)
        if not all(map(held.admits, _scan(task, dict(parameters), _BLOCK, held))):
            return unsplit  # the task draws its scenario in a step, where nothing can choose it
    return HeldBack(split, Scenarios(count, count * float(is_held.mean())))


def _effective_count(drawn: list[int | str]) -> float:
    """Return the number of equally likely scenarios that would repeat as often as these draws do."""
    _, counts = np.unique(list(map(repr, drawn)), return_counts=True)
    repeats = int((counts * (counts - 1)).sum())
    return len(drawn) * (len(drawn) - 1) / repeats if repeats else math.inf


def _scan(task: Task, parameters: dict[str, float], count: int, split: Split | None = None) -> list[int | str]:
    """Return the scenario of each of a JAX task's episodes whose keys come from the numbers up to `count`."""
    simulator, task_params = prepare(task, parameters)
    simulator = replace(simulator, training=True, split=split)
    player = Player(simulator, AtRandom(simulator.task.actions))

    def scenarios() -> Array:
        def of(number: Array) -> Array:
            return player.scenario(None, task_params, jax.random.key(number))

        return jax.lax.map(of, np.arange(count), batch_size=_BLOCK)

    program = jax.jit(scenarios, compiler_options=devices.compiler_options(devices.lanes()[0]))
    return list(devices.interruptibly(lambda: np.asarray(program())).tolist())


def _reset_key(number: Array) -> Array:
    return Player.keys(jax.random.key(number))[0]
