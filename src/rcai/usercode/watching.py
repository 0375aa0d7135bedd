"""See which files a user's code reads, writes and lists, through Python's audit hook."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

Action = Literal["read", "written", "created", "listed", "renamed"]
Listener = Callable[[Action, tuple[str, ...]], None]
"""It is told of an action and its paths just before the action happens. It may raise an error to prevent it."""

_LOOK_FOR_MODULES = ("importlib", "_frozen_importlib_external", "pkgutil", "pkg_resources", "zipimport")
_QUOTE_SOURCE_LINES = ("tokenize", "linecache")


@dataclass
class Seen:
    """The paths that the code used. Each table maps a path as the code gave it to its absolute path."""

    read: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    listed: dict[str, str] = field(default_factory=dict)

    def note(self, action: Action, paths: tuple[str, ...]) -> None:
        """Record an action. A rename writes its last path."""
        table = {"read": self.read, "listed": self.listed}.get(action, self.written)
        with suppress(FileNotFoundError):  # the current folder is gone
            table[paths[-1]] = os.path.abspath(paths[-1])


class _Thread(threading.local):
    def __init__(self) -> None:
        self.watching: list[Seen] = []
        self.is_in_the_hook = False


_thread = _Thread()
_listeners: list[Listener] = []


@contextmanager
def watching() -> Iterator[Seen]:
    """Record the files that this thread uses."""
    _add_hook()
    _thread.watching.append(seen := Seen())
    try:
        yield seen
    finally:
        _thread.watching.pop()


def report(elsewhere: Seen, record: Seen) -> None:
    """Add the files that the code used in another process to `record`, and tell this thread's watchers."""
    for seen in (record, *_thread.watching):
        for action, paths in vars(elsewhere).items():
            getattr(seen, action).update(paths)


def listen(listener: Listener) -> None:
    """Have `listener` told of the files that any thread uses, from now on."""
    _add_hook()
    _listeners.append(listener)


@contextmanager
def unwatched() -> Iterator[None]:
    """Around rcai's own work on files, which no watcher should take for the user's."""
    before, _thread.is_in_the_hook = _thread.is_in_the_hook, True
    try:
        yield
    finally:
        _thread.is_in_the_hook = before


@functools.cache
def _add_hook() -> None:
    """Python cannot remove an audit hook, so it is added once and only when needed."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    action: Action
    passed_over: tuple[str, ...]
    if event == "open":
        writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
        action = "created" if arguments[2] & os.O_EXCL else "written" if writes else "read"
        paths, passed_over = arguments[:1], _QUOTE_SOURCE_LINES
    elif event in ("os.listdir", "os.scandir"):
        action, paths, passed_over = "listed", (arguments[0] or ".",), _LOOK_FOR_MODULES
    elif event == "os.rename" and arguments[2:] == (-1, -1):
        action, paths, passed_over = "renamed", arguments[:2], ()
    else:
        return
    if _thread.is_in_the_hook or isinstance(paths[0], int):
        return
    with unwatched():
        caller = sys._getframe().f_back
        if caller and str(caller.f_globals.get("__name__")).startswith(passed_over):
            return
        texts = tuple(map(os.fsdecode, paths))
        for seen in _thread.watching:
            seen.note(action, texts)
        for listener in _listeners:
            listener(action, texts)
