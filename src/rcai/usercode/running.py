"""Run the copy of a user's code, apart from any other version of its modules."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from rcai import floats
from rcai.errors import InputError, unknown
from rcai.store import files
from rcai.store.sources import Bundle, Proof, Source, source_hash
from rcai.usercode.origins import blame, is_installed
from rcai.usercode.watching import Seen, watching

_PREFIX = "rcai-code-"
_IMPORTING = threading.RLock()
_RUNS: dict[tuple[str, Source, bool], "Code"] = {}


class Imports:
    """A private table of modules, which takes the place of its namesakes in `sys.modules` while it is active."""

    def __init__(self) -> None:
        self.modules: dict[str, types.ModuleType] = {}

    def private_names(self) -> list[str]:
        """Those names in `sys.modules` that this table stands in for."""
        raise NotImplementedError

    def searching(self) -> AbstractContextManager[None]:
        """Within this, an import finds the table's modules."""
        raise NotImplementedError

    @contextmanager
    def active(self) -> Iterator[None]:
        with _IMPORTING:
            put_aside = {name: sys.modules.pop(name) for name in self.private_names()}
            path, no_bytecode = list(sys.path), sys.dont_write_bytecode
            sys.modules.update(self.modules)
            sys.dont_write_bytecode = True
            try:
                with self.searching():
                    yield
            finally:
                self.modules = {name: sys.modules.pop(name) for name in self.private_names()}
                sys.modules.update(put_aside)
                sys.path[:], sys.dont_write_bytecode = path, no_bytecode


class _Kept(Imports):
    """The files of a bundle, unpacked into a temporary folder that lasts as long as this does."""

    def __init__(self, name: str, bundle: Bundle) -> None:
        super().__init__()
        self._name = name
        self._proof = bundle.proof or Proof()
        temporary = tempfile.mkdtemp(prefix=_PREFIX)
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        # It lies deep, so that code which looks above itself finds empty folders, and no stranger's files.
        self.folder = Path(temporary).resolve().joinpath(*"____")
        for path, content in ((bundle.main_path, bundle.main), *bundle.others):
            with files.writing(file := self._within(path)):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
        for path in bundle.folders:
            self._within(path).mkdir(parents=True, exist_ok=True)
        self.start_in: Path | None = None
        if bundle.start_in is not None or self._proof.starts_apart:
            self.start_in = self.folder.with_name("empty") if bundle.start_in is None else self._within(bundle.start_in)
            self.start_in.mkdir(parents=True, exist_ok=True)
        self._files = {name: self._within(path) for name, path in bundle.modules}
        self._tops = {name.partition(".")[0] for name in self._files}

    def _within(self, path: str) -> Path:
        if not (file := (self.folder / path).resolve()).is_relative_to(self.folder):
            raise InputError(f"The copy of {self._name} lists {path}, which lies outside it. Make the variant again.")
        return file

    def private_names(self) -> list[str]:
        return [name for name in list(sys.modules) if name.partition(".")[0] in self._tops] if self._tops else []

    @contextmanager
    def searching(self) -> Iterator[None]:
        hidden = {name: os.environ.pop(name) for name in self._proof.unset if name in os.environ}
        sys.meta_path.insert(0, self)
        seen = Seen()
        try:
            with watching() as seen:
                yield
        finally:
            sys.meta_path.remove(self)
            os.environ.update(hidden)
            self._refuse_left_out(seen)

    def _refuse_left_out(self, seen: Seen) -> None:
        """At other parameters the code may look for a file that the original would have found."""
        for path in (Path(os.path.normpath(path)) for path in seen.looked_for.values()):
            if path.is_relative_to(self.folder) and not path.exists():
                relative = path.relative_to(self.folder)
                if any(files.digest(each.as_posix()) in self._proof.left_out for each in (relative, *relative.parents)):
                    raise InputError(
                        f"{self._name} looks for {relative}, which its copy lacks, since the code did not use it at "
                        "the variant's own settings. Have the code read it at any setting, and make the variant again."
                    )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._files:
            return importlib.util.spec_from_file_location(name, self._files[name])
        is_folder = any(other.startswith(f"{name}.") for other in self._files)
        return ModuleSpec(name, None, is_package=True) if is_folder else None


def is_in_a_copy(path: Path) -> bool:
    return any(part.startswith(_PREFIX) for part in path.parts)


class Code:
    """A user's main file, once it has run. `name` is FILE.py:OBJECT or MODULE:OBJECT."""

    def __init__(self, name: str, imports: Imports | None = None, start_in: Path | None = None) -> None:
        self.name, self.imports, self._start_in = name, imports, start_in
        self.namespace: Mapping[str, Any] = {}
        self.again: Callable[[], Code] | None = None
        """Runs the same code. It can be sent to another process."""
        self.imported_elsewhere: dict[str, str] = {}

    def module_files(self) -> dict[str, str]:
        """Those of the user's own modules that it has imported, here or in another process."""
        modules = self.imports.modules if self.imports else {}
        here = {name: file for name, module in modules.items() if (file := vars(module).get("__file__"))}
        return self.imported_elsewhere | here

    def run(self, main: bytes, file: str, package: str) -> "Code":
        module = types.ModuleType(f"_rcai_code.m{hashlib.sha256(main + file.encode()).hexdigest()[:16]}")
        module.__file__, module.__package__ = file, package
        sys.modules[module.__name__] = module  # dataclasses look their module up by name
        with blame(self.name, "running the file"), self.starting():
            exec(compile(main, file, "exec"), vars(module))
        self.namespace = vars(module)
        return self

    def active(self) -> AbstractContextManager[None]:
        """Call into the code within this, since a function may import when it is called."""
        return self.imports.active() if self.imports else nullcontext()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """`active`, in the folder where the code first ran. That is the whole process's, so keep it brief."""
        in_its_folder = contextlib.chdir(self._start_in) if self._start_in else nullcontext()
        with self.active(), _registering_again(), floats.users_code(), in_its_folder:
            yield

    def get(self, kind: str, is_candidate: Callable[[Any], bool] = callable) -> Any:
        """The object that `name` names. A refusal lists the candidates, and calls each a `kind`."""
        where, _, wanted = self.name.rpartition(":")
        if wanted in self.namespace:
            return self.namespace[wanted]
        candidates = [key for key, value in self.namespace.items() if key[0] != "_" and is_candidate(value)]
        if not candidates:
            raise InputError(f"{where} defines no {kind} named {wanted}.")
        raise unknown(f"{kind} in {where}", wanted, candidates)

    def function(self) -> Callable[..., Any]:
        """The function that `name` names, `bound` to the code."""
        function = self.get("function", lambda value: isinstance(value, types.FunctionType))
        if not callable(function):
            raise InputError(f"{self.name} is a {type(function).__name__}. Name a function.")
        return self.bound(function)

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with the code's own modules active whenever it is called."""

        @functools.wraps(function, updated=())
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self.active():
                return function(*arguments, **keywords)

        vars(call)["kept_code"] = self
        return call


@contextmanager
def _registering_again() -> Iterator[None]:
    """gymnax refuses an id twice, but rcai runs a file that registers one more than once."""
    warnings.filterwarnings("ignore", ".*Overriding environment .* already in registry")  # Gymnasium only warns
    if (registration := sys.modules.get("gymnax.registration")) is None:
        yield
        return
    holders, register = (sys.modules["gymnax"], registration), registration.register

    def replace(env_id: str, factory: Any) -> None:
        if env_id in registration.registered_envs:
            registration.registered_envs.remove(env_id)
            del registration._registry[env_id]
        register(env_id, factory)

    for holder in holders:
        vars(holder)["register"] = replace
    try:
        yield
    finally:
        for holder in holders:
            vars(holder)["register"] = register


def file_hash(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def variable_hash(name: str) -> str | None:
    return hashlib.sha256(os.fsencode(os.environ[name])).hexdigest() if name in os.environ else None


def run_source(name: str, source: Source) -> Code:
    """Run a `Source`, once in this process."""
    if isinstance(source, Bundle):
        for variable, digest in source.variables:
            if variable_hash(variable) != digest:
                raise InputError(
                    f"{name} depends on the environment variable {variable}, which is unset or has changed since "
                    "the variant was made. Set it as it was. An argument or a parameter would be kept with the variant."
                )
    if (key := (name, source, floats.task_gets_float64())) not in _RUNS:
        for path, digest in source.outside if isinstance(source, Bundle) else ():
            if not Path(path).is_file() or file_hash(path) != digest:
                raise InputError(f"{name} reads {path}, which is missing or has changed. Put it back as it was.")
        _RUNS[key] = run_afresh(name, source)
    return _RUNS[key]


def forget(name: str, source: Source) -> None:
    """Have `run_source` run it again."""
    _RUNS.pop((name, source, floats.task_gets_float64()), None)


def run_afresh(name: str, source: Source) -> Code:
    code = _run(name, source)
    code.again = functools.partial(run_afresh, name, source)
    return code


def _run(name: str, source: Source) -> Code:
    if isinstance(source, bytes):
        return _run_in_place(name, source)
    if source.proof and source.proof.in_place:
        return _run_in_place(name, source.main)
    kept = _Kept(name, source)
    return Code(name, kept, kept.start_in).run(source.main, str(kept.folder / source.main_path), source.package)


def _run_in_place(name: str, main: bytes) -> Code:
    """Import an installed module. Any other file gets its bare name as `__file__`, and so the current folder."""
    where = name.rpartition(":")[0]
    if where.endswith(".py"):
        return Code(name).run(main, where, "")
    found = _find_module(where)
    origin = Path(found.origin) if found and found.origin else None
    if origin and is_installed(str(origin)) and source_hash(origin.read_bytes()) == source_hash(main):
        code = Code(name)
        with blame(name, "importing it"), floats.users_code():
            code.namespace = vars(importlib.import_module(where))
        return code
    return Code(name).run(main, where, _package_as_in_first_release(where))


def _find_module(module: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(module)
    except ImportError:
        return None


def _package_as_in_first_release(module: str) -> str:
    """Only release 0.1.0 needs this. It kept a module's own file alone, and imported the rest from where it lies."""
    if "" not in sys.path:
        sys.path.append("")
    found = _find_module(module)
    return (found.parent or "") if found else ""
