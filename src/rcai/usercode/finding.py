"""Find all of a user's code: run it where it lies, and see what it imports and asks for."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rcai.errors import InputError
from rcai.store.sources import Bundle, Proof, Source
from rcai.usercode.bundling import Original, check_size, real
from rcai.usercode.origins import blame, is_installed, own_modules
from rcai.usercode.proving import Exercise, Trial, proven_copy, try_out
from rcai.usercode.running import Code, Imports, run_afresh, run_source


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


def find_source(spec: str, exercise: Exercise = lambda code: None) -> tuple[str, Source]:
    """For FILE.py:OBJECT or MODULE:OBJECT: the name to record, which holds no directory, and a copy of the code.

    `exercise(code)` should use the object once, so that what it imports or reads only then is found too.
    An InputError from it is left for whoever loads the code. If it returns the `Program` that the object
    traces to, the copy is proved to give the same one, and holds only those listed files and environment
    variables that this depends on.
    """
    where, _, wanted = spec.rpartition(":")
    is_file = where.endswith(".py")
    name = f"{Path(where).name if is_file else where}:{wanted}"
    places = _places_of_file(where) if is_file else [_place_of_module(where)]
    file = places[0].file
    try:
        check_size(name, [file])
        main = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the file {where}: {error.strerror}. Check the path.") from error
    if not is_file and is_installed(str(file)):
        return name, _installed(name, Bundle(main, file.name, proof=Proof(in_place=True)), exercise)

    def run(place: _Place) -> tuple[Original, Trial]:
        code = _original(name, main, place)
        variables = dict(os.environ)
        trial = try_out(lambda: code.run(main, str(file), place.package), exercise)
        modules = {each: Path(path).absolute() for each, path in code.module_files().items()}
        return Original(name, main, file, place.package, modules, trial.seen, variables), trial

    failures = []
    for place in places:
        original, trial = run(place)
        if trial.failure is None and not _is_shadowed(original, places):
            break
        failures.append((place, original, trial))
    else:
        # The run that came furthest has the fault that is worth telling.
        place, original, trial = max(failures, key=lambda failure: failure[2].has_run)
    if trial.failure is not None and not trial.has_run:
        raise trial.failure
    if set(trial.seen.written.values()) & set(trial.seen.looked_for.values()):
        original, trial = run(place)  # it made a cache of its own, which every later run will find
    return name, proven_copy(original, trial, lambda: run(place)[1], exercise)


def _original(name: str, main: bytes, place: _Place) -> Code:
    """The code where it lies, which has yet to run."""
    code = Code(name, _Originals(place.root, place.also))
    code.again = partial(_run_original, name, main, place)
    return code


def _run_original(name: str, main: bytes, place: _Place) -> Code:
    return _original(name, main, place).run(main, str(place.file), place.package)


def _installed(name: str, bundle: Bundle, exercise: Exercise) -> Bundle:
    """An installed module is imported, and so is its own original."""
    first = try_out(lambda: run_source(name, bundle), exercise)
    if try_out(lambda: run_afresh(name, bundle), exercise).is_like(first):
        return bundle
    return Bundle(bundle.main, bundle.main_path, proof=Proof(in_place=True, repeatable=False))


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


def _is_shadowed(original: Original, places: list[_Place]) -> bool:
    """Whether too wide a package gave a module in place of the one that Python itself would import."""
    searched = {Path(entry).resolve() for entry in sys.path}
    return any(
        (proper := place.root / f"{module.replace('.', '/')}.py").is_file() and real(proper) != real(path)
        for place in places
        if place.root in searched and len(place.package) < len(original.package)
        for module, path in original.modules.items()
    )


def _place_of_module(module: str) -> _Place:
    also = (Path.cwd(),)  # as under `python -m`, the current folder counts
    with blame(module, "importing it"), _Originals(None, also).active():
        found = importlib.util.find_spec(module)
    if found is None or found.origin is None or not found.origin.endswith(".py"):
        raise InputError(f"No Python module '{module}'. Install it, or give its file as file.py:Class.")
    return _Place(real(Path(found.origin)), found.parent or "", None, also)


class _Originals(Imports):
    """The user's own modules, imported afresh from where they lie."""

    def __init__(self, root: Path | None, also: tuple[Path, ...]) -> None:
        super().__init__()
        self._before = [] if root is None else [str(root)]
        self._after = [str(folder) for folder in also]
        importlib.invalidate_caches()

    def private_names(self) -> list[str]:
        own = set(own_modules())
        parents = {name.rsplit(".", depth)[0] for name in own for depth in range(1, name.count(".") + 1)}
        folders = {name for name in parents if name in sys.modules and not vars(sys.modules[name]).get("__file__")}
        return sorted(own | folders)

    @contextmanager
    def searching(self) -> Iterator[None]:
        sys.path[:] = [*self._before, *sys.path, *self._after]
        yield
