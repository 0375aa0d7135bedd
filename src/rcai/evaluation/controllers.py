"""A user's function (obs, key) → action, as a policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree, Scalar

from rcai.errors import InputError
from rcai.simulation.observations import flatten_observation
from rcai.simulation.player import Decision, View
from rcai.simulation.simulator import Simulator, choose
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source, load_source
from rcai.tasks import load_task
from rcai.tasks.fingerprinting import Control, check_fingerprint
from rcai.tasks.gym.policies import asked_for, refusal
from rcai.tasks.gym.probe import BRIEF
from rcai.usercode.origins import blame
from rcai.usercode.running import Code, run_source

Function = Callable[..., ArrayLike]


class Misstep(NamedTuple):
    """A controller's memory: the first thing that it returned which is no allowed action."""

    step: Scalar
    """−1 while there is none."""
    values: tuple[Scalar, ...]


@dataclass(frozen=True)
class Controller:
    """`function` also gets `time`, `spent` and `mask`, if it takes them as keyword-only or without a default."""

    name: str
    function: Function
    task: Task

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"A policy is a function (obs, key) → action, not a {type(self.function).__name__}.")

    @property
    def code(self) -> Code | None:
        """The code that defines the function, if a Gym task's workers should run it themselves."""
        return None

    def start(self) -> Misstep:
        return Misstep(jnp.int32(-1), (jnp.float32(0),) * math.prod(self.task.actions.shape))

    def act(self, params: object, memory: Misstep, view: View, noise: Array) -> Decision:
        actions = self.task.actions
        mask = None if view.mask is None else view.mask.reshape(getattr(actions, "counts", -1))
        shown = view._replace(mask=mask)
        asked = {name: getattr(shown, name) for name in asked_for(self.function)}
        action = jnp.asarray(self.function(view.obs, noise, **asked))
        if action.size != actions.idle().size:
            raise InputError(f"{self.task.name} takes actions of shape {actions.shape}, not {action.shape}.")

        values = action.astype(jnp.float32).ravel()
        wrong = jnp.isnan(values).any()
        if isinstance(actions, Discrete):
            fits = (actions.table.reshape(actions.size, -1) == values[None]).all(1)
            wrong = ~(fits if view.mask is None else fits & view.mask).any()
        is_to_blame = jnp.isfinite(flatten_observation(view.obs)).all()
        if view.mask is not None:
            is_to_blame &= view.mask.any()
        is_first = wrong & is_to_blame & (memory.step < 0)
        return Decision(action, choose(is_first, Misstep(view.time, tuple(values)), memory))

    def check(self, memory: Misstep) -> None:
        """Refuse episodes whose final memories these are, if it returned anything that is no action."""
        steps = np.ravel(memory.step)
        if (steps < 0).all():
            return
        first = np.argmax(steps >= 0)
        values = [np.ravel(part)[first] for part in memory.values]
        raise refusal(self.name, values, steps[first], self.task.name, self.task.actions)


class KeptController(Controller):
    """One that a variant keeps. An exception in it is told with its file and line."""

    @property
    def code(self) -> Code | None:
        return getattr(self.function, "kept_code", None)

    def act(self, params: object, memory: Misstep, view: View, noise: Array) -> Decision:
        with blame(self.name, "calling it with (obs, key)"):
            return super().act(params, memory, view, noise)


@cache
def controller_in(code: Code, task: Task) -> Controller:
    return KeptController(code.name, code.function(), task)


def kept_controller(name: str, source: Source, task: Task) -> Controller:
    """The function FILE.py:FUNCTION of `source`, which this runs."""
    return controller_in(run_source(name, source), task)


def controller_home(folder: Folder, variant: Variant) -> Path:
    return folder.home(variant.name) / "controller"


def controller_source(folder: Folder, variant: Variant) -> Source:
    return load_source(controller_home(folder, variant), variant.settings["controller_hash"])


@cache
def as_control(controller: Controller) -> Control:
    """The controller, as its fingerprint is taken. A mask allows everything there."""
    if controller.task.is_gym:
        return partial(_first_actions, controller)
    mask = np.ones(controller.task.actions.size, bool) if controller.task.info.has_mask else None

    def control(obs: PyTree, key: Array, time: Scalar, spent: Scalar) -> Array:
        view = View(obs, time, spent, None if mask is None else jnp.asarray(mask))
        return controller.act(None, controller.start(), view, key).action

    return control


def _first_actions(controller: Controller) -> list[np.ndarray]:
    """Those of a few brief episodes of a Gym task. The function runs in this process, where its files are watched."""
    from rcai.evaluation.gym_episodes import HostEvaluation, Job  # which import this module
    from rcai.evaluation.rollouts import EpisodeSet, Rollout

    task = controller.task
    rollout = Rollout(Simulator(task, confined=True), Controller(controller.name, controller.function, task), True)
    return [each.actions for each in HostEvaluation(rollout, {}).steps(Job(None, None, EpisodeSet(0)), range(4), BRIEF)]


def control_of(name: str, source: Source, task: Task) -> Control:
    return as_control(kept_controller(name, source, task))


def stored_controller(folder: Folder, variant: Variant, task: Task) -> Controller:
    name = variant.settings["controller"]
    source = controller_source(folder, variant)
    if source.fingerprint:
        own = load_task(variant.settings, folder.source(variant)).with_parameters(variant.settings["env_params"])
        check_fingerprint(name, source.fingerprint, own, control_of(name, source, own))
    return kept_controller(name, source, task)
