"""Who gets float64. rcai's own programs are float32, whatever the user's process or task has switched on.

JAX has one switch for the process. It is off while rcai works, and is then put back. A user's task gets float64 if
its code sets the switch, or if the switch was on when rcai was called. `envs/sealed.py` runs such a task.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from rcai.deferred import jax


@dataclass
class Request:
    float64: bool


_process = Request(False)
"""What the user's process had switched on when it called rcai."""
_loading: list[Request] = []
"""What the task that is being loaded gets."""
_asked_before: set[str] = set()


@contextmanager
def in_float32() -> Iterator[None]:
    """Around every command and public function, in all the threads that they start."""
    may_be_on = "jax" in sys.modules or "JAX_ENABLE_X64" in os.environ  # or else `report` would import JAX for this
    if not (may_be_on and (jax.enable_x64.value or jax.enable_x64.get_global())):
        yield
        return
    _process.float64 = jax.enable_x64.value
    before = jax.enable_x64.get_global()
    jax.config.update("jax_enable_x64", False)
    try:
        with jax.enable_x64(False) if jax.enable_x64.value else nullcontext():
            yield
    finally:
        jax.config.update("jax_enable_x64", before)
        _process.float64 = False


@contextmanager
def locating_task(spec: str) -> Iterator[Request]:
    """Around the first runs of a user's task. Afterwards the request says whether the task needs float64."""
    where = spec.rpartition(":")[0]
    with loading_task(_process.float64 or where in _asked_before) as request:
        yield request
    if request.float64 and not _process.float64:
        _asked_before.add(where)  # an installed package sets the switch at its first import only


@contextmanager
def loading_task(float64: bool) -> Iterator[Request]:
    _loading.append(Request(float64))
    try:
        yield _loading[-1]
    finally:
        _loading.pop()


def task_gets_float64() -> bool:
    return bool(_loading) and _loading[-1].float64


@contextmanager
def users_code() -> Iterator[None]:
    """Around a user's file or constructor. If it sets the switch, that is noted for its task, and undone."""
    before = jax.enable_x64.get_global()
    try:
        with jax.enable_x64(True) if task_gets_float64() else nullcontext():
            yield
    finally:
        if _loading and jax.enable_x64.get_global():
            _loading[-1].float64 = True
        jax.config.update("jax_enable_x64", before)
