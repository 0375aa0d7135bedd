"""The numbers in an environment's params object: find them, name them and replace them."""

import dataclasses
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp

MAX_ELEMENTS = 256
"""A larger array is data, and holds no parameters."""


@dataclass(frozen=True)
class Slot:
    """One number: a scalar field, or an element of an array."""

    field: str
    index: tuple[int, ...]
    default: float
    whole: bool
    traced: bool


def slots(params: Any, renamed: Mapping[str, str]) -> dict[str, Slot]:
    """Every number of `params` by its name in rcai, such as `mass` or `goal[0]`."""
    found = {}
    for field, declared_float, is_leaf in _fields(params):
        value = getattr(params, field)
        if not _holds_numbers(value):
            continue
        array = np.asarray(value)
        whole = array.dtype.kind in "iu" and not declared_float
        for index in np.ndindex(array.shape):
            name = renamed.get(field, field) + "".join(f"[{i}]" for i in index)
            found[name] = Slot(field, index, float(array[index]), whole, traced=is_leaf and not whole)
    return found


def _fields(params: Any) -> Iterator[tuple[str, bool, bool]]:
    """(name, whether it is declared a float, whether JAX may trace it)"""
    if dataclasses.is_dataclass(params):
        for field in dataclasses.fields(params):
            yield field.name, field.type in (float, "float"), field.metadata.get("pytree_node", True)
    else:
        declared = ChainMap(*map(inspect.get_annotations, type(params).__mro__))
        for name in getattr(params, "_fields", ()):
            yield name, declared.get(name) is float, True


def _holds_numbers(value: Any) -> bool:
    if type(value) in (tuple, list):
        return len(value) <= MAX_ELEMENTS and all(type(item) in (int, float) for item in value)
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return False
    if not isinstance(value, int | float | np.generic | np.ndarray | jax.Array):
        return False
    return np.size(value) <= MAX_ELEMENTS and np.asarray(value).dtype.kind in "iuf"


def replaced(params: Any, values: Mapping[Slot, Any]) -> Any:
    """`params` with other numbers, which may be traced."""
    fields: dict[str, Any] = {}
    for slot, value in values.items():
        before = fields.get(slot.field, getattr(params, slot.field))
        fields[slot.field] = _with_element(before, slot.index, value) if slot.index else value
    return with_fields(params, **fields)


def with_fields(params: Any, /, **fields: Any) -> Any:
    if not fields:
        return params
    return params._replace(**fields) if hasattr(params, "_fields") else dataclasses.replace(params, **fields)


def _with_element(array: Any, index: tuple[int, ...], value: Any) -> Any:
    if isinstance(array, tuple | list):
        return type(array)(value if (i,) == index else item for i, item in enumerate(array))
    if isinstance(array, np.ndarray) and not isinstance(value, jax.Array):
        array = array.copy()
        array[index] = value
        return array
    with jax.ensure_compile_time_eval():  # a fixed value stays concrete, since it may set a bound or a shape
        return jnp.asarray(array).at[index].set(value)
