"""Look once at what a user's task returns, for what rcai would otherwise drop or mistake in silence."""

import dataclasses
import re
from typing import Any

import jax
import numpy as np

from rcai.errors import InputError
from rcai.simulation.protocol import Reading
from rcai.simulation.simulator import prepare
from rcai.simulation.spaces import Actions, Discrete
from rcai.simulation.survey import survey, survey_without_limit
from rcai.simulation.task import Task
from rcai.tasks.gymnax.returns import arrays_in, kind_of

COSTS = re.compile(r"\.(costs?|constraints?|violations?|safety)(\b|_)")
_ACTION_MASK = re.compile(r"action_?mask")
_ACTION_LIST = re.compile(r"(legal|valid|avail|available|allowed)_actions")
_MASK_METHODS = ("action_masks", "action_mask", "get_action_mask", "get_avail_actions", "valid_action_mask")


def with_reading(task: Task) -> Task:
    """`task`, whose reset and step are known to trace, with its `reading`."""
    task = dataclasses.replace(task, reading=_traced(task)._replace(markers=_markers(task)))
    if task.reading.numeric_flags:
        _check_flags(task)
    return task


def _traced(task: Task) -> Reading:
    env: Any = task.env
    found = []

    def look(key: jax.Array, traced: dict[str, Any]) -> None:
        obs, state = task.reset(key, traced)
        state = jax.tree.map(jax.numpy.asarray, state)
        action = task.actions.idle()
        step = task.step(key, state, action, traced)
        values = env.returned(key, state, action, task.params(traced))[-1]
        info = [*step.signals, *step.arrays]
        everything = arrays_in(obs, "obs") | step.signals | step.arrays | arrays_in(state, "state")
        masks = [name for name, array in everything.items() if _is_a_mask(name, np.size(array), task.actions)]
        methods = [f"{name}()" for name in _MASK_METHODS if callable(getattr(env.inner, name, None))]
        flags = [name for name in values if name in ("done", "terminated", "truncated")]
        reading = Reading(
            order=tuple(values),
            numeric_flags=tuple(name for name in flags if kind_of(values[name]) != "b"),
            info_is_a_number=bool(kind_of(values.get("info"))),
            costs=tuple(filter(COSTS.search, info)),
            masks=(*masks, *methods),
        )
        found.append(reading)

    with task.arithmetic():
        jax.eval_shape(look, jax.eval_shape(jax.random.key, 0), task.traced_parameters)
    return found[0]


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
