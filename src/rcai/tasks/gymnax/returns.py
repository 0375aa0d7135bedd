"""What the values that a task's step returns mean. This is where reward becomes cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai.errors import InputError
from rcai.simulation.parameters import members
from rcai.simulation.protocol import COST_SIGNAL, Step

NOT_RESTARTED = "not_restarted"
"""A key of `info`. Without it, a step may have begun a new episode by itself."""

_BOOKKEEPING = ("terminated", "truncated", "final_observation", NOT_RESTARTED)
"""The keys of `info` that say how the episode ended, and so are no signals."""


def by_meaning(values: Sequence[Any]) -> dict[str, Any]:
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


def read_step(obs: Any, state: Any, values: Mapping[str, Any]) -> Step:
    """`values` are as `by_meaning` names them."""
    for name in ("reward", "done", "terminated", "truncated"):
        if name in values:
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
    return Step(obs, state, -jnp.asarray(values["reward"], jnp.float32), terminated, truncated, signals, others)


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
    if not isinstance(value, int | float | np.generic | np.ndarray | jax.Array):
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
