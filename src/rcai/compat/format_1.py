"""What it takes to read a folder of release 0.1.0 that has not been upgraded.

Its batches do not record their variant's identity, and its rows do not record their agents.
The store calls this module, which is why it imports nothing of the store.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rcai.errors import RunError

if TYPE_CHECKING:
    from rcai.store.agents import Agent, Batch
    from rcai.store.folder import Variant

TABLES = ("robustness", "gains", "paths")
"""Its tables of evaluations, whose parts bear no mark of rcai."""


def fits(batch: "Batch", path: Path, variant: "Variant") -> bool:
    """Whether a batch without an identity may be the variant's. It shows only how long it trained."""
    if variant.format > 1:
        record = path.parent.parent / "variant.json"
        raise RunError(
            f"{path} was written by rcai 0.1.0 and {record} was not, so they may have different settings. Move "
            'the batch out of the folder. If you know that the settings are the same, set "format" to 1 instead.'
        )
    return "done" not in batch.statuses() or batch.steps == variant.settings.get("steps", 0)


def makers_of_rows(old: Sequence[tuple["Agent", str]], present: Mapping["Agent", str]) -> frozenset["Agent"]:
    """The `present` agents that may have made rows which list none. `old` are the fingerprints of format 1."""
    disputed = {agent for agent, fingerprint in old if fingerprint != present.get(agent)}
    return frozenset({agent for agent, _ in old} - disputed)
