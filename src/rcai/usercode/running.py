"""Run a user's code, apart from any other version of its modules."""

import atexit
import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import pickle
import pkgutil
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

from rcai import floats
from rcai.errors import InputError, unknown
from rcai.store.sources import Source, content_hash
from rcai.usercode import scratch, watching
from rcai.usercode.controllers import as_function, has_memory
from rcai.usercode.origins import MAIN_MODULE, NEVER_USERS, blame, is_installed, users_modules, where_of
from rcai.usercode.trust import check_trust
from rcai.usercode.workspace import Workspace

_IMPORTING = threading.RLock()
_RUNS: dict[tuple[str, Source, str, bool], list["Code"]] = {}
_active: list["Imports"] = []
_in_a_worker: list[ExitStack] = []
"""In a worker process, what keeps its task's code active."""


class Imports:
    """A private table of the user's modules. While it is active, it takes the place of all others in `sys.modules`.

    The folders `before` and `after` are searched for modules before and after those of `sys.path`. `files` says where
    the modules of a copy lie.
    """

    def __init__(self, before: Iterable[Path], after: Iterable[Path], files: Mapping[str, Path] | None = None) -> None:
        self.files = files or {}
        self.modules: dict[str, types.ModuleType] = {}
        self._before = list(map(str, before))
        self._after = list(map(str, [*after, scratch.folder()]))
        importlib.invalidate_caches()
        # As in a new process, a module in a folder `before` hides an installed one of its name.
        hiding = {module.name for module in pkgutil.iter_modules(self._before)}
        self._tops = {name.partition(".")[0] for name in self.files} | hiding - {*NEVER_USERS, *sys.stdlib_module_names}

    def __getstate__(self) -> dict[str, Any]:
        """Another process imports the modules anew."""
        return vars(self) | {"modules": {}}

    def _private_names(self) -> set[str]:
        names = set(users_modules())
        parents = {name.rsplit(".", depth)[0] for name in names for depth in range(1, name.count(".") + 1)}
        names |= {name for name in parents if name in sys.modules and not vars(sys.modules[name]).get("__file__")}
        if tops := self._tops & sys.modules.keys():
            names |= {name for name in sys.modules.copy() if name.partition(".")[0] in tops}
        return names

    def module_files(self) -> dict[str, str]:
        """The file of each of the user's own modules that has been imported."""
        with self.active():
            return {name: file for name in self._private_names() if (file := vars(sys.modules[name]).get("__file__"))}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Python asks this first when it imports a module."""
        if name in self.files:
            return importlib.util.spec_from_file_location(name, self.files[name])
        for other, file in self.files.items():
            if other.startswith(f"{name}."):  # a folder without an __init__.py
                spec = ModuleSpec(name, None, is_package=True)
                depth = other.count(".") - name.count(".") - (file.name != "__init__.py")
                spec.submodule_search_locations = [str(file.parents[depth])]
                return spec
        return None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within this, an import finds these modules."""
        with _IMPORTING:
            if self in _active[-1:]:
                yield
                return
            put_aside = {name: sys.modules.pop(name) for name in self._private_names()}
            path, no_bytecode = list(sys.path), sys.dont_write_bytecode
            sys.modules.update(self.modules)
            sys.path[:] = [*self._before, *path, *self._after]
            sys.meta_path.insert(0, self)
            sys.dont_write_bytecode = True
            _active.append(self)
            try:
                yield
            finally:
                sys.meta_path.remove(_active.pop())
                self.modules = {name: sys.modules.pop(name) for name in self._private_names()}
                sys.modules.update(put_aside)
                sys.path[:], sys.dont_write_bytecode = path, no_bytecode


class Main(NamedTuple):
    """A user's main file."""

    content: bytes
    file: str
    """What it sees as its `__file__`."""
    package: str


@dataclass(eq=False)
class Code:
    """A user's main file, and what it defines once it has run. It can be sent to a worker process."""

    name: str
    """FILE.py:OBJECT, MODULE:OBJECT or gym:PACKAGE:ID."""
    main: Main | str | None = None
    """A main file, or the name of an installed module. A task of Gym's registry needs neither."""
    imports: Imports | None = None
    workspace: Workspace | None = None
    """Where it runs, if it is a copy."""
    start_in: Path | None = None
    """The current folder in which it starts, if it opens a file relative to that."""
    namespace: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What the file defines. It is empty until the file has run to its end."""
    seen: watching.Seen = field(default_factory=watching.Seen, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"namespace": {}, "seen": watching.Seen()}

    @property
    def _watcher(self) -> watching.Watcher:
        return self.seen, self.workspace.hear if self.workspace else None

    def used(self) -> watching.Seen:
        """The files and modules that it has used so far."""
        self.seen.modules |= self.imports.module_files() if self.imports else {}
        return self.seen

    def run(self) -> "Code":
        """Run the main file, or import the module, unless that has been done."""
        main = None if self.namespace else self.main
        if isinstance(main, str):
            with blame(self.name, "importing it"), self.active(), floats.users_code():
                self.namespace = vars(importlib.import_module(main))
        elif main is not None:
            digest = hashlib.sha256(main.content + main.file.encode()).hexdigest()[:16]
            module = types.ModuleType(f"{MAIN_MODULE}_{digest}")
            module.__file__, module.__package__ = main.file, main.package
            sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by its name
            if self.imports is not None and not _in_a_worker:
                # `multiprocessing` sends a function as its module's name, which a spawned process then imports.
                text = f"import pickle\n\npickle.loads({pickle.dumps(self)!r}).again()\n"
                (scratch.folder() / f"{module.__name__}.py").write_text(text)
            with blame(self.name, "running the file"), self.starting():
                exec(compile(main.content, main.file, "exec"), vars(module))
            self.namespace = vars(module)
        return self

    def again(self) -> "Code":
        """Run it in the process to which it was sent. The first code there is the task's, and stays active for good."""
        if self.workspace is not None:
            self.workspace.join()
        if not _in_a_worker:
            _in_a_worker.append(lasting := ExitStack())
            atexit.register(lasting.close)
            lasting.enter_context(self.active())
            watching.in_every_thread.append(self._watcher)
            if self.start_in and self.workspace and self.workspace.has_links:  # its steps may open relative paths too
                os.chdir(self.start_in)
        return self.run()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Call into the code within this, since a function may import or read when it is called."""
        imports = self.imports.active() if self.imports else nullcontext()
        with imports, watching.watching(*self._watcher):
            yield

    @contextmanager
    def starting(self) -> Iterator[None]:
        """`active`, in the folder where the code first ran. That is the whole process's, so keep it brief."""
        in_its_folder = contextlib.chdir(self.start_in) if self.start_in else nullcontext()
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
        """The controller that `name` names, as a function that is `bound` to the code."""
        given = self.get("controller", lambda value: isinstance(value, types.FunctionType | type))
        function = as_function(self.name, given)
        return self._bound_in_a_worker(function) if _in_a_worker else self.bound(function)

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with the code's own modules active whenever it is called."""

        @functools.wraps(function, updated=())
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self.active():
                return function(*arguments, **keywords)

        return call

    def _bound_in_a_worker(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`bound`, for a controller that is called at every step, where `active` would take longer than the step.

        The task's modules stay active in the worker. Only the controller's own few take their place during a call.
        """
        imports = self.imports
        if imports is None:
            return function
        with self.active():
            for name in imports.files:  # also those that it imports only when it is called
                importlib.import_module(name)
        modules = imports.modules

        @functools.wraps(function, updated=())
        def call(*arguments: Any, **keywords: Any) -> Any:
            put_aside = {name: sys.modules[name] for name in modules if name in sys.modules}
            sys.modules.update(modules)
            try:
                return function(*arguments, **keywords)
            except ModuleNotFoundError as error:  # it needs a module that no trial episode imported
                if has_memory(function):  # a second call would count this step twice
                    raise ImportError(f"{error}. Import it at the top of the file") from error
                return self.bound(function)(*arguments, **keywords)
            finally:
                for name in modules:
                    sys.modules.pop(name, None)
                sys.modules.update(put_aside)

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


def run_source(name: str, source: Source, arguments: str = "") -> Code:
    """Run a copy of a user's code, once in this process. A stored copy must be trusted.

    A task has a run for each set of `arguments`, so that the files which one set reads are not kept for another.
    """
    check_may_run(name, source)
    runs = runs_of(name, source, arguments)
    code = suiting(runs, source) or unpacked(name, source)
    assert code.workspace is not None
    code.workspace.check_originals(source)
    if code.run() not in runs:
        runs.append(code)
    if source.home is not None:
        code.workspace.keep_in(source.home)
    return code


def runs_of(name: str, source: Source, arguments: str = "") -> list[Code]:
    """The runs of equal copies that `run_source` may return. The caller may change the list."""
    return _RUNS.setdefault((name, source, arguments, floats.task_gets_float64()), [])


def suiting(runs: list[Code], source: Source) -> Code | None:
    """One of these runs that has read just what `source` would read."""
    return next((each for each in runs if each.workspace and each.workspace.suits(source)), None)


def check_may_run(name: str, source: Source) -> None:
    """Refuse a stored copy that the user does not trust, or whose environment variables have changed."""
    if _installed_module(name, source) is None:
        check_trust(name, source)
    for variable, digest in source.variables:
        if variable not in os.environ or hashlib.sha256(os.fsencode(os.environ[variable])).hexdigest() != digest:
            raise InputError(
                f"{name} depends on the environment variable {variable}, which is unset or has changed since "
                "the variant was made. Set it as it was."
            )


def unpacked(name: str, source: Source) -> Code:
    """A copy in a new workspace, which has not run yet. The caller must have called `check_may_run`."""
    workspace = Workspace(name, source)
    if source.in_place:
        return Code(name, _main_in_place(name, source), workspace=workspace)
    start_in = None if source.start_in is None else workspace.within(source.start_in)
    main = workspace.within(source.main_path)
    files = {module: workspace.within(path) for module, path in source.modules}
    # A process that the code spawns finds its modules by these folders alone.
    roots = {file.parents[module.count(".") + (file.name == "__init__.py")] for module, file in files.items()}
    imports = Imports(sorted(roots), [main.parent], files)
    return Code(name, Main(source.main, str(main), source.package), imports, workspace, start_in)


def _installed_module(name: str, source: Source) -> str | None:
    """The module that `name` names, if it is installed just as the copy has it."""
    where = where_of(name)
    if not source.in_place or not source.main or where.endswith(".py"):
        return None
    # Looking for a module imports the packages above it, so those must be installed.
    top = _find_module(where.partition(".")[0])
    found = _find_module(where) if top and is_installed(top.origin or "own.py") else None
    if found and found.origin and content_hash(Path(found.origin).read_bytes()) == content_hash(source.main):
        return where
    return None


def _main_in_place(name: str, source: Source) -> Main | str | None:
    """A lone file gets its bare name as `__file__`, and so works in the current folder."""
    where = where_of(name)
    if not source.main:
        return None
    if module := _installed_module(name, source):
        return module
    if where.endswith(".py"):
        return Main(source.main, where, "")
    # The copy of a module is that file alone, so it imports the rest of its package from where that lies.
    if "" not in sys.path:
        sys.path.append("")
    found = _find_module(where)
    return Main(source.main, where, (found.parent or "") if found else "")


def _find_module(module: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(module)
    except ImportError:
        return None
