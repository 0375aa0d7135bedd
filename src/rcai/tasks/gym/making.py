"""Build a Gym task at given parameters, and describe it."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rcai.errors import InputError, unknown
from rcai.simulation.observations import Declared
from rcai.simulation.spaces import Actions
from rcai.tasks.categories import declared_categories
from rcai.tasks.gym import parameters
from rcai.tasks.gym.parameters import Change, Edits, Interception, Path, Site, is_number, member, path_of
from rcai.tasks.gym.seeding import fixed_globals
from rcai.tasks.gym.wrappers import LIBRARIES, Stack, layers, without_normalisers
from rcai.tasks.spaces import actions_of
from rcai.usercode.arguments import check_arguments
from rcai.usercode.origins import blame
from rcai.usercode.running import Code

__all__ = ["PREFIX", "Built", "Change", "Maker", "Outline", "Parameter", "Recipe"]

PREFIX = "gym:"
_ATTEMPTS = 3
"""One build shows the classes that hold a parameter, and the next shows which of their instances do."""


@dataclass(frozen=True)
class Recipe:
    """All that another process needs to build the task."""

    name: str
    env_args: dict[str, Any]
    run_code: Callable[[], Code] | None
    """It runs the file that defines the task, if that is a user's own."""


class Outline(NamedTuple):
    """What a task shows before it has run."""

    arguments: dict[str, Any]
    """The numbers and small arrays that its constructor takes."""
    attributes: dict[str, Any]
    """Its other public numbers and small arrays."""
    set_late: frozenset[str]
    """The changed parameters that could be set only after it was built."""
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
    observation_names: list[str] | None
    action_names: list[str] | None


class Parameter(NamedTuple):
    """A number that was found by its name."""

    default: float
    is_argument: bool


@dataclass
class Built:
    """A task, and what is known of how it was built."""

    stack: Stack
    edits: Edits
    placed: dict[Path, Change] = field(default_factory=dict)
    """The values that were put in its attributes, and not passed to its constructor."""
    adjustable: set[Path] = field(default_factory=set)
    """Those of them that can be changed in place, since nothing that a new build would renew is derived from them."""
    set_late: set[Path] = field(default_factory=set)


class Maker:
    """Builds one task. A user's own modules stay active from its start to the end of the process."""

    def __init__(self, recipe: Recipe) -> None:
        self.name = recipe.name
        self._env_args = recipe.env_args
        self.code = recipe.run_code() if recipe.run_code else Code(recipe.name)
        self._active = ExitStack()
        with self.blamed("importing it"), self.pausing(), self.code.starting():
            self._named = self._registered() if self.name.startswith(PREFIX) else self.code.get("class")
        self._is_instance = not callable(self._named) or (
            hasattr(self._named, "step") and not isinstance(self._named, type)
        )
        self._arguments: dict[str, Any] | None = {} if self._is_instance else None
        self._sites: dict[Path, list[Site]] = {}
        self._built: dict[int, Built] = {}
        self._latest_edits = Edits()
        self._removed: set[str] = set()
        if not self._is_instance:
            check_arguments(self.name, self._named, self._env_args)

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

    def build(self, changes: Collection[Change] = ()) -> Any:
        """The task at these changes. Each is passed to the constructor if it takes one, and else put in place."""
        if changes and self._arguments is None:
            self.close(self.build())
        arguments: dict[str, Any] = {}
        placed = {}
        for change in changes:
            root, *rest = change.path
            if is_number(member(self._arguments, *change.path)):
                before = arguments.get(root, member(self._arguments, root))
                arguments[root] = parameters.replaced(before, tuple(rest), change.value)
            else:
                placed[change.path] = change

        for attempts_left in reversed(range(_ATTEMPTS)):
            self._latest_edits.undo()
            self._latest_edits = edits = Edits()
            expected = {path: self._sites.get(path, []) for path in placed}
            interception = Interception({placed[path]: sites for path, sites in expected.items()}, edits)
            env = self._construct(arguments, interception)
            if not self._is_instance:
                self._sites |= {path: interception.sites_in(layers(env), path) for path in placed}
            missed = {path for path in placed if self._sites.get(path, []) != expected[path]}
            if not missed or not attempts_left:
                break
            self.close(env)

        set_late = missed | {path for path in placed if not expected[path]}
        unread = {path for path in placed if len(path) == 1 and path not in interception.read}
        self._built[id(env)] = built = Built(Stack(env), edits, placed, unread | set_late, set_late)
        self.put(built, placed.values())
        return env

    def _construct(self, arguments: dict[str, Any], interception: Interception) -> Any:
        env: Any = self._named
        if self._is_instance:
            for earlier in self._built.values():
                earlier.stack.lengthen(0)
        else:
            with (
                self.blamed("building it"),
                self.pausing(),
                self.code.starting(),
                fixed_globals(),
                interception.active(),
            ):
                env = self._named(**self._env_args | arguments)
        if any(kind.__name__ == "VectorEnv" for kind in type(env).__mro__):
            raise InputError(f"{self.name} is a vector of environments. Name a single one: rcai makes the copies.")
        with self.blamed("removing its normalisers"):
            env, removed = without_normalisers(env)
        self._removed.update(removed)
        if self._arguments is None:
            self._arguments = self._declared_arguments(env) | self._env_args
        return env

    def _declared_arguments(self, env: Any) -> dict[str, Any]:
        constructor = type(layers(env)[-1]) if self.name.startswith(PREFIX) else self._named
        try:
            declared = inspect.signature(constructor).parameters
        except ValueError:  # compiled code may have no signature
            return {}
        return {name: each.default for name, each in declared.items() if each.default is not each.empty}

    def built(self, env: Any) -> Built:
        return self._built[id(env)]

    def put(self, built: Built, changes: Collection[Change]) -> None:
        """Put these changes in the attributes of a task that has been built.

        Tasks may share a class or a dictionary, so only one task's values are in place at a time.
        """
        for change in changes:
            built.placed[change.path] = change
        if built.edits is not self._latest_edits:
            self._latest_edits.undo()
            self._latest_edits = built.edits
            changes = built.placed.values()
        for change in changes:
            with self.blamed(f"setting {change.name}"):
                parameters.put_in_place(built.stack.layers, change, built.edits)

    def close(self, env: Any) -> None:
        if not self._is_instance:
            self._built.pop(id(env), None)
            with suppress(Exception):
                env.close()

    def parameter(self, name: str) -> dict[str, Parameter]:
        """The number that has this name, or those in the array or record that has it, or else their neighbours."""
        env = self.build()
        path = path_of(name)
        found: dict[str, Parameter] = {}
        with self.blamed(f"reading {name}"):
            for place, depth in ((path, 2), (path[:-1], 1)):
                # A later holder takes precedence, as it does in `build`.
                for holder in (*layers(env), self._arguments) if place and not found else ():
                    numbers = parameters.numbers_in(member(holder, *place), place, depth)
                    found |= {key: Parameter(value, holder is self._arguments) for key, value in numbers.items()}
        self.close(env)
        return found

    def outline(self, env: Any) -> Outline:
        built = self.built(env)
        stack = built.stack
        arguments = parameters.listed(self._arguments or {})
        attributes = parameters.listed(getattr(stack.layers[-1], "__dict__", {}))
        with self.blamed("action_space"):
            actions = actions_of(stack.acting_layer().action_space)
        with self.blamed("observation_space"):
            categories = declared_categories(getattr(env, "observation_space", None))
        return Outline(
            arguments=arguments,
            attributes={name: value for name, value in attributes.items() if name not in arguments},
            set_late=frozenset(map(parameters.name_of, built.set_late)),
            actions=actions,
            categories=categories,
            length=stack.length,
            inner_limit=stack.inner_limit,
            removed=tuple(sorted(self._removed)),
            modules=frozenset(kind.__module__ for layer in stack.layers for kind in type(layer).__mro__),
            observation_names=_names(env, "observation_names"),
            action_names=_names(env, "action_names"),
        )


def _names(env: Any, attribute: str) -> list[str] | None:
    """The names that the outermost layer with this attribute gives. They are empty if they are no list of texts."""
    given = next((getattr(layer, attribute) for layer in layers(env) if hasattr(layer, attribute)), None)
    if given is None:
        return None
    return list(given) if isinstance(given, list | tuple) and all(isinstance(each, str) for each in given) else []
