"""End what a command has started, such as the workers of a Gym task, when rcai returns to its user."""

import atexit
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_endings: set[Callable[[], None]] = set()
_lock = threading.Lock()
_calls = 0


def at_the_end(ending: Callable[[], None]) -> None:
    """Have `ending` called when rcai next returns to its user."""
    _endings.add(ending)


@atexit.register
def _end() -> None:
    while _endings:
        _endings.pop()()


@contextmanager
def tidily() -> Iterator[None]:
    """Every public function that runs a task runs within this. The endings wait for the last of them."""
    global _calls
    with _lock:
        _calls += 1
    try:
        yield
    finally:
        with _lock:
            _calls -= 1
            if not _calls:
                _end()
