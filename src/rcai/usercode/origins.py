"""Tell a user's own code from what is installed, and blame the former for its errors."""

import inspect
import itertools
import operator
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from rcai.deferred import Deferred, jax
from rcai.errors import InputError, unknown

metadata = Deferred("importlib.metadata")  # every worker of a Gym task imports this file

_RCAI = Path(__file__).resolve().parent.parent
_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()
# A checkout of one of these is still no part of a task. The last is the script that called rcai.
NEVER_USERS = ("rcai", "jax", "jaxlib", "flax", "optax", "chex", "gymnax", "numpy", "__main__")
MAIN_MODULE = "_rcai_code"
"""The name of the module that a user's main file becomes starts with this."""
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".feather", ".arrow", ".npy", ".npz", ".h5", ".hdf5", ".nc", ".xlsx")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/share/", "/usr/lib/", "/System/", "/Library/")
_OF_TOOLS = re.compile(r"\.(egg|dist)-info/|/rcai-code-|-(cache|atime)$|\.pyc$|\.so$")
"""Packages' metadata, rcai's temporary files, the entries of JAX's cache, and compiled modules."""
_NOT_OWN: dict[str, object] = {}
"""There are thousands of modules, and the question is asked at each call into a user's code."""


def where_of(name: str) -> str:
    """The file or module in a name such as FILE.py:OBJECT, MODULE:OBJECT or gym:PACKAGE:ID. It may be empty."""
    return name.removeprefix("gym:").rpartition(":")[0]


@cache
def is_installed(file: str) -> bool:
    """Whether a file is Python's, rcai's or an installed package's. An editable install is its user's own."""
    if file.startswith("<"):
        return True
    path = Path(file).resolve()
    if {"site-packages", "dist-packages"} & set(path.parts) or {_RCAI, _STANDARD} & set(path.parents):
        return True
    return any(_lists(folder, path) for folder in path.parents if str(folder) in sys.path)


def _lists(folder: Path, path: Path) -> bool:
    """Whether `pip install --target folder` put the file there."""
    line = f"{path.relative_to(folder).as_posix()},".encode()
    return any(line in record.read_bytes() for record in folder.glob("*.dist-info/RECORD"))


def is_input(file: Path, main: Path, is_near: bool) -> bool:
    """Whether a file that was read while the code in `main` ran is its user's input.

    Libraries read files too: their own data, settings and caches, and those of the system. A file `is_near` if the code
    reached it from its own folder or from the current one.
    """
    text = file.as_posix()
    if not os.path.isfile(file) or not os.access(file, os.R_OK) or _OF_TOOLS.search(text) or is_installed(text):
        return False
    apart = set(file.parents) - set(main.parents)
    if any(os.path.isfile(folder / "rcai.json") for folder in apart):  # a results folder
        return False
    if is_near or file.suffix in TABLE_SUFFIXES or text.startswith("/dev/shm/"):
        return True
    of_python = tuple(f"{Path(sys.prefix).as_posix()}/{folder}/" for folder in ("lib", "share", "etc", "ssl"))
    is_hidden = any(part.name.startswith(".") for part in (file, *apart))
    return not (text.startswith(_SYSTEM + of_python) or is_hidden or file.suffix == ".py")


def users_modules() -> list[str]:
    """The imported modules that are a user's own."""
    found = []
    modules = sys.modules.copy()
    for name in itertools.compress(modules, map(operator.is_not, modules.values(), map(_NOT_OWN.get, modules))):
        module = modules[name]
        may_be_users = name.partition(".")[0] not in NEVER_USERS and not name.startswith(MAIN_MODULE)
        file = getattr(module, "__dict__", {}).get("__file__") if may_be_users else None
        if isinstance(file, str) and file.endswith(".py") and Path(file).is_absolute() and not is_installed(file):
            found.append(name)
        else:
            _NOT_OWN[name] = module
    return found


@contextmanager
def blame(name: str, action: str, in_packages: bool = False) -> Iterator[None]:
    """Turn an exception in a user's code into one message, with the line that raised it."""
    try:
        yield
    except InputError as error:
        if name in str(error):
            raise
        raise InputError(f"{name}: {error}") from error
    except (Exception, SystemExit) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
        failure = f"{action} failed{line_among(name, frames, in_packages)} with {type(error).__name__}: {reason}"
        raise InputError(f"{name}: {failure}.{_cure(error)}") from error


def line_among(name: str, frames: list[tuple[str, int]], in_packages: bool = False) -> str:
    """The last of these (file, line) that is the user's own, or else, `in_packages`, an installed package's."""
    found = [frame for frame in frames if not is_installed(frame[0])]
    if in_packages and not found:
        found = [(file, line) for file, line in frames if file[0] != "<" and _RCAI not in Path(file).resolve().parents]
        found = [(file, line) for file, line in found if Path(file).resolve().parent != _STANDARD]
        named = set((where_of(name) or "gymnasium.gym").split("."))
        found = [(file, line) for file, line in found if named & set(Path(file).parts)] or found
    if not found:
        return ""
    file = Path(found[-1][0]).name
    return f" at line {found[-1][1]}" + ("" if file == where_of(name) else f" of {file}")


def _cure(error: BaseException) -> str:
    if "jax" in sys.modules and isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return " The code is traced by JAX: use jax.numpy and jnp.where, not NumPy and `if`."
    if isinstance(error, SystemExit):
        return ' Put the script\'s own work under `if __name__ == "__main__":`.'
    if isinstance(error, ImportError):
        return cure_for(error)
    if isinstance(error, FileNotFoundError):
        return " A relative path starts from the current folder. Path(__file__).parent is the file's own."
    return ""


def cure_for(error: ImportError) -> str:
    """What to do about `error`, in whole sentences that each start with a space. It may be empty."""
    package = (error.name or "").partition(".")[0]
    if package not in sys.modules:
        is_missing = package and isinstance(error, ModuleNotFoundError)
        return f" Install the package that provides {package}, with pip." if is_missing else ""

    try:
        installed = f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return ""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for importer in (module.partition(".")[0] for module in reversed(modules)):
        if importer not in ("", "rcai") and (versions := _versions_wanted(importer, package)):
            return (
                f" {importer} asks for {package}{versions}, and {installed} is installed. Put that version beside "
                f"it, with `pip install --no-deps --target FOLDER '{package}{versions}'`, and run rcai with "
                "PYTHONPATH=FOLDER."
            )
    return f" {installed} is installed, so the code may have been written for another version of it."


def _versions_wanted(importer: str, package: str) -> str | None:
    """Such as "==0.28.1", if `importer` is installed and sets an upper bound on the version of `package`."""
    try:
        requirements = metadata.requires(importer) or []
    except metadata.PackageNotFoundError:
        return None
    for requirement in requirements:
        found = re.match(rf"{re.escape(package)}(?:\[.*\])?[ (]*([<>=!~][^;)]*)", requirement, re.IGNORECASE)
        if found and re.search("==|<|~=", found[1]):
            return found[1].replace(" ", "")
    return None


def default_arguments(make: Callable[..., Any]) -> dict[str, Any]:
    """The defaults that a class or function declares."""
    try:
        declared = inspect.signature(make).parameters
    except ValueError:  # compiled code may have no signature
        return {}
    return {name: each.default for name, each in declared.items() if each.default is not each.empty}


def check_arguments(name: str, make: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Refuse values of `--env-arg` that the class or function `make` does not take, or that it needs and lacks."""
    try:
        declared = inspect.signature(make).parameters.values()
    except ValueError:  # a class with no constructor written in Python
        return
    named = [each for each in declared if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in declared)
    for given in arguments:
        if not takes_any and given not in [each.name for each in named]:
            if not named:
                raise InputError(f"{name} takes no arguments. Leave --env-arg out, or use --env-param.")
            raise unknown(f"argument of {name}", given, [each.name for each in named])
    if missing := [each.name for each in named if each.default is each.empty and each.name not in arguments]:
        raise InputError(
            f"{name} needs the argument {missing[0]}. Give --env-arg {missing[0]}=VALUE, "
            "or name a function that builds the task, as in file.py:make."
        )
