"""Read the TOML files that users write."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rcai.errors import InputError, unknown


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = ' It holds a typographic minus or quote; type - and " instead.' if set(text) & set("−–“”‘’") else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error


def check_keys(table: Mapping[str, Any], known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in table:
        if key not in known:
            raise unknown(f"key in {where}", key, known)
