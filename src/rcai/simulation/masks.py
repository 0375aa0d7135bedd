"""Which discrete actions a task allows, where it says so."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from rcai.deferred import jax, jnp
from rcai.errors import InputError
from rcai.simulation.check import first_step
from rcai.simulation.parameters import members
from rcai.simulation.protocol import Step
from rcai.simulation.spaces import Discrete
from rcai.simulation.task import Task

IN_INFO = "info.action_mask"
METHOD = "action_masks()"
SOURCES = ("obs.action_mask", METHOD, IN_INFO, "obs.action_masks", "obs.mask", "action_mask()", "get_action_mask()")
"""Where a JAX task may give its mask. The first that has a mask which fits the actions is obeyed."""


@cache
def mask_source(task: Task) -> str | None:
    """The first of `SOURCES` where the task gives a mask that fits its actions."""
    if not (task.masked and isinstance(task.actions, Discrete)):
        return None
    if task.on_host:  # its workers read the mask, wherever it lies
        return METHOD if task.findings.masked else None  # type: ignore[attr-defined]
    step = first_step(task)
    for source in SOURCES:
        flags = None
        with suppress(Exception), task.arithmetic():  # `check_mask_is_obeyed` refuses a mask that cannot be read
            flags = jax.eval_shape(partial(_flags, task, source), step, task.physics)
        if flags is not None and jax.eval_shape(task.actions.allowed, flags) is not None:
            return source
    return None


def check_mask_is_obeyed(task: Task) -> None:
    """Refuse a JAX task that has an action mask which rcai cannot read, since agents would take forbidden actions."""
    if task.reading.masks and task.masked and not task.on_host and mask_source(task) is None:
        raise InputError(
            f"{task.name} has an action mask, {task.reading.masks[0]}, that rcai cannot obey, so agents would take "
            'forbidden actions. Give it as obs["action_mask"] or by a method action_masks(state, params), with a flag '
            "for each discrete action that is true if it is allowed. If it is no action mask, give it another name."
        )


def mask_after(task: Task, step: Step, traced: Mapping[str, Any]) -> jax.Array | None:
    """[actions] of booleans. A reset comes as a step without `info`, and so allows all if the mask lies there."""
    if (source := mask_source(task)) is None:
        return None
    actions: Any = task.actions
    flags = _flags(task, source, step, traced)
    return jnp.ones(actions.size, bool) if flags is None else actions.allowed(flags)


def _flags(task: Task, source: str, step: Step, traced: Mapping[str, Any]) -> jax.Array | None:
    """What `source` holds, as booleans. A mask in several parts becomes one row."""
    env: Any = task.env
    if source.startswith("obs."):
        given = members(step.obs).get(source.removeprefix("obs."))
    elif source.endswith("()"):
        with task.arithmetic():
            given = env.allowed(step.obs, step.state, task.params(traced), source.removesuffix("()"))
    else:
        given = [array for name, array in sorted(step.arrays.items()) if f"{name}.".startswith(f"{source}.")]
    if not (parts := jax.tree.leaves(given)):
        return None
    flags = parts[0] if len(parts) == 1 else jnp.concatenate([jnp.ravel(part) for part in parts])
    return jnp.asarray(flags) > 0.5
