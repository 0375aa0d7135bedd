"""Call Python from a compiled program, get its errors back as they were raised, and end what it started."""

import atexit
import itertools
import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rcai.deferred import jax

_errors: dict[int, Exception] = {}
_numbers = itertools.count()
_endings: set[Callable[[], None]] = set()
_lock = threading.Lock()
_calls = 0


class _Relayed(Exception):
    """XLA passes on only an exception's text, so this names one that waits in `_errors`."""


def _is_news(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[0] is _Relayed)


def call(function: Callable[..., Any], result: Any, *arguments: Any) -> Any:
    """function(*arguments) on NumPy arrays. Under a vmap it is called once, and each has the batch's axes in front."""

    import numpy as np  # which `rcai --help` does without

    def relaying(*arrays: Any) -> Any:
        try:
            return function(*jax.tree.map(np.asarray, arrays))
        except Exception as error:
            _errors[number := next(_numbers)] = error
            raise _Relayed(f"<rcai error {number}>") from None

    logging.getLogger(jax.pure_callback.__module__).addFilter(_is_news)
    return jax.pure_callback(relaying, result, *arguments, vmap_method="broadcast_all")


@contextmanager
def errors_as_raised() -> Iterator[None]:
    """Around the wait for a program that may `call`."""
    try:
        yield
    except Exception as wrapped:
        named = re.search(r"<rcai error (\d+)>", str(wrapped))
        if named is None:
            raise
        error = _errors[int(named[1])]
        raise error from error.__cause__


def at_the_end(ending: Callable[[], None]) -> None:
    """Have `ending` called when rcai next returns to its user."""
    _endings.add(ending)


@atexit.register
def _end() -> None:
    while _endings:
        _endings.pop()()


@contextmanager
def tidily() -> Iterator[None]:
    """Around every public function that runs a task."""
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
