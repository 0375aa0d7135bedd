"""The commands that make a folder's variants and rows again, in a new folder of the default name."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rcai import learning
from rcai.hints import train_command
from rcai.reporting.text.commands import DEFAULT_DIR, robustness_commands, solve_command
from rcai.store.episodes import Evaluation
from rcai.store.folder import Folder, Variant
from rcai.store.parents import parent_store


def repeating(variants: Sequence[Variant], evaluations: Sequence[Evaluation], folder: Folder) -> list[str]:
    making = [line for variant in variants for line in _making(variant, folder)]
    return [*dict.fromkeys(making), *robustness_commands(DEFAULT_DIR, evaluations)]


def _making(variant: Variant, folder: Folder) -> Iterator[str]:
    """First the variant that this one started from, and then a command for each request that no other holds."""
    if variant.is_exact:
        yield solve_command(variant)
        return
    if (parent := parent_store(folder, variant)) is not None:
        yield from _making(parent.variant, folder)
    start = (variant.parent and variant.parent.name) or variant.requested[0].get("from")
    settings = {name: _spelled_out(name, value) for name, value in variant.settings.items()}
    for request in variant.requested:
        if not any(_agents(request) < _agents(other) for other in variant.requested):
            own = dataclasses.replace(variant, settings=settings, requested=[request | {"from": start}], parent=None)
            yield train_command(DEFAULT_DIR, own)


def _agents(request: Mapping[str, Any]) -> set[tuple[float, int]]:
    first = request["first_seed"]
    return set(itertools.product(request["eta"], range(first, first + request["seeds"])))


def _spelled_out(name: str, value: Any) -> Any:
    """A truth value of a user's learner has no flag of its own, and may be true by default."""
    if not isinstance(value, bool):
        return value
    is_built_in = any(name in learning.LEARNERS[algo].Settings.model_fields for algo in learning.LEARNERS)
    return value if is_built_in else str(value).lower()
