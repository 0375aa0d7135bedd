"""See which files a user's code reads, writes and lists, through Python's audit hook."""

import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from rcai.usercode import scratch

Action = Literal["read", "written", "created", "listed", "renamed"]
Listener = Callable[[Action, tuple[str, ...]], None]
"""It is told of an action and its paths just before the action happens. It may raise an error to prevent it."""

_LOOK_FOR_MODULES = ("importlib", "_frozen_importlib_external", "pkgutil", "pkg_resources", "zipimport")
_QUOTE_SOURCE_LINES = ("tokenize", "linecache")
_WORKSPACE = re.compile(rf"{scratch.PREFIX}\w+[/\\](\w+)")


@dataclass
class Seen:
    """What some code has used. The first three tables map a path as the code gave it to its absolute path."""

    read: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    listed: dict[str, str] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    """The file of each of the user's own modules that it has imported."""

    def update(self, elsewhere: "Seen") -> None:
        """Add what the code has used in another process."""
        for name, table in vars(elsewhere).items():
            getattr(self, name).update(table)


Watcher = tuple[Seen, Listener | None]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.watchers: list[Watcher] = []
        self.is_in_the_hook = False


_thread = _Thread()
in_every_thread: list[Watcher] = []
"""In a process that serves one user's code, the watcher of all that no other watcher sees."""
workspaces: dict[str, Listener] = {}
"""By the name of its folder, each workspace hears of what happens to the files in it, whichever code does that."""


@contextmanager
def watching(seen: Seen, listener: Listener | None = None) -> Iterator[None]:
    """Record in `seen` the files that this thread uses, and tell `listener`. Only the innermost watcher sees them."""
    _add_hook()
    _thread.watchers.append((seen, listener))
    try:
        yield
    finally:
        _thread.watchers.pop()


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
    _thread.is_in_the_hook = True
    try:
        caller = sys._getframe().f_back
        if not (caller and str(caller.f_globals.get("__name__")).startswith(passed_over)):
            _tell(action, tuple(map(os.fsdecode, paths)))
    finally:
        _thread.is_in_the_hook = False


def _tell(action: Action, paths: tuple[str, ...]) -> None:
    try:
        absolute = os.path.abspath(paths[-1])  # a rename writes its last path
    except FileNotFoundError:  # the current folder is gone
        return
    seen, listener = (_thread.watchers or in_every_thread or [(Seen(), None)])[-1]
    {"read": seen.read, "listed": seen.listed}.get(action, seen.written)[paths[-1]] = absolute
    if found := _WORKSPACE.search(absolute):
        listener = workspaces.get(found[1])
    if listener is not None:
        listener(action, paths)
