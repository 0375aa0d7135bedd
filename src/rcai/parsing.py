"""Read lists and numbers as people type and paste them."""

import ast
import re
from collections.abc import Collection, Sequence
from typing import Any

from rcai.errors import InputError

_DASHES = str.maketrans(dict.fromkeys("−–‐‑", "-"))
_STARTS_AS_NUMBER = re.compile(r"[-+]?(\d|\.\d|inf\b|nan\b)", re.IGNORECASE)
_MAY_BE_DECIMAL = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?[,;]?", re.IGNORECASE)
_CONSTANTS = {"true": True, "false": False, "none": None}


def repeat_list_flags(arguments: Sequence[str], flags: Collection[str], takes_file: bool) -> list[str]:
    """Rewrite `--eta -1 0` as `--eta=-1 --eta=0`, the only form of a list that Typer knows."""
    rewritten: list[str] = []
    flag, bare = None, False
    for i, word in enumerate(arguments):
        is_option = word.startswith("-") and not _STARTS_AS_NUMBER.match(word)
        is_file = takes_file and word.lower().endswith((".toml", ".npz"))
        if flag and not is_option and not is_file:
            rewritten.append(f"{flag}={word}")
            bare = False
            continue
        if bare:
            break
        if word == "--":
            return [*rewritten, *arguments[i:]]
        name, equals, _ = word.partition("=")
        flag = name if name in flags else None
        if not (bare := bool(flag and not equals)):
            rewritten.append(word)
    if bare:
        raise InputError(f"{flag} needs at least one value.")
    return rewritten


def number(text: str, option: str) -> float:
    """Read a number, which may have been pasted with a typographic minus."""
    try:
        return float(text.translate(_DASHES))
    except ValueError:
        raise InputError(f"{option} takes numbers such as 0.01 or 1e-2, not '{text}'.") from None


def numbers(words: Sequence[str], option: str) -> list[float]:
    """Read numbers that are separated by commas or by spaces."""
    text = " ".join(words)
    _refuse_decimal_commas(text, option)
    return [number(item, option) for item in text.replace(",", " ").split()]


def _refuse_decimal_commas(text: str, option: str) -> None:
    items = text.translate(_DASHES).split()
    for item in items:
        if re.search(r"\d,0\d", item):
            raise InputError(f"{option} {item} looks like a decimal comma. Commas separate values: write a point.")
    if len(items) > 1 and "." not in text and any(_MAY_BE_DECIMAL.fullmatch(item) for item in items):
        raise InputError(
            f"{option} {text} is ambiguous: a comma may be a decimal point, or separate two values. "
            "Write decimals with a point, and separate values by spaces alone or by commas alone."
        )


def by_name(words: Sequence[str], option: str, form: str) -> dict[str, list[str]]:
    """Group the values of each NAME=VALUES. A word without a name adds values to the one before."""
    found: dict[str, list[str]] = {}
    name = None
    for word in words:
        if "=" in word:
            name, _, word = word.partition("=")
            name = name.strip().replace("-", "_")
        if not name:
            raise InputError(f"{option} takes {form}, not '{word}'.")
        found.setdefault(name, []).append(word)
    return found


def assignments(words: Sequence[str], option: str, form: str) -> dict[str, list[float]]:
    """Read the numbers of each NAME=V1,V2."""
    return {name: numbers(values, f"{option} {name}") for name, values in by_name(words, option, form).items()}


def ranges(words: Sequence[str]) -> dict[str, list[float]]:
    """Read each NAME=LOW,HIGH."""
    found = assignments(words, "--randomize", "NAME=LOW,HIGH")
    for name, values in found.items():
        if len(values) != 2:
            raise InputError(f"--randomize takes NAME=LOW,HIGH, but {name} has {len(values)} values.")
    return found


def env_params(words: Sequence[str]) -> dict[str, Any]:
    """Read each NAME=VALUE, or NAME=V1,V2 for an array. The task checks how many values each name takes."""
    found = assignments(words, "--env-param", "NAME=VALUE")
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def env_args(words: Sequence[str], option: str = "--env-arg") -> dict[str, Any]:
    """Read each NAME=VALUE, whose value is a `literal`."""
    found = {}
    for word in words:
        name, equals, text = word.partition("=")
        name = name.strip().replace("-", "_")
        if not (equals and name.isidentifier()):
            raise InputError(f"{option} takes NAME=VALUE, not '{word}'.")
        if name in found:
            raise InputError(f"{option} gives {name} twice. Give it once.")
        found[name] = literal(text.strip(), f"{option} {name}")
    return found


def literal(text: str, option: str) -> Any:
    """Read a Python literal, true, false or none. Anything else is text."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _STARTS_AS_NUMBER.match(typed := text.translate(_DASHES)):
        if _MAY_BE_DECIMAL.fullmatch(typed):
            raise InputError(f"{option}={text} is ambiguous. Write a decimal with a point, or a list as [{text}].")
        return _parsed(typed, otherwise=text)
    return _parsed(text, otherwise=text)


def _parsed(text: str, otherwise: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return otherwise
