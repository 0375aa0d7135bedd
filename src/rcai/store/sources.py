"""The copy of a user's code that a variant keeps.

In a variant's folder, `env.py` is the main file, and `env_files` holds the modules and data that it uses.
`env_files.json` lists those with their hashes, and its own hash identifies the copy. `env_record.json` says where the
original lay and how it behaved. `env_later` holds the files that the code first read in some later episode.
"""

import dataclasses
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
import platformdirs

from rcai.errors import RunError
from rcai.store import files

_MAIN = "env.py"
_OTHERS = "env_files"
_MANIFEST = "env_files.json"
_RECORD = "env_record.json"
_LATER = "env_later"
_PROOF = "env_proof.json"
"""Copies without a record may have this file. Only two of its keys are still read."""
_RESTORE = "Restore it from a backup, or train the variant again."
NOWHERE = "/_/_/_/_"
"""This stands for a folder that cannot be found from this machine."""
_ROUNDING = 1e-3
"""No processor's rounding moves a number by this share of its size."""


class Program(NamedTuple):
    """A lowered JAX program. Two equal ones act alike on every key, at every step and in every state."""

    digest: str
    structure: str
    """A digest that leaves out the program's constants."""
    scalars: tuple[float, ...]
    """The constants that are single numbers."""


@dataclass(frozen=True)
class Fingerprint:
    """How a task, or a controller on a task, behaved with these arguments and at these parameters."""

    env_args: dict[str, Any]
    parameters: dict[str, float]
    program: Program | None
    """None for code that runs in Python, such as a Gym task."""
    episodes: list[list[float]]
    """A few numbers from the first steps of each of a few episodes. It is empty if episodes do not repeat."""

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Fingerprint":
        """Read a fingerprint from its JSON."""
        stored = record["program"]
        program = stored and Program(stored[0], stored[1], tuple(stored[2]))
        return cls(record["env_args"], record["parameters"], program, record["episodes"])

    def difference(self, now: "Fingerprint") -> str | None:
        """A difference between the two that rounding does not explain, in words."""
        if self.program and now.program and self.program.structure == now.program.structure:
            for before, after in zip(self.program.scalars, now.program.scalars, strict=False):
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
    others: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    """The path and the content of each kept file."""
    start_in: str | None = None
    """The current folder, if the code opens a file relative to it."""
    outside: tuple[tuple[str, str], ...] = ()
    """The path and the hash of each outside file."""
    linked: tuple[tuple[str, str], ...] = ()
    """The path and the hash of each linked file."""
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
        return not (self.modules or self.others or self.outside or self.linked or self.folders or self.variables)

    def files(self) -> list[File]:
        """Every file that the code is known to read."""
        kept = [File("kept", path, content_hash(content), content) for path, content in self.others]
        linked = [File("linked", *each) for each in self.linked]
        outside = [File("outside", *each) for each in self.outside]
        return [*kept, *linked, *outside, *self.later]

    def manifest(self) -> dict[str, Any]:
        """What identifies the copy."""
        always = {
            "main": content_hash(self.main),
            "main_path": self.main_path,
            "package": self.package,
            "modules": self.modules,
            "others": [(path, content_hash(content)) for path, content in self.others],
            "start_in": self.start_in,
            "outside": self.outside,
        }
        optional = {"linked": self.linked, "folders": self.folders, "variables": self.variables}
        return always | {name: value for name, value in optional.items() if value}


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
    for path, content in source.others:
        files.write_bytes(home / _OTHERS / path, content)
    for file in source.later:
        save_later(home, file)
    if source.is_one_file:
        (home / _MANIFEST).unlink(missing_ok=True)
    else:
        files.write_json(home / _MANIFEST, source.manifest())
    recorded = ("main_path", "in_place", "listed", "repeatable", "packaged")
    record = {name: getattr(source, name) for name in recorded}
    record["origin"] = source.origin and _reference_to(source.origin, home)
    record["fingerprint"] = source.fingerprint and dataclasses.asdict(source.fingerprint)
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
            record = dict(json.loads((home / _RECORD).read_bytes()))
            record["origin"] = record["origin"] and _folder_of(record["origin"], home, record["main_path"])
            record["listed"] = tuple(record["listed"])
            record["packaged"] = tuple(map(tuple, record["packaged"]))
            record["fingerprint"] = record["fingerprint"] and Fingerprint.of(record["fingerprint"])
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
    pairs = {name: tuple(map(tuple, manifest.get(name, ()))) for name in ("modules", "outside", "linked", "variables")}
    return Source(
        main=_read(home / _MAIN, manifest["main"]),
        main_path=manifest["main_path"],
        package=manifest["package"],
        others=tuple((path, _read(home / _OTHERS / path, digest)) for path, digest in manifest["others"]),
        start_in=manifest["start_in"],
        folders=tuple(manifest.get("folders", ())),
        modules=pairs["modules"],
        outside=pairs["outside"],
        linked=pairs["linked"],
        variables=pairs["variables"],
    )


def _read(path: Path, expected_hash: str) -> bytes:
    with files.reading(path, "Put the file back as it was when the variant was made."):
        content = path.read_bytes()
        if content_hash(content) != expected_hash:
            raise ValueError(path)
    return content


def _note_of(digest: str) -> Path:
    return platformdirs.user_state_path("rcai") / "originals" / Path(digest).name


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
