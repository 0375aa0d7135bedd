"""Read the tables that are a folder of plain parts."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rcai.store import files
from rcai.store.folder import Folder, Variant

_REBUILD = "Repeat the `rcai train` or `rcai solve` that made it: the table is rebuilt, and nothing is retrained."
_REEVALUATE = "Repeat `rcai robustness`, which writes it again."
_CURES = {"agents": _REBUILD, "training": _REBUILD, "gains": _REEVALUATE, "paths": _REEVALUATE}


def read_table(folder: Folder, name: str, variants: Sequence[Variant]) -> pd.DataFrame:
    """The rows of these variants in `<name>.parquet`; a frame without columns if there are none."""
    slugs = {files.slug(variant.name) for variant in variants}
    parts = []
    for path in files.listing(folder.table(f"{name}.parquet"), ".parquet"):
        if path.name.partition(".")[0] in slugs:
            with files.reading(path, _CURES[name]):
                parts.append(pq.ParquetFile(path).read())
    return pa.concat_tables(parts).to_pandas() if parts else pd.DataFrame()


def write_variant_part(folder: Folder, name: str, variant: Variant, columns: dict[str, object]) -> None:
    """Replace all of a variant's rows in `<name>.parquet`."""
    path = folder.table(f"{name}.parquet") / f"{files.slug(variant.name)}.parquet"
    files.write_table(path, pa.table(columns))
