"""Which devices JAX uses, how many agents fit on them, and compilation that Ctrl-C can leave."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

import jax
import platformdirs
import psutil

from rcai.errors import RunError

T = TypeVar("T")


def local_devices() -> list[jax.Device]:
    """Start JAX with a CPU device per core and a compilation cache, unless the user chose otherwise."""
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in os.environ.get(
        "XLA_FLAGS", ""
    ):
        with suppress(RuntimeError):  # JAX has started already, and keeps the devices that it has
            jax.config.update("jax_num_cpu_devices", _cores())
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rcai"))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    try:
        return jax.local_devices()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise RunError(f"JAX cannot start: {reason} Check JAX_PLATFORMS, or install rcai's extra.") from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(devices: list[jax.Device]) -> str:
    return f"{len(devices)} × {devices[0].device_kind}"


def is_cpu(devices: list[jax.Device]) -> bool:
    return bool(devices[0].platform == "cpu")


def memory(devices: list[jax.Device]) -> int:
    """The bytes that one agent may take at most: the host's free memory, or one accelerator's."""
    limit = (devices[0].memory_stats() or {}).get("bytes_limit")
    return int(limit or psutil.virtual_memory().available)


def interruptibly(work: Callable[[], T]) -> T:
    """Run `work` in a thread. Python handles a signal only when its main thread is not inside XLA."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result()
