"""List options and numbers, as people type and paste them."""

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
    try:
        return float(text.translate(_DASHES))
    except ValueError:
        raise InputError(f"{option} takes numbers such as 0.01 or 1e-2, not '{text}'.") from None


def optional_number(text: str | None, option: str) -> float | None:
    return None if text is None else number(text, option)


def numbers(words: Sequence[str] | None, option: str) -> list[float] | None:
    """Numbers apart by commas or spaces; None if the option was not given."""
    if not words:
        return None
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


def assignments(words: Sequence[str] | None, option: str, form: str) -> dict[str, list[float]]:
    """Each NAME=V1,V2. A word without a name adds values to the one before."""
    found: dict[str, list[str]] = {}
    name = None
    for word in words or []:
        if "=" in word:
            name, _, word = word.partition("=")
            name = name.strip().replace("-", "_")
        if not name:
            raise InputError(f"{option} takes {form}, not '{word}'.")
        found.setdefault(name, []).append(word)
    return {name: numbers(values, f"{option} {name}") or [] for name, values in found.items()}


def fixed_assignments(words: Sequence[str] | None, option: str, form: str) -> dict[str, list[float]]:
    """`assignments` with as many values each as `form` shows."""
    found = assignments(words, option, form)
    for name, values in found.items():
        if len(values) != form.count(",") + 1:
            raise InputError(f"{option} takes {form}, but {name} has {len(values)} values.")
    return found


def env_params(words: Sequence[str] | None) -> dict[str, Any] | None:
    """Each NAME=VALUE, or NAME=V1,V2 for an array. The task checks how many values each name takes."""
    found = assignments(words, "--env-param", "NAME=VALUE")
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()} or None


def env_args(words: Sequence[str] | None, option: str = "--env-arg") -> dict[str, Any] | None:
    """Each NAME=VALUE. A value is a Python literal, true, false or none; anything else is text."""
    found = {}
    for word in words or []:
        name, equals, text = word.partition("=")
        name = name.strip().replace("-", "_")
        if not (equals and name.isidentifier()):
            raise InputError(f"{option} takes NAME=VALUE, not '{word}'.")
        if name in found:
            raise InputError(f"{option} gives {name} twice. Give it once.")
        found[name] = literal(text.strip(), f"{option} {name}")
    return found or None


def literal(text: str, option: str) -> Any:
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
