"""The copy of a user's code that a variant keeps."""

import hashlib
from pathlib import Path

from rcai.store import files

Source = bytes
"""A task's file."""


def source_hash(source: Source) -> str:
    """The hash of a Python file, whichever line ends a checkout gave it."""
    return hashlib.sha256(b"\n".join(source.splitlines())).hexdigest()


def save_source(home: Path, source: Source) -> None:
    files.write_bytes(home / "env.py", source)


def load_source(home: Path, expected_hash: str) -> Source:
    path = home / "env.py"
    with files.reading(path, "Put back the environment file as it was when the variant was trained."):
        source = path.read_bytes()
        if source_hash(source) != expected_hash:
            raise ValueError(path)
    return source
