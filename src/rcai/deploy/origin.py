"""What an exported policy says of itself."""

import json
from collections.abc import Sequence

from rcai import __version__
from rcai.analysis.names import eta_cell
from rcai.store.batches import Agent, BatchStore
from rcai.store.certificates import Attempt, attempts


def origin(store: BatchStore, agent: Agent, reason: str) -> tuple[list[str], list[str]]:
    """Lines of "name: text"; and the warnings among them, which whoever exports it should see too."""
    variant, fingerprint = store.variant, store.owners().fingerprints[agent]
    tried = [attempt for attempt in attempts(store.folder) if attempt.fingerprint == fingerprint]
    warnings = _warnings(store, tried)
    lines = [
        f"exported by: rcai {__version__}",
        f"task: {variant.env}",
        f"variant: {variant.name}",
        f"eta: {eta_cell(variant, agent[0])}",
        f"seed: {agent[1]}",
        f"fingerprint: {fingerprint}",
        *([f"chosen as: {reason}"] if reason else []),
        *([f"certificate: {_described(attempt)}" for attempt in tried if attempt.holds] or ["certificate: none"]),
        *(f"warning: {warning}" for warning in warnings),
        *(f"setting {name}: {json.dumps(value)}" for name, value in variant.settings.items() if value is not None),
    ]
    return lines, warnings


def _described(attempt: Attempt) -> str:
    return f"{', '.join(attempt.limits)}, on {attempt.made[:10]}. {attempt.conclusion}"


def _warnings(store: BatchStore, tried: Sequence[Attempt]) -> list[str]:
    warnings = [f"This policy failed an attempt to certify {_described(each)}" for each in tried if not each.holds]
    if store.variant.policy.get("precision") == "bfloat16" and len(store.variant.settings["hidden"]) > 1:
        warnings.append(
            "rcai evaluates this policy in bfloat16, and the export computes in float32. "
            "So its actions differ slightly from those that were evaluated or certified."
        )
    return warnings
