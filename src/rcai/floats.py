"""Who gets float64. rcai's own programs are float32, whatever the user's process or task has switched on.

JAX has one switch for the process. It is off while rcai works, and is then put back. A user's task gets float64 if
its code sets the switch, or if the switch was on when rcai was called. `simulation/float64.py` runs such a task.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from rcai.deferred import jax

T = TypeVar("T")


@dataclass
class _Switch:
    was_on: bool
    was_set: bool = False
    """Whether a user's code has set it since."""


_process = _Switch(False)
"""As it stood when rcai was called."""
_loading: list[_Switch] = []
"""That of the task which is being loaded."""
_set_by_a_package: set[str] = set()
"""The files and modules that import an installed package which sets the switch. That happens once in a process."""


@contextmanager
def in_float32() -> Iterator[None]:
    """Around every command and public function, in all the threads that they start."""
    may_be_on = "jax" in sys.modules or "JAX_ENABLE_X64" in os.environ  # or else `report` would import JAX for this
    if not (may_be_on and (jax.enable_x64.value or jax.enable_x64.get_global())):
        yield
        return
    _process.was_on = jax.enable_x64.value
    before = jax.enable_x64.get_global()
    jax.config.update("jax_enable_x64", False)
    try:
        with jax.enable_x64(False) if jax.enable_x64.value else nullcontext():
            yield
    finally:
        jax.config.update("jax_enable_x64", before)
        _process.was_on = False


def in_own_precision(where: str, find: Callable[[], T]) -> tuple[T, bool]:
    """The result of `find`, which runs the task of the file or module `where`; and whether that needs float64."""
    with loading_task(_process.was_on or where in _set_by_a_package) as first:
        found = find()
    if first.was_on or not first.was_set:
        return found, first.was_on
    with loading_task(True) as second:  # as every later command will run it: in float64 from its first line
        found = find()
    if not second.was_set:
        _set_by_a_package.add(where)
    return found, True


@contextmanager
def loading_task(float64: bool) -> Iterator[_Switch]:
    """Around the loading of a task, which gets float64 from the start if `float64` is true."""
    _loading.append(_Switch(float64))
    try:
        yield _loading[-1]
    finally:
        _loading.pop()


def task_gets_float64() -> bool:
    """Whether the task that is being loaded runs in float64."""
    return any(switch.was_on or switch.was_set for switch in _loading[-1:])


@contextmanager
def users_code() -> Iterator[None]:
    """Around a user's file or constructor. If it sets the switch, that is noted for its task, and undone."""
    if "jax" not in sys.modules:  # in a Gym task's process, where the switch is the task's own
        yield
        return
    before = jax.enable_x64.get_global()
    try:
        with jax.enable_x64(True) if task_gets_float64() else nullcontext():
            yield
    finally:
        if _loading and jax.enable_x64.get_global():
            _loading[-1].was_set = True
        jax.config.update("jax_enable_x64", before)
