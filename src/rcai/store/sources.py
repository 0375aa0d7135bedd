"""The copy of a user's code that a variant keeps: `env.py`, and any other files under `env_files`."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rcai.store import files

_MAIN, _OTHERS, _MANIFEST = "env.py", "env_files", "env_files.json"


@dataclass(frozen=True)
class Bundle:
    """Code that spans files. Paths are relative to a folder that holds them all, and written with `/`."""

    main: bytes = dataclasses.field(repr=False)
    main_path: str
    package: str
    """What the main file's relative imports start from."""
    modules: tuple[tuple[str, str], ...]
    """(name, path) of each module of the user's that it imports."""
    others: tuple[tuple[str, bytes], ...] = dataclasses.field(repr=False)
    """(path, content) of those modules, and of the data that they read."""
    start_in: str | None = None
    """The current folder, if the code opens a file relative to it."""
    outside: tuple[tuple[str, str], ...] = ()
    """(path as the code opens it, SHA-256) of each file for which a copy cannot stand in."""

    def manifest(self) -> dict[str, Any]:
        hashes = {"main": _content_hash(self.main), "others": [(path, _content_hash(b)) for path, b in self.others]}
        return vars(self) | hashes


Source = bytes | Bundle
"""Code in one file is just that file."""


def _content_hash(content: bytes) -> str:
    """A text file has one hash, whichever line ends a checkout gave it."""
    return hashlib.sha256(content if b"\0" in content else b"\n".join(content.splitlines())).hexdigest()


def source_hash(source: Source) -> str:
    if isinstance(source, bytes):
        return _content_hash(source)
    return _content_hash(json.dumps(source.manifest(), sort_keys=True).encode())


def save_source(home: Path, source: Source) -> None:
    if isinstance(source, bytes):
        files.write_bytes(home / _MAIN, source)
        (home / _MANIFEST).unlink(missing_ok=True)
        return
    files.write_bytes(home / _MAIN, source.main)
    for path, content in source.others:
        files.write_bytes(home / _OTHERS / path, content)
    files.write_json(home / _MANIFEST, source.manifest())


def load_source(home: Path, expected_hash: str) -> Source:
    """What `save_source` wrote into the directory `home`. It runs nothing."""
    cure = "Put back the environment file as it was when the variant was trained."
    if not (home / _MANIFEST).exists() and not (home / _OTHERS).exists():
        return _read(home / _MAIN, expected_hash, cure)
    with files.reading(home / _MAIN, cure):
        if _content_hash(main := (home / _MAIN).read_bytes()) == expected_hash:
            return main
    with files.reading(home / _MANIFEST, cure):
        listed = json.loads((home / _MANIFEST).read_bytes())
        if _content_hash(json.dumps(listed, sort_keys=True).encode()) != expected_hash:
            raise ValueError(expected_hash)
    return Bundle(
        main=_read(home / _MAIN, listed["main"], cure),
        main_path=listed["main_path"],
        package=listed["package"],
        modules=tuple(map(tuple, listed["modules"])),
        others=tuple((path, _read(home / _OTHERS / path, digest, cure)) for path, digest in listed["others"]),
        start_in=listed["start_in"],
        outside=tuple(map(tuple, listed["outside"])),
    )


def _read(path: Path, expected_hash: str, cure: str) -> bytes:
    with files.reading(path, cure):
        content = path.read_bytes()
        if _content_hash(content) != expected_hash:
            raise ValueError(path)
    return content
