"""Build a Gym task at given parameters, and describe it."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from rcai.errors import InputError, unknown
from rcai.simulation.observations import Declared
from rcai.simulation.spaces import Actions
from rcai.tasks.gym import PREFIX, parameters
from rcai.tasks.gym.parameters import Changes, Edits, Interception, Path, Site, is_number, member, path_of
from rcai.tasks.gym.seeding import fixed_globals
from rcai.tasks.gym.wrappers import LIBRARIES, Stack, without_normalisers
from rcai.tasks.spaces import actions_of, declared_categories
from rcai.usercode.origins import blame, check_arguments, default_arguments
from rcai.usercode.privacy import fit_to_store
from rcai.usercode.running import Code

_ATTEMPTS = 3
"""One build shows the classes that hold a parameter, and the next shows which of their instances do."""


class Outline(NamedTuple):
    """What a task shows before it has run."""

    parameters: dict[str, Any]
    """The public numbers and small arrays that its constructor takes, or that it holds."""
    default_args: dict[str, Any]
    actions: Actions
    categories: tuple[Declared, ...]
    length: int | None
    """The most decisions in an episode, if the task states that."""
    inner_limit: int | None
    """A time limit that rcai does not move, since the task's own code may count steps in another way."""
    removed: tuple[str, ...]
    """The normalising wrappers that were removed."""
    modules: frozenset[str]
    """The modules that define its classes."""
    names: tuple[list[str] | None, list[str] | None]
    """Those that it gives to the numbers of an observation, and of an action."""


class Builder:
    """Builds one task. Its builds may share a class or a dictionary, so only the latest one's values are in place."""

    def __init__(self, code: Code, env_args: Mapping[str, Any]) -> None:
        self.name = code.name
        self._env_args = dict(env_args)
        self._code = code
        self._registered_args: dict[str, Any] = {}
        with self.blamed("importing it"), self._code.starting():
            named = self._registered() if self.name.startswith(PREFIX) else self._code.get("class")
        self._is_instance = not callable(named) or (hasattr(named, "step") and not isinstance(named, type))
        self._make = (lambda: named) if self._is_instance else named
        check_arguments(self.name, self._make, self._env_args)
        self._sites: dict[Path, list[Site]] = {}
        self._edits = Edits()
        self._removed: set[str] = set()

        stack = self._construct({}, Interception({}, self._edits))
        constructor = type(stack.layers[-1]) if self.name.startswith(PREFIX) else self._make
        self._defaults = default_arguments(constructor) | self._registered_args
        self._arguments = self._defaults | self._env_args
        self.default_length = stack.length
        self._unused: Stack | None = stack
        """This first build serves the first call of `build`, if that changes nothing."""

    def blamed(self, doing: str) -> Any:
        """A context in which an error is the task's fault."""
        return blame(self.name, doing, in_packages=True)

    def _registered(self) -> Callable[..., Any]:
        package, _, wanted = self.name.removeprefix(PREFIX).rpartition(":")
        if package and not self._code.namespace:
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
        self._registered_args = dict(getattr(spec, "kwargs", None) or {})
        return lambda **arguments: library.make(wanted, **unchecked | arguments)

    def build(self, changes: Changes = ()) -> tuple[Stack, bool]:
        """The task at these changes, and whether its constructor may have derived anything from them.

        Each change is passed to the constructor if that takes it, and is otherwise put in place while it runs.
        """
        unused, self._unused = self._unused, None
        if unused and not changes:
            return unused, False
        if unused:
            self.close(unused)

        arguments: dict[str, Any] = {}
        changes = tuple({change.path: change for change in changes}.values())
        placed = self.in_attributes(changes)
        for (root, *rest), value in (change for change in changes if change not in placed):
            arguments[root] = parameters.replaced(arguments.get(root, self._arguments[root]), tuple(rest), value)

        for _ in range(_ATTEMPTS):
            self._edits.undo()
            expected = {change: self._sites.get(change.path, []) for change in placed}
            interception = Interception(expected, self._edits)
            stack = self._construct(arguments, interception)
            self._sites |= {change.path: interception.sites_in(stack.layers, change.path) for change in placed}
            missed = [change for change in placed if self._sites[change.path] != expected[change]]
            if not missed:
                break
            self.close(stack)

        for change in placed:
            owner = parameters.owner_of(stack.layers, change.path)
            was_built_before = getattr(owner, "__dict__", None) and id(owner) not in interception.assigned
            if self._is_instance or was_built_before or change in missed:
                raise InputError(
                    f"{parameters.name_of(change.path)} could be set only after {self.name} is built, so whatever its "
                    "constructor derives from it would stay as it was. Name the task's class, or a function that "
                    "calls it, and define the class at the top level of its file."
                )
        self.put(stack, placed)
        return stack, interception.has_read or bool(arguments)

    def in_attributes(self, changes: Changes) -> Changes:
        """The changes that the constructor does not take as arguments. Of two for one number, the last holds."""
        latest = {change.path: change for change in changes}.values()
        return tuple(change for change in latest if not is_number(member(self._arguments, *change.path)))

    def _construct(self, arguments: dict[str, Any], interception: Interception) -> Stack:
        with self.blamed("building it"), self._code.starting(), fixed_globals(), interception.active():
            env = self._make(**self._env_args | arguments)
        if any(kind.__name__ == "VectorEnv" for kind in type(env).__mro__):
            raise InputError(f"{self.name} is a vector of environments. Name a single one: rcai makes the copies.")
        with self.blamed("removing its normalisers"):
            env, removed = without_normalisers(env)
        self._removed.update(removed)
        return Stack(env)

    def put(self, stack: Stack, changes: Changes) -> None:
        """Put these changes in the attributes of a task that has been built."""
        for change in changes:
            with self.blamed(f"setting {parameters.name_of(change.path)}"):
                parameters.put_in_place(stack.layers, change, self._edits)

    def close(self, stack: Stack) -> None:
        """Close a task. One that came built is only given its own time limits again, since it is needed later."""
        stack.lengthen(0)
        if not self._is_instance:
            with suppress(Exception):
                stack.layers[0].close()

    def parameter(self, stack: Stack, name: str) -> dict[str, float]:
        """The number that has this name, or those in the array or record that has it, or else their neighbours."""
        path = path_of(name)
        found: dict[str, float] = {}
        with self.blamed(f"reading {name}"):
            for place, depth in ((path, 2), (path[:-1], 1)):
                # A later holder takes precedence, as it does in `build`.
                for holder in (*stack.layers, self._arguments) if place and not found else ():
                    found |= parameters.numbers_in(member(holder, *place), place, depth)
        return found

    def outline(self, stack: Stack) -> Outline:
        """Describe a task that has just been built."""
        arguments = parameters.listed(self._arguments)
        attributes = parameters.listed(getattr(stack.layers[-1], "__dict__", {}))
        with self.blamed("action_space"):
            actions = actions_of(stack.acting_layer().action_space)
        with self.blamed("observation_space"):
            categories = declared_categories(getattr(stack.layers[0], "observation_space", None))
        return Outline(
            parameters=arguments | {name: value for name, value in attributes.items() if name not in arguments},
            default_args=fit_to_store(self._defaults),
            actions=actions,
            categories=categories,
            length=stack.length,
            inner_limit=stack.inner_limit,
            removed=tuple(sorted(self._removed)),
            modules=frozenset(kind.__module__ for layer in stack.layers for kind in type(layer).__mro__),
            names=(_names(stack, "observation_names"), _names(stack, "action_names")),
        )


def _names(stack: Stack, attribute: str) -> list[str] | None:
    """The names that the outermost layer with this attribute gives. They are empty if they are no list of texts."""
    given = next((getattr(layer, attribute) for layer in stack.layers if hasattr(layer, attribute)), None)
    if given is None:
        return None
    return list(given) if isinstance(given, list | tuple) and all(isinstance(each, str) for each in given) else []
