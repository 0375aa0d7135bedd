"""Find the random generators that a Gym task can draw from, and give each a seed of its own in every episode."""

import functools
import hashlib
import inspect
import itertools
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from rcai.tasks.gym.wrappers import hands_seed_on
from rcai.usercode.origins import is_installed

_DEPTH = 6
"""How many attributes, keys and positions may lie between a layer of the task and a generator."""
_MOST_OBJECTS = 20_000
_MOST_ITEMS = 1_000
"""A longer list or dictionary is data, and is not searched."""
_PLAIN = frozenset({int, float, bool, str, bytes, type(None), np.ndarray, np.float32, np.float64, np.int64, property})
_NOT_SEARCHED = ("rcai", "numpy", "pandas", "matplotlib", "logging", "threading", "multiprocessing", "typing")
"""The objects of these packages hold no generator of a task."""
_NUMPY_GLOBAL = np.random.normal.__self__  # type: ignore[attr-defined]
_PYTHON_GLOBAL = random.random.__self__  # type: ignore[attr-defined]


def _as_generator(value: Any) -> Any:
    """The object that holds the state of `value`, if that is a random generator of NumPy, Python or torch."""
    kind = type(value)
    if issubclass(kind, np.random.Generator):
        return value.bit_generator
    is_generator = issubclass(kind, np.random.BitGenerator | np.random.RandomState | random.Random)
    is_of_torch = kind is getattr(sys.modules.get("torch"), "Generator", None)
    return value if is_of_torch or (is_generator and not issubclass(kind, random.SystemRandom)) else None


def _seed(generator: Any, entropy: bytes) -> None:
    """Seed a generator in place. Four bytes seed it as their number would."""
    if type(generator) is np.random.PCG64 and len(entropy) == 32:  # any state with an odd increment is valid, and quick
        words: Any = {"state": int.from_bytes(entropy[:16]), "inc": int.from_bytes(entropy[16:]) | 1}
        generator.state = {"bit_generator": "PCG64", "state": words, "has_uint32": 0, "uinteger": 0}
    elif isinstance(generator, np.random.RandomState):
        try:
            generator.seed(int.from_bytes(entropy[:4]))
        except TypeError:  # only a Mersenne Twister has this method
            kind = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])
            generator.set_state(np.random.RandomState(kind(int.from_bytes(entropy))).get_state(legacy=False))
    elif isinstance(generator, random.Random):
        generator.seed(int.from_bytes(entropy[:8]))
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(int.from_bytes(entropy)).state
    else:
        generator.manual_seed(int.from_bytes(entropy[:7]))


def _state(generator: Any) -> bytes:
    if isinstance(generator, np.random.BitGenerator):
        return pickle.dumps(generator.state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    return bytes(generator.get_state().tolist())


def _globals() -> dict[str, Any]:
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return {"np.random": _NUMPY_GLOBAL, "random": _PYTHON_GLOBAL, "torch": torch}


@contextmanager
def fixed_globals() -> Iterator[None]:
    """Within this the global generators start from seed 0, so that a constructor draws alike in every process."""
    with ExitStack() as restoring:
        restoring.callback(np.random.set_state, np.random.get_state())
        restoring.callback(random.setstate, random.getstate())
        np.random.seed(0)
        random.seed(0)
        if (torch := _globals()["torch"]) is not None:
            restoring.callback(torch.set_state, torch.get_state())
            torch.manual_seed(0)
        yield


class Generators:
    """The generators within reach of a task's `layers`.

    The seed of each follows from the episode's seed and the path on which it was first found. So no two of them give
    the same numbers, and an episode does not depend on those that came before it.
    """

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers
        self._found: dict[int, tuple[bytes, Any]] = {}
        self._episodes = 0
        self._seed = 0
        self._search()

    def seed(self, seed: int) -> None:
        """Seed each in place. The search is repeated whenever the task may have made a new one."""
        is_due = self._episodes.bit_count() == 1  # after 1, 2, 4, 8, ... episodes
        if is_due or self._sizes != list(map(len, self._tables)) or self._has_filled_a_vacancy():
            self._search()
        self._episodes += 1
        self._seed = seed
        for path, generator in self._found.values():
            _seed(generator, self._entropy(path))

    def drawn_from(self) -> bytes:
        """After an episode, a digest of the states of those that it drew from. It is empty if there are none.

        Under the same actions it is equal for two seeds if the task seeds its generators with a constant.
        """
        self._search()
        used = []
        for path, generator in self._found.values():
            state = _state(generator)
            # One that was not drawn from is still as it was made, as rcai seeded it, or as the episode's seed sets it.
            unused = [_state(type(generator)(generator.seed_seq))] if hasattr(generator, "seed_seq") else []
            for entropy in (self._entropy(path), self._seed.to_bytes(4)):
                _seed(generator, entropy)
                unused.append(_state(generator))
            if state not in unused:
                used.append(state)
        return hashlib.sha256(b"".join(sorted(used))).digest() if used else b""

    def _entropy(self, path: bytes) -> bytes:
        return hashlib.blake2s(b"%d %b" % (self._seed, path)).digest()

    def _has_filled_a_vacancy(self) -> bool:
        return not _PLAIN.issuperset([type(table.get(name)) for table, name in self._vacancies])

    def _search(self) -> None:
        """Search breadth first, and note what would show at little cost that the search is out of date."""
        before = self._found
        self._found = {}
        self._tables: list[Any] = [sys.modules]
        self._vacancies: list[tuple[Any, str]] = []
        roots = _globals() | {f"layer {number}": layer for number, layer in enumerate(reversed(self._layers))}
        queue = deque((path, value, 0) for path, value in roots.items())
        seen = {id(value): value for value in roots.values()}
        while queue:
            path, value, depth = queue.popleft()
            if (generator := _as_generator(value)) is not None:
                key = id(generator)
                self._found.setdefault(key, before.get(key, (path.encode(), generator)))
            elif depth < _DEPTH and len(seen) < _MOST_OBJECTS:
                with suppress(Exception):  # the objects of other libraries need not bear being looked at
                    for name, part in self._parts(value):
                        if type(part) not in _PLAIN and id(part) not in seen:
                            seen[id(part)] = part
                            queue.append((f"{path}.{name}", part, depth + 1))
        self._sizes = list(map(len, self._tables))

    def _parts(self, value: Any) -> Iterable[tuple[Any, Any]]:
        """What `value` holds, each under a name that is the same in every process."""
        kind = type(value)
        if issubclass(kind, dict | list | tuple | deque):
            if len(value) > _MOST_ITEMS:
                return ()
            return enumerate(value.values() if isinstance(value, dict) else value)
        if kind in (types.MethodType, types.BuiltinMethodType):
            return [("self", value.__self__), ("function", getattr(value, "__func__", None))]
        if kind is functools.partial:
            return enumerate((value.func, value.args, value.keywords))
        if kind is types.GeneratorType:
            return inspect.getgeneratorlocals(value).items()
        if kind is types.FunctionType:
            return self._parts_of_function(value)
        if issubclass(kind, types.ModuleType):
            return self._attributes(vars(value)) if self._is_searched(value.__name__) else ()
        if issubclass(kind, type):
            bases = [base for base in value.__mro__ if self._is_searched(base.__module__)]
            modules = [(f"module of {base.__name__}", sys.modules.get(base.__module__)) for base in bases]
            return itertools.chain(*(self._attributes(vars(base)) for base in bases), modules)
        if kind.__module__.partition(".")[0] in _NOT_SEARCHED:
            return ()
        return self._parts_of_object(value)

    def _parts_of_function(self, function: types.FunctionType) -> Iterator[tuple[Any, Any]]:
        yield "defaults", function.__defaults__
        yield "keywords", function.__kwdefaults__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                yield name, cell.cell_contents
        if self._is_searched(function.__module__):
            yield "module", sys.modules.get(function.__module__)
            for name in function.__code__.co_names:  # it may import a module when it is called
                yield name, sys.modules.get(name)

    def _parts_of_object(self, value: Any) -> Iterator[tuple[Any, Any]]:
        kind = type(value)
        if isinstance(getattr(kind, "np_random", None), property):
            # Gymnasium's tasks and spaces make their generator at its first use, from the system's entropy.
            yield "np_random", getattr(value, "np_random", None)
        if kind.__dictoffset__:
            yield from self._attributes(vars(value))
        for base in kind.__mro__:
            for name in vars(base).get("__slots__", ()):
                yield name, getattr(value, name, None)
        yield "class", kind

    def _attributes(self, table: Any) -> list[tuple[str, Any]]:
        attributes = [(name, value) for name, value in table.items() if not str(name).startswith("__")]
        self._tables.append(table)
        self._vacancies += [(table, name) for name, value in attributes if value is None]
        return attributes

    def _is_searched(self, module: str | None) -> bool:
        """Whether a module is the user's own, or belongs to the package of the task itself."""
        package = str(module).partition(".")[0]
        if package in ("gymnasium", "gym", "rcai", "__main__"):
            return False
        file = getattr(sys.modules.get(str(module)), "__dict__", {}).get("__file__")
        is_of_task = package == type(self._layers[-1]).__module__.partition(".")[0]
        return is_of_task or (isinstance(file, str) and not is_installed(file))


def seeded_reset(layers: list[Any]) -> Callable[[int], Any]:
    """A function that resets the outermost of `layers`, and gives an episode's seed to the task as it expects it."""
    env = layers[0]
    inner = layers[-1]
    declared = [inspect.signature(layer.reset).parameters for layer in layers]
    takes_seed = True
    for layer, parameters in zip(layers, declared, strict=True):
        if "seed" in parameters and not hands_seed_on(layer):
            break
        if "seed" not in parameters and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            takes_seed = False
            break
    if takes_seed and "seed" in declared[-1]:
        return lambda seed: env.reset(seed=seed)

    # A task for the old Gym takes its seed by a method.
    old_seed = next((layer.seed for layer in layers if callable(getattr(layer, "seed", None))), None)

    def reset(seed: int) -> Any:
        if old_seed:
            old_seed(seed)
        elif isinstance(getattr(type(inner), "np_random", None), property):
            inner.np_random = np.random.default_rng(seed)
        return env.reset(seed=seed) if takes_seed else env.reset()

    return reset
