"""Replace a set of outputs whole, in a folder that may also hold the user's own files."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rcai.store import files

RECORD = ".rcai.json"
"""In a folder of outputs: which of its files rcai wrote, and from what."""


def read_record(directory: Path) -> dict[str, Any] | None:
    """The record of which files rcai wrote. If it cannot be read it is None, and no file counts as rcai's."""
    try:
        record = json.loads((directory / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(record, dict):
        return None
    return {name: entry for name, entry in record.items() if Path(name).name == name and isinstance(entry, dict)}


def replace(directory: Path, contents: Mapping[str, bytes], stale: Iterable[str], record: Mapping[str, Any]) -> None:
    """Write `contents` and delete the `stale` files. Nothing changes until every new file is on the disk.

    Other files are never moved or copied. Call this under a lock.
    """
    with ExitStack() as renames:
        for name, data in {**contents, RECORD: json.dumps(record, indent=2).encode()}.items():
            files.sweep(directory / name)
            temporary = renames.enter_context(files.replacing(directory / name))
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for name in set(stale) - set(contents):
            (directory / name).unlink(missing_ok=True)
