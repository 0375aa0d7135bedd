"""Read what a gymnax task's step returns. This is where reward becomes cost.

A user's task is also inspected once, for what rcai would otherwise drop or mistake in silence.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai.errors import InputError
from rcai.simulation.parameters import members
from rcai.simulation.protocol import COST_NAMES, COST_SIGNAL, Reading, Step
from rcai.simulation.simulator import prepare
from rcai.simulation.spaces import Actions, Discrete
from rcai.simulation.survey import survey, survey_without_limit
from rcai.simulation.task import Task

NOT_RESTARTED = "not_restarted"
"""A key of `info`. Without it, a step may have begun a new episode by itself."""

_BOOKKEEPING = ("terminated", "truncated", "final_observation", NOT_RESTARTED)
"""The keys of `info` that say how the episode ended, and so are no signals."""
_ACTION_MASK = re.compile(r"action_?mask")
_ACTION_LIST = re.compile(r"(legal|valid|avail|available|allowed)_actions")
_MASK_METHODS = ("action_masks", "action_mask", "get_action_mask", "get_avail_actions", "valid_action_mask")

jax.tree_util.register_static(Reading)  # so that tracing a step gives its reading


def read_step(obs: Any, state: Any, *rest: Any) -> Step:
    """Make a `Step` of what a task returned."""
    values = _by_meaning(rest)
    flags = [name for name in values if name in ("done", "terminated", "truncated")]
    for name in ("reward", *flags):
        _check_is_one_number(name, values[name])
    info = members(values.get("info"))
    if "done" in values:
        only_the_limit = jnp.logical_and(info.get("truncated", False), jnp.logical_not(info.get("terminated", True)))
        terminated = jnp.where(only_the_limit, False, values["done"])
        truncated = only_the_limit & jnp.asarray(values["done"], bool)
    else:
        terminated = values["terminated"]
        truncated = values["truncated"]
    if "final_observation" in info and NOT_RESTARTED not in info:
        done = jnp.logical_or(terminated, truncated)
        obs = jax.tree.map(lambda last, new: jnp.where(done, last, new), info["final_observation"], obs)

    arrays = arrays_in({key: value for key, value in info.items() if key not in _BOOKKEEPING}, "info")
    if "cost" in values:
        arrays[COST_SIGNAL] = values["cost"]
    signals = {name: array for name, array in arrays.items() if np.size(array) == 1}
    others = {name: array for name, array in arrays.items() if name not in signals}
    reading = Reading(
        order=tuple(values),
        numeric_flags=tuple(name for name in flags if kind_of(values[name]) != "b"),
        info_is_a_number=bool(kind_of(values.get("info"))),
        costs=tuple(filter(COST_NAMES.search, [*signals, *others])),
    )
    cost = -jnp.asarray(values["reward"], jnp.float32)
    return Step(obs, state, cost, terminated, truncated, signals, others, reading)


def _by_meaning(values: Sequence[Any]) -> dict[str, Any]:
    """The values that follow (obs, state), each under its name, in their order.

    gymnax 1.x and safe-RL suites both return six values. Only the types of the middle two tell them apart.
    """
    lacks_info = len(values) == 3 and kind_of(values[-1]) == "b"
    middle = values[1:] if lacks_info else values[1:-1]
    if len(middle) == 1:
        names = ["done"]
    elif kind_of(middle[0]) == "f" and kind_of(middle[1]) == "b":
        names = ["cost", "done"]
    else:
        names = ["terminated", "truncated"]
    return dict(zip(["reward", *names, "info"], values, strict=False))


def arrays_in(value: Any, name: str) -> dict[str, Any]:
    """The numbers and arrays in `value`, at any depth, under names such as `info.costs.heat`."""
    if kind_of(value):
        return {name: value}
    found: dict[str, Any] = {}
    for key, member in members(value).items():
        found |= arrays_in(member, f"{name}.{key}")
    return found


def kind_of(value: Any) -> str | None:
    """b, i or f, for an array of booleans, whole numbers or floats; None for anything else."""
    if not isinstance(value, int | float | np.generic | np.ndarray | jax.Array | jax.ShapeDtypeStruct):
        return None
    dtype = getattr(value, "dtype", type(value))
    kinds = {"b": jnp.bool_, "i": jnp.integer, "f": jnp.floating}
    return next((kind for kind, general in kinds.items() if jnp.issubdtype(dtype, general)), None)


def _check_is_one_number(name: str, value: Any) -> None:
    if isinstance(value, list | tuple):
        value = jnp.asarray(value)
    if kind_of(value) and np.size(value) == 1:
        return
    found = f"{value.dtype} of shape {value.shape}" if hasattr(value, "dtype") else f"a {type(value).__name__}"
    raise InputError(f"a step must return one number as {name}, not {found}. rcai runs one agent with one reward.")


def with_reading(task: Task, env: Any) -> Task:
    """Return the task of the user's `env` with its `reading` filled in. Its reset and step must be known to trace."""
    obs, state, step = task.shapes()
    arrays = arrays_in(obs, "obs") | step.signals | step.arrays | arrays_in(state, "state")
    masks = [name for name, array in arrays.items() if _is_a_mask(name, array.size, task.actions)]
    masks += [f"{name}()" for name in _MASK_METHODS if callable(getattr(env, name, None))]
    reading = dataclasses.replace(step.reading or Reading(), masks=tuple(masks), markers=_markers(task))
    task = dataclasses.replace(task, reading=reading)
    if reading.numeric_flags:
        _check_flags(task)
    return task


def _is_a_mask(name: str, size: int, actions: Actions) -> bool:
    """Whether an array says which actions are allowed. A bare "mask" that does not fit them masks something else."""
    if _ACTION_MASK.search(name):
        return True
    if not isinstance(actions, Discrete):
        return False
    if _ACTION_LIST.search(name):
        return size > 1
    return name.endswith((".mask", ".masks")) and size in (actions.size, sum(getattr(actions, "counts", [-1])))


def _markers(task: Task) -> tuple[str, ...]:
    """The parts of the state that start as NaN or infinity."""
    if "f" not in map(kind_of, jax.tree.leaves(task.shapes().state)):
        return ()
    with task.arithmetic():
        state = jax.jit(lambda traced: task.reset(jax.random.key(0), traced)[1])(task.traced_parameters)
    floats = [(path, leaf) for path, leaf in jax.tree.leaves_with_path(state) if kind_of(leaf) == "f"]
    return tuple(jax.tree_util.keystr(path) for path, leaf in floats if not np.isfinite(leaf).all())


def _check_flags(task: Task) -> None:
    """A number may be a flag, as in Brax, or a cost in a flag's place. Its values can show that it is no flag."""
    order = task.reading.order
    states_length = task.env.states_length
    seen = survey(*prepare(task, {})) if states_length else survey_without_limit(task, {})
    cut_short = states_length and (seen.done & ~seen.terminated & (seen.steps < task.horizon)).any()
    if seen.bad_flag.any():
        fault = f"{' or '.join(task.reading.numeric_flags)} takes other values than 0 and 1"
    elif cut_short and task.reading.numeric_flags == ("truncated",):
        fault = "truncated is no boolean, and is set before the time limit"
    else:
        return
    raise InputError(
        f"{task.name}: rcai reads a step as (obs, state, {', '.join(order)}), but {fault}, so it may be a cost. "
        'Return each end flag as a boolean, and a second cost as info["cost"].'
    )
