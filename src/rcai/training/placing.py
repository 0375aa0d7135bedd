"""Find a variant's place in a folder, when it runs a user's code.

The folder may hold a copy of that code already. The copy stands for the code that was named if the originals of all
its files are unchanged, and if it behaves as they do. Its hash may still differ, since two runs of one task need not
open the same files. A new variant's copy is given its fingerprint here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rcai.errors import InputError, RunError
from rcai.evaluation.controllers import control_of, controller_source
from rcai.evaluation.held_out import task_of
from rcai.simulation.task import Task
from rcai.store import files
from rcai.store.folder import Folder, Variant, identity_of
from rcai.store.sources import Source
from rcai.tasks.fingerprinting import Control, behaviour, check_fingerprint, take_fingerprint
from rcai.training.variants import place
from rcai.usercode.privacy import refuse_secrets
from rcai.usercode.telling import edited, folder_beside
from rcai.usercode.trust import trusting
from rcai.usercode.workspace import file_hash, original_of

_OF_THE_FILES = ("env_hash", "env_data")
_OF_THE_TASK = ("env", "env_args", "env_version", "float64", "host")


@dataclass(frozen=True)
class Placed:
    """A variant under the name by which it joins a folder, with the code that it will run."""

    variant: Variant
    source: Source | None
    controller: Source | None = None

    def task(self) -> Task:
        """The task at its nominal parameters."""
        return task_of(self.variant, self.source)

    def control(self) -> Control | None:
        """The controller, as its fingerprint is taken."""
        if self.controller is None:
            return None
        return control_of(self.variant.settings["controller"], self.controller, self.task())

    def with_settings(self, settings: dict[str, Any]) -> "Placed":
        """The same, with these settings changed."""
        return replace(self, variant=replace(self.variant, settings=self.variant.settings | settings))


def place_with_code(folder: Folder, wanted: Placed, name_is_derived: bool) -> Placed:
    """`place`, for a variant whose code was just found or comes from another variant."""
    if wanted.source is not None and wanted.source.home is None:
        wanted = _with_the_folders_task(folder, wanted, wanted.source)
    if wanted.controller is not None:
        wanted = _with_the_folders_controller(folder, wanted, wanted.controller)
    variant = place(folder, wanted.variant, name_is_derived)
    if folder.get(variant.name) is None:
        refuse_secrets(variant.config.env_args)
        source = _fingerprinted(wanted.source, wanted, lambda: None)
        return Placed(variant, source, _fingerprinted(wanted.controller, wanted, wanted.control))

    controller = wanted.controller and controller_source(folder, variant)
    if controller and wanted.controller and not _controller_stands_for(controller, wanted, wanted.controller):
        raise InputError(
            f"{variant.name} holds this controller already, but it acted otherwise then: a file that it looks for, "
            "or an environment variable, has changed. Add it under a new --name."
        )
    return Placed(variant, folder.source(variant), controller)


def _fingerprinted(source: Source | None, wanted: Placed, control: Callable[[], Control | None]) -> Source | None:
    if source is None or not source.repeatable:
        return source
    env_args = wanted.variant.config.env_args
    fingerprint = take_fingerprint(wanted.task(), env_args, control())
    return replace(source, fingerprint=fingerprint, home=None)  # it is the new variant's copy now


def _part(variant: Variant, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: variant.settings.get(key) or None for key in keys}


def _is_twin(one: Variant, other: Variant, but_for: tuple[str, ...]) -> bool:
    blank = dict.fromkeys(but_for)
    return identity_of(one.settings | blank) == identity_of(other.settings | blank)


def _with_the_folders_task(folder: Folder, wanted: Placed, named: Source) -> Placed:
    """`wanted` with the folder's copy of its task, if there is one that stands for it."""
    wanted = wanted.with_settings({"env_data": None})
    task = _part(wanted.variant, _OF_THE_TASK)
    alike = [each for each in folder.variants().values() if _part(each, _OF_THE_TASK) == task]
    twins = [each for each in alike if _is_twin(each, wanted.variant, but_for=_OF_THE_FILES)]
    candidates: dict[str, Variant] = {}
    for variant in (*twins, *alike):
        candidates.setdefault(files.digest(_part(variant, _OF_THE_FILES)), variant)

    outdated = []
    for variant in candidates.values():
        has_the_same_hash = variant.settings.get("env_hash") == wanted.variant.settings["env_hash"]
        try:
            stored = folder.source(variant)
        except RunError:
            continue  # a damaged copy is reported to whoever uses its variant
        # A copy that does not know its original cannot read what it lacks, so it serves only its own variant.
        serves_others = stored is not None and (stored.origin is not None or bool(stored.files("outside")))
        if not (serves_others or variant in twins):
            continue
        theirs = replace(wanted, source=stored).with_settings(_part(variant, _OF_THE_FILES))
        if stored is None:
            return theirs
        if _task_stands_for(stored, theirs, wanted, named):
            origin = stored.origin and str(folder_beside(stored, named))
            return replace(theirs, source=replace(stored, origin=origin, home=None, fingerprint=None))
        if has_the_same_hash:
            outdated.append(stored)
    return wanted.with_settings({"env_data": _what_differs(outdated, wanted, named)}) if outdated else wanted


def _has_the_same_files(name: str, stored: Source, named: Source) -> bool:
    here = folder_beside(stored, named)
    listed = {here / path for path in stored.listed}
    lists_the_same = stored.origin is None or listed == {Path(named.origin or "", path) for path in named.listed}
    is_the_same_module = not named.in_place or stored.main == named.main
    return lists_the_same and is_the_same_module and not edited(name, stored, named)


def _task_stands_for(stored: Source, theirs: Placed, wanted: Placed, named: Source) -> bool:
    if not _has_the_same_files(wanted.variant.env, stored, named):
        return False
    if not (stored.repeatable and named.repeatable):
        return True
    try:
        with trusting():  # its files are the user's own
            return behaviour(theirs.task()) == behaviour(wanted.task())
    except InputError:
        return False


def _what_differs(outdated: list[Source], wanted: Placed, named: Source) -> str:
    """A hash that sets the task apart from copies that have its hash, but have since read files that are now edited."""
    originals = (original_of(file, folder_beside(stored, named)) for stored in outdated for file in stored.later)
    contents = sorted({file_hash(path) for path in originals if path is not None})
    return files.digest([contents, named.listed, len(outdated), repr(behaviour(wanted.task()))])


def _with_the_folders_controller(folder: Folder, wanted: Placed, named: Source) -> Placed:
    """`wanted` with the copy of its controller that a variant of the same settings keeps, if that stands for it."""
    for variant in folder.variants().values():
        if variant.identity != wanted.variant.identity and _is_twin(variant, wanted.variant, ("controller_hash",)):
            stored = controller_source(folder, variant)
            if stored.origin is None and _controller_stands_for(stored, wanted, named):
                return replace(wanted, controller=stored).with_settings(_part(variant, ("controller_hash",)))
    return wanted


def _controller_stands_for(stored: Source, wanted: Placed, named: Source) -> bool:
    name = wanted.variant.settings["controller"]
    if not _has_the_same_files(name, stored, named):
        return False
    if not (stored.repeatable and named.repeatable):
        return True
    task = wanted.task()
    try:
        with trusting():  # its files are the user's own
            control = control_of(name, stored, task)
        if stored.fingerprint:
            check_fingerprint(name, stored.fingerprint, task, control)
        return behaviour(task, control) == behaviour(task, wanted.control())
    except InputError:
        return False
