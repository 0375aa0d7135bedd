"""The parent of a variant that release 0.2.0 started with `--from`.

That release recorded the parent's identity, and took the first variant by name that had it.
"""

import dataclasses
from contextlib import suppress

from rcai.errors import InputError
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder, Parent, Variant
from rcai.store.parents import parent_record, starts

IN_DOUBT = "release 0.2.0 did not record which variant it starts from"


def with_parent(folder: Folder, variant: Variant) -> Variant:
    """`variant` as this release would have recorded it."""
    if variant.parent is not None or not variant.settings.get("started_from"):
        return variant
    return dataclasses.replace(variant, parent=_parent(folder, variant))


def _parent(folder: Folder, child: Variant) -> Parent:
    candidates = folder.with_identity(child.settings["started_from"])
    named = child.requested[0].get("from", "") if child.requested else ""
    if any(candidate.name == named for candidate in candidates):
        candidates = [candidate for candidate in candidates if candidate.name <= named]
    elif len(candidates) == 1:  # it was renamed
        named = candidates[0].name

    begun = BatchStore(folder, child).begun()
    possible = {}
    for candidate in candidates:
        with suppress(InputError):  # it lacks those seeds, so it was not the one
            found = starts(BatchStore(folder, candidate), Parent(None), begun)
            possible[candidate.name] = parent_record(candidate.name, begun, found)
    if named in possible and all(other.agents == possible[named].agents for other in possible.values()):
        return possible[named]
    return Parent(None)
