"""The copy of a user's code that a variant keeps: `env.py`, any other files under `env_files`, and its proof."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rcai.store import files
from rcai.store.fingerprints import Fingerprint

_MAIN = "env.py"
_OTHERS = "env_files"
_MANIFEST = "env_files.json"
_PROOF = "env_proof.json"


@dataclass(frozen=True)
class Proof:
    """How a copy must run to behave as its original did, and how that behaved. It is no part of the identity."""

    starts_apart: bool = False
    """Whether it starts in an empty folder, since it looks in the current one for what was not there."""
    unset: tuple[str, ...] = ()
    """The environment variables that it asks for, and that were not set. They are hidden from it."""
    in_place: bool = False
    """Whether the main file runs with its bare name as `__file__`, or as the installed module that it is."""
    repeatable: bool = field(default=True, compare=False)
    """False if the original differed from itself, so that nothing could be proved."""
    left_out: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """A digest of each path that lay beside the kept files. The copy must not take one of these for absent."""
    fingerprint: Fingerprint | None = field(default=None, compare=False, repr=False)
    earlier_hash: str | None = field(default=None, compare=False)
    """Its hash under release 0.2.0, which kept only the files that were read, if those are not all that it needs."""


@dataclass(frozen=True)
class Bundle:
    """Code with all that it needs. Paths are relative to a folder that holds them all, and written with `/`."""

    main: bytes = field(repr=False)
    main_path: str
    package: str = ""
    """What the main file's relative imports start from."""
    modules: tuple[tuple[str, str], ...] = ()
    """(name, path) of each module of the user's that it imports."""
    others: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    """(path, content) of those modules, and of the files that they read or look for."""
    start_in: str | None = None
    """The current folder, if the code finds a file relative to it."""
    outside: tuple[tuple[str, str], ...] = ()
    """(path as the code opens it, SHA-256) of each file for which a copy cannot stand in."""
    folders: tuple[str, ...] = ()
    """The folders that it looks for, and that hold none of the files above."""
    variables: tuple[tuple[str, str], ...] = ()
    """(name, SHA-256 of the value) of each environment variable that it depends on. A value may be a secret."""
    proof: Proof | None = None
    """None if release 0.2.0 kept it."""

    @property
    def is_one_file(self) -> bool:
        return not (self.modules or self.others or self.outside or self.folders or self.variables)

    def manifest(self) -> dict[str, Any]:
        """What identifies it. A field that came later is left out where it is empty, so that old hashes hold."""
        hashes = {"main": _content_hash(self.main), "others": [(path, _content_hash(b)) for path, b in self.others]}
        left_out = ["proof", *(name for name in ("folders", "variables") if not getattr(self, name))]
        return {name: value for name, value in (vars(self) | hashes).items() if name not in left_out}


Source = bytes | Bundle
"""Releases 0.1.0 and 0.2.0 kept code in one file as just that file."""


def proof_of(source: Source | None) -> Proof | None:
    return source.proof if isinstance(source, Bundle) else None


def with_proof(bundle: Bundle, **changes: Any) -> Bundle:
    return dataclasses.replace(bundle, proof=dataclasses.replace(bundle.proof or Proof(), **changes))


def _content_hash(content: bytes) -> str:
    """A text file has one hash, whichever line ends a checkout gave it."""
    return hashlib.sha256(content if b"\0" in content else b"\n".join(content.splitlines())).hexdigest()


def source_hash(source: Source) -> str:
    if isinstance(source, bytes):
        return _content_hash(source)
    if source.is_one_file:
        return _content_hash(source.main)
    return _content_hash(json.dumps(source.manifest(), sort_keys=True).encode())


def save_source(home: Path, source: Source) -> None:
    bundle = Bundle(source, _MAIN) if isinstance(source, bytes) else source
    files.write_bytes(home / _MAIN, bundle.main)
    for path, content in bundle.others:
        files.write_bytes(home / _OTHERS / path, content)
    if bundle.is_one_file:
        (home / _MANIFEST).unlink(missing_ok=True)
    else:
        files.write_json(home / _MANIFEST, bundle.manifest())
    if bundle.proof is None:
        (home / _PROOF).unlink(missing_ok=True)
    else:
        record = {"main_path": bundle.main_path} | dataclasses.asdict(bundle.proof)
        files.write_bytes(home / _PROOF, json.dumps(record).encode())


def load_source(home: Path, expected_hash: str) -> Source:
    """What `save_source` wrote into the directory `home`. It runs nothing."""
    source = _load_files(home, expected_hash)
    if not (home / _PROOF).exists():
        return source
    with files.reading(home / _PROOF, "Restore it from a backup, or train the variant again."):
        record = dict(json.loads((home / _PROOF).read_bytes()))
        main_path = record.pop("main_path")
        record["unset"] = tuple(record["unset"])
        record["left_out"] = tuple(record["left_out"])
        record["fingerprint"] = record["fingerprint"] and Fingerprint.of(record["fingerprint"])
        return with_proof(Bundle(source, main_path) if isinstance(source, bytes) else source, **record)


def _load_files(home: Path, expected_hash: str) -> Source:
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
        folders=tuple(listed.get("folders", ())),
        variables=tuple(map(tuple, listed.get("variables", ()))),
    )


def _read(path: Path, expected_hash: str, cure: str) -> bytes:
    with files.reading(path, cure):
        content = path.read_bytes()
        if _content_hash(content) != expected_hash:
            raise ValueError(path)
    return content
