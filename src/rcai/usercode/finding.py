"""Make the copy of a user's code: run it where it lies, copy what it imports and reads, and compare the two."""

import dataclasses
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from rcai.errors import InputError
from rcai.store.sources import File, Source
from rcai.usercode import running, scratch, workspace
from rcai.usercode.origins import TABLE_SUFFIXES, blame, is_input, is_installed, where_of
from rcai.usercode.running import Code, Imports, Main
from rcai.usercode.watching import Seen, watching

Exercise = Callable[[Code], object]
"""Uses the code once. It returns a value that is equal for code that behaves alike, or None if it cannot tell."""

_REPEATS = 2


class Trial(NamedTuple):
    """One run of some code, and of its exercise."""

    code: Code
    behaviour: object = None
    failure: InputError | None = None

    def is_like(self, other: "Trial") -> bool:
        """Whether the two runs went alike, as far as their exercise can tell."""
        is_comparable = self.behaviour is not None and other.behaviour is not None
        is_same = self.behaviour == other.behaviour or not is_comparable
        return is_same and (self.failure is None) == (other.failure is None)


def _try_out(code: Code, exercise: Exercise) -> Trial:
    try:
        with watching(code.seen):
            return Trial(code, exercise(code.run()))
    except InputError as failure:
        return Trial(code, failure=failure)


class _Place(NamedTuple):
    """A main file, and a package that it may belong to."""

    file: Path
    package: str
    root: Path | None
    """Searched for modules before `sys.path`."""
    also: tuple[Path, ...]
    """Searched after it."""


def names_an_object(spec: str) -> bool:
    """Whether it has the form that `find_source` takes. The colon of a Windows drive does not count."""
    return ":" in spec.removeprefix(Path(spec).drive)


def find_source(spec: str, exercise: Exercise = lambda code: None, arguments: str = "") -> tuple[str, Source]:
    """For FILE.py:OBJECT or MODULE:OBJECT: the name to record, which holds no folder, and a copy of the code.

    `exercise` should use the object once, so that what it imports or reads only then is found too. If it raises an
    InputError for the original and for the copy, that error is left for whoever loads the code. `arguments` are as
    `run_source` takes them.
    """
    where = where_of(spec)
    is_file = where.endswith(".py")
    name = spec.replace(where, Path(where).name, 1) if is_file else spec
    places = _places_of_file(where) if is_file else [_place_of_module(where)]
    file = places[0].file
    try:
        main = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the file {where}: {error.strerror}. Check the path.") from error
    if not is_file and is_installed(str(file)):
        return name, with_files_read(name, Source(main, file.name, in_place=True), exercise, arguments)[0]

    def run_original(place: _Place) -> Trial:
        imports = Imports(filter(None, [place.root]), place.also)
        return _try_out(Code(name, Main(main, str(file), place.package), imports), exercise)

    failures = []
    for place in places:
        original = run_original(place)
        if original.failure is None and not _is_shadowed(original, place, places):
            break
        failures.append((place, original))
    else:
        # The run that came furthest has the fault that is worth telling.
        place, original = max(failures, key=lambda failure: bool(failure[1].code.namespace))
    if original.failure is not None and not original.code.namespace:
        raise original.failure
    if any(is_input(Path(path), file, is_near=False) for path in original.code.seen.written.values()):
        original = run_original(place)  # it may have made a cache of its own, which every later run will read

    source, copy = with_files_read(name, _first_copy(main, place, original), exercise, arguments)
    if copy.is_like(original):
        return name, source
    if original.failure is not None:
        raise original.failure
    if copy.failure is None and not all(run_original(place).is_like(original) for _ in range(_REPEATS)):
        return name, dataclasses.replace(source, repeatable=False)
    fault = str(copy.failure).removeprefix(f"{name}: ")
    how = f"fails where the original runs ({fault})" if copy.failure else "does not behave as the original does"
    raise InputError(
        f"rcai runs a copy of {name}, and that {how}. The code may depend on the path of its folder, on a file's "
        "date, or on the order of a listing. Put sorted() around each listing, and leave the others out."
    )


def _first_copy(main: bytes, place: _Place, original: Trial) -> Source:
    """The code with every file that it read. Only running this copy shows which of their paths move with the code."""
    modules = _modules_of(original)
    seen = original.code.seen
    written = set(seen.written.values())
    near = [place.file.parent, Path.cwd(), *(path.parent for path in modules.values())]
    data = {
        given: _placed(Path(path), near)
        for given, path in seen.read.items()
        if path not in written and is_input(Path(path), place.file, any(map(Path(path).is_relative_to, near)))
    }
    room = workspace.MAX_BYTES
    files = []
    paths = {*modules.values(), *data.values()} - {place.file}
    for path in sorted(paths, key=lambda path: (path not in modules.values(), path.stat().st_size, path)):
        files.append(workspace.describe(path, str(path), place.file, room))
        room -= len(files[-1].content)
    source = Source(
        main=main,
        main_path=str(place.file),
        package=place.package if modules else "",
        modules=tuple(sorted((module, str(path)) for module, path in modules.items())),
        start_in=None if all(map(os.path.isabs, (*data, *seen.listed))) else os.getcwd(),
    )
    return _holding(source, Path.cwd(), files, seen.listed.values(), written)


def _modules_of(trial: Trial) -> dict[str, Path]:
    found = trial.code.used().modules if trial.code.namespace else {}
    return {module: _real(Path(file)) for module, file in found.items() if scratch.PREFIX not in file}


def _real(path: Path) -> Path:
    """An absolute path through no linked folder. A linked file keeps its name."""
    return path.absolute().parent.resolve() / path.name


def _placed(path: Path, near: list[Path]) -> Path:
    """A file that the code reaches through a link in its own folder is kept where the link lies."""
    return path if any(map(path.is_relative_to, near)) else _real(path)


def with_files_read(name: str, source: Source, exercise: Exercise, arguments: str) -> tuple[Source, Trial]:
    """Run a copy once, and return it with just the files that it read. It takes any that it lacks from the original."""
    running.check_may_run(name, source)
    code = running.unpacked(name, source)
    space, seen = code.workspace, code.seen
    assert space is not None
    space.check_originals(source)
    trial = _try_out(code, exercise)
    if code.main and not code.namespace:  # the file did not run to its end
        return source, trial
    read = {space.path_of(path) for path in seen.read.values()} | {path for _, path in source.modules}
    written = {space.path_of(path) or given for given, path in seen.written.items()}
    used = [file for file in source.files() if file.path in read or file.where == "outside"]
    used = [file for file in (*used, *space.added()) if file.path not in written]
    if source.in_place:
        settled = dataclasses.replace(source, first_read=_in_order(used), later=(), home=None)
    else:
        opened = (given for given, path in (seen.read | seen.listed).items() if space.path_of(path))
        start_in = None if all(map(os.path.isabs, opened)) else source.start_in
        listed = filter(None, map(space.path_of, seen.listed.values()))
        settled = _holding(dataclasses.replace(source, start_in=start_in), space.original, used, listed, written)

    # An earlier run of the same copy saves compiling again, unless its surroundings have changed since.
    earlier = running.suiting(runs := running.runs_of(name, settled, arguments), settled)
    if earlier is None or trial.behaviour is None or not _try_out(earlier, exercise).is_like(trial):
        runs[:] = [code] if settled == source else []
    return dataclasses.replace(settled, packaged=packaged_data(seen)), trial


def packaged_data(seen: Seen) -> tuple[tuple[str, str], ...]:
    """The name and the hash of each table of data that was read from an installed package."""
    paths = (Path(path) for path in seen.read.values() if "-info" not in Path(path).parent.suffix)
    tables = (path for path in paths if path.suffix in (*TABLE_SUFFIXES, ".txt", ".pkl") and path.is_file())
    return tuple(sorted({(path.name, workspace.file_hash(path)) for path in tables if is_installed(str(path))}))


def _in_order(files: Iterable[File]) -> tuple[File, ...]:
    return tuple(sorted(set(files)))


def _holding(source: Source, folder: Path, files: list[File], listed: Iterable[str], written: Iterable[str]) -> Source:
    """The source with just these files, and with its paths made relative to the deepest folder that holds them all.

    The code has `listed` some folders, and has `written` some files. Every path is absolute, or starts from `folder`.
    """

    def absolute(path: str) -> Path:
        return Path(os.path.normpath(folder / path))

    near = [file for file in files if file.where != "outside"]
    current = [] if source.start_in is None else [source.start_in]
    parents = [absolute(path).parent for path in (source.main_path, *(file.path for file in near))]
    base = os.path.commonpath([*parents, *map(absolute, [*current, *source.folders])])

    def relative(path: str | Path) -> str:
        return Path(os.path.relpath(folder / path, base)).as_posix()

    # In a folder that it listed and read from, the code has seen every file with the suffix of one that it read.
    listings = set(map(absolute, listed))
    kinds = {(path.parent, path.suffix) for path in (absolute(file.path) for file in near if file.digest)}
    kinds = {(parent, suffix) for parent, suffix in kinds if parent in listings and suffix not in ("", ".py")}
    shown = {entry for parent, suffix in kinds for entry in parent.glob(f"*{suffix}")} - set(map(absolute, written))

    files = [file if file.where == "outside" else file._replace(path=relative(file.path)) for file in files]
    return Source(
        main=source.main,
        main_path=relative(source.main_path),
        package=source.package,
        modules=tuple((module, relative(path)) for module, path in source.modules),
        first_read=_in_order(files),
        start_in=relative(current[0]) if current else None,
        folders=tuple(map(relative, source.folders)),
        variables=source.variables,
        origin=base,
        listed=tuple(sorted(map(relative, shown))),
    )


def _places_of_file(where: str) -> list[_Place]:
    """Each package that the file may belong to, the widest first. A repository's root may have a stray __init__.py."""
    file = Path(where).expanduser().resolve()
    roots = [file.parent]
    while (roots[-1] / "__init__.py").is_file() and roots[-1] != roots[-1].parent:
        roots.append(roots[-1].parent)
    return [
        _Place(file, ".".join(file.parent.relative_to(root).parts), root, (file.parent, Path.cwd()))
        for root in reversed(roots[1:] or roots)
    ]


def _is_shadowed(original: Trial, tried: _Place, places: list[_Place]) -> bool:
    """Whether too wide a package gave a module in place of the one that Python itself would import."""
    searched = {Path(entry).resolve() for entry in sys.path}
    return any(
        (proper := place.root / f"{module.replace('.', '/')}.py").is_file() and _real(proper) != path
        for place in places
        if place.root in searched and len(place.package) < len(tried.package)
        for module, path in _modules_of(original).items()
    )


def _place_of_module(module: str) -> _Place:
    also = (Path.cwd(),)  # as under `python -m`, the current folder counts
    with blame(module, "importing it"), Imports((), also).active():
        found = importlib.util.find_spec(module)
    if found is None or found.origin is None or not found.origin.endswith(".py"):
        raise InputError(f"No Python module '{module}'. Install it, or give its file as file.py:Class.")
    return _Place(_real(Path(found.origin)), found.parent or "", None, also)
