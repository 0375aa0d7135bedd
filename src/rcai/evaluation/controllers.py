"""A user's function (obs, key) → action, as something that a rollout can run."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from rcai.envs.fingerprinting import Control, check_fingerprint
from rcai.envs.task import Task
from rcai.errors import InputError
from rcai.policies.actor import View
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source, load_source, proof_of
from rcai.tasks import load_task
from rcai.usercode.origins import blame
from rcai.usercode.running import Code, run_source

ViewAct = Callable[[Any, View, Any], Any]


def as_act(policy: Callable[..., Any], task: Task) -> ViewAct:
    """`policy` also gets `time` and `spent`, if it takes them as keyword-only arguments or without a default."""
    try:
        later = list(signature(policy).parameters.values())[2:]
    except (TypeError, ValueError):
        if not callable(policy):
            raise InputError(f"A policy is a function (obs, key) → action, not a {type(policy).__name__}.") from None
        later = []
    asks = [p.name for p in later if p.kind is Parameter.KEYWORD_ONLY or p.default is Parameter.empty]
    wanted = [name for name in ("time", "spent") if name in asks]

    def act(_: Any, view: View, key: jax.Array | None) -> Any:
        action = jnp.asarray(policy(view.obs, key, **{name: getattr(view, name) for name in wanted}))
        if action.size != task.actions.idle().size:
            raise InputError(f"{task.name} takes actions of shape {task.actions.shape}, not {action.shape}.")
        return action

    return act


def controller_act(name: str, source: Source, task: Task) -> ViewAct:
    """The function FILE.py:FUNCTION of `source`, which this runs."""
    return act_of(run_source(name, source), task)


@cache
def act_of(code: Code, task: Task) -> ViewAct:
    name = code.name
    act = as_act(code.function(), task)

    def blamed(arrays: Any, view: View, key: jax.Array | None) -> Any:
        with blame(name, "calling it with (obs, key)"):
            return act(arrays, view, key)

    return blamed


def controller_home(folder: Folder, variant: Variant) -> Path:
    return folder.home(variant.name) / "controller"


def controller_source(folder: Folder, variant: Variant) -> Source:
    return load_source(controller_home(folder, variant), variant.settings["controller_hash"])


@cache
def as_control(act: ViewAct) -> Control:
    return lambda obs, key, time, spent: act({}, View(obs, time, spent), key)


def control_of(name: str, source: Source, task: Task) -> Control:
    """The controller, as its fingerprint is taken."""
    return as_control(controller_act(name, source, task))


def stored_controller(folder: Folder, variant: Variant, task: Task) -> ViewAct:
    name = variant.settings["controller"]
    source = controller_source(folder, variant)
    if (proof := proof_of(source)) and proof.fingerprint:
        own = load_task(variant.settings, folder.source(variant)).with_parameters(variant.settings["env_params"])
        check_fingerprint(name, proof.fingerprint, own, control_of(name, source, own))
    return controller_act(name, source, task)
