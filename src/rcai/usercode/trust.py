"""Stored code runs only if this user trusts it, since a results folder may come from anyone.

A file is trusted once the user has run it by giving its path, or has passed `--trust`. The record is one empty file
for each hash, in the user's own directory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from rcai.errors import InputError
from rcai.store.sources import Source, content_hash, users_directory
from rcai.usercode.origins import TABLE_SUFFIXES, where_of

_NO_CODE = (*TABLE_SUFFIXES, ".txt", ".json", ".toml", ".xml")
"""Any other file may hold code, as a pickle does."""
_given: list[bool] = []
"""The `trust` of each call that is under way. Threads that a call starts must see it too."""
_unrecorded: set[str] = set()
"""What this process trusts but could not record, because the user's directory is read-only."""


@contextmanager
def trusting(trust: bool = True) -> Iterator[None]:
    """Within this, `trust=True` lets any stored code run, and records it as trusted."""
    if not isinstance(trust, bool):
        raise InputError(f"trust must be True or False, not {trust!r}.")
    _given.append(trust)
    try:
        yield
    finally:
        _given.remove(trust)


def is_code(path: str) -> bool:
    """Whether a file of this name may hold code."""
    return PurePosixPath(path).suffix.lower() not in _NO_CODE


def _entry(digest: str) -> Path:
    return users_directory() / "trusted" / digest


def remember(digest: str) -> None:
    """Record that the user trusts the file with this hash."""
    try:
        _entry(digest).parent.mkdir(parents=True, exist_ok=True)
        _entry(digest).touch()
    except OSError:
        _unrecorded.add(digest)


def check_trust(name: str, source: Source) -> None:
    """Refuse stored code that the user does not trust. Code that the user has just named is trusted from now on."""
    code = {file.path: file.digest for file in source.files("kept") if is_code(file.path)}
    code |= {source.main_path: content_hash(source.main)} if source.main else {}
    unknown = {path: each for path, each in code.items() if not (each in _unrecorded or _entry(each).exists())}
    if source.home is not None and not any(_given):
        for path, digest in unknown.items():
            if not any(_has_hash(file, digest) for file in _places_here(name, source, path)):
                raise InputError(
                    f"This would run {name}, which is stored in {source.home}, and you have not run that code before. "
                    "It can do anything that you can. Read it, and if you trust it, repeat the command with --trust "
                    "(in Python, trust=True). That is needed only once."
                )
    for digest in unknown.values():
        remember(digest)


def _places_here(name: str, source: Source, path: str) -> list[Path]:
    """Where the user would have a file of the copy, if they had the code in the current folder.

    The folder that the copy says it came from does not count, since whoever made the results chose that.
    """
    where = where_of(name)
    if path == source.main_path:
        places = [Path(Path(where).name if where.endswith(".py") else f"{where.replace('.', '/')}.py")]
    else:
        beside = PurePosixPath(source.main_path).parent
        places = [Path(path).relative_to(beside)] if PurePosixPath(path).is_relative_to(beside) else []
    results = next((folder.parent for folder in (source.home or Path()).parents if folder.name == "variants"), None)
    inside = [] if results is None else [results.resolve() / "variants"]
    here = [place.resolve() for place in (*places, Path(path)) if not place.is_absolute() and ".." not in place.parts]
    return [place for place in here if not any(map(place.is_relative_to, inside))]


def _has_hash(file: Path, digest: str) -> bool:
    return file.is_file() and content_hash(file.read_bytes()) == digest
