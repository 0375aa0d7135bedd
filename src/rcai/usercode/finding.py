"""Make the copy of a user's code: run it where it lies, copy what it imports and reads, and compare the two."""

import dataclasses
import importlib
import importlib.util
import os
import posixpath
import sys
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rcai.errors import InputError
from rcai.store.sources import Bundle, File
from rcai.usercode import running, scratch, workspace
from rcai.usercode.origins import TABLE_SUFFIXES, blame, is_input, is_installed, own_modules
from rcai.usercode.running import Code, Imports, Main
from rcai.usercode.watching import Seen, watching

Exercise = Callable[[Code], object]
"""Uses the code once. It returns a value that is equal for code that behaves alike, or None if it cannot tell."""

_REPEATS = 2


class Trial(NamedTuple):
    """One run of some code, and of its exercise."""

    code: Code | None
    """None if the file itself did not run to its end."""
    seen: Seen
    behaviour: object = None
    failure: InputError | None = None

    def is_like(self, other: "Trial") -> bool:
        is_comparable = self.behaviour is not None and other.behaviour is not None
        is_same = self.behaviour == other.behaviour or not is_comparable
        return is_same and (self.failure is None) == (other.failure is None)


def try_out(run: Callable[[], Code], exercise: Exercise) -> Trial:
    code = None
    with watching() as seen:
        try:
            code = run()
            return Trial(code, seen, exercise(code))
        except InputError as failure:
            return Trial(code, seen, failure=failure)


class _Place(NamedTuple):
    file: Path
    package: str
    root: Path | None
    """Searched for modules before `sys.path`."""
    also: tuple[Path, ...]
    """Searched after it."""


def names_an_object(spec: str) -> bool:
    """Whether it has the form that `find_source` takes. The colon of a Windows drive does not count."""
    return ":" in spec.removeprefix(Path(spec).drive)


def find_source(spec: str, exercise: Exercise = lambda code: None) -> tuple[str, Bundle]:
    """For FILE.py:OBJECT or MODULE:OBJECT: the name to record, which holds no folder, and a copy of the code.

    `exercise` should use the object once, so that what it imports or reads only then is found too. If it raises an
    InputError for the original and for the copy, that error is left for whoever loads the code.
    """
    where, _, wanted = spec.rpartition(":")
    is_file = where.endswith(".py")
    name = f"{Path(where).name if is_file else where}:{wanted}"
    places = _places_of_file(where) if is_file else [_place_of_module(where)]
    file = places[0].file
    try:
        main = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the file {where}: {error.strerror}. Check the path.") from error
    if not is_file and is_installed(str(file)):
        return name, with_files_read(name, Bundle(main, file.name, in_place=True), exercise)[0]

    def run_original(place: _Place) -> Trial:
        code = Code(name, _Originals(place.root, place.also))
        return try_out(lambda: code.run(Main(main, str(file), place.package)), exercise)

    failures = []
    for place in places:
        original = run_original(place)
        if original.failure is None and not _is_shadowed(original, place, places):
            break
        failures.append((place, original))
    else:
        # The run that came furthest has the fault that is worth telling.
        place, original = max(failures, key=lambda failure: failure[1].code is not None)
    if original.failure is not None and original.code is None:
        raise original.failure
    if any(is_input(Path(path), file, is_near=False) for path in original.seen.written.values()):
        original = run_original(place)  # it may have made a cache of its own, which every later run will read

    bundle, copy = with_files_read(name, _first_copy(main, place, original), exercise)
    if copy.is_like(original):
        return name, bundle
    if original.failure is not None:
        raise original.failure
    if copy.failure is None and not all(run_original(place).is_like(original) for _ in range(_REPEATS)):
        return name, dataclasses.replace(bundle, repeatable=False)
    fault = str(copy.failure).removeprefix(f"{name}: ")
    how = f"fails where the original runs ({fault})" if copy.failure else "does not behave as the original does"
    raise InputError(
        f"rcai runs a copy of {name}, and that {how}. The code may depend on the path of its folder, on a file's "
        "date, or on the order of a listing. Put sorted() around each listing, and leave the others out."
    )


def _first_copy(main: bytes, place: _Place, original: Trial) -> Bundle:
    """The code with every file that it read. Only running this copy shows which of their paths move with the code."""
    modules = _modules_of(original)
    written = set(original.seen.written.values())
    near = [place.file.parent, Path.cwd(), *(path.parent for path in modules.values())]
    data = {
        given: _placed(Path(path), near)
        for given, path in original.seen.read.items()
        if path not in written and is_input(Path(path), place.file, any(map(Path(path).is_relative_to, near)))
    }
    paths = {*modules.values(), *data.values()} - {place.file}
    root = Path(place.file.anchor)
    room = workspace.MAX_BYTES
    described = []
    for path in sorted(paths, key=lambda path: (path not in modules.values(), path.stat().st_size, path)):
        described.append(workspace.describe(path, path.relative_to(root).as_posix(), place.file, room))
        room -= len(described[-1].content)
    relative = [given for given in (*data, *original.seen.listed) if not os.path.isabs(given)]
    bundle = Bundle(
        main=main,
        main_path=place.file.relative_to(root).as_posix(),
        package=place.package if modules else "",
        modules=tuple(sorted((module, path.relative_to(root).as_posix()) for module, path in modules.items())),
        start_in=Path.cwd().relative_to(root).as_posix() if relative else None,
        origin=str(root),
    )
    return _holding(bundle, described, _listed(original.seen, described, root))


def _modules_of(trial: Trial) -> dict[str, Path]:
    found = trial.code.module_files() if trial.code else {}
    return {module: _real(Path(file)) for module, file in found.items() if scratch.PREFIX not in file}


def _real(path: Path) -> Path:
    """An absolute path through no linked folder. A linked file keeps its name."""
    return path.absolute().parent.resolve() / path.name


def _placed(path: Path, near: list[Path]) -> Path:
    """A file that the code reaches through a link in its own folder is kept where the link lies."""
    return path if any(map(path.is_relative_to, near)) else _real(path)


def _listed(seen: Seen, read: Iterable[File], root: Path) -> list[str]:
    """In each folder that the code listed and read from, the files with the suffix of one that it read."""
    kinds = {((root / file.path).parent, PurePosixPath(file.path).suffix) for file in read if file.digest}
    return [
        entry.relative_to(root).as_posix()
        for folder, suffix in kinds
        if str(folder) in seen.listed.values() and suffix not in ("", ".py")
        for entry in folder.glob(f"*{suffix}")
        if str(entry) not in seen.written.values()
    ]


def with_files_read(name: str, bundle: Bundle, exercise: Exercise) -> tuple[Bundle, Trial]:
    """Run a copy once, and return it with just the files that it read. It takes any that it lacks from the original."""
    running.check_may_run(name, bundle)
    trial = try_out(lambda: running.run_afresh(name, bundle), exercise)
    if trial.code is None or trial.code.workspace is None:
        return bundle, trial
    space = trial.code.workspace
    read = {space.path_of(path) for path in trial.seen.read.values()} | {path for _, path in bundle.modules}
    written = {space.path_of(path) or given for given, path in trial.seen.written.items()}
    used = [file for file in bundle.files() if file.path in read or file.where == "outside"]
    used = [file for file in (*used, *space.added()) if file.path not in written]
    seen_here = Seen(
        written={given: _outside(space, path) for given, path in trial.seen.written.items()},
        listed={given: _outside(space, path) for given, path in trial.seen.listed.items() if space.path_of(path)},
    )
    near = [file._replace(path=_from_root(space, file.path)) for file in used if file.where != "outside"]
    opened = trial.seen.read | trial.seen.listed
    relative = [given for given, path in opened.items() if space.path_of(path) and not os.path.isabs(given)]
    root = Path(space.original.anchor)
    if bundle.in_place:
        settled = dataclasses.replace(bundle, outside=_pairs(used, "outside"), later=(), home=None)
    else:
        at_the_root = dataclasses.replace(
            bundle,
            main_path=_from_root(space, bundle.main_path),
            modules=tuple((module, _from_root(space, path)) for module, path in bundle.modules),
            start_in=_from_root(space, bundle.start_in) if bundle.start_in and relative else None,
            folders=tuple(_from_root(space, path) for path in bundle.folders),
            origin=str(root),
        )
        outside = [file for file in used if file.where == "outside"]
        settled = _holding(at_the_root, near + outside, _listed(seen_here, near, root))
    _keep_for_reuse(name, bundle, settled, trial, exercise)
    return dataclasses.replace(settled, packaged=packaged_data(trial.seen)), trial


def packaged_data(seen: Seen) -> tuple[tuple[str, str], ...]:
    """The name and the hash of each table of data that was read from an installed package."""
    paths = (Path(path) for path in seen.read.values() if "-info" not in Path(path).parent.suffix)
    tables = (path for path in paths if path.suffix in (*TABLE_SUFFIXES, ".txt", ".pkl") and path.is_file())
    return tuple(sorted({(path.name, workspace.file_hash(path)) for path in tables if is_installed(str(path))}))


def _outside(space: workspace.Workspace, absolute: str) -> str:
    path = space.path_of(absolute)
    return absolute if path is None else os.path.normpath(space.original / path)


def _from_root(space: workspace.Workspace, path: str) -> str:
    return Path(os.path.normpath(space.original / path)).relative_to(space.original.anchor).as_posix()


def _keep_for_reuse(name: str, tried: Bundle, settled: Bundle, trial: Trial, exercise: Exercise) -> None:
    """An earlier run of the same copy saves compiling again, unless its surroundings have changed since."""
    may_be_reused = running.has_run(name, settled) and trial.behaviour is not None
    if may_be_reused and try_out(lambda: running.run_source(name, settled), exercise).is_like(trial):
        return
    running.forget(name, settled)
    if tried == settled and trial.code is not None:
        running.reuse(name, settled, trial.code)


def _pairs(files: Iterable[File], where: str) -> tuple[tuple[str, str], ...]:
    return tuple(sorted({(file.path, file.digest) for file in files if file.where == where}))


def _holding(bundle: Bundle, files: list[File], listed: list[str]) -> Bundle:
    """The bundle with just these files, and with its paths made relative to the deepest folder that holds them all."""
    paths = [bundle.main_path, *(file.path for file in files if file.where != "outside")]
    current = [] if bundle.start_in is None else [bundle.start_in]
    base = posixpath.commonpath([*map(posixpath.dirname, paths), *current, *bundle.folders]) or "."

    def relative(path: str) -> str:
        return posixpath.relpath(f"/{path}", f"/{base}")

    files = [file if file.where == "outside" else file._replace(path=relative(file.path)) for file in files]
    return Bundle(
        main=bundle.main,
        main_path=relative(bundle.main_path),
        package=bundle.package,
        modules=tuple((module, relative(path)) for module, path in bundle.modules),
        others=tuple(sorted({(file.path, file.content) for file in files if file.where == "kept"})),
        start_in=relative(current[0]) if current else None,
        outside=_pairs(files, "outside"),
        linked=_pairs(files, "linked"),
        folders=tuple(map(relative, bundle.folders)),
        variables=bundle.variables,
        origin=os.path.normpath(Path(bundle.origin or "/") / base),
        listed=tuple(sorted(map(relative, listed))),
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
    with blame(module, "importing it"), _Originals(None, also).active():
        found = importlib.util.find_spec(module)
    if found is None or found.origin is None or not found.origin.endswith(".py"):
        raise InputError(f"No Python module '{module}'. Install it, or give its file as file.py:Class.")
    return _Place(_real(Path(found.origin)), found.parent or "", None, also)


class _Originals(Imports):
    """The user's own modules, imported afresh from where they lie."""

    def __init__(self, root: Path | None, also: tuple[Path, ...]) -> None:
        super().__init__([] if root is None else [str(root)], [str(folder) for folder in also])
        importlib.invalidate_caches()

    def private_names(self) -> list[str]:
        own = set(own_modules())
        parents = {name.rsplit(".", depth)[0] for name in own for depth in range(1, name.count(".") + 1)}
        folders = {name for name in parents if name in sys.modules and not vars(sys.modules[name]).get("__file__")}
        return sorted(own | folders)
