"""How a user's controller is called: a function keeps nothing between calls, and an object may have a memory."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from rcai.deferred import jax
from rcai.errors import InputError

_DEPTH = 4
"""A change is looked for this deep in an object's attributes."""


class WithMemory:
    """A class, or an object with `reset`, as a function that starts afresh at the first step of each episode.

    A class gets a new instance each time, so nothing can pass from one episode to the next.
    """

    def __init__(self, name: str, given: Any) -> None:
        self._given = given
        if not isinstance(given, type):
            return
        if not any("__call__" in vars(each) for each in given.__mro__):
            raise InputError(f"{name} cannot act. Give it a method __call__(self, obs, key) that returns the action.")
        try:
            inspect.signature(given).bind()
        except TypeError as error:
            raise InputError(
                f"{name} is built without arguments, and is {error}. Give the argument a default. "
                f"Or make an instance, as in `mine = {given.__name__}(...)`, and name that."
            ) from error

    def __call__(self, obs: Any, key: Any, *, time: int, spent: float, mask: np.ndarray | None) -> Any:
        if time == 0:
            self._instance = self._given() if isinstance(self._given, type) else self._given
            self._asked_for = asked_for(self._instance)
            if hasattr(self._instance, "reset"):
                self._instance.reset()
        known = {"time": time, "spent": spent, "mask": mask}
        return self._instance(obs, key, **{name: known[name] for name in self._asked_for})


def as_function(name: str, given: Any) -> Callable[..., Any]:
    """The function (obs, key) → action for whatever a user gave as a controller."""
    if not callable(given):
        raise InputError(f"{name} is a {type(given).__name__}. Name a function (obs, key) → action, or a class.")
    return WithMemory(name, given) if isinstance(given, type) or hasattr(given, "reset") else given


def has_memory(function: Callable[..., Any]) -> bool:
    """Whether it must be called in Python, at one step after another. JAX must then never trace it."""
    return isinstance(inspect.unwrap(function), WithMemory)


def asked_for(function: Callable[..., Any]) -> list[str]:
    """Those of `time`, `spent` and `mask` that a controller takes as keyword-only, or without a default."""
    try:
        later = list(inspect.signature(function).parameters.values())[2:]
    except ValueError:  # compiled code may have no signature
        return []
    asked = [each.name for each in later if each.kind is each.KEYWORD_ONLY or each.default is each.empty]
    return [name for name in ("time", "spent", "mask") if name in asked]


def check_keeps_nothing(name: str, function: Callable[..., Any], call: Callable[..., Any], *arguments: Any) -> None:
    """Refuse a `function` that a compiled program would freeze, since a second trace of `call` differs."""

    def traced() -> Any:
        program = jax.make_jaxpr(lambda *given: call(*given))(*arguments)  # JAX would remember the trace of `call`
        return re.sub("0x[0-9a-f]+", "", f"{program} {program.consts}"), _state(inspect.unwrap(function), _DEPTH)

    first = traced()
    try:
        is_same = traced() == first
    except jax.errors.UnexpectedTracerError:
        is_same = False
    if not is_same:
        raise InputError(
            f"{name} keeps something from one call to the next, or draws from a generator of its own. JAX would "
            "compile one call, and repeat it at every step. Give a class, or an object that has a method reset(): "
            "those are called at each step."
        )


def _state(value: Any, depth: int) -> Any:
    """What an object holds, as text. The object of a method counts too."""
    if isinstance(value, partial):
        return [_state(each, depth) for each in (value.func, *value.args, *value.keywords.values())]
    if inspect.ismethod(value):
        value = value.__self__
    if depth and hasattr(value, "__dict__") and not isinstance(value, type | FunctionType | ModuleType):
        return {name: _state(each, depth - 1) for name, each in vars(value).items()}
    return repr(value)
