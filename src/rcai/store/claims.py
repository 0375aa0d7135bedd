"""Which variants a running command works on, so that no other renames, removes or merges them meanwhile.

A claim is a list of names beside one lock, since a lock for each variant of a sweep would pass the limit on open
files. The operating system frees the lock when its process dies, and the list then means nothing.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rcai.store import files
from rcai.store.folder import Folder, Variant


@contextmanager
def claiming(folder: Folder, variants: Sequence[Variant], doing: str) -> Iterator[None]:
    """Claim these variants for `doing`, such as "evaluating". Any number of commands may claim one variant."""
    path = _directory(folder) / f"{uuid.uuid4().hex}.json"
    lock = files.lock_at(path.with_suffix(".lock"))
    try:
        with folder.locked():
            for variant in variants:
                folder.check_present(variant)
            for other in files.listing(path.parent, ".json"):
                if not files.is_held(other.with_suffix(".lock")):
                    _clear(other)
            files.try_lock(lock, wait=True)
            files.write_json(path, {"doing": doing, "variants": [variant.name for variant in variants]})
        yield
    finally:
        lock.release()
        _clear(path)


def claimed(folder: Folder) -> dict[str, set[str]]:
    """What is being done to each variant that is claimed."""
    found: dict[str, set[str]] = {}
    for path in files.listing(_directory(folder), ".json"):
        if files.is_held(path.with_suffix(".lock")):
            with suppress(FileNotFoundError):  # it has just ended
                claim = json.loads(path.read_bytes())
                for name in claim["variants"]:
                    found.setdefault(name, set()).add(claim["doing"])
    return found


def _directory(folder: Folder) -> Path:
    return folder.path / "locks" / "claims"


def _clear(path: Path) -> None:
    with suppress(OSError):  # without its lock, it does no harm
        path.with_suffix(".lock").unlink(missing_ok=True)
        path.unlink(missing_ok=True)
