"""The commands that make a folder's variants and rows again, in a new folder of the default name."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rcai import agents
from rcai.agents.settings import ReplaySettings, Settings
from rcai.compat.parents import with_parent
from rcai.hints import train_command
from rcai.render.commands import DEFAULT_DIR, robustness_commands, solve_command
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
    variant = with_parent(folder, variant)
    if (parent := parent_store(folder, variant)) is not None:
        yield from _making(parent.variant, folder)
    start = (variant.parent and variant.parent.name) or variant.requested[0].get("from")
    for request in variant.requested:
        if not any(_agents(request) < _agents(other) for other in variant.requested):
            own = dataclasses.replace(
                variant, settings=_in_full(variant), requested=[request | {"from": start}], parent=None
            )
            yield train_command(DEFAULT_DIR, own)


def _agents(request: Mapping[str, Any]) -> set[tuple[float, int]]:
    first = request["first_seed"]
    return set(itertools.product(request["eta"], range(first, first + request["seeds"])))


def _spelled_out(name: str, value: Any) -> Any:
    """A truth value of a user's learner has no flag of its own, and may be true by default."""
    if not isinstance(value, bool):
        return value
    is_built_in = any(name in agents.LEARNERS[algo].Settings.model_fields for algo in agents.LEARNERS)
    return value if is_built_in else str(value).lower()


def _in_full(variant: Variant) -> dict[str, Any]:
    """A record leaves some settings out at their defaults, which a preset would then choose anew."""
    settings = variant.settings
    if (algo := settings["algo"]) in agents.LEARNERS:
        return _left_out(agents.LEARNERS[algo].Settings) | settings
    # The class of a user's settings is not run here. It is known by its record to extend that of a replay buffer.
    left_out = _left_out(ReplaySettings)
    has_replay = ReplaySettings.model_fields.keys() <= settings.keys() | left_out.keys()
    return (left_out if has_replay else {}) | {name: _spelled_out(name, value) for name, value in settings.items()}


def _left_out(model: type[Settings]) -> dict[str, Any]:
    added = [name for name, declaration in model.declarations().items() if declaration.added]
    return {name: model.model_fields[name].default for name in added}
