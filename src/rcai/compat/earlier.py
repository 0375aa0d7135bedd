"""Find the variant that a command made under release 0.1.0, which recorded it differently."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rcai.errors import InputError
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Bundle, Source, source_hash

RecordOf = Callable[[Mapping[str, Any]], dict[str, Any]]
"""From a command's options to the settings that variant.json would hold."""


def made_earlier(
    folder: Folder, given: Mapping[str, Any], name: Any, source: Source | None, record_of: RecordOf
) -> Variant | None:
    """That release's default preset was `fast`, and it knew a user's task by its main file alone."""
    old = [v for v in folder.variants().values() if v.is_from_first_release and name in (None, v.name)]
    then = {"preset": "fast", **given, "env_version": None}
    if isinstance(source, Bundle):
        then["env_hash"] = source_hash(source.main)
    with suppress(InputError):  # a command that was not valid then
        return next((variant for variant in old if variant.settings == record_of(then)), None)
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
    if isinstance(source, Bundle):
        return (
            f"{old.name} is from release 0.1.0, which kept only the main file of {old.env}. "
            "If its other files have changed since, train under a new --name.",
        )
    return ()
