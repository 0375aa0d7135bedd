"""Which discrete actions a task allows, where it says so."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from rcai.deferred import jax, jnp
from rcai.envs.check import first_step
from rcai.envs.parameters import members
from rcai.envs.protocol import Step
from rcai.envs.spaces import Discrete
from rcai.envs.task import Task

KEY = "action_mask"
IN_OBS = f"obs.{KEY}"
METHOD = "action_masks()"
IN_INFO = f"info.{KEY}"


@cache
def mask_source(task: Task) -> str | None:
    """The first place where the task gives a mask that fits its actions."""
    if not (task.masked and isinstance(task.actions, Discrete)):
        return None
    if task.on_host:  # its workers read the mask, wherever it lies
        return METHOD if task.findings.masked else None  # type: ignore[attr-defined]
    step = first_step(task)
    for source in (IN_OBS, METHOD, IN_INFO):
        with suppress(Exception), task.arithmetic():  # `notes` tells of a mask that cannot be read
            if jax.eval_shape(partial(_read, task, source), step, task.physics) is not None:
                return source
    return None


def mask_after(task: Task, step: Step, traced: Mapping[str, Any]) -> jax.Array | None:
    """[actions] of booleans. A reset comes as a step without `info`, and so allows all if the mask lies there."""
    if (source := mask_source(task)) is None:
        return None
    mask = _read(task, source, step, traced)
    return jnp.ones(task.actions.size, bool) if mask is None else mask


def _read(task: Task, source: str, step: Step, traced: Mapping[str, Any]) -> jax.Array | None:
    env: Any = task.env
    if source == IN_OBS:
        given = members(step.obs).get(KEY)
    elif source == METHOD:
        with task.arithmetic():
            given = env.allowed(step.obs, step.state, task.params(traced))
    else:
        given = [array for name, array in sorted(step.arrays.items()) if f"{name}.".startswith(f"{IN_INFO}.")]
    if not (parts := jax.tree.leaves(given)):
        return None
    actions: Any = task.actions
    flags = parts[0] if len(parts) == 1 else jnp.concatenate([jnp.ravel(part) for part in parts])
    return actions.allowed(jnp.asarray(flags) > 0.5)
