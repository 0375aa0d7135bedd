"""Build copies of a host task, and find and set its parameters."""

import dis
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rcai.adapters.host.seeding import seed_globals
from rcai.adapters.host.wrappers import LIBRARIES, Stack, layers, without_normalisers
from rcai.adapters.spaces import actions_of, is_discrete, starts_at_zero
from rcai.envs.spaces import LARGEST_VALUE, Actions
from rcai.errors import InputError, unknown
from rcai.usercode.arguments import check_arguments
from rcai.usercode.origins import blame
from rcai.usercode.running import Code

PREFIX = "gym:"
MAX_ELEMENTS = 32
"""A larger array is data, and holds no parameters."""


@dataclass(frozen=True)
class Recipe:
    name: str
    env_args: dict[str, Any]
    run_code: Callable[[], Code] | None
    """For a task in a user's files."""


class Change(NamedTuple):
    """A new value for a parameter, or for one of its elements."""

    name: str
    element: tuple[int, ...]
    value: float


class Outline(NamedTuple):
    """What a copy shows before it has run."""

    arguments: dict[str, Any]
    """The constructor's numbers and small arrays."""
    attributes: dict[str, Any]
    derived_from: frozenset[str]
    """The attributes that the constructor itself reads."""
    actions: Actions
    categories: int
    length: int | None
    """The most decisions in an episode, if the task states that."""
    inner_limit: int | None
    """A time limit within a wrapper that may change the count of steps. rcai never moves it."""
    removed: tuple[str, ...]
    """The normalising wrappers that were removed."""
    modules: frozenset[str]
    """Those that define its classes."""
    observation_names: list[str] | None
    action_names: list[str] | None


class Maker:
    """A user's own modules stay active from its start to the end of the process."""

    def __init__(self, recipe: Recipe) -> None:
        self.name = recipe.name
        self._env_args = recipe.env_args
        self.code = recipe.run_code() if recipe.run_code else Code(recipe.name)
        self._active = ExitStack()
        self._stacks: dict[int, Stack] = {}
        self._removed: set[str] = set()
        with self.blamed("importing it"), self.pausing(), self.code.starting():
            self._named = self._registered() if self.name.startswith(PREFIX) else self.code.get("class")
        self._is_built = not callable(self._named) or (
            hasattr(self._named, "step") and not isinstance(self._named, type)
        )

    def blamed(self, doing: str) -> Any:
        return blame(self.name, doing, in_packages=True)

    @contextmanager
    def pausing(self) -> Iterator[None]:
        self._active.close()
        try:
            yield
        finally:
            self._active.enter_context(self.code.active())

    def _registered(self) -> Callable[..., Any]:
        package, _, wanted = self.name.removeprefix(PREFIX).rpartition(":")
        if package and not self.code.namespace:
            importlib.import_module(package)
        known: list[str] = []
        # A package registers with the library that it has imported.
        for each in sorted(LIBRARIES, key=lambda each: each not in sys.modules):
            if importlib.util.find_spec(each) is not None:
                library = importlib.import_module(each)
                registry = getattr(library.envs.registry, "env_specs", library.envs.registry)
                if wanted in registry:
                    return self._from_registry(library, wanted, registry[wanted])
                known += [other for other in registry if each == LIBRARIES[0] or package]
        nearest = str(unknown("task", wanted, known)).partition(" Choose from")[0]
        raise InputError(f"{self.name}: {nearest} If a package registers it, write {PREFIX}PACKAGE:{wanted}.")

    def _from_registry(self, library: Any, wanted: str, spec: Any) -> Callable[..., Any]:
        unchecked = {"disable_env_checker": True} if hasattr(spec, "disable_env_checker") else {}
        self._env_args = dict(getattr(spec, "kwargs", None) or {}) | self._env_args
        return lambda **arguments: library.make(wanted, **unchecked | arguments)

    def build(self, arguments: dict[str, Any]) -> Any:
        """Every copy starts from the same global generators, so that data which a constructor draws is alike in all."""
        seed_globals()
        env: Any = self._named
        if not self._is_built:
            check_arguments(self.name, self._named, self._env_args)
            with self.blamed("building it"), self.pausing(), self.code.starting():
                env = self._named(**self._env_args | arguments)
        if any(kind.__name__ == "VectorEnv" for kind in type(env).__mro__):
            raise InputError(f"{self.name} is a vector of environments. Name a single one: rcai makes the copies.")
        with self.blamed("removing its normalisers"):
            env, removed = without_normalisers(env)
        self._removed.update(removed)
        self._stacks.setdefault(id(env), Stack(env))
        return env

    def stack_of(self, env: Any) -> Stack:
        return self._stacks[id(env)]

    def close(self, env: Any) -> None:
        if not self._is_built:
            self._stacks.pop(id(env), None)
            with suppress(Exception):
                env.close()

    def outline(self, env: Any) -> Outline:
        inner = layers(env)[-1]
        declared: dict[str, Any] = {}
        with suppress(ValueError):  # compiled code may have no signature
            named = type(inner) if self.name.startswith(PREFIX) or self._is_built else self._named
            declared = {} if self._is_built else {n: p.default for n, p in inspect.signature(named).parameters.items()}
        arguments = _numeric(declared | self._env_args)
        attributes = _numeric(getattr(inner, "__dict__", {}))
        with self.blamed("action_space"):
            actions = actions_of(self.stack_of(env).acting_layer().action_space)
            seen = getattr(env, "observation_space", None)
        return Outline(
            arguments=arguments,
            attributes={name: value for name, value in attributes.items() if name not in arguments},
            derived_from=frozenset(_read_by_constructor(type(inner))),
            actions=actions,
            categories=int(seen.n) if seen is not None and is_discrete(seen) and starts_at_zero(seen) else 0,
            length=self.stack_of(env).length,
            inner_limit=self.stack_of(env).inner_limit,
            removed=tuple(sorted(self._removed)),
            modules=frozenset(kind.__module__ for layer in layers(env) for kind in type(layer).__mro__),
            observation_names=_names(env, "observation_names"),
            action_names=_names(env, "action_names"),
        )


def _names(env: Any, attribute: str) -> list[str] | None:
    """Those of the outermost layer that has any. They are empty if they are no list of texts."""
    given = next((getattr(layer, attribute) for layer in layers(env) if hasattr(layer, attribute)), None)
    if given is None:
        return None
    return list(given) if isinstance(given, list | tuple) and all(isinstance(each, str) for each in given) else []


def changed(defaults: dict[str, Any], changes: tuple[Change, ...]) -> dict[str, Any]:
    """Those of `defaults` that `changes` touch, with their new values, and of their old types where these fit."""
    found: dict[str, Any] = {}
    for name, element, value in changes:
        if name in defaults:
            before = found.get(name, defaults[name])
            array = np.array(before, None if value == int(value) or np.asarray(before).dtype.kind == "f" else float)
            array[element] = value
            found[name] = _like(before, array)
    return found


def _like(value: Any, array: np.ndarray) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return array[()]
    return tuple(array.tolist()) if isinstance(value, tuple) else array.tolist()


def _numeric(values: dict[str, Any]) -> dict[str, Any]:
    """Copies of the public ones that are a finite number, or a few such."""
    found = {}
    for name, value in values.items():
        is_list = type(value) in (list, tuple) and all(type(item) in (int, float) for item in value)
        if name.startswith("_") or not (is_list or isinstance(value, int | float | np.generic | np.ndarray)):
            continue
        array = np.array(value)
        if (
            array.dtype.kind in "iuf"
            and 0 < array.size <= MAX_ELEMENTS
            and (abs(array.astype(float)) < LARGEST_VALUE).all()
        ):
            found[name] = _like(value, array)
    return found


def _read_by_constructor(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            yield from (each.argval for each in dis.get_instructions(constructor) if each.opname == "LOAD_ATTR")
