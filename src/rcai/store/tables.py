"""Read any table but the episodes', and write the tables of behaviour."""

from collections.abc import Mapping, Sequence

import pandas as pd
import pyarrow as pa

from rcai.store import parts
from rcai.store.folder import Folder, Variant


def read_table(folder: Folder, name: str, variants: Sequence[Variant]) -> pd.DataFrame:
    """The rows of these variants in `<name>.parquet`; a frame without columns if there are none."""
    found = [_without_filler(parts.read(path)) for v in variants for path in parts.listing(folder, name, v.name)]
    return parts.join(found).to_pandas() if found else pd.DataFrame()


def _without_filler(rows: pa.Table) -> pa.Table:
    """Leave out the columns that only other variants have."""
    return rows.select([name for name in rows.schema.names if not 0 < len(rows) == rows[name].null_count])


def write_variant_part(folder: Folder, name: str, variant: Variant, columns: Mapping[str, object]) -> None:
    """Replace all of a variant's rows in `<name>.parquet`. They need the columns variant, eta and seed."""
    parts.write(folder, parts.path_of(folder, name, variant.name), pa.table(dict(columns)), {})
