"""A table is a folder of Parquet parts. All have the same columns, since pandas takes them from the first."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rcai.errors import RunError
from rcai.store import files, migrate
from rcai.store.folder import Folder

Header = dict[str, Any]
"""What rcai records about a part, in its Parquet metadata."""

DERIVED = ("agents", "training")
"""The tables that are copies of what the batch files hold."""
EPISODES = "robustness"
STEPS = "steps"
WORST = "worst"
_ALWAYS_OURS = (EPISODES, "gains", "paths")
"""Tables that are rcai's even if no part bears its mark."""
_PART_NAME = re.compile(r"[a-z0-9_-]+(\.[0-9a-f]{10})?\.parquet")
REEVALUATE = "Delete it and repeat `rcai robustness`; the trained agents are intact."


def evaluated_tables(folder: Folder) -> list[str]:
    """The folder's tables of episodes and of behaviour. A table that the user put there is not among them."""
    if folder.index.tables is None:
        found = [path for path in files.listing(folder.path, ".parquet") if path.is_dir() and path.stem not in DERIVED]
        folder.index.tables = [path.stem for path in found if path.stem in _ALWAYS_OURS or _is_ours(path)]
    return folder.index.tables


def _is_ours(table: Path) -> bool:
    schemas = map(schema_of, table.glob("*.parquet"))
    return any(schema is not None and b"rcai" in (schema.metadata or {}) for schema in schemas)


def path_of(folder: Folder, table: str, variant: str, key: str | None = None) -> Path:
    """The file of a variant's part. `key` tells apart its several parts of one table."""
    stem = files.slug(variant) if key is None else f"{files.slug(variant)}.{key}"
    return folder.table(f"{table}.parquet") / f"{stem}.parquet"


def slug_of(path: Path) -> str:
    """The slug of the variant that a part belongs to."""
    return path.name.partition(".")[0]


def listing(folder: Folder, table: str, variant: str | None = None) -> list[Path]:
    """The parts of a table, or those of one variant."""
    index = _index(folder, table)
    names = itertools.chain(*index.values()) if variant is None else index.get(files.slug(variant), ())
    return [folder.table(f"{table}.parquet") / name for name in sorted(names)]


def _index(folder: Folder, table: str) -> dict[str, set[str]]:
    """The names of a table's parts, by their variant's slug. A stray copy is refused, since pandas would count it."""
    if table not in folder.index.parts:
        index: dict[str, set[str]] = {}
        for path in files.listing(folder.table(f"{table}.parquet"), ".parquet"):
            if not _PART_NAME.fullmatch(path.name):
                raise files.stray(path)
            index.setdefault(slug_of(path), set()).add(path.name)
        folder.index.parts[table] = index
    return folder.index.parts[table]


def schema_of(path: Path) -> pa.Schema | None:
    """The schema of a part, or None if it is missing or damaged. Whoever needs its rows reports that."""
    try:
        return pq.read_schema(path)
    except (OSError, ValueError):
        return None


def header_in(path: Path, schema: pa.Schema) -> Header:
    """The header of the part at `path`, from the schema that was read there."""
    stored = dict(json.loads((schema.metadata or {}).get(b"rcai", b"{}")))
    return stored if path.parent.stem in DERIVED else migrate.part_header(path, stored)


def header(path: Path) -> Header:
    """The header of the part at `path`."""
    with files.reading(path, REEVALUATE):
        return header_in(path, pq.read_schema(path))


def read(path: Path, columns: list[str] | None = None) -> pa.Table:
    """The rows of a part."""
    with files.reading(path, REEVALUATE):
        return pq.ParquetFile(path).read(columns)


def join(tables: Iterable[pa.Table]) -> pa.Table:
    """The rows of several parts, with the columns of them all."""
    tables = list(tables)
    text = _text_columns([rows.schema for rows in tables])
    return pa.concat_tables([_as_text(rows, text) for rows in tables], promote_options="permissive")


def constant(value: Any, rows: int, kind: pa.DataType | None = None) -> pa.ChunkedArray:
    """A column of one value, in little memory however long it is."""
    chunk = pa.repeat(pa.scalar(value, kind), min(rows, 65_536) or 1)
    return pa.chunked_array([chunk] * (rows // len(chunk) + 1)).slice(0, rows)


def write(folder: Folder, path: Path, rows: pa.Table, header: Header) -> None:
    """Replace a part. A column that is new to the table is added to the other parts too."""
    table = path.parent.stem
    rows = rows.replace_schema_metadata({"rcai": json.dumps(header)} if header else None)
    with _writing(folder, table):
        first = _first_schema(folder, path)
        if first is None or _lacks(first, _union([first, rows.schema])):
            # The table gains columns, so the parts that other processes have added matter too.
            folder.index.parts.pop(table, None)
            folder.index.tables = None
            first = _first_schema(folder, path)
        shared = _union([rows.schema] if first is None else [first, rows.schema])
        if first is not None and _lacks(first, shared):
            _widen(folder, [other for other in listing(folder, table) if other != path], shared)
        _write(folder, path, rows, shared)
        _index(folder, table).setdefault(slug_of(path), set()).add(path.name)


def delete(folder: Folder, paths: Iterable[Path]) -> None:
    """Delete these parts, and any table that is left with none."""
    for path in paths:
        with _writing(folder, path.parent.stem), files.writing(path):
            path.unlink(missing_ok=True)
            folder.index.parts.get(path.parent.stem, {}).get(slug_of(path), set()).discard(path.name)
            with suppress(OSError):  # it has other parts
                path.parent.rmdir()


def align(folder: Folder, table: str) -> None:
    """Give every part all the table's columns, as after two folders were copied together."""
    if not folder.is_migrated or table in folder.index.aligned:
        return
    folder.index.aligned.add(table)
    schemas = [schema for path in listing(folder, table) if (schema := schema_of(path)) is not None]
    shared = _union([pa.schema([]), *schemas])
    if any(_lacks(schema, shared) for schema in schemas):
        with suppress(RunError), _writing(folder, table):  # a read-only folder stays as it is
            _widen(folder, listing(folder, table), shared)


@contextmanager
def _writing(folder: Folder, table: str) -> Iterator[None]:
    """Hold the table's lock, and clear away what a killed writer left."""
    with folder.locked(table):
        if table not in folder.index.swept:
            folder.index.swept.add(table)
            with files.writing(directory := folder.table(f"{table}.parquet")):
                for leftover in directory.glob(".*.parquet.*.tmp"):
                    leftover.unlink(missing_ok=True)
        yield


def _first_schema(folder: Folder, path: Path) -> pa.Schema | None:
    """The schema of the first sound part in the table of `path`, other than itself."""
    paths = (path.with_name(name) for names in _index(folder, path.parent.stem).values() for name in sorted(names))
    return next((schema for other in paths if other != path and (schema := schema_of(other)) is not None), None)


def _union(schemas: list[pa.Schema]) -> pa.Schema:
    """A column that is text in one part is text in all. That befalls scenarios, which may be numbers or text."""
    text = _text_columns(schemas)
    schemas = [_as_text(schema.empty_table(), text).schema for schema in schemas]
    return pa.unify_schemas(schemas, promote_options="permissive")


def _text_columns(schemas: list[pa.Schema]) -> set[str]:
    return {column.name for schema in schemas for column in schema if column.type == pa.string()}


def _as_text(rows: pa.Table, names: set[str]) -> pa.Table:
    """The rows, with the whole numbers in these columns spelled out, and null in place of NaN."""
    for i, column in enumerate(rows.schema):
        if column.name in names and pa.types.is_floating(column.type):
            whole = pc.if_else(pc.is_nan(rows[i]), None, rows[i]).cast(pa.int64())
            rows = rows.set_column(i, column.name, whole.cast(pa.string()))
    return rows


def _lacks(schema: pa.Schema, shared: pa.Schema) -> bool:
    return any(column.name not in schema.names or schema.field(column.name).type != column.type for column in shared)


def _widen(folder: Folder, paths: list[Path], shared: pa.Schema) -> None:
    """The first part goes last, so that a call that was interrupted is made again."""
    for path in reversed(paths):
        schema = schema_of(path)
        if schema is not None and _lacks(schema, shared):
            _write(folder, path, read(path), _union([shared, schema]))


def _write(folder: Folder, path: Path, rows: pa.Table, shared: pa.Schema) -> None:
    missing = [column for column in shared if column.name not in rows.schema.names]
    nominal = _nominal(folder, path) if missing and path.parent.stem == EPISODES else {}
    for column in missing:
        rows = rows.append_column(column.name, constant(nominal.get(column.name), len(rows), column.type))
    rows = _as_text(rows, _text_columns([shared]))
    files.write_table(path, rows.select(shared.names).cast(pa.schema(shared, rows.schema.metadata or {})))


def _nominal(folder: Folder, path: Path) -> dict[str, float]:
    """An episode's parameter that was not varied was at its variant's nominal value, and its weight was 1."""
    variant = folder.recorded(folder.path / "variants" / slug_of(path))
    return {"scenario_weight": 1.0} | ({} if variant is None else variant.parameters)
