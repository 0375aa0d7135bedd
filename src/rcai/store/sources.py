"""The copy of a user's code that a variant keeps.

In a variant's folder, `env.py` is the main file, and `env_files` holds the modules and data that it uses.
`env_files.json` lists those with their hashes, and its own hash identifies the copy. `env_record.json` says where the
original lay and how it behaved. `env_later` holds the files that the code first read in some later episode.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np

from rcai.deferred import Deferred
from rcai.errors import RunError
from rcai.store import files

platformdirs = Deferred("platformdirs")  # a worker of a Gym task has no need of it

_MAIN = "env.py"
_OTHERS = "env_files"
_MANIFEST = "env_files.json"
_RECORD = "env_record.json"
_LATER = "env_later"
_PROOF = "env_proof.json"
"""Copies without a record may have this file. Only two of its keys are still read."""
_IN_MANIFEST = ("main_path", "package", "modules", "start_in", "folders", "variables")
_FILES_IN_MANIFEST: dict[str, Any] = {"others": "kept", "linked": "linked", "outside": "outside"}
_IN_RECORD = ("main_path", "in_place", "listed", "repeatable", "packaged")
_RESTORE = "Restore it from a backup, or train the variant again."
NOWHERE = "/_/_/_/_"
"""This stands for a folder that cannot be found from this machine."""
_ROUNDING = 1e-3
"""No processor's rounding moves a number by this share of its size."""


class Fingerprint(NamedTuple):
    """How a task, or a controller on a task, behaved with these arguments and at these parameters."""

    env_args: dict[str, Any]
    parameters: dict[str, float]
    episodes: list[list[float]]
    """A few numbers from the first steps of each of a few episodes. It is empty if episodes do not repeat."""
    program: str = ""
    """A digest of its lowered JAX program. It is empty for code that runs in Python, such as a Gym task."""
    structure: str = ""
    """A digest of that program without its constants."""
    scalars: Sequence[float] = ()
    """The program's constants that are single numbers."""

    def difference(self, now: "Fingerprint") -> str | None:
        """A difference between the two that rounding does not explain, in words."""
        for before, after in zip(self.scalars, now.scalars, strict=False) if self.structure == now.structure else ():
            if not np.isclose(after, before, rtol=_ROUNDING, atol=1e-5):
                return f"a constant that was {before:g} is now {after:g}"
        if not self.episodes or np.shape(self.episodes) != np.shape(now.episodes):
            return None
        earlier = np.nan_to_num(self.episodes)
        differs = np.abs(np.nan_to_num(now.episodes) - earlier) > _ROUNDING * np.abs(earlier).max(axis=0) + 1e-6
        # Rounding may carry an episode or two across a threshold.
        if differs.any(axis=1).sum() > len(earlier) // 4:
            return "the same seeds give other episodes"
        return None


class File(NamedTuple):
    """A file that a user's code reads, other than its main one.

    Attributes:
        where: A "kept" file is copied. A "linked" one lies near the code, but is private or too large to copy.
            An "outside" one is opened by a path that does not move with the code.
        path: For an outside file, the path as the code opens it. Otherwise, the path within the copy.
        digest: A hash of its content. It is empty for a file that may hold a secret.
        content: The content of a kept file.
    """

    where: Literal["kept", "linked", "outside"]
    path: str
    digest: str
    content: bytes = b""

    @property
    def name(self) -> str:
        """A name that is safe to show, since it is never an absolute path."""
        return Path(self.path).name if Path(self.path).is_absolute() else self.path

    @property
    def key(self) -> str:
        """A name for its entry among the files that were read later."""
        return files.digest([self.where == "outside", self.path])


@dataclass(frozen=True)
class Source:
    """Code with all that it needs. Paths are relative to one folder that holds them all, and are written with `/`."""

    main: bytes = field(repr=False)
    main_path: str
    package: str = ""
    """The package that the main file's relative imports start from."""
    modules: tuple[tuple[str, str], ...] = ()
    """The name and the path of each module of the user's that it imports."""
    first_read: tuple[File, ...] = field(default=(), repr=False)
    """The files that the code read when the copy was made."""
    start_in: str | None = None
    """The current folder, if the code opens a file relative to it."""
    folders: tuple[str, ...] = ()
    """The empty folders that an older copy needs. Its hash holds them."""
    variables: tuple[tuple[str, str], ...] = ()
    """The name and the hash of each environment variable that an older copy depends on. Its hash holds them."""

    # The remaining fields are no part of its hash.
    in_place: bool = False
    """Whether nothing is unpacked, because it is an installed module or a lone file with no known folder."""
    origin: str | None = None
    """The absolute path of the folder from which the files were copied."""
    listed: tuple[str, ...] = ()
    """The data files that the code saw in the folders that it listed. A file that is added there stays hidden."""
    repeatable: bool = field(default=True, compare=False)
    """False if the original differed from itself, so that the copy could not be compared with it."""
    packaged: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """The name and the hash of each table of data that it reads from an installed package."""
    fingerprint: Fingerprint | None = field(default=None, compare=False, repr=False)
    later: tuple[File, ...] = field(default=(), compare=False, repr=False)
    """The files that the code first read after the copy was made."""
    home: Path | None = field(default=None, compare=False)
    """The folder from which it was loaded. It is None for code that the user has just named."""

    @property
    def is_one_file(self) -> bool:
        """Whether the main file is all that it needs."""
        return not (self.modules or self.first_read or self.folders or self.variables)

    def files(self, *where: str) -> list[File]:
        """Every file that the code is known to read, or those of them that lie `where`."""
        return [file for file in (*self.first_read, *self.later) if file.where in where or not where]

    def manifest(self) -> dict[str, Any]:
        """What identifies the copy. The keys that later releases added are left out where they are empty."""
        manifest = {name: getattr(self, name) for name in _IN_MANIFEST} | {"main": content_hash(self.main)}
        for key, where in _FILES_IN_MANIFEST.items():
            manifest[key] = [(file.path, file.digest) for file in self.first_read if file.where == where]
        return {key: value for key, value in manifest.items() if value or key not in ("linked", "folders", "variables")}


def content_hash(content: bytes) -> str:
    """A text file has one hash, whichever line ends a checkout gave it."""
    return hashlib.sha256(content if b"\0" in content else b"\n".join(content.splitlines())).hexdigest()


def source_hash(source: Source) -> str:
    """The hash that identifies a copy."""
    if source.is_one_file:
        return content_hash(source.main)
    return content_hash(json.dumps(source.manifest(), sort_keys=True).encode())


def save_source(home: Path, source: Source) -> None:
    """Write a copy into the folder `home`. Its main file comes last."""
    for file in source.first_read:
        if file.where == "kept":
            files.write_bytes(home / _OTHERS / file.path, file.content)
    for file in source.later:
        save_later(home, file)
    if source.is_one_file:
        (home / _MANIFEST).unlink(missing_ok=True)
    else:
        files.write_json(home / _MANIFEST, source.manifest())
    record = {name: getattr(source, name) for name in _IN_RECORD}
    record["origin"] = source.origin and _reference_to(source.origin, home)
    record["fingerprint"] = source.fingerprint
    files.write_bytes(home / _RECORD, json.dumps(record).encode())
    files.write_bytes(home / _MAIN, source.main)


def holds_a_source(home: Path) -> bool:
    """Whether a whole copy has been written into this folder."""
    return (home / _MAIN).exists()


def save_later(home: Path, file: File) -> None:
    """Add a file to the copy in `home`. Many processes may do so at once, since each file has its own entry."""
    entry = home / _LATER / f"{file.key}.json"
    if entry.exists():
        return
    if file.where == "kept":
        files.write_bytes(entry.with_suffix("") / PurePosixPath(file.path).name, file.content)
    files.write_json(entry, [file.where, file.path, file.digest])


def later_file(home: Path, key: str) -> File | None:
    """The file that `save_later` added under this key, if any."""
    entry = home / _LATER / f"{key}.json"
    if not entry.exists():
        return None
    with files.reading(entry, _RESTORE):
        file = File(*json.loads(entry.read_bytes()))
    if file.where != "kept":
        return file
    return file._replace(content=_read(entry.with_suffix("") / PurePosixPath(file.path).name, file.digest))


def later_files(home: Path) -> tuple[File, ...]:
    """Every file that `save_later` has added."""
    found = (later_file(home, entry.stem) for entry in files.listing(home / _LATER, ".json"))
    return tuple(file for file in found if file is not None)


def load_source(home: Path, expected_hash: str) -> Source:
    """Read what `save_source` wrote into the folder `home`. This runs nothing."""
    source = dataclasses.replace(_load_files(home, expected_hash), later=later_files(home), home=home.absolute())
    if (home / _RECORD).exists():
        with files.reading(home / _RECORD, _RESTORE):
            stored = json.loads((home / _RECORD).read_bytes())
            record = {name: _tuples(stored[name]) for name in _IN_RECORD}
            record["origin"] = stored["origin"] and _folder_of(stored["origin"], home, stored["main_path"])
            record["fingerprint"] = stored["fingerprint"] and Fingerprint(*stored["fingerprint"])
            return dataclasses.replace(source, **record)
    if (home / _PROOF).exists():
        with files.reading(home / _PROOF, _RESTORE):
            proof = json.loads((home / _PROOF).read_bytes())
            return dataclasses.replace(source, main_path=proof["main_path"], in_place=proof["in_place"])
    return dataclasses.replace(source, in_place=source.is_one_file)


def _load_files(home: Path, expected_hash: str) -> Source:
    with files.reading(home / _MAIN, _RESTORE):
        main = (home / _MAIN).read_bytes()
    if content_hash(main) == expected_hash or not ((home / _MANIFEST).exists() or (home / _OTHERS).exists()):
        return Source(_read(home / _MAIN, expected_hash), _MAIN)
    with files.reading(home / _MANIFEST, _RESTORE):
        manifest = json.loads((home / _MANIFEST).read_bytes())
        if content_hash(json.dumps(manifest, sort_keys=True).encode()) != expected_hash:
            raise ValueError(expected_hash)
    first_read = tuple(
        File(where, path, digest, _read(home / _OTHERS / path, digest) if where == "kept" else b"")
        for key, where in _FILES_IN_MANIFEST.items()
        for path, digest in manifest.get(key, ())
    )
    fields = {name: _tuples(manifest[name]) for name in _IN_MANIFEST if name in manifest}
    return Source(_read(home / _MAIN, manifest["main"]), first_read=first_read, **fields)


def _tuples(value: Any) -> Any:
    """A value from JSON, in a form that can be hashed."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _read(path: Path, expected_hash: str) -> bytes:
    with files.reading(path, "Put the file back as it was when the variant was made."):
        content = path.read_bytes()
        if content_hash(content) != expected_hash:
            raise ValueError(path)
    return content


def users_directory() -> Path:
    """The directory in which rcai keeps what it knows of this user's code, apart from any results."""
    return platformdirs.user_state_path("rcai")


def _note_of(digest: str) -> Path:
    return users_directory() / "originals" / Path(digest).name


def _reference_to(folder: str, home: Path) -> dict[str, Any]:
    """What the copy in `home` stores in place of the absolute path `folder`.

    That is a hash of the path, under which the user's own directory holds the path itself. If the code lies beside the
    results folder, it is also the way from one to the other, which still works after a move.
    """
    digest = files.digest(folder)
    if not os.path.exists(_note_of(digest)):
        with suppress(RunError):  # the user's directory is read-only
            files.write_bytes(_note_of(digest), os.fsencode(folder))
    home = home.resolve()
    results = next((each for each in home.parents if os.path.isfile(each / "rcai.json")), None)
    is_beside = results is not None and (Path(folder).is_relative_to(results.parent) or home.is_relative_to(folder))
    return {"hash": digest, "relative": os.path.relpath(folder, home) if is_beside else None}


def _folder_of(reference: dict[str, Any], home: Path, main_path: str) -> str:
    """The absolute path that `_reference_to` stood for. `main_path` is the code's main file within it."""
    if reference["relative"] is not None:
        beside = os.path.normpath(home.resolve() / reference["relative"])
        if os.path.isfile(os.path.join(beside, main_path)):
            return beside
    entry = _note_of(reference["hash"])
    return os.fsdecode(entry.read_bytes()) if os.path.isfile(entry) else NOWHERE
