"""Remember the folder that a copy of code came from, without writing its absolute path into the results.

The results hold a hash of the path, and the user's own directory holds the path under that hash. If the code lies
beside the results folder, the results also hold the way from one to the other, which still works after a move.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from rcai.errors import RunError
from rcai.store import files

NOWHERE = "/_/_/_/_"
"""This stands for a folder that cannot be found from this machine."""


def _entry(digest: str) -> Path:
    return platformdirs.user_state_path("rcai") / "originals" / Path(digest).name


def reference_to(folder: str, home: Path) -> dict[str, Any]:
    """What the copy in `home` stores in place of the absolute path `folder`."""
    digest = files.digest(folder)
    if not os.path.exists(_entry(digest)):
        with suppress(RunError):  # the user's directory is read-only
            files.write_bytes(_entry(digest), os.fsencode(folder))
    home = home.resolve()
    results = next((each for each in home.parents if os.path.isfile(each / "rcai.json")), None)
    is_beside = results is not None and (Path(folder).is_relative_to(results.parent) or home.is_relative_to(folder))
    return {"hash": digest, "relative": os.path.relpath(folder, home) if is_beside else None}


def folder_of(reference: dict[str, Any], home: Path, main_path: str) -> str:
    """The absolute path that `reference_to` stood for. `main_path` is the code's main file within it."""
    if reference["relative"] is not None:
        beside = os.path.normpath(home.resolve() / reference["relative"])
        if os.path.isfile(os.path.join(beside, main_path)):
            return beside
    entry = _entry(reference["hash"])
    return os.fsdecode(entry.read_bytes()) if os.path.isfile(entry) else NOWHERE
