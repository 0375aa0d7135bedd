"""What a task calls each number of its observation and its action."""

import math
from typing import Any

import numpy as np

from rcai.deferred import jax
from rcai.simulation.check import check_dynamics
from rcai.simulation.observations import with_sorted_keys
from rcai.simulation.task import Task

MAX_NAME_LENGTH = 60


def names_of(task: Task) -> tuple[dict[str, str], list[str]]:
    """A name for each of obs_0… and action_0…, which is itself if there is no other; and notes on names not used."""
    holder: Any = getattr(task, "outline", None) or getattr(task.env, "inner", task.env)
    leaves = jax.tree.leaves_with_path(with_sorted_keys(check_dynamics(task)))
    keys = [name for path, leaf in leaves for name in _keyed(path, leaf.shape)]
    blanks = [""] * math.prod(task.actions.shape)
    names: dict[str, str] = {}
    notes = []
    for prefix, attribute, found in (("obs", "observation_names", keys), ("action", "action_names", blanks)):
        given: Any = getattr(holder, attribute, None)
        if _fits(given, len(found)):
            found = [own or other for own, other in zip(given, found, strict=True)]
        elif given is not None:
            notes.append(
                f"{attribute} of {task.name} is not used. Make it a list of {len(found)}: a text for each number."
            )
        names |= {f"{prefix}_{i}": _printable(name) or f"{prefix}_{i}" for i, name in enumerate(found)}
    return names, notes


def _fits(given: Any, size: int) -> bool:
    return isinstance(given, list | tuple) and len(given) == size and all(isinstance(name, str) for name in given)


def _keyed(path: tuple[Any, ...], shape: tuple[int, ...]) -> list[str]:
    """Such as "market.price" or "stock[2]". A place in a tuple is no name."""
    if all(isinstance(key, jax.tree_util.SequenceKey) for key in path):
        return [""] * math.prod(shape)
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    return [name] if math.prod(shape) == 1 else [f"{name}{list(index)}" for index in np.ndindex(shape)]


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in name).strip()[:MAX_NAME_LENGTH]
