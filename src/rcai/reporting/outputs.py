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

Record = dict[str, dict[str, Any]]
"""What is recorded of each file, by its name."""


def read_record(directory: Path) -> Record:
    """The record of the files that rcai wrote, if they still exist. If it cannot be read, no file counts as rcai's."""
    try:
        record = dict(json.loads((directory / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return {
        name: entry
        for name, entry in record.items()
        if Path(name).name == name and isinstance(entry, dict) and (directory / name).is_file()
    }


def replace(directory: Path, contents: Mapping[str, bytes], stale: Iterable[str], record: Record) -> None:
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
