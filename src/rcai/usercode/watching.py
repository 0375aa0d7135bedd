"""See what a user's code asks of its surroundings: files, folders and environment variables."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from rcai.usercode.origins import is_installed

Paths = dict[str, Path]
"""Each absolute path, under the text by which the code named it."""
_PASS_ON_VARIABLES = ("os", "collections.abc", "_collections_abc", "posixpath")


@dataclass
class Seen:
    """What the code asked for, whether it was there or not."""

    read: Paths = field(default_factory=dict)
    written: Paths = field(default_factory=dict)
    probed: Paths = field(default_factory=dict)
    """It asked whether these exist, or of what kind or size they are."""
    listed: Paths = field(default_factory=dict)
    links: Paths = field(default_factory=dict)
    """It resolved these symbolic links."""
    variables: set[str] = field(default_factory=set)

    @property
    def looked_for(self) -> Paths:
        return self.read | self.probed | self.listed


class _Watchers(threading.local):
    def __init__(self) -> None:
        self.seen: list[Seen] = []


_watchers = _Watchers()


@contextmanager
def watching() -> Iterator[Seen]:
    """Record what a user's code asks for in this thread."""
    _hook_once()
    _watchers.seen.append(seen := Seen())
    try:
        with _wrappers.installed():
            yield seen
    finally:
        _watchers.seen.pop()


def report(elsewhere: Seen) -> None:
    """Tell this thread's watchers what the code asked for in another process."""
    for seen in _watchers.seen:
        for kind, found in vars(elsewhere).items():
            getattr(seen, kind).update(found)


@functools.cache
def _hook_once() -> None:
    """These two stay, and idle while nobody watches.

    Python cannot remove an audit hook, and Python 3.13 overlooks a new method once a class has changed 1,000 times.
    """
    sys.addaudithook(_on_event)
    environment: Any = type(os.environ)
    environment.__getitem__ = _recording(environment.__getitem__, "variables")


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        _record("written" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read", arguments[0])
    elif event in ("os.listdir", "os.scandir"):
        _record("listed", arguments[0] or ".")


class _Wrappers:
    """Python raises no audit event for these functions of `os`, so they are wrapped while any thread watches."""

    _KINDS = (("stat", "probed"), ("lstat", "probed"), ("access", "probed"), ("readlink", "links"))

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._plain: dict[str, Callable[..., Any]] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._plain = {name: getattr(os, name) for name, _ in self._KINDS}
                vars(os).update({name: _recording(self._plain[name], kind) for name, kind in self._KINDS})
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    vars(os).update(self._plain)


_wrappers = _Wrappers()


def _recording(function: Callable[..., Any], kind: str) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if arguments:
            _record(kind, arguments[-1] if kind == "variables" else arguments[0])
        return function(*arguments, **keywords)

    return call


def _record(kind: str, subject: Any) -> None:
    watchers = _watchers.seen
    if not watchers or not isinstance(subject, str | bytes | os.PathLike):
        return
    _watchers.seen = []  # looking at the caller may itself open a file
    try:
        if _user_asked(sys._getframe(2), kind):
            given = os.fsdecode(subject)
            for seen in watchers:
                if kind == "variables":
                    seen.variables.add(given)
                else:
                    with suppress(FileNotFoundError):  # the current folder is gone
                        getattr(seen, kind)[given] = Path(given).absolute()
    finally:
        _watchers.seen = watchers


def _user_asked(frame: FrameType | None, kind: str) -> bool:
    """Whether the user's code asks, and not an import, a traceback or JAX's compiler on its behalf."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        function = frame.f_code.co_name
        in_compiler = module.startswith("jax._src") and not module.startswith("jax._src.numpy")
        if in_compiler or module == "linecache" or module.startswith("rcai.") or function == "_find_and_load":
            return False
        if not is_installed(frame.f_code.co_filename):
            return True
        if kind == "probed" and function in ("resolve", "realpath", "mkdir", "makedirs"):
            return False  # these look at a path on their way, and tell the code nothing of it
        if kind == "variables" and (module not in _PASS_ON_VARIABLES or function in ("__iter__", "copy")):
            return False  # a library's own setting, or all variables at once
        frame = frame.f_back
    return False
