"""Remove, rename and copy whole variants. Callers hold the folder's lock, and have seen that none is in use."""

import dataclasses
import shutil
from pathlib import Path

import pyarrow as pa

from rcai.store import files, parts
from rcai.store.agents import EndedAgents, runs_of
from rcai.store.batches import BatchStore
from rcai.store.episodes import EvaluationProtocol, evaluations_of, with_parameters, with_protocol
from rcai.store.folder import Folder, Variant

_RECORD = ("variant.json", "batches")


def is_training(folder: Folder, name: str) -> bool:
    """Whether a process holds one of the variant's batches. It reads no batch, since one may be damaged."""
    batches = files.listing(folder.home(name) / "batches", ".safetensors")
    return any(files.is_held(folder.lock_path(f"{files.slug(name)}-{path.stem}")) for path in batches)


def parts_of(folder: Folder, name: str) -> list[Path]:
    """The variant's parts of all the tables."""
    tables = [*parts.DERIVED, *parts.evaluated_tables(folder)]
    return [path for table in tables for path in parts.listing(folder, table, name)]


def belongings(folder: Folder, name: str) -> list[Path]:
    """The variant's home and its parts of the tables, as far as they exist."""
    homes = [home for home in (folder.home(name), _bin(folder, name)) if home.exists()]
    return homes + parts_of(folder, name)


def _bin(folder: Folder, name: str) -> Path:
    return folder.home(name).with_name(f".{files.slug(name)}.removed")


def remove_variant(folder: Folder, name: str) -> None:
    """One rename takes the variant away. A kill after it leaves only what nobody owns, for a second call."""
    home, bin = folder.home(name), _bin(folder, name)
    found = parts_of(folder, name)
    with files.writing(home):
        if home.exists():
            shutil.rmtree(bin, ignore_errors=True)
            home.rename(bin)
        folder.index.variants = None
        parts.delete(folder, found)
        if bin.exists():
            shutil.rmtree(bin)


def is_being_renamed(folder: Folder, old: str, new: str) -> bool:
    """Whether a `rename` was stopped after the variant had got its new name."""
    variant = folder.get(new)
    return variant is not None and variant.renaming == (old, new)


def rename_variant(folder: Folder, old: str, new: str) -> None:
    """Copy the rows, and then move the variant's home in one step. So it is always whole, under just one name.

    A kill leaves surplus rows under the other name, which a second call deletes.
    """
    if not is_being_renamed(folder, old, new):
        variant = _end_rename(folder, folder.select(old)[0])
        BatchStore(folder, variant).repair()
        remove_variant(folder, new)
        folder.write_record(dataclasses.replace(variant, renaming=(old, new)))
        _copy_rows(folder, old, new)
        with files.writing(folder.home(old)):
            folder.home(old).rename(folder.home(new))
        folder.index.variants = None
    _end_rename(folder, folder.select(new)[0])


def _copy_rows(folder: Folder, old: str, new: str) -> None:
    for path in parts_of(folder, old):
        if path.parent.stem not in parts.DERIVED:
            rows = parts.read(path)
            column = parts.constant(new, len(rows), rows["variant"].type)
            rows = rows.set_column(rows.schema.names.index("variant"), "variant", column)
            target = path.with_name(files.slug(new) + path.name.removeprefix(parts.slug_of(path)))
            parts.write(folder, target, rows, parts.header(path))


def _end_rename(folder: Folder, variant: Variant) -> Variant:
    """Keep the name that the variant has now, and clear away the other name of any `rename` that is under way."""
    if not variant.renaming:
        return variant
    (other,) = set(variant.renaming) - {variant.name}
    if folder.get(other) is None:
        has_moved = other == variant.renaming[0]
        for child in folder.variants().values() if has_moved else ():
            if child.parent and child.parent.name == other and child.config.started_from in variant.identities:
                parent = dataclasses.replace(child.parent, name=variant.name)
                folder.write_record(dataclasses.replace(child, parent=parent))
        parts.delete(folder, parts_of(folder, other))
    BatchStore(folder, variant).republish()
    folder.write_record(variant := dataclasses.replace(variant, renaming=()))
    return variant


def _copy_code(source: Path, target: Path) -> None:
    """Copy the code and data that the home `target` lacks, but not what a killed writer left."""
    for path in sorted(source.rglob("*")):
        relative = path.relative_to(source)
        is_leftover = path.name.startswith(".") and path.suffix == ".tmp"
        if path.is_file() and not (is_leftover or relative.parts[0] in _RECORD or (target / relative).exists()):
            with files.replacing(target / relative) as temporary:
                shutil.copyfile(path, temporary)


def check_readable(store: BatchStore) -> None:
    """Name any damaged or stray file of the variant."""
    evaluations_of(store)
    for path in parts_of(store.folder, store.variant.name):
        if path.parent.stem not in parts.DERIVED:
            parts.header(path)


def copy_variant(theirs: BatchStore, folder: Folder) -> tuple[int, int]:
    """Add a variant's agents and rows to `folder`, which keeps what it has. Every step leaves it consistent.

    Returns how many agents were added, and how many parts had rows that could not join those here.
    """
    name = theirs.variant.name
    if folder.recorded(folder.home(name)) is None:
        remove_variant(folder, name)
    _copy_code(theirs.folder.home(name), folder.home(name))
    ours = BatchStore(folder, folder.register(dataclasses.replace(theirs.variant, renaming=())))
    ours.repair()

    finished = set(ours.ended())
    begun = {agent for batch in ours.all() for agent in batch.agents}
    added = 0
    for whole in theirs.all():
        if (batch := whole.without(finished if whole.finished else begun)).agents:
            ours.save(batch, **theirs.groups(batch))
            added += len(batch.agents)
    ours.republish()

    ended, their_ended, left_behind = ours.ended_agents(), theirs.ended_agents(), 0
    for path in parts_of(theirs.folder, name):  # worst.parquet comes after robustness.parquet
        table, target = path.parent.stem, folder.table(path.parent.name) / path.name
        if table in (*parts.DERIVED, parts.STEPS):  # a folder holds one recording
            continue
        if table == parts.WORST and not _are_of_the_same_episodes(path, target):
            continue
        header = parts.header(path)
        rows = ended.rows_of(ended.of(their_ended.stamp(their_ended.of(header))), parts.read(path))
        if table == parts.EPISODES:
            rows = with_parameters(with_protocol(rows, EvaluationProtocol(*header["way"])), theirs.variant.parameters)
        left_behind += not _join(folder, target, rows, header, ended)
    return added, left_behind


def _in_table(path: Path, table: str) -> Path:
    """The part of the same name in another table. It ties an evaluation to the steps of its worst scenarios."""
    return path.parent.with_stem(table) / path.name


def _are_of_the_same_episodes(*worst_steps: Path) -> bool:
    evaluations = [_in_table(path, parts.EPISODES) for path in worst_steps]
    return all(map(Path.exists, evaluations)) and len({_extent(parts.header(path)) for path in evaluations}) == 1


def _join(folder: Folder, path: Path, rows: pa.Table, header: parts.Header, ended: EndedAgents) -> bool:
    """Add rows to the part at `path`. False if they are unlike its own, and cannot stand in for all of those."""
    if not len(rows):
        return True
    if path.exists():
        our_header = parts.header(path)
        our_rows = ended.rows_of(ended.of(our_header), parts.read(path))
        ours, theirs = set(runs_of(our_rows)[0]), set(runs_of(rows)[0])
        if _extent(header) == _extent(our_header):
            by_row = dataclasses.replace(ended, is_trained=True)
            rows = parts.join([our_rows, by_row.rows_of(theirs - ours, rows)])
            rows = rows.sort_by([("eta", "ascending"), ("seed", "ascending")])
            header = _in_common(our_header, header)
        elif theirs >= ours and _covers(header, our_header):
            parts.delete(folder, [_in_table(path, parts.WORST)])
        else:
            return ours >= theirs and _covers(our_header, header)
    parts.write(folder, path, rows, header | ended.stamp(runs_of(rows)[0]))
    return True


def _in_common(ours: parts.Header, theirs: parts.Header) -> parts.Header:
    """What holds of the rows of both parts."""
    header = ours if ours.get("packages") == theirs.get("packages") else ours | {"packages": {}}
    if "recorded" in ours:
        header = header | {"recorded": [name for name in ours["recorded"] if name in theirs.get("recorded", ())]}
    return header


def _extent(header: parts.Header) -> tuple[int, bool, int]:
    return header.get("episodes", 0), header.get("own_episodes", False), header.get("episode_rule", 1)


def _covers(one: parts.Header, other: parts.Header) -> bool:
    return all(a >= b for a, b in zip(_extent(one), _extent(other), strict=True))
