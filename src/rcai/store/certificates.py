"""certificates/: one file for each run of `certify`, whether it certified or not. They outlast their variants."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder

_CURE = "Restore it from a backup. If you delete it, that attempt is no longer counted."


@dataclass(frozen=True)
class Attempt:
    """The record of one run of `certify`."""

    made: str
    """When, in ISO 8601 and UTC."""
    variant: str
    """The variant's name at that time."""
    eta: float
    seed: int
    fingerprint: str
    """A digest of the agent: its settings, η, seed and weights."""
    limits: list[str]
    estimates: list[float | None]
    bounds: list[float | None]
    """None where one was withheld."""
    holds: bool
    conclusion: str
    confidence: float
    episodes: int
    """How many were played."""
    scenarios: int
    """If the task names them: how many were met. One episode of each was counted."""
    eval_seed: int
    test_args: dict[str, Any]
    test_hash: str
    """The start of the hash of the files that `test_args` led to."""
    candidates: int
    """How many policies it was chosen from."""
    packages: dict[str, str]
    held_out: bool | None = None
    """Whether `test_args` led to other data than the variant was made with. None where that was not recorded."""
    notices: list[dict[str, str]] = field(default_factory=list)
    """What was known to be wrong with the task or its code, each as `Notice.record` gives it."""


def attempts(folder: Folder) -> list[Attempt]:
    """The folder's attempts, the oldest first. A copy of a file counts once."""
    found = {}
    for path in files.listing(_directory(folder), ".json"):
        with files.reading(path, _CURE):
            attempt = Attempt(**json.loads(path.read_bytes()))
        found[attempt.made, attempt.fingerprint] = attempt
    return [found[key] for key in sorted(found)]


def holders(folder: Folder) -> dict[str, str]:
    """For the fingerprint of each agent that has ended, the name of its variant."""
    stores = (BatchStore(folder, variant) for variant in folder.variants().values())
    return {each: store.variant.name for store in stores for each in store.ended_agents().fingerprints.values()}


def save_attempt(folder: Folder, attempt: Attempt) -> Path:
    """Keep an attempt, and return the path of its file."""
    record = dataclasses.asdict(attempt)
    path = _directory(folder) / f"{attempt.made[:10]}-{files.digest(record)}.json"
    files.write_json(path, record)
    return path


def copy_attempts(source: Folder, target: Folder) -> None:
    """Give `target` the attempts of `source`. The failed ones go too, since they belong to the count."""
    held = attempts(target)
    for attempt in attempts(source):
        if attempt not in held:
            save_attempt(target, attempt)


def _directory(folder: Folder) -> Path:
    return folder.path / "certificates"
