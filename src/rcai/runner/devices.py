"""The devices' names and memory, and compilation that Ctrl-C can leave."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import jax
import psutil

T = TypeVar("T")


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
