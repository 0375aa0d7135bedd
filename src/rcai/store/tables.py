"""Read any table but the episodes', and write the tables of behaviour."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import pandas as pd
import pyarrow as pa

from rcai.errors import RunError
from rcai.store import derived, files, parts
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder, Variant
from rcai.store.owners import runs_of


def read_table(folder: Folder, name: str, variants: Sequence[Variant]) -> pd.DataFrame:
    """The rows of these variants' present agents in `<name>.parquet`; a frame without columns if there are none."""
    stores = [BatchStore(folder, variant) for variant in variants]
    with folder.remembering():
        found = [rows for store in stores for rows in _rows(store, name)]
        may_republish = name in parts.DERIVED and folder.is_migrated
        if may_republish and (stale := [store for store in stores if not store.is_published()]):
            with suppress(RunError):  # a read-only folder stays as it is
                _republish(folder, stale)
        parts.align(folder, name)
    return parts.join(found).to_pandas() if found else pd.DataFrame()


def _rows(store: BatchStore, name: str) -> Iterator[pa.Table]:
    if name == "agents":
        yield from (derived.agents_rows(store.variant, batch) for batch in store.all())
    elif name == "training":
        yield from (derived.training_rows(store.variant, batch, store.load(batch, "log")) for batch in store.all())
    else:
        for path in parts.listing(store.folder, name, store.variant.name):
            if path != parts.path_of(store.folder, name, store.variant.name):
                raise files.stray(path)
            owners, rows = store.owners(), parts.read(path)
            if len(rows := owners.rows_of(owners.of(parts.header_in(path, rows.schema)), rows)):
                # A column of nothing but nulls is another variant's.
                yield rows.select([column for column in rows.schema.names if rows[column].null_count < len(rows)])


def _republish(folder: Folder, stores: Sequence[BatchStore]) -> None:
    """A reader waits for no writer."""
    if files.try_lock(lock := files.lock_at(folder.lock_path("folder"))):
        try:
            for store in stores:
                store.republish()
        finally:
            lock.release()


def write_variant_part(folder: Folder, name: str, variant: Variant, columns: Mapping[str, object]) -> None:
    """Replace all of a variant's rows in `<name>.parquet`. They need the columns variant, eta and seed."""
    rows = pa.table(dict(columns))
    header = BatchStore(folder, variant).owners().stamp(runs_of(rows)[0])
    parts.write(folder, parts.path_of(folder, name, variant.name), rows, header)
