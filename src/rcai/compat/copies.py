"""Release 0.2.0 and earlier kept no fingerprint of a user's code, nor what it looked for without reading it."""

import math
from collections.abc import Callable, Mapping

from rcai.store.folder import Variant
from rcai.store.sources import Source, proof_of

Pieces = Mapping[str, Source]
"""Each piece of a variant's code, under the setting that holds its hash."""


def is_old(code: Pieces) -> bool:
    return not all(map(proof_of, code.values()))


def earlier_hashes(code: Pieces) -> dict[str, str]:
    """For each piece that looks for more than it reads, the hash that it had then."""
    proofs = {key: proof_of(source) for key, source in code.items()}
    return {key: proof.earlier_hash for key, proof in proofs.items() if proof and proof.earlier_hash}


def change_of_random_cost(old: Variant, measure: Callable[[], Mapping[str, float]]) -> str | None:
    """The mean cost of random actions is all that such a variant recorded of its task's behaviour."""
    if not {"random_cost", "random_cost_std"} <= old.chosen.keys():
        return None
    before = old.chosen["random_cost"]
    now = measure().get("random_cost", math.nan)
    error = old.chosen["random_cost_std"] * math.sqrt(2 / old.chosen["random_episodes"])
    if abs(now - before) <= 4 * error + 1e-5 * abs(before):  # it was recorded to six digits
        return None
    return f"random actions cost {before:g} an episode when it was trained and cost {now:g} now, so it is another task"


def controller_notes(name: str, kept: Pieces, named: Pieces) -> tuple[str, ...]:
    """On going on with an old variant. A task's old copy makes its own remark when it loads."""
    if proof_of(kept.get("controller_hash")) or "controller_hash" not in earlier_hashes(named):
        return ()
    return (
        f"{name} is from an earlier release, which did not keep the files or environment variables that "
        "its controller looks for. If those have changed, add it under a new --name.",
    )
