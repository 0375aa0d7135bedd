"""Read what a Gym task's reset and step return, in any of the forms that Gym and Gymnasium have had."""

import datetime
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

from rcai.errors import InputError

_OLD_LIMIT = "TimeLimit.truncated"
_SCALARS = (float, int, np.floating, np.integer, np.bool_)
_FLAGS = frozenset({bool, np.bool_})
_REWARDS = frozenset({float, int, np.float32, np.float64, np.int64})
_MIDNIGHT = re.compile(r" 00:00:00([+-][\d:]+)?$")

Layout = list[tuple[str, int]]
"""The place and the size of each part of an observation that holds numbers."""


def read_reset(returned: Any) -> tuple[Any, Mapping[str, Any]]:
    """(obs, info). The old Gym returns the observation alone."""
    has_info = isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)
    return returned if has_info else (returned, {})


def read_step(values: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """(obs, reward, terminated, truncated, info), from a step of four, five or six values."""
    if type(values) is tuple and len(values) == 5:  # the usual step needs none of the checks below
        obs, reward, terminated, truncated, info = values
        if type(terminated) in _FLAGS and type(truncated) in _FLAGS and type(reward) in _REWARDS and type(info) is dict:
            return obs, float(reward), bool(terminated), bool(truncated), info

    if not isinstance(values, tuple | list) or len(values) not in (4, 5, 6):
        raise InputError(
            "step must return (obs, reward, terminated, truncated, info), (obs, reward, done, info), "
            "or (obs, reward, cost, terminated, truncated, info)."
        )
    obs, reward, *flags, info = values
    if info is None:
        info = {}
    if not isinstance(info, (dict, Mapping)):
        raise InputError(f"step's last value must be the dictionary info, not a {type(info).__name__}.")
    if len(flags) == 3:
        info = {**info, "cost": _one_number("cost", flags.pop(0))}
    elif len(flags) == 2 and isinstance(flags[0], float | np.floating) and isinstance(flags[1], bool | np.bool_):
        raise InputError('terminated is a float, so it may be a cost. Return a boolean, and a cost as info["cost"].')
    if len(flags) == 1:
        done = _end_flag(flags[0])
        truncated = done and bool(info.get(_OLD_LIMIT))
        terminated = done and not truncated
    else:
        terminated, truncated = map(_end_flag, flags)
    return obs, _one_number("reward", reward), terminated, truncated, info


def _end_flag(value: Any) -> bool:
    if (number := _one_number("an end flag", value)) not in (0, 1):
        raise InputError(f"an end flag must be true or false, not {number:g}.")
    return bool(number)


def number_in(value: Any) -> float | None:
    """`value` as a float, or None if it is anything but a single number."""
    if isinstance(value, _SCALARS):
        return float(value)
    is_single = hasattr(value, "item") and math.prod(getattr(value, "shape", (0,))) == 1
    return float(item) if is_single and isinstance(item := value.item(), int | float) else None


def _one_number(name: str, value: Any) -> float:
    if isinstance(value, _SCALARS):
        return float(value)
    number = number_in(value[0] if isinstance(value, list | tuple) and len(value) == 1 else value)
    if number is None:
        raise InputError(
            f"step must return one number as {name}, not {value!r:.60}. rcai runs one agent with one reward."
        )
    return number


def scenario_name(value: Any) -> int | str | None:
    """The name of an info["scenario"]: a whole number that a float holds exactly, or else text that keeps every digit.

    A date at midnight reads 2017-02-08, whatever its type. None, NaN and NaT name no scenario.
    """
    if value is None or type(value) is str:
        return value
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        value = list(np.asarray(value).flat)
    if isinstance(value, tuple | list):
        names = list(map(scenario_name, value))
        return names[0] if len(names) == 1 else f"({', '.join(map(str, names))})"
    if isinstance(value, Number | np.bool_ | datetime.date | np.datetime64):
        if value != value:
            return None
        with suppress(TypeError, OverflowError):  # it is a date, or infinite
            if (whole := int(value)) == value:  # type: ignore[arg-type]
                return whole if abs(whole) < 2**53 else str(whole)
    if isinstance(value, np.datetime64) and len(str(value)) > 10 and value == value.astype("datetime64[us]"):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime.datetime):
        return _MIDNIGHT.sub("", str(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def copied(obs: Any) -> Any:
    """An observation as NumPy values, at its own precision. It is a copy, since a task may change what it returned."""
    if type(obs) is np.ndarray and obs.dtype.kind in "biuf":
        return obs.copy()
    if isinstance(obs, (dict, Mapping)):
        return {key: part if isinstance(part, str) else copied(part) for key, part in obs.items()}
    if isinstance(obs, tuple) or (isinstance(obs, list) and not all(map(np.isscalar, obs))):
        return tuple(map(copied, obs))
    if (array := np.array(obs)).dtype.kind not in "biuf":
        raise InputError(f"an observation must hold numbers, not {obs!r:.60}.")
    return array[()]


def parts_of(obs: Any, place: str = "obs") -> Iterator[tuple[str, Any]]:
    """Each array or text in a `copied` observation, with its place. A dictionary's keys come in sorted order."""
    if type(obs) is dict:
        for key in sorted(obs):
            yield from parts_of(obs[key], f"{place}[{key!r}]")
    elif type(obs) is tuple:
        for index, part in enumerate(obs):
            yield from parts_of(part, f"{place}[{index}]")
    else:
        yield place, obs


def flattened(obs: Any) -> tuple[np.ndarray, Layout]:
    """The numbers of a `copied` observation as one float32 vector, and where they came from."""
    if isinstance(obs, np.generic | np.ndarray):
        return np.array(obs, np.float32).ravel(), [("obs", obs.size)]
    parts = [(place, part) for place, part in parts_of(obs) if not isinstance(part, str)]
    if not parts:
        raise InputError(f"an observation must hold numbers, not {obs!r:.60}.")
    flat = np.concatenate([part for _, part in parts], axis=None, dtype=np.float32)
    return flat, [(place, part.size) for place, part in parts]


def changed_layout(before: Layout, now: Layout) -> InputError:
    """The error for an observation whose keys or sizes differ from those before it."""
    place, _ = min(set(before) ^ set(now))
    return InputError(
        f"{place} has {dict(now).get(place, 'no')} numbers, and had {dict(before).get(place, 'none')} before. "
        "A network reads a fixed vector, so give every observation the same keys and sizes."
    )
