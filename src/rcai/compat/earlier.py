"""Find the variant that a command made under an earlier release, which read the command differently."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rcai.errors import InputError
from rcai.store.folder import Folder, Variant, identity_of
from rcai.store.sources import Bundle, Source, source_hash

RecordOf = Callable[[Mapping[str, Any]], dict[str, Any]]
"""From a command's options to the settings that variant.json would hold."""
FIRST_RULE = {"rule": 1, "delay_actor": False}
"""What `auto` and `quick` chose otherwise in release 0.2.0."""


def made_earlier(
    folder: Folder, given: Mapping[str, Any], name: Any, source: Source | None, record_of: RecordOf
) -> Variant | None:
    """That release's default preset was `fast`, and it knew a user's task by its main file alone."""
    then = {"preset": "fast", **given, "env_version": None}
    if isinstance(source, Bundle):
        then["env_hash"] = source_hash(source.main)
    with suppress(InputError):  # a command that was not valid then
        for variant in folder.with_identity(identity_of(record_of(then))):
            if variant.is_from_first_release and name in (None, variant.name):
                return variant
    return None


def earlier_notes(old: Variant | None, fault: str | None, name: Any, source: Source | None) -> tuple[str, ...]:
    """What to tell of the variant that a command would continue. `fault` is how 0.1.0 misread its task."""
    if old is None or not old.is_from_first_release:
        return ()
    if fault:
        reason = f"{old.name} cannot be continued: release 0.1.0 misread {old.env}, and {fault}."
        if name is not None:
            raise InputError(f"{reason} Train under a new --name.")
        return (f"{reason} These agents are a new variant.",)
    if isinstance(source, Bundle) and not source.is_one_file:
        return (
            f"{old.name} is from release 0.1.0, which kept only the main file of {old.env}. "
            "If its other files have changed since, train under a new --name.",
        )
    return ()


def began_under_the_first_rule(folder: Folder, record: Mapping[str, Any], name: Any) -> bool:
    """Whether the command that leads to these settings made a variant while `auto` had the rule of release 0.2.0."""
    if "rule" not in record or any(name in (None, new.name) for new in folder.with_identity(identity_of(dict(record)))):
        return False
    then = {key: value for key, value in record.items() if key not in FIRST_RULE}
    return any(name in (None, old.name) for old in folder.with_identity(identity_of(then)))


def has_earlier_variants(folder: Folder) -> bool:
    return any(variant.format <= 2 for variant in folder.variants().values())


def made_by_replacing(folder: Folder, name: str, replaced: Mapping[str, Any], merged: Mapping[str, Any]) -> str | None:
    """Up to release 0.2.0, a table of settings replaced the inherited one, where now they merge by key.

    `replaced` are a command's options read in the old way, which lead to the variant `name`.
    Returns a note if such a release made it, so that the command should go on with it.
    """
    variant = folder.get(name)
    if variant is None or variant.format > 2:
        return None
    tables = [table for table in merged if merged[table] != replaced[table]]
    dropped = ", ".join(sorted(key for table in tables for key in merged[table] if key not in replaced[table]))
    return (
        f"{name} is from an earlier release, where a command like this one did not inherit {dropped}. "
        "It goes on as it was made. To inherit that too, train under a new --name."
    )
