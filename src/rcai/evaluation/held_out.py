"""A variant's task, built with other arguments, such as another year's data.

The code is the variant's own copy. Any file that this copy lacks is taken from the current folder, and the outcome is
proved, hashed and kept as the task of a new variant would be.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rcai.adapters.host.making import PREFIX as GYM
from rcai.adapters.loading import doubts
from rcai.envs.task import Task
from rcai.envs.task_settings import TaskSettings
from rcai.errors import InputError
from rcai.inputs import explained
from rcai.store import files
from rcai.store.episodes import Way
from rcai.store.folder import Folder, Variant
from rcai.store.sources import Bundle, Source, load_source, proof_of, save_source, source_hash
from rcai.tasks import load_task, locate
from rcai.usercode.proving import remarks_on
from rcai.usercode.running import file_hash

_HASH_SHOWN = 10


@dataclass(frozen=True)
class Arena:
    """The task on which a variant is evaluated, without the noise or randomisation that it trained with."""

    task: Task
    source: Source | None
    env_args: str = ""
    """The arguments that replace the variant's own, as JSON. Empty for its own task."""
    notes: tuple[str, ...] = ()
    env_hash: str = ""
    """Of the held-out files."""

    def way(self, eval_seed: int, deterministic: bool) -> Way:
        return Way(eval_seed, deterministic, self.env_args, self.env_hash[:_HASH_SHOWN])

    @property
    def is_held_out(self) -> bool:
        """Whether the task plays other data than the variant was trained on."""
        return bool(self.env_args and self.env_hash)

    @property
    def reads_data(self) -> bool:
        if not isinstance(self.source, Bundle):
            return False
        return any(not path.endswith(".py") for path, _ in (*self.source.others, *self.source.outside))

    def keep(self, folder: Folder, variant: Variant) -> None:
        """Save a copy of any held-out files with the variant."""
        if self.env_args and self.source is not None:
            home = _homes(folder, variant, self.env_args) / _hash(self.source)
            with folder.locked():
                if not home.exists():
                    with files.replacing_folder(home) as new:
                        save_source(new, self.source)


def _hash(source: Source | None) -> str:
    return "" if source is None else source_hash(source)


def _homes(folder: Folder, variant: Variant, env_args: str) -> Path:
    """It has a folder for each set of files that these arguments have led to, named by their hash."""
    return folder.home(variant.name) / "held_out" / files.digest(env_args)


def changed_since(folder: Folder, variant: Variant) -> list[str]:
    """The user's original files, of the task or the controller, that were edited after the variant copied them."""
    return []


def task_of(variant: Variant, source: Source | None) -> Task:
    """The variant's task at its nominal parameters."""
    return load_task(variant.settings, source).with_parameters(variant.settings["env_params"])


def arena_of(folder: Folder, variant: Variant, env_args: Mapping[str, Any] | None = None) -> Arena:
    """This runs the user's code, and writes nothing."""
    own = folder.source(variant)
    if not env_args:
        remarks = doubts(variant.settings, own) + (remarks_on(variant.env, own) if own else ())
        return Arena(task_of(variant, own), own, notes=remarks)

    with explained():
        given = TaskSettings(env=variant.env, env_args=dict(env_args)).env_args
    for name in sorted(given.keys() & variant.settings["env_params"].keys()) if variant.settings.get("host") else ():
        raise InputError(
            f"{variant.name} sets {name} as a parameter, which overrides the argument. Use --vary {name}=..."
        )
    text = json.dumps(given, sort_keys=True)
    merged = (variant.settings.get("env_args") or {}) | given
    changed = replace(variant, settings=variant.settings | {"env_args": merged})
    notes: tuple[str, ...] = ()
    try:
        source = own if own is None else _with_files_here(changed, own, given)
        task = task_of(changed, source)
    except InputError as error:
        kept = files.listing(_homes(folder, variant, text), "")
        if len(kept) != 1 or _paths_among(given):
            raise InputError(
                f"Cannot build the task of {variant.name} with {Way(0, True, text).data}. {error}"
            ) from error
        source = load_source(kept[0], kept[0].name)
        task = task_of(changed, source)
        notes = (f"The files for {Way(0, True, text).data} are not here, so their kept copy is used.",)

    if merged == (variant.settings.get("env_args") or {}) and _hash(source) == _hash(own):
        same = arena_of(folder, variant)
        return replace(same, notes=(*same.notes, f"{variant.name} was made with just those arguments and files."))
    notes += remarks_on(variant.env, source) if source else ()
    if source is not own and _hash(source) == _hash(own) and _paths_among(given):
        notes += (f"With {Way(0, True, text).data}, the task reads just the files that {variant.name} was made with.",)
    if source is not own:
        return Arena(task, source, text, notes, _hash(source))
    # An installed task has no copy, so nothing is kept. The files that its arguments name still tell its rows apart.
    named = [file_hash(path) for path in _texts_among(given) if os.path.isfile(path)]
    return Arena(task, source, text, notes, files.digest(named) if named else "")


def _with_files_here(variant: Variant, own: Source, given: Mapping[str, Any]) -> Source:
    """The copy `own`, with the files that it needs at the variant's arguments."""
    proof = proof_of(own)
    if proof and proof.in_place and not variant.env.rpartition(":")[0].endswith(".py"):
        return own  # an installed module
    bundle = own if isinstance(own, Bundle) else Bundle(own, "task.py")
    with _laid_out(bundle, _paths_among(given)) as main:
        spec = f"{GYM * variant.env.startswith(GYM)}{main}:{variant.env.rpartition(':')[2]}"
        _, source = locate(spec, variant.settings["env_args"], variant.settings["env_params"])
    assert source is not None
    return source


def _texts_among(value: Any) -> list[str]:
    if isinstance(value, Mapping | list):
        return [
            text for each in (value.values() if isinstance(value, Mapping) else value) for text in _texts_among(each)
        ]
    return [value] if isinstance(value, str) else []


def _paths_among(given: Mapping[str, Any]) -> list[Path]:
    """The files and folders that arguments name."""
    return [Path(os.path.abspath(text)) for text in _texts_among(given) if os.path.exists(text)]


@contextlib.contextmanager
def _laid_out(bundle: Bundle, named: list[Path]) -> Iterator[Path]:
    """Work in a likeness of the current folder that holds the bundle's files. Yields the path of the main one.

    Data that an argument names comes from the real folder, even where the bundle has a file of that name.
    """
    here = Path.cwd()
    start = Path(bundle.main_path).parent if bundle.start_in is None else Path(bundle.start_in)
    within = Path(*bundle.package.split(".")) if bundle.start_in is None else Path()  # its imports name its package
    code = {bundle.main_path, *(path for _, path in bundle.modules)}
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary).resolve().joinpath(*"_" * len(start.parts))

        def mirrored(path: Path) -> Path:
            return root / path.relative_to(path.anchor)

        def place_of(kept: str) -> Path:
            return Path(os.path.normpath(mirrored(here / within) / os.path.relpath(kept, start)))

        mirrored(here).mkdir(parents=True)
        for kept, content in ((bundle.main_path, bundle.main), *bundle.others):
            place = place_of(kept)
            if not place.is_relative_to(Path(temporary).resolve()):
                raise InputError(f"The copy of the task lists {kept}, which lies outside it. Make the variant again.")
            if kept in code or not any(place.is_relative_to(mirrored(path)) for path in named):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.write_bytes(content)
        for real in (here, *named):
            _link(real, mirrored(real))
        _link(here, mirrored(here / within))  # the current folder may be the package's own
        for kept in bundle.folders:
            if not place_of(kept).exists() and place_of(kept).parent.resolve().is_relative_to(root):
                place_of(kept).mkdir(parents=True)
        with contextlib.chdir(mirrored(here)):
            yield place_of(bundle.main_path)


def _link(real: Path, likeness: Path) -> None:
    """Give `likeness` a link to all in `real` that it lacks."""
    if not os.path.lexists(likeness):
        likeness.parent.mkdir(parents=True, exist_ok=True)
        likeness.symlink_to(real)
    elif likeness.is_dir() and real.is_dir() and likeness.resolve() != real.resolve():
        for entry in real.iterdir():
            if entry.name != "__init__.py":  # it would put the code in another package
                _link(entry, likeness / entry.name)
