"""Check what users give: TOML files, their keys, and lists of numbers."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, ValidationError, ValidationInfo, field_validator

from rcai.errors import InputError, exactly, unknown

MAX_ETA = 1e6


def read_text(path: Path, form: str = "UTF-8") -> str:
    """The text of a user's file. `form` is what the user's editor calls UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as {form}.") from error


def read_toml(path: Path) -> dict[str, Any]:
    """The keys and values of a user's TOML file."""
    try:
        return tomllib.loads(text := read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = ' It holds a typographic minus or quote; type - and " instead.' if set(text) & set("−–“”‘’") else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error


def check_keys(table: Mapping[str, Any], known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in table:
        if key not in known:
            raise unknown(f"key in {where}", key, known)


def listed(value: Any) -> list[Any]:
    """Return an option's values, where a user may give a list, a single value or nothing."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def distinct(name: str, given: float | Iterable[float]) -> tuple[float, ...]:
    """A number or several, each once and in order; −0 counts as 0."""
    try:
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        values = tuple(dict.fromkeys(_real(value) + 0.0 for value in several))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a number or a list of numbers, not {given!r}.") from error
    if not values:
        raise InputError(f"Give at least one value of {name}.")
    return values


def _real(value: Any) -> float:
    if holds_boolean(value):
        raise TypeError(value)
    return float(value)


def holds_boolean(value: Any) -> bool:
    """Whether true or false, which Python would take for 1 or 0, stands anywhere in it."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_boolean, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, bool | np.bool_)


def _takes_boolean(kind: Any) -> bool:
    return kind in (bool, Any) or any(map(_takes_boolean, get_args(kind)))


class Checked(BaseModel):
    """A model that does not read `true` as the number 1."""

    @field_validator("*", mode="before")
    @classmethod
    def _no_boolean_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        if holds_boolean(value) and not _takes_boolean(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError("true and false do not belong here")
        return value


def distinct_etas(eta: float | Iterable[float]) -> tuple[float, ...]:
    etas = distinct("eta", eta)
    for value in etas:
        if not abs(value) <= MAX_ETA:
            raise InputError(f"eta must be a finite number of size at most {MAX_ETA:,.0f}, not {exactly(value)}.")
    return etas


@contextmanager
def explained(where: str = "") -> Iterator[None]:
    """Turn pydantic's report into one sentence about its first finding."""
    try:
        yield
    except ValidationError as error:
        finding = error.errors()[0]
        name = ".".join(str(part) for part in finding["loc"] if not isinstance(part, int))
        if finding["type"] == "missing":
            raise InputError(f"{where}{name} is missing or incomplete.") from error
        problem = finding["msg"].removeprefix("Input ").removeprefix("Value error, ")
        raise InputError(f"{where}{name} is {finding['input']!r}: {problem[0].lower()}{problem[1:]}.") from error
