"""A task's spaces as rcai stores them: a policy's record of them, whether that fits a task, and their names."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcai.deferred import jax
from rcai.errors import InputError
from rcai.notices import Notice
from rcai.simulation.observations import Encoding, described, with_sorted_keys
from rcai.simulation.simulator import Simulator
from rcai.simulation.spaces import Actions, Box, Discrete, MultiDiscrete
from rcai.simulation.task import Task

MAX_NAME_LENGTH = 60


def policy_record(task: Task) -> dict[str, Any]:
    """The spaces of a new policy of `task`, as variant.json holds them.

    `obs_size` and `obs_shape` are those of the observation as the task gives it. An observation that is more than
    an array of magnitudes adds its `Encoding`, and an action mask adds `masked`. With `default_args`,
    a variant that gives an argument at its default is known to have the task of one that leaves it out.
    """
    check_mask_is_obeyed(task)
    shape = getattr(task.info.observation, "shape", None)
    record = {
        "obs_size": task.info.obs_size,
        "obs_shape": None if shape is None else list(shape),
        "actions": dataclasses.asdict(task.actions),
    }
    if (encoding := task.info.encoding) != Encoding.of(record):
        record |= encoding.record()
    if task.default_args:
        record["default_args"] = dict(task.default_args)
    return record | ({"masked": True} if task.info.has_mask else {})


def check_mask_is_obeyed(task: Task) -> None:
    """Refuse a JAX task that has an action mask which rcai cannot read, since agents would take forbidden actions."""
    if task.reading.masks and task.masked and not task.info.has_mask:
        raise InputError(
            f"{task.name} has an action mask, {task.reading.masks[0]}, that rcai cannot obey, so agents would take "
            'forbidden actions. Give it as obs["action_mask"] or by a method action_masks(state, params), with a flag '
            "for each discrete action that is true if it is allowed. If it is no action mask, give it another name."
        )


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
        (f"observations of {obs_size} numbers", f"observations of {task.info.obs_size} numbers"),
        (_kind_of(actions), _kind_of(task.actions)),
    ]
    if encoding.categories:
        pairs.append((_categories_in(encoding), _categories_in(task.info.encoding)))
    if encoding.entries:
        pairs.append((described(encoding.entries), described(task.info.encoding.entries)))
    for had, has in pairs:
        if had != has:
            raise InputError(
                f"The policy was made for {had}, but at this setting {task.name} has {has}. "
                "Train at this setting, with --env-param."
            )
    box = task.actions
    if isinstance(actions, Box) and isinstance(box, Box) and (actions.low, actions.high) != (box.low, box.high):
        return dataclasses.replace(simulator, confined=True)
    return simulator


def _categories_in(encoding: Encoding) -> str:
    ranges = [f"{first} to {first + values - 1} in obs_{column}" for column, first, values in encoding.categories]
    return f"the categories {', '.join(ranges)}" if ranges else "no categories"


def _kind_of(actions: Actions) -> str:
    if isinstance(actions, MultiDiscrete):
        return f"{list(actions.counts)} choices that start at {list(actions.first)}"
    return f"{actions.size} discrete actions" if isinstance(actions, Discrete) else f"actions of shape {actions.shape}"


def names_of(task: Task) -> tuple[dict[str, str], list[Notice]]:
    """Return what the task calls each of obs_0… and action_0…, and a note on any names that could not be used."""
    with task.arithmetic():
        obs_names, action_names = task.env.names(task.params())
    leaves = jax.tree.leaves_with_path(with_sorted_keys(task.info.observation))
    keys = [name for path, leaf in leaves for name in _keyed(path, leaf.shape)]
    blanks = [""] * math.prod(task.actions.shape)
    names: dict[str, str] = {}
    notes = []
    for prefix, attribute, given, found in (
        ("obs", "observation_names", obs_names, keys),
        ("action", "action_names", action_names, blanks),
    ):
        if _fits(given, len(found)):
            found = [name or other for name, other in zip(given, found, strict=True)]
        elif given is not None:
            cure = f"Make it a list of {len(found)}: a text for each number."
            notes.append(Notice("unused-names", f"{attribute} of {task.name} is not used.", cure))
        names |= {f"{prefix}_{i}": _printable(name) or f"{prefix}_{i}" for i, name in enumerate(found)}
    return names, notes


def _fits(given: Any, size: int) -> bool:
    return isinstance(given, list | tuple) and len(given) == size and all(isinstance(name, str) for name in given)


def _keyed(path: tuple[Any, ...], shape: tuple[int, ...]) -> list[str]:
    """Name each number of an array by its keys, as "market.price" or "stock[2]". A place in a tuple is no name."""
    if all(isinstance(key, jax.tree_util.SequenceKey) for key in path):
        return [""] * math.prod(shape)
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return [name] if math.prod(shape) == 1 else [f"{name}{list(index)}" for index in np.ndindex(shape)]


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in name).strip()[:MAX_NAME_LENGTH]
