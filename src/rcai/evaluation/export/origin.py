"""What an exported policy says of itself: where it came from, and what is known for and against it."""

import json
from collections.abc import Sequence

from rcai import __version__
from rcai.notices import Notice, from_records
from rcai.reporting.text.documents import PathShortener
from rcai.simulation.observations import Encoding, described
from rcai.stats.names import eta_cell
from rcai.store.batches import Agent, BatchStore
from rcai.store.certificates import Attempt, attempts
from rcai.store.folder import Variant


def origin(store: BatchStore, agent: Agent, reason: str) -> tuple[list[str], list[Notice]]:
    """The lines "name: text" of one agent's origin, and the warnings among them. Neither holds an absolute path.

    `reason` says why `--best` chose the agent, if it did.
    """
    variant = store.variant
    fingerprint = store.ended_agents().fingerprints[agent]
    tried = [attempt for attempt in attempts(store.folder) if attempt.fingerprint == fingerprint]
    shortened = PathShortener(variant.settings, [attempt.test_args for attempt in tried])
    warnings = _warnings(variant, tried)
    entries = Encoding.of(variant.policy).entries
    settings = {name: value for name, value in variant.settings.items() if value is not None}
    lines = [
        f"exported by: rcai {__version__}",
        f"task: {variant.env}",
        f"variant: {variant.name}",
        f"eta: {eta_cell(variant, agent[0])}",
        f"seed: {agent[1]}",
        f"fingerprint: {fingerprint}",
        *([f"reads: {described(entries)}, in this order"] if entries else []),
        *([f"chosen as: {reason}"] if reason else []),
        *([f"certificate: {_described(attempt)}" for attempt in tried if attempt.holds] or ["certificate: none"]),
        *(f"warning: {warning}" for warning in warnings),
        *(f"setting {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()),
    ]
    return shortened(lines), shortened(warnings)


def _described(attempt: Attempt) -> str:
    return f"{', '.join(attempt.limits)}, on {attempt.made[:10]}. {attempt.conclusion}"


def _warnings(variant: Variant, tried: Sequence[Attempt]) -> list[Notice]:
    """The variant's notices, those that its certificates came with, and what the export itself gives cause for."""
    warnings = list(variant.notices)
    for attempt in tried:
        if attempt.holds:
            warnings += from_records(attempt.notices)
        else:
            fact = f"This policy failed an attempt to certify {_described(attempt)}"
            warnings.append(Notice("failed-certificate", fact))
    if variant.policy.get("precision") == "bfloat16" and len(variant.config.hidden) > 1:
        fact = (
            "rcai evaluates this policy in bfloat16, and the export computes in float32. "
            "So its actions differ slightly from those that were evaluated or certified."
        )
        warnings.append(Notice("export-precision", fact))
    return list(dict.fromkeys(warnings))
