"""Run a user's code, apart from any other version of its modules."""

import contextlib
import copy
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
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

from rcai import floats
from rcai.errors import InputError, unknown
from rcai.store.sources import Source, content_hash
from rcai.usercode import scratch
from rcai.usercode.origins import MAIN_MODULE, NEVER_USERS, blame, is_installed, users_modules
from rcai.usercode.trust import check_trust
from rcai.usercode.watching import unwatched
from rcai.usercode.workspace import Workspace, running

_IMPORTING = threading.RLock()
_RUNS: dict[tuple[str, Source, bool], list["Code"]] = {}
_is_a_worker: list[bool] = []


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
        with unwatched():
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
            put_aside = {name: sys.modules.pop(name) for name in self._private_names()}
            path, no_bytecode = list(sys.path), sys.dont_write_bytecode
            sys.modules.update(self.modules)
            sys.path[:] = [*self._before, *path, *self._after]
            sys.meta_path.insert(0, self)
            sys.dont_write_bytecode = True
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self.modules = {name: sys.modules.pop(name) for name in self._private_names()}
                sys.modules.update(put_aside)
                sys.path[:], sys.dont_write_bytecode = path, no_bytecode


class Main(NamedTuple):
    """A user's main file."""

    content: bytes
    file: str
    """What it sees as its `__file__`."""
    package: str


class Code:
    """A user's main file, once it has run. `name` is FILE.py:OBJECT or MODULE:OBJECT.

    Attributes:
        namespace: What the file defines.
        again: Runs the same code in a worker process, to which it can be sent.
        arguments: For a task, the arguments that this run serves, as JSON.
        workspace: Where it runs, if it is a copy.
        start_in: The current folder in which it starts, if it opens a file relative to that.
    """

    def __init__(
        self,
        name: str,
        imports: Imports | None = None,
        workspace: Workspace | None = None,
        start_in: Path | None = None,
    ) -> None:
        self.name = name
        self.imports = imports
        self.workspace = workspace
        self.start_in = start_in
        self.arguments: str | None = None
        self.namespace: Mapping[str, Any] = {}
        self.again: Callable[[], Code] | None = None
        self.imported_elsewhere: dict[str, str] = {}
        self._lasting: ExitStack | None = None

    def module_files(self) -> dict[str, str]:
        """The file of each of the user's own modules that it has imported, here or in another process."""
        modules = self.imports.modules if self.imports else {}
        here = {name: file for name, module in modules.items() if (file := vars(module).get("__file__"))}
        return self.imported_elsewhere | here

    def run(self, main: Main | str | None) -> "Code":
        """Run a main file, or import the installed module of that name. A task of Gym's registry needs neither."""
        self.again = functools.partial(_run_in_a_worker, copy.copy(self), main)
        if isinstance(main, str):
            with blame(self.name, "importing it"), self.active(), floats.users_code():
                self.namespace = vars(importlib.import_module(main))
        elif main is not None:
            digest = hashlib.sha256(main.content + main.file.encode()).hexdigest()[:16]
            module = types.ModuleType(f"{MAIN_MODULE}_{digest}")
            module.__file__, module.__package__ = main.file, main.package
            sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by its name
            if self.imports is not None and not _is_a_worker:
                _let_spawned_processes_import(module.__name__, self.again)
            with blame(self.name, "running the file"), self.starting():
                exec(compile(main.content, main.file, "exec"), vars(module))
            self.namespace = vars(module)
        return self

    @contextmanager
    def active(self) -> Iterator[None]:
        """Call into the code within this, since a function may import or read when it is called."""
        imports: AbstractContextManager[None] = self.imports.active() if self.imports else nullcontext()
        with imports, running(self.workspace):
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """In a worker, the code is not `active` within this, and is so from its end on."""
        if self._lasting:
            self._lasting.close()
        try:
            yield
        finally:
            self._lasting = ExitStack()
            self._lasting.enter_context(self.active())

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
        """The function that `name` names, `bound` to the code."""
        function = self.get("function", lambda value: isinstance(value, types.FunctionType))
        if not callable(function):
            raise InputError(f"{self.name} is a {type(function).__name__}. Name a function.")
        return self._bound_in_a_worker(function) if _is_a_worker else self.bound(function)

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with the code's own modules active whenever it is called."""

        @functools.wraps(function, updated=())
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self.active():
                return function(*arguments, **keywords)

        vars(call)["kept_code"] = self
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
            except ModuleNotFoundError:  # it needs a module that no trial episode imported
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


def _run_in_a_worker(unrun: Code, main: Main | str | None) -> Code:
    if unrun.workspace is not None:
        unrun.workspace.serve()
        # The first code in a worker is its task, whose steps may open files relative to the current folder too.
        if not _is_a_worker and unrun.start_in is not None and unrun.workspace.has_links:
            os.chdir(unrun.start_in)
    _is_a_worker.append(True)
    return copy.copy(unrun).run(main)


def _let_spawned_processes_import(module: str, again: Callable[[], Code]) -> None:
    """`multiprocessing` sends a function as its module's name, so a spawned process must be able to import that."""
    text = f"from {__name__} import run_in_a_spawned_process\n\nrun_in_a_spawned_process({pickle.dumps(again)!r})\n"
    with unwatched():
        (scratch.folder() / f"{module}.py").write_text(text)


def run_in_a_spawned_process(pickled: bytes) -> None:
    """Run the code, whose module then takes the place of the one that called this."""
    code = pickle.loads(pickled)()
    if code.imports is not None:
        sys.modules.update(code.imports.modules)


def run_source(name: str, source: Source, arguments: str | None = None) -> Code:
    """Run a copy of a user's code, once in this process. A stored copy must be trusted.

    A task has a run for each set of `arguments`, so that the files which one set reads are not kept for another.
    """
    check_may_run(name, source)
    with unwatched():
        runs = _RUNS.setdefault(_key(name, source), [])
        fitting = [each for each in runs if None in (arguments, each.arguments) or each.arguments == arguments]
        code = next((each for each in fitting if each.workspace and each.workspace.suits(source)), None)
    if code is None:
        runs.append(code := run_afresh(name, source))
    code.arguments = code.arguments or arguments
    assert code.workspace is not None
    with unwatched():
        code.workspace.check_originals(source)
    if source.home is not None:
        code.workspace.keep_in(source.home)
    return code


def _key(name: str, source: Source) -> tuple[str, Source, bool]:
    return name, source, floats.task_gets_float64()


def has_run(name: str, source: Source) -> bool:
    """Whether this process has run an equal copy."""
    return bool(_RUNS.get(_key(name, source)))


def forget(name: str, source: Source, but_for: Code | None = None) -> None:
    """Have `run_source` run the copy again, or else return `but_for`, which `run_afresh` made of an equal one."""
    _RUNS[_key(name, source)] = [but_for] if but_for else []


def check_may_run(name: str, source: Source) -> None:
    """Refuse a stored copy that the user does not trust, or whose environment variables have changed."""
    with unwatched():
        if _installed_module(name, source) is None:
            check_trust(name, source)
    for variable, digest in source.variables:
        if variable not in os.environ or hashlib.sha256(os.fsencode(os.environ[variable])).hexdigest() != digest:
            raise InputError(
                f"{name} depends on the environment variable {variable}, which is unset or has changed since "
                "the variant was made. Set it as it was."
            )


def run_afresh(name: str, source: Source) -> Code:
    """Run a copy in a new workspace. The caller must have called `check_may_run`."""
    workspace = Workspace(name, source)
    with unwatched():
        workspace.check_originals(source)
    if source.in_place:
        return Code(name, workspace=workspace).run(_main_in_place(name, source))
    start_in = None if source.start_in is None else workspace.within(source.start_in)
    main = workspace.within(source.main_path)
    files = {module: workspace.within(path) for module, path in source.modules}
    # A process that the code spawns finds its modules by these folders alone.
    roots = {file.parents[module.count(".") + (file.name == "__init__.py")] for module, file in files.items()}
    code = Code(name, Imports(sorted(roots), [main.parent], files), workspace, start_in)
    return code.run(Main(source.main, str(main), source.package))


def _installed_module(name: str, source: Source) -> str | None:
    """The module that `name` names, if it is installed just as the copy has it."""
    where = name.rpartition(":")[0]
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
    where = name.rpartition(":")[0]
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
