"""Tables that another command keeps in report/. They stay for as long as the rows behind them do."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from rcai.errors import InputError
from rcai.reporting import outputs
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant


class Extras(NamedTuple):
    record: dict[str, Any]
    """For each file that stays or is new: the `conclusion` that came with it, and the `rows` it rests on."""
    stale: list[str]
    conclusions: list[str]
    """Those of earlier tables that still hold."""


def named(tables: Mapping[str, pd.DataFrame] | None) -> dict[str, pd.DataFrame]:
    """The tables by the names of their files."""
    found = {}
    for name, table in (tables or {}).items():
        stem = name.removesuffix(".parquet")
        if not re.fullmatch(r"[a-z0-9_][a-z0-9_-]*", stem) or stem in ("summary", "comparisons"):
            raise InputError(f"An extra table cannot be called {name!r}. Use a plain lower-case name of its own.")
        found[f"{stem}.parquet"] = table
    return found


def plan(
    folder: Folder, new: Mapping[str, pd.DataFrame], variants: Sequence[Variant], conclusion: str | None
) -> Extras:
    """A new table rests on the rows of `variants`, and of any other that its column `variant` names."""
    directory, known = folder.path / "report", folder.variants()
    record, stale = {}, []
    for name, entry in (outputs.read_record(directory) or {}).items():
        if name not in new and (directory / name).exists():
            if all(_still_there(folder, known.get(variant), rows) for variant, rows in entry.get("rows", {}).items()):
                record[name] = entry
            else:
                stale.append(name)
    conclusions = [entry["conclusion"] for entry in record.values() if entry.get("conclusion")]

    for name, table in new.items():
        behind = {variant.name for variant in variants} | (set(table.get("variant", ())) & known.keys())
        rows = {variant: _fingerprints(folder, known[variant]) for variant in sorted(behind)}
        record[name] = {"conclusion": conclusion, "rows": rows}
    return Extras(record, stale, list(dict.fromkeys(conclusions)))


def _still_there(folder: Folder, variant: Variant | None, fingerprints: list[str]) -> bool:
    return variant is not None and set(fingerprints) <= set(_fingerprints(folder, variant))


def _fingerprints(folder: Folder, variant: Variant) -> list[str]:
    """One for each evaluation. A policy that was not trained gains rows with every new seed, and stays itself."""
    found = []
    for evaluation in list_evaluations(folder, [variant]):
        etas, seeds, costs = evaluation.load()
        kept = slice(None) if variant.is_trained else seeds == seeds.min()
        digest = hashlib.sha256()
        for array in (etas, seeds, costs):
            digest.update(array[kept].tobytes())
        found.append(digest.hexdigest()[:16])
    return found
