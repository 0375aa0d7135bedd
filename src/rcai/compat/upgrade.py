"""From formats 1 and 2, a variant at a time. No weight and no cost changes.

From format 2, a variant made with `--from` is tied to its parent.
From format 1, rows are tied to their agents, then batches to their variant, and variant.json is written last.
Readers take any mixture of formats, so a kill does no harm, and the next writer goes on.
"""

import dataclasses
from contextlib import suppress

from rcai.compat.parents import with_parent
from rcai.errors import RunError
from rcai.store import files, parts
from rcai.store.batches import BatchStore
from rcai.store.episodes import with_parameters
from rcai.store.folder import Folder
from rcai.store.owners import runs_of


def upgrade(folder: Folder) -> None:
    """`folder.create()`, for a writer that adds to the variants which the folder has."""
    folder.create()
    with folder.locked(), folder.remembering():
        for variant in folder.variants().values():
            if variant.format == 1 and _is_sound(store := BatchStore(folder, variant)):
                _tie_rows(store)
                if _tie_batches(store):
                    folder.write_record(dataclasses.replace(variant, format=2))
            with suppress(RunError):  # as for any damaged file
                if (tied := with_parent(folder, variant)) is not variant:
                    folder.write_record(tied)


def _is_sound(store: BatchStore) -> bool:
    """A variant with a damaged file waits, and the command that needs it names the file."""
    with suppress(RunError):
        store.owners()
        return True
    return False


def _tie_rows(store: BatchStore) -> None:
    folder, owners = store.folder, store.owners()
    for table in parts.evaluated_tables(folder):
        for path in parts.listing(folder, table, store.variant.name):
            schema = parts.schema_of(path)
            if schema is None or "agents" in (header := parts.header_in(schema)):
                continue
            rows = owners.rows_of(owners.from_format_1, parts.read(path))
            if table == parts.EPISODES:
                rows = with_parameters(rows, store.variant.parameters)
            parts.write(folder, path, rows, header | owners.stamp(runs_of(rows)[0]))


def _tie_batches(store: BatchStore) -> bool:
    """False if an earlier release is still training one."""
    for batch in store.stored():
        if batch.identity is None:
            if not files.try_lock(lock := store.lock(batch)):
                return False
            try:
                store.save(store.current(batch), **store.groups(batch))
            finally:
                lock.release()
    store.repair()
    return True
