"""What a saved policy records of its task's spaces, and whether it fits the task at another setting."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rcai.errors import InputError
from rcai.simulation.check import check_dynamics, encoding_of, raw_obs_size
from rcai.simulation.masks import check_mask_is_obeyed, mask_source
from rcai.simulation.observations import Encoding, described
from rcai.simulation.simulator import Simulator
from rcai.simulation.spaces import Actions, Box, Discrete, MultiDiscrete
from rcai.simulation.task import Task


def policy_record(task: Task) -> dict[str, Any]:
    """The spaces of a new policy of `task`, as variant.json holds them.

    `obs_size` and `obs_shape` are those of the observation as the task gives it. An observation that is more than
    an array of magnitudes adds its `Encoding`, and an action mask adds `masked`.
    """
    check_mask_is_obeyed(task)
    shape = getattr(check_dynamics(task), "shape", None)
    record = {
        "obs_size": raw_obs_size(task),
        "obs_shape": None if shape is None else list(shape),
        "actions": dataclasses.asdict(task.actions),
    }
    if (encoding := encoding_of(task)) != Encoding.of(record):
        record |= encoding.record()
    return record | ({"masked": True} if mask_source(task) else {})


def as_recorded(task: Task, record: Mapping[str, Any]) -> Task:
    """`task` as the networks of a variant with this policy record read it, so that its agents stay alike."""
    masked = bool(record.get("masked")) or not task.reading.masks
    return dataclasses.replace(task, encoding=Encoding.of(record), masked=masked)


def fit(simulator: Simulator, actions: Actions, obs_size: int, encoding: Encoding) -> Simulator:
    """The simulator for a policy with these recorded spaces, or a refusal.

    The policy keeps its own scale. Where its box is not the task's, its actions are clipped to the task's.
    """
    task = simulator.task
    pairs = [
        (f"observations of {obs_size} numbers", f"observations of {raw_obs_size(task)} numbers"),
        (_kind_of(actions), _kind_of(task.actions)),
    ]
    if encoding.categories:
        pairs.append((_categories_in(encoding), _categories_in(encoding_of(task))))
    if encoding.entries:
        pairs.append((described(encoding.entries), described(encoding_of(task).entries)))
    for had, has in pairs:
        if had != has:
            raise InputError(
                f"The policy was made for {had}, but at this setting {task.name} has {has}. "
                "Train at this setting, with --env-param."
            )
    own = task.actions
    if isinstance(actions, Box) and isinstance(own, Box) and (actions.low, actions.high) != (own.low, own.high):
        return dataclasses.replace(simulator, confined=True)
    return simulator


def _categories_in(encoding: Encoding) -> str:
    ranges = [f"{first} to {first + values - 1} in obs_{column}" for column, first, values in encoding.categories]
    return f"the categories {', '.join(ranges)}" if ranges else "no categories"


def _kind_of(actions: Actions) -> str:
    if isinstance(actions, MultiDiscrete):
        return f"{list(actions.counts)} choices that start at {list(actions.first)}"
    return f"{actions.size} discrete actions" if isinstance(actions, Discrete) else f"actions of shape {actions.shape}"
