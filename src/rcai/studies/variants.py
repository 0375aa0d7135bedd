"""`list`, `remove`, `rename` and `merge`: keep a results folder in order. None of them starts JAX."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rcai.errors import InputError, unknown
from rcai.notices import Notice
from rcai.reporting.searches import follow_rename
from rcai.store import files, moving
from rcai.store.batches import BatchStore
from rcai.store.certificates import copy_attempts
from rcai.store.claims import claimed
from rcai.store.episodes import evaluations_of
from rcai.store.folder import Folder, Variant, check_name
from rcai.store.sources import Source
from rcai.training.cluster import live_jobs


@dataclass(frozen=True)
class Merged:
    """The outcome of `merge`."""

    agents: dict[str, int]
    """For each variant of the other folder, how many agents were added."""
    notes: list[Notice]


def list_variants(dir: files.StrPath = "results") -> pd.DataFrame:
    """A row per variant: variant, algo, env, eta, seeds, agents, unfinished, evaluations and differs.

    `differs` maps each setting on which the variants of its task disagree to this variant's value.
    """
    folder = Folder.open(dir)
    variants = list(folder.variants().values())
    disputed = _disputed(variants)
    return pd.DataFrame([_row(BatchStore(folder, variant), disputed[variant.env]) for variant in variants])


def _row(store: BatchStore, disputed: set[str]) -> dict[str, object]:
    variant = store.variant
    agents = [agent for batch in store.all() for agent in batch.agents]
    return {
        "variant": variant.name,
        "algo": variant.settings["algo"],
        "env": variant.env,
        "eta": sorted({eta for eta, _ in agents}),
        "seeds": len({seed for _, seed in agents}),
        "agents": len(agents),
        "unfinished": len(store.unfinished(agents)),
        "evaluations": len(evaluations_of(store)),
        "differs": {key: value for key, value in _settings(variant).items() if key in disputed},
    }


def _settings(variant: Variant) -> dict[str, object]:
    """Children of two parents can be alike in all else."""
    return variant.settings | ({"from": variant.parent.name} if variant.parent else {})


def _disputed(variants: Sequence[Variant]) -> dict[str, set[str]]:
    """For each task, the settings on which its variants disagree. An algorithm that lacks a setting does not."""
    by_task = defaultdict(list)
    for variant in variants:
        by_task[variant.env].append(_settings(variant))
    disputed: dict[str, set[str]] = {task: set() for task in by_task}
    for task, fellows in by_task.items():
        for key in set().union(*fellows) - {"algo"}:
            algos = {settings["algo"] for settings in fellows if key in settings}
            values = [settings.get(key) for settings in fellows if settings["algo"] in algos]
            if any(value != values[0] for value in values):
                disputed[task].add(key)
    return disputed


def remove(dir: files.StrPath = "results", name: str = "", *, dry_run: bool = False) -> list[Path]:
    """Delete a variant with its agents, code and rows, without asking. Returns what was, or would be, deleted."""
    folder = Folder(dir)
    check_name(name)
    doomed = moving.belongings(folder, name) if folder.exists else []
    if not doomed:
        raise unknown("variant", name, Folder.open(dir).variants())
    _check_idle(folder, [name])
    if not dry_run:
        with _exclusively(folder):
            _check_idle(folder, [name])
            moving.remove_variant(folder, name)
    return doomed


def rename(dir: files.StrPath = "results", old: str = "", new: str = "") -> None:
    """Give a variant another name, in its record and in every table."""
    folder = Folder.open(dir)
    check_name(new)
    _check_rename(folder, old, new)
    with _exclusively(folder):
        _check_rename(folder, old, new)
        moving.rename_variant(folder, old, new)
    follow_rename(folder, old, new)


@contextmanager
def _exclusively(folder: Folder) -> Iterator[None]:
    """Hold the folder's lock, and see all that other processes wrote before it was taken."""
    folder.create()
    with folder.locked():
        folder.index.clear()
        yield


def _check_rename(folder: Folder, old: str, new: str) -> None:
    if moving.is_being_renamed(folder, old, new):
        return
    if (variant := folder.get(old)) is None:
        raise unknown("variant", old, folder.variants())
    if folder.get(new) is not None:
        raise InputError(f"The variant '{new}' exists. Choose another name, or remove it first.")
    _check_no_remains(folder, new)
    _check_idle(folder, [old])
    moving.check_readable(BatchStore(folder, variant))


def merge(dir: files.StrPath = "results", other: files.StrPath = "") -> Merged:
    """Copy the variants of the folder `other` into `dir`. An agent that both hold is kept as `dir` has it.

    `other` is only read. A name that stands for other settings in the two is refused before anything is copied.
    """
    folder, source = Folder(dir), Folder.open(other)
    if folder.exists and folder.path.samefile(source.path):
        raise InputError(f"{source.path} is the results folder itself. Name the folder to copy from.")
    stores = [BatchStore(source, variant) for variant in source.variants().values()]
    _check_idle(source, source.variants())
    for store in stores:
        moving.check_readable(store)
    _check_merge(folder, source)
    agents, notes = {}, []
    with _exclusively(folder):
        _check_merge(folder, source)
        copy_attempts(source, folder)
        for store in stores:
            name = store.variant.name
            agents[name], left_behind = moving.copy_variant(store, folder)
            if left_behind:
                fact = (
                    f"The folders evaluated {name} on unlike episodes at {left_behind} of its settings, so those rows "
                    f"of {source.path} were not copied. Repeat `rcai robustness` to evaluate all its agents alike."
                )
                notes.append(Notice("not-merged", fact))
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
        _check_same_start(ours[name], theirs[name], source)
        _check_same_behaviour(name, folder.source(ours[name]), source.source(theirs[name]), source)
        moving.check_readable(BatchStore(folder, ours[name]))
    _check_idle(folder, ours.keys() & theirs.keys())


def _check_same_behaviour(name: str, ours: Source | None, theirs: Source | None, source: Folder) -> None:
    """The same files may have been another task elsewhere, as under another release of a package."""
    if ours is None or theirs is None or ours.fingerprint is None or theirs.fingerprint is None:
        return
    if how := ours.fingerprint.difference(theirs.fingerprint) or _other_data(ours, theirs):
        raise InputError(
            f"The task of '{name}' has the same files in {source.path}, but behaved otherwise there: {how}. "
            "Give one of the two another name with `rcai rename`."
        )


def _other_data(ours: Source, theirs: Source) -> str | None:
    """A difference in the data files that the two copies first read in a later episode."""
    digests = {file.key: file.digest for file in ours.later}
    changed = [file.name for file in theirs.later if digests.get(file.key, file.digest) != file.digest]
    return f"it read another {changed[0]}" if changed else None


def _check_same_start(ours: Variant, theirs: Variant, source: Folder) -> None:
    here, there = ours.parent, theirs.parent
    if here is None or there is None:
        return
    starts = dict(here.etas)
    other_etas = [eta for eta, start in there.etas if starts.get(eta, start) != start]
    is_renamed = bool(there.agents) and set(there.agents) <= set(here.agents)
    if here.name != there.name and not is_renamed:
        names = [parent.name or "an unknown variant" for parent in (here, there)]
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
    busy = claimed(folder)
    training = [folder.get(name) for name in queued | {name for name in busy if "training" in busy[name]}]
    needed = {child.parent.name: child.name for child in training if child and child.parent}
    for name in names:
        if name in queued:
            raise InputError(f"Slurm holds jobs that train '{name}' in {folder.path}. Wait for them, or cancel them.")
        # A Slurm job claims nothing, and this machine may have no squeue, but a running job holds its batches.
        if name in busy or moving.is_training(folder, name):
            doing = min(busy.get(name, {"training"}))
            raise InputError(f"Another process is {doing} '{name}' in {folder.path}. Wait for it, or stop it.")
        if name in needed:
            raise InputError(f"'{needed[name]}' starts from '{name}', and is being trained. Wait for that, or stop it.")
