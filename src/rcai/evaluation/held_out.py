"""A variant's task, built with other arguments, such as another year's data.

The code is the variant's own copy. Any file that this copy lacks is taken from the user's folder, and is then hashed
and kept as the files of a new variant would be.
"""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rcai.errors import InputError
from rcai.evaluation.controllers import controller_source
from rcai.evaluation.drift import shifted_inputs
from rcai.evaluation.other_data import why_not_held_out
from rcai.inputs import explained
from rcai.notices import Notice
from rcai.simulation.task import Task
from rcai.simulation.task_settings import TaskSettings
from rcai.store import files
from rcai.store.episodes import HASH_SHOWN, EvaluationProtocol
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Source, load_source, save_source, source_hash
from rcai.tasks import load_task, loading, locate
from rcai.usercode.privacy import refuse_secrets
from rcai.usercode.telling import edited, notices_on, some_of
from rcai.usercode.workspace import original_folder


@dataclass(frozen=True)
class EvaluationTask:
    """The task on which a variant is evaluated, without the noise or randomisation that it trained with."""

    task: Task
    source: Source | None
    env_args: str = ""
    """The arguments that replace the variant's own, as JSON. Empty for its own task."""
    notes: tuple[Notice, ...] = ()
    env_hash: str = ""
    """The hash of the files that the task reads with those arguments."""
    is_held_out: bool = False
    """Whether the task plays data that the variant was not trained on. If the arguments fail to, a notice says why."""

    def protocol(self, eval_seed: int, deterministic: bool) -> EvaluationProtocol:
        """How episodes of this task are played and recorded."""
        return EvaluationProtocol(eval_seed, deterministic, self.env_args, self.env_hash[:HASH_SHOWN])

    @property
    def doubts(self) -> list[Notice]:
        """The notes about the data, which stay with every result on it."""
        return [note for note in self.notes if note.kind in ("not-held-out", "shifted-inputs")]

    @property
    def reads_data(self) -> bool:
        """Whether the task is known to read a data file."""
        return bool(self.task.data_read())

    def keep(self, folder: Folder, variant: Variant) -> None:
        """Save a copy of any held-out files with the variant."""
        if self.env_args and self.source is not None:
            home = _homes(folder, variant, self.env_args) / _hash(self.source)
            with folder.locked():
                if not home.exists():
                    with files.replacing_folder(home) as new:
                        save_source(new, self.source)
            # A file that some later episode opens is kept there too.
            task_of(_with_arguments(variant, json.loads(self.env_args)), load_source(home, home.name))


def _shown(env_args: str) -> str:
    return EvaluationProtocol(0, True, env_args).data


def _hash(source: Source | None) -> str:
    return "" if source is None else source_hash(source)


def _homes(folder: Folder, variant: Variant, env_args: str) -> Path:
    """It has a folder for each set of files that these arguments have led to, named by their hash."""
    return folder.home(variant.name) / "held_out" / files.digest(env_args)


def changed_since(folder: Folder, variant: Variant) -> list[str]:
    """The user's original files, of the task or the controller, that were edited after the variant copied them."""
    source = folder.source(variant)
    found = [] if source is None else edited(variant.env, source)
    if name := variant.settings.get("controller"):
        found += edited(name, controller_source(folder, variant))
    return list(dict.fromkeys(found))


def task_of(variant: Variant, source: Source | None) -> Task:
    """The variant's task at its nominal parameters."""
    return load_task(variant.settings, source).with_parameters(variant.config.env_params)


def _with_arguments(variant: Variant, given: Mapping[str, Any]) -> Variant:
    merged = {**variant.config.env_args, **given}
    return replace(variant, settings=variant.settings | {"env_args": merged})


def evaluation_task(folder: Folder, variant: Variant, env_args: Mapping[str, Any] | None = None) -> EvaluationTask:
    """The variant's task, with `env_args` in place of its own arguments. This runs the user's code."""
    stored = folder.source(variant)
    if not env_args:
        notices = notices_on(variant.env, stored) if stored else ()
        return EvaluationTask(task_of(variant, stored), stored, notes=notices)

    refuse_secrets(env_args)
    with explained():
        given = TaskSettings(env=variant.env, env_args=dict(env_args)).env_args
    for name in sorted(given.keys() & variant.config.env_params.keys()) if variant.config.host else ():
        raise InputError(
            f"{variant.name} sets {name} as a parameter, which overrides the argument. Use --vary {name}=..."
        )
    text = json.dumps(given, sort_keys=True)
    changed = _with_arguments(variant, given)
    source, notes = _source_with(folder, changed, stored, given)
    task = task_of(changed, source)

    if changed.config.env_args == variant.config.env_args and _is_part_of(source, stored):
        same = evaluation_task(folder, variant)
        fact = f"{variant.name} was made with just those arguments and files, so nothing is held out."
        return replace(same, notes=(*same.notes, Notice("not-held-out", fact, "Name other data.")))

    trained = task_of(variant, stored)
    reason = why_not_held_out(trained.data_read(), task.data_read(), trained, task)
    if reason is not None:
        notes += (Notice("not-held-out", f"The data is not held out: with {_shown(text)}, {reason.fact}", reason.cure),)
    if task.info.names_scenario or task.data_read():
        notes += (*shifted_inputs(trained, task, _shown(text)),)
    notes += notices_on(variant.env, source) if source else ()
    return EvaluationTask(task, source, text, notes, _hash(source), is_held_out=reason is None)


def _is_part_of(source: Source | None, stored: Source | None) -> bool:
    """Whether `source` reads no file but those that `stored` has."""
    known = {file.digest for file in stored.files()} if stored else set()
    return source is None or {file.digest for file in source.files()} <= known


def _source_with(
    folder: Folder, changed: Variant, stored: Source | None, given: Mapping[str, Any]
) -> tuple[Source | None, tuple[Notice, ...]]:
    """The variant's copy with the files that its changed arguments need, or else the one that was kept for them."""
    text = json.dumps(given, sort_keys=True)
    kept = files.listing(_homes(folder, changed, text), "")
    named = [Path(os.path.abspath(each)) for each in loading.texts_among(given) if os.path.exists(each)]
    failures = []
    for start in _starts(stored, named):
        try:
            if start is None:
                found = locate(changed.env, changed.settings["env_args"], changed.settings["env_params"])[1]
            else:
                found = loading.with_other_arguments(changed.settings, start)
        except InputError as error:
            failures.append(error)
            continue
        return _kept_or(found, [load_source(home, home.name) for home in kept], changed.env)
    if len(kept) != 1 or named:
        message = f"Cannot build the task of {changed.name} with {_shown(text)}. {failures[0]}"
        raise InputError(message) from failures[0]
    fact = f"The files for {_shown(text)} are not here, so their kept copy is used."
    return load_source(kept[0], kept[0].name), (Notice("kept-copy-used", fact),)


def _kept_or(found: Source | None, kept: list[Source], name: str) -> tuple[Source | None, tuple[Notice, ...]]:
    """The kept copy that stands for `found`, or else `found`. Two runs of one task need not open the same files."""
    for stored in kept:
        if found is None or not stored.later:
            continue
        changed = [path for path in edited(name, stored) if not path.endswith(".py")]
        if not changed and stored.listed == found.listed and _is_part_of(found, stored):
            return stored, ()
        if source_hash(stored) == source_hash(found):  # its rows would be pooled with those of the edited files
            fact = f"The test data is read from its kept copy, since {some_of(changed)} changed after an evaluation."
            return stored, (Notice("kept-copy-used", fact, "To use the new data, put it in another folder."),)
    return found, ()


def _starts(stored: Source | None, named: list[Path]) -> Iterator[Source | None]:
    """The copy `stored`, set in each folder from which it may take the files that it lacks.

    Data that an argument names comes from the real folder, even where the copy has a file of that name.
    """
    if stored is None:
        yield None
        return
    kept = tuple(file for file in stored.first_read if file.where == "kept")
    bare = replace(stored, first_read=kept, listed=(), later=tuple(f for f in stored.later if f.path.endswith(".py")))
    if stored.in_place:
        yield bare
        return
    here = Path.cwd()
    current = posixpath.dirname(stored.main_path) if stored.start_in is None else stored.start_in
    as_if_started_here = Path(os.path.normpath(here / posixpath.relpath(".", current or ".")))
    where_it_lay = original_folder(stored)
    folders = [as_if_started_here, here, where_it_lay] if named else [where_it_lay, as_if_started_here, here]
    for folder in dict.fromkeys(filter(None, folders)):
        others = tuple(
            file
            for file in kept
            if file.path.endswith(".py") or not any((folder / file.path).is_relative_to(each) for each in named)
        )
        yield replace(bare, first_read=others, origin=str(folder))
