"""`list`, `remove`, `rename` and `merge`: keep a results folder in order. None of them starts JAX."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rcai.compat.parents import with_parent
from rcai.compat.upgrade import upgrade
from rcai.errors import InputError, unknown
from rcai.store import files, moving
from rcai.store.batches import BatchStore
from rcai.store.episodes import evaluations_of
from rcai.store.folder import Folder, Variant, check_name
from rcai.training.cluster import live_jobs


@dataclass(frozen=True)
class Merged:
    agents: dict[str, int]
    """For each variant of the other folder, how many agents were added."""
    notes: list[str]


def list_variants(dir: files.StrPath = "results") -> pd.DataFrame:
    """A row per variant: variant, algo, env, eta, seeds, agents, unfinished, evaluations and differs.

    `differs` maps each setting on which the variants of its task disagree to this variant's value.
    """
    folder = Folder.open(dir)
    variants = list(folder.variants().values())
    rows = []
    for variant in variants:
        store = BatchStore(folder, variant)
        agents = [agent for batch in store.all() for agent in batch.agents]
        fellows = [other for other in variants if other.env == variant.env]
        rows.append(
            {
                "variant": variant.name,
                "algo": variant.settings["algo"],
                "env": variant.env,
                "eta": sorted({eta for eta, _ in agents}),
                "seeds": len({seed for _, seed in agents}),
                "agents": len(agents),
                "unfinished": len(store.unfinished(agents)),
                "evaluations": len(evaluations_of(store)),
                "differs": _own_settings(variant, fellows),
            }
        )
    return pd.DataFrame(rows)


def _own_settings(variant: Variant, fellows: Sequence[Variant]) -> dict[str, Any]:
    """Another algorithm that lacks a setting does not disagree about it."""

    def is_disputed(key: str) -> bool:
        algos = {other.settings["algo"] for other in fellows if key in other.settings}
        values = [other.settings.get(key) for other in fellows if other.settings["algo"] in algos]
        return any(value != variant.settings[key] for value in values)

    return {key: value for key, value in variant.settings.items() if key != "algo" and is_disputed(key)}


def remove(dir: files.StrPath = "results", name: str = "", *, dry_run: bool = False) -> list[Path]:
    """Delete a variant with its agents, code and rows, without asking. Returns what was, or would be, deleted."""
    folder = Folder(dir)
    check_name(name)
    doomed = moving.belongings(folder, name) if folder.exists else []
    if not doomed:
        raise unknown("variant", name, Folder.open(dir).variants())
    _check_idle(folder, [name])
    if not dry_run:
        upgrade(folder)
        with folder.locked():
            _check_idle(folder, [name])
            moving.remove_variant(folder, name)
    return doomed


def rename(dir: files.StrPath = "results", old: str = "", new: str = "") -> None:
    """Give a variant another name, in its record and in every table."""
    folder = Folder.open(dir)
    check_name(new)
    _check_rename(folder, old, new)
    upgrade(folder)
    with folder.locked():
        _check_rename(folder, old, new)
        moving.rename_variant(folder, folder.variants()[old], new)


def _check_rename(folder: Folder, old: str, new: str) -> None:
    variants = folder.variants()
    if old not in variants:
        raise unknown("variant", old, variants)
    if new in variants:
        raise InputError(f"The variant '{new}' exists. Choose another name, or remove it first.")
    _check_no_remains(folder, new)
    _check_idle(folder, [old])
    moving.check_readable(BatchStore(folder, variants[old]))


def merge(dir: files.StrPath = "results", other: files.StrPath = "") -> Merged:
    """Copy the variants of the folder `other` into `dir`. An agent that both hold is kept as `dir` has it.

    `other` is only read. A name that stands for other settings in the two is refused before anything is copied.
    """
    folder, source = Folder(dir), Folder.open(other)
    if folder.exists and folder.path.samefile(source.path):
        raise InputError(f"{source.path} is the results folder itself. Name the folder to copy from.")
    stores = [BatchStore(source, with_parent(source, variant)) for variant in source.variants().values()]
    _check_idle(source, source.variants())
    for store in stores:
        moving.check_readable(store)
    _check_merge(folder, source)
    upgrade(folder)
    agents, notes = {}, []
    with folder.locked():
        _check_merge(folder, source)
        for store in stores:
            name = store.variant.name
            agents[name], left_behind = moving.copy_variant(store, folder)
            if left_behind:
                notes.append(
                    f"The folders evaluated {name} on unlike episodes at {left_behind} of its settings, so those rows "
                    f"of {source.path} were not copied. Repeat `rcai robustness` to evaluate all its agents alike."
                )
    return Merged(agents, notes)


def _check_merge(folder: Folder, source: Folder) -> None:
    ours, theirs = folder.variants(), source.variants()
    for name in theirs.keys() - ours.keys():
        _check_no_remains(folder, name)
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name].identity != theirs[name].identity:
            here, there = ours[name].settings, theirs[name].settings
            differences = [
                f"{key} is {json.dumps(here.get(key))} here and {json.dumps(there.get(key))} there"
                for key in here | there
                if here.get(key) != there.get(key)
            ]
            raise InputError(
                f"'{name}' has other settings in {source.path} ({'; '.join(differences)}). "
                "Give one of the two another name with `rcai rename`."
            )
        _check_same_start(with_parent(folder, ours[name]), with_parent(source, theirs[name]), source)
        moving.check_readable(BatchStore(folder, ours[name]))
    _check_idle(folder, ours.keys() & theirs.keys())


def _check_same_start(ours: Variant, theirs: Variant, source: Folder) -> None:
    here, there = ours.parent, theirs.parent
    if here is None or there is None:
        return
    starts = dict(here.etas)
    other_etas = [eta for eta, start in there.etas if starts.get(eta, start) != start]
    is_renamed = bool(there.agents) and set(there.agents) <= set(here.agents)
    if here.name != there.name and not is_renamed:
        names = [parent.name or "a variant that release 0.2.0 did not record" for parent in (here, there)]
        difference = f"from {names[0]} here, and from {names[1]} in {source.path}"
    elif other_etas:
        difference = f"at η = {other_etas[0]:g} from another η of {here.name} here than in {source.path}"
    else:
        return
    raise InputError(f"'{ours.name}' starts {difference}. Give one of the two another name with `rcai rename`.")


def _check_no_remains(folder: Folder, name: str) -> None:
    if files.listing(folder.home(name) / "batches", ".safetensors"):
        raise InputError(f"{folder.home(name)} holds agents but no variant.json. Restore it, or `rcai remove` them.")


def _check_idle(folder: Folder, names: Iterable[str]) -> None:
    queued = {variant for variant, _ in live_jobs(folder).values()}
    for name in names:
        if name in queued:
            raise InputError(f"Slurm holds jobs that train '{name}' in {folder.path}. Wait for them, or cancel them.")
        if moving.is_training(folder, name):
            raise InputError(f"Another process is training '{name}' in {folder.path}. Wait for it, or stop it.")
