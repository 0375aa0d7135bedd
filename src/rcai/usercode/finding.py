"""Find all of a user's code: run it where it lies, and see what it imports and reads."""

import dataclasses
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from rcai.errors import InputError
from rcai.store.sources import Bundle, Source
from rcai.usercode.origins import blame, is_installed, own_modules
from rcai.usercode.running import Code, Imports, file_hash, run_bundle

MAX_BYTES = 50_000_000
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
_watch = threading.local()

Exercise = Callable[[Code], object]


def find_source(spec: str, exercise: Exercise = lambda code: None) -> tuple[str, Source]:
    """For FILE.py:OBJECT or MODULE:OBJECT: the name to record, which holds no directory, and the code.

    `exercise(code)` should use the object once, so that what it imports or reads only then is found too.
    An InputError from it is left for whoever loads the code. An installed module is not run.
    """
    where, _, wanted = spec.rpartition(":")
    is_file = where.endswith(".py")
    name = f"{Path(where).name if is_file else where}:{wanted}"
    file, package, search = _place_of_file(where) if is_file else _place_of_module(where)
    try:
        _check_size(name, [file])
        main = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the file {where}: {error.strerror}. Check the path.") from error
    if not is_file and is_installed(str(file)):
        return name, main

    originals = _Originals(search)
    read = _files_read(lambda: Code(name, originals).run(main, str(file), package), exercise)
    modules = {n: _real(module.__file__) for n, module in originals.modules.items() if vars(module).get("__file__")}
    if not modules and not read:
        return name, main

    def bundle(data: dict[str, Path]) -> Bundle:
        return _bundle(name, main, file, package, modules, data)

    # Only a trial of the copy shows which paths follow the code when it moves.
    outside = {}
    if read:
        small = {opened: path for opened, path in read.items() if path.stat().st_size <= MAX_BYTES}
        with suppress(InputError):
            again = _files_read(lambda: run_bundle(name, bundle(small)), exercise)
            outside = {opened: path for opened, path in again.items() if path in read.values()}
    kept = {opened: path for opened, path in read.items() if opened not in outside}
    digests = tuple(sorted((opened, file_hash(path)) for opened, path in outside.items()))
    return name, dataclasses.replace(bundle(kept), outside=digests)


def _place_of_file(where: str) -> tuple[Path, str, tuple[list[str], list[str]]]:
    """(file, its package, the folders to search before and after `sys.path`)"""
    file = Path(where).expanduser().resolve()
    root = file.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return file, ".".join(file.parent.relative_to(root).parts), ([str(root)], [str(file.parent), os.getcwd()])


def _place_of_module(module: str) -> tuple[Path, str, tuple[list[str], list[str]]]:
    search: tuple[list[str], list[str]] = [], [os.getcwd()]  # as under `python -m`, the current folder counts
    with blame(module, "importing it"), _Originals(search).active():
        found = importlib.util.find_spec(module)
    if found is None or not (found.origin or "").endswith(".py"):
        raise InputError(f"No Python module '{module}'. Install it, or give its file as file.py:Class.")
    return _real(found.origin), found.parent or "", search


class _Originals(Imports):
    """The user's own modules, imported afresh from where they lie."""

    def __init__(self, search: tuple[list[str], list[str]]) -> None:
        super().__init__()
        self._before, self._after = search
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


def _real(path: Any) -> Path:
    """An absolute path through no linked folder. A linked file keeps its name."""
    absolute = Path(path).absolute()
    return absolute.parent.resolve() / absolute.name


def _bundle(
    name: str, main: bytes, file: Path, package: str, modules: dict[str, Path], data: dict[str, Path]
) -> Bundle:
    others = sorted({*modules.values(), *data.values()} - {file})
    _check_size(name, [file, *others])
    current = [Path.cwd()] if any(not Path(opened).is_absolute() for opened in data) else []
    base = Path(os.path.commonpath([file.parent, *(path.parent for path in others), *current]))

    def relative(path: Path) -> str:
        return path.relative_to(base).as_posix()

    return Bundle(
        main,
        relative(file),
        package if modules else "",
        tuple(sorted((module, relative(path)) for module, path in modules.items())),
        tuple(sorted((relative(path), path.read_bytes()) for path in others)),
        start_in=relative(current[0]) if current else None,
    )


def _check_size(name: str, paths: Iterable[Path]) -> None:
    sizes = {path: path.stat().st_size for path in paths}
    if (total := sum(sizes.values())) > MAX_BYTES:
        raise InputError(
            f"{name} needs {total / 1e6:,.0f} MB of files, and a variant keeps at most {MAX_BYTES / 1e6:.0f} MB. "
            f"Have it open {max(sizes, key=sizes.__getitem__).name} by an absolute path, which is not copied."
        )


def _files_read(run: Callable[[], Code], exercise: Exercise) -> dict[str, Path]:
    """The files that the code reads and does not write, each under the path by which it opened them."""
    _start_watching()
    opened: list[tuple[str, Path, bool]] = []
    _watch.opened = opened
    try:
        code = run()
        with suppress(InputError):
            exercise(code)
    finally:
        _watch.opened = None
    written = {path for _, path, writes in opened if writes}
    return {
        given: path
        for given, path, _ in opened
        if path not in written and path.is_file() and not is_installed(str(path)) and not _is_system(path)
    }


def _is_system(path: Path) -> bool:
    return path.as_posix().startswith(_SYSTEM) and not path.as_posix().startswith("/dev/shm/")


@cache
def _start_watching() -> None:
    sys.addaudithook(_on_event)  # Python cannot remove a hook, so it idles unless `_watch.opened` is a list


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (opened := getattr(_watch, "opened", None)) is None or isinstance(arguments[0], int):
        return
    _watch.opened = None  # looking at the caller may itself open a file
    try:
        if _user_asked(sys._getframe(1)):
            given = os.fsdecode(arguments[0])
            opened.append((given, _real(given), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))))
    finally:
        _watch.opened = opened


def _user_asked(frame: FrameType | None) -> bool:
    """Whether the user's code wants this file, and not an import, a traceback or JAX's compiler on its behalf."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        in_compiler = module.startswith("jax._src") and not module.startswith("jax._src.numpy")
        if in_compiler or module == "linecache" or module.startswith("rcai."):
            return False
        if frame.f_code.co_name == "_find_and_load":
            return False
        if not is_installed(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False
