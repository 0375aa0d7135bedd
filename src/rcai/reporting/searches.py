"""The table and conclusion of each `frontier` search, which stay in report/ until the rows behind them change."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rcai.reporting import outputs
from rcai.stats.formatting import listed
from rcai.stats.metrics import USUAL, Measures
from rcai.store import files
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder, Variant

TABLE = "frontier.parquet"
"""The latest search's table. Those of earlier searches are called frontier-DIGEST.parquet."""


def save(folder: Folder, table: pd.DataFrame, conclusion: str, measures: Measures) -> None:
    """Keep a search's result, in place of any earlier answer to the same question."""
    directory, variants = folder.path / "report", folder.variants()
    unusual = [metric for metric in measures.asked if metric not in USUAL]
    entry = {
        "conclusion": conclusion,
        "tail": measures.tail,
        "asked": f" {unusual} {measures.threshold}" if unusual else "",
        "rows": {name: _row_digests(folder, variants[name]) for name in sorted(set(table.variant))},
    }
    with folder.locked("report"):
        earlier = outputs.read_record(directory)
        record = {
            name: each for name, each in earlier.items() if _question(each, variants) != _question(entry, variants)
        }
        answered_again = earlier.keys() - record.keys()
        contents = {TABLE: table.to_parquet(compression="zstd")}
        if TABLE in record:
            aside = f"frontier-{files.digest(_question(record[TABLE], variants))}.parquet"
            contents[aside] = (directory / TABLE).read_bytes()
            record[aside] = record[TABLE]
        outputs.replace(directory, contents, answered_again, record | {TABLE: entry})


def review(folder: Folder) -> tuple[outputs.Record, list[str]]:
    """The record of the searches that still stand, and the tables of those whose rows have changed."""
    record, variants = outputs.read_record(folder.path / "report"), folder.variants()
    stale = [
        table
        for table, entry in record.items()
        if _is_complete(entry)
        and not all(
            name in variants and _has_rows(folder, variants[name], rows) for name, rows in entry["rows"].items()
        )
    ]
    return {table: entry for table, entry in record.items() if table not in stale}, stale


def conclusions(record: outputs.Record, variants: Mapping[str, Variant]) -> Iterator[str]:
    """A sentence for each search that stands, and that is about one of these variants."""
    for table, entry in record.items():
        if _is_complete(entry) and (about := _trained(entry, variants)):
            yield (
                f"An earlier search on {variants[about[0]].env} ({listed(about)}) has its table in {table}, and its "
                f"rows have not changed. It found: {entry['conclusion']}"
            )


def follow_rename(folder: Folder, old: str, new: str) -> None:
    """Rename a variant in the searches' tables. The next report would otherwise find their rows gone."""
    directory = folder.path / "report"
    with folder.locked("report"):
        record, contents = outputs.read_record(directory), {}
        for name, entry in record.items():
            if old in entry.get("rows", ()):
                entry["rows"][new] = entry["rows"].pop(old)
                with files.reading(directory / name, "Delete it, and repeat the command that made it."):
                    table = pd.read_parquet(directory / name)
                contents[name] = table.replace({"variant": {old: new}}).to_parquet(compression="zstd")
        if contents:
            outputs.replace(directory, contents, (), record)


def _is_complete(entry: Mapping[str, Any]) -> bool:
    """Whether an entry says what was asked and found. If not, its table is left alone and nothing is quoted."""
    return {"conclusion", "tail", "rows"} <= entry.keys()


def _trained(entry: Mapping[str, Any], variants: Mapping[str, Variant]) -> list[str]:
    """The variants that a search is about. Exact policies and controllers only stand beside them."""
    return [name for name in sorted(entry.get("rows", ())) if name in variants and variants[name].is_trained]


def _question(entry: Mapping[str, Any], variants: Mapping[str, Variant]) -> tuple[object, ...]:
    """What a search answers, whatever its numbers of seeds and episodes."""
    return _trained(entry, variants), entry.get("tail"), entry.get("asked", "")


def _has_rows(folder: Folder, variant: Variant, digests: Sequence[str]) -> bool:
    """Whether a variant still has these rows. More agents and more episodes may have joined them."""
    lengths = {int(digest.partition(":")[0]) for digest in digests}
    return {each for length in lengths for each in _row_digests(folder, variant, length)}.issuperset(digests)


def _row_digests(folder: Folder, variant: Variant, episodes: int | None = None) -> list[str]:
    """A text "EPISODES:DIGEST" for each agent of each evaluation, of its first `episodes` or of all."""
    digests = []
    for evaluation in list_evaluations(folder, [variant]):
        etas, seeds, costs = evaluation.load()
        for eta, seed, row in zip(etas, seeds, costs[:, :episodes], strict=True):
            if variant.is_trained or seed == seeds.min():  # a fixed policy's seeds follow those of other variants
                digest = hashlib.sha256(eta.tobytes() + seed.tobytes() + row.tobytes()).hexdigest()
                digests.append(f"{len(row)}:{digest[:16]}")
    return digests
