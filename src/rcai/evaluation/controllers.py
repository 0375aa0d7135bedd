"""The controllers that `add` stores: their copies of code, and the check that a copy still behaves as it did."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, Scalar

from rcai.evaluation.evaluator import Controller, EpisodeSet, Job, Rollout
from rcai.evaluation.gym_episodes import GymEvaluator
from rcai.evaluation.stepwise import StepwiseEvaluator
from rcai.simulation.player import View
from rcai.simulation.simulator import Simulator, prepare
from rcai.simulation.task import Task
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source, load_source
from rcai.tasks import load_task
from rcai.tasks.fingerprinting import Control, check_fingerprint
from rcai.tasks.gym.trials import BRIEF
from rcai.usercode.running import Code, run_source


@cache
def controller_in(code: Code, task: Task) -> Controller:
    """The controller that `code` defines."""
    return Controller(code.name, code.function(), task, code)


def kept_controller(name: str, source: Source, task: Task) -> Controller:
    """The controller FILE.py:NAME of `source`, which this runs."""
    return controller_in(run_source(name, source), task)


def controller_home(folder: Folder, variant: Variant) -> Path:
    """The folder that holds the copy of a controller's code."""
    return folder.home(variant.name) / "controller"


def controller_source(folder: Folder, variant: Variant) -> Source:
    """The copy of a controller's code. Reading it runs nothing."""
    return load_source(controller_home(folder, variant), variant.settings["controller_hash"])


@cache
def as_control(controller: Controller) -> Control:
    """The controller, as its fingerprint is taken. A mask allows everything there."""
    if controller.task.is_gym:
        return partial(_first_actions, controller)
    if controller.has_memory:  # it cannot be traced, so what it does stands in for it
        actions = np.concatenate(_first_actions(controller))
        return lambda *_: jnp.asarray(actions)
    mask = np.ones(controller.task.actions.size, bool) if controller.task.info.has_mask else None

    def control(obs: PyTree, key: Array, time: Scalar, spent: Scalar) -> Array:
        view = View(obs, time, spent, None if mask is None else jnp.asarray(mask))
        return controller.act(None, controller.start(), view, key).action

    return control


def _first_actions(controller: Controller) -> list[np.ndarray]:
    """The actions of a few brief episodes. The function runs here, where its files are watched."""
    task = controller.task
    if task.is_gym:
        evaluator: Any = GymEvaluator(Rollout(Simulator(task, confined=True), replace(controller, code=None), True), {})
    else:
        simulator, task_params = prepare(task, {})
        evaluator = StepwiseEvaluator(Rollout(replace(simulator, confined=True), controller, True), task_params)
    return [each.actions for each in evaluator.steps(Job(None, EpisodeSet(0)), range(4), 4, BRIEF)]


def control_of(name: str, source: Source, task: Task) -> Control:
    """The controller FILE.py:NAME of `source`, as its fingerprint is taken."""
    return as_control(kept_controller(name, source, task))


def stored_controller(folder: Folder, variant: Variant, task: Task) -> Controller:
    """A variant's controller on `task`. It is refused if its copy no longer behaves as it did."""
    name = variant.settings["controller"]
    source = controller_source(folder, variant)
    if source.fingerprint:
        trained_on = load_task(variant.settings, folder.source(variant)).with_parameters(variant.config.env_params)
        check_fingerprint(name, source.fingerprint, trained_on, control_of(name, source, trained_on))
    return kept_controller(name, source, task)
