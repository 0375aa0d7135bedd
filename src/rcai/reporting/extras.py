"""Tables that another command keeps in report/, each with its conclusion, for as long as the rows behind it last."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rcai.errors import InputError
from rcai.reporting import outputs
from rcai.reporting.text.conclusions import Finding
from rcai.stats.metrics import USUAL, Measures
from rcai.store import files
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant

Entry = dict[str, Any]
"""A file's record: its `conclusion`, the `tail` of that, the name of the `table`, and each variant's `rows`."""


class Extras(NamedTuple):
    """What a new report does with the tables that other commands keep in its folder."""

    record: dict[str, Entry]
    """An entry for each file that stays or is new."""
    moved: dict[str, bytes]
    """Earlier tables that gave up their name to a new one, under the names that they now have."""
    stale: list[str]
    """The tables whose rows have changed."""
    superseded: list[str]
    """The tables that a new table answers anew."""
    findings: list[Finding]
    """The conclusions of earlier tables that still hold, and that concern this report's variants."""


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
    folder: Folder,
    new: Mapping[str, pd.DataFrame],
    variants: Sequence[Variant],
    conclusion: str | None,
    measures: Measures,
) -> Extras:
    """Decide which earlier tables stay. A `new` one rests on `variants`, and on any in its column `variant`."""
    directory = folder.path / "report"
    known = folder.variants()
    reported = {variant.name for variant in variants}
    fresh: dict[str, Entry] = {}
    for name, table in new.items():
        behind = reported | (set(table.get("variant", ())) & known.keys())
        rows = {variant: _fingerprints(folder, known[variant]) for variant in sorted(behind)}
        fresh[name] = {"conclusion": conclusion, "tail": measures.tail, "table": name, "rows": rows}
        if unusual := [metric for metric in measures.asked if metric not in USUAL]:
            fresh[name]["asked"] = f" {unusual} {measures.threshold}"

    kept = Extras(dict(fresh), {}, [], [], [])
    for name, entry in (outputs.read_record(directory) or {}).items():
        if not (directory / name).exists():
            continue
        table = entry.get("table", name)
        subject = _subject(entry, known)
        if table in fresh and _is_answered_anew(entry, fresh[table], known):
            kept.superseded.append(name)
        elif not all(_still_there(folder, known.get(variant), rows) for variant, rows in entry.get("rows", {}).items()):
            (kept.superseded if name in fresh else kept.stale).append(name)
        else:
            home = name
            if name in fresh:
                home = f"{Path(name).stem}-{files.digest(_question(entry, known))}.parquet"
                kept.moved[home] = (directory / name).read_bytes()
            kept.record[home] = entry | {"table": table}
            if entry.get("conclusion") and reported.intersection(subject):
                about = [known[variant] for variant in subject]
                kept.findings.append(Finding(entry["conclusion"], about, home, is_checked="tail" in entry))
    return kept


def _is_answered_anew(old: Entry, new: Entry, known: Mapping[str, Variant]) -> bool:
    return not old.get("conclusion") or _question(old, known) == _question(new, known)


def _subject(entry: Entry, known: Mapping[str, Variant]) -> list[str]:
    """The variants that a conclusion is about. Exact policies and controllers only stand beside trained ones."""
    names = sorted(entry.get("rows", ()))
    return [name for name in names if name in known and known[name].is_trained] or names


def _question(entry: Entry, known: Mapping[str, Variant]) -> tuple[list[str], str]:
    """What a table answers. It is equal for the tables of one search, whatever their seeds and episodes."""
    tail = f"{100 * entry['tail']:g}" if "tail" in entry else ""
    return _subject(entry, known), tail + entry.get("asked", "")


def _still_there(folder: Folder, variant: Variant | None, fingerprints: Collection[str]) -> bool:
    """Whether a variant still has these rows. More agents and more episodes may have joined them."""
    if variant is None:
        return False
    lengths = {int(each.partition(":")[0]) for each in fingerprints if ":" in each}
    present = {each for length in lengths for each in _fingerprints(folder, variant, length)}
    if not lengths:  # a record may instead have one digest for each whole evaluation
        present = {_digest(*rows) for rows in _rows(folder, variant)}
    return present.issuperset(fingerprints)


def _fingerprints(folder: Folder, variant: Variant, episodes: int | None = None) -> list[str]:
    """A digest "EPISODES:DIGEST" for each agent of each evaluation, of its first `episodes` or of all."""
    return [
        f"{len(own[:episodes])}:{_digest(eta, seed, own[:episodes])}"
        for etas, seeds, costs in _rows(folder, variant)
        for eta, seed, own in zip(etas, seeds, costs, strict=True)
    ]


def _rows(folder: Folder, variant: Variant) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The η, seeds and costs of each evaluation. A fixed policy's rows follow others' seeds, so one seed counts."""
    for evaluation in list_evaluations(folder, [variant]):
        etas, seeds, costs = evaluation.load()
        kept = slice(None) if variant.is_trained else seeds == seeds.min()
        yield etas[kept], seeds[kept], costs[kept]


def _digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
