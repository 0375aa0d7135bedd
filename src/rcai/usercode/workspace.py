"""The temporary folder in which one copy of a user's code runs.

The kept files are unpacked there. Everything else that lies beside the originals is a link, so the copy finds a
private file, or the data of a day that no episode has played yet. Just before the code reads through a link, the file
is added to the copy, and a later edit of the original then changes nothing. What the code writes goes through a link
too, and so lands beside the original.
"""

import hashlib
import os
import posixpath
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from rcai.errors import InputError
from rcai.store import files
from rcai.store.sources import NOWHERE, File, Source, content_hash, holds_a_source, later_file, later_files, save_later
from rcai.usercode import scratch, trust, watching
from rcai.usercode.origins import is_input
from rcai.usercode.privacy import is_private, is_secret_file

MAX_BYTES = 50_000_000
"""Files that would take a copy past this size are read where they lie."""
_GUESSABLE_BYTES = 1000
"""A smaller private file gets no hash, since a short secret could be guessed from it."""
_written: set[str] = set()
"""What a user's code has written in this process. Those files are its output, and are not kept if it reads them."""


def original_folder(source: Source) -> Path | None:
    """Where the originals lie now. That is where they were copied from, unless the project has moved."""
    here = Path.cwd()
    recorded = [Path(source.origin)] if source.origin else []
    depth = len(PurePosixPath(source.main_path).parts)
    with_the_code = (
        each for each in (*recorded, here, *here.parents[: depth - 1]) if os.path.isfile(each / source.main_path)
    )
    return next(with_the_code, None) or next(filter(os.path.isdir, recorded), None)


def original_of(file: File, folder: Path | None) -> Path | None:
    """The user's own file that `file` stands for, if it is there."""
    path = Path(file.path) if file.where == "outside" else folder and folder / file.path
    return path if path and os.path.isfile(path) else None


def has_changed(file: File, original: Path) -> bool:
    """Whether the original differs from what the copy knows of it."""
    if file.where == "kept":
        return content_hash(original.read_bytes()) != file.digest
    return bool(file.digest) and file_hash(original) != file.digest


def file_hash(path: Path) -> str:
    """The hash of a file's bytes. It is computed again only when the file changes."""
    status = path.stat()
    return _file_hash(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _file_hash(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe(original: Path, path: str, main: Path, room: int, is_outside: bool = False) -> File:
    """The entry of a file that the code reads. It is kept if it is not private and has at most `room` bytes."""
    size = original.stat().st_size
    private = is_private(original, main)
    if not (is_outside or private or size > room):
        content = original.read_bytes()
        return File("kept", path, content_hash(content), content)
    may_be_guessed = is_secret_file(original) or (private and size < _GUESSABLE_BYTES)
    return File("outside" if is_outside else "linked", path, "" if may_be_guessed else file_hash(original))


class Workspace:
    """One unpacked copy. Worker processes are sent this object, and share its folder."""

    def __init__(self, name: str, source: Source) -> None:
        self.name = name
        self._folder = Path(tempfile.mkdtemp(dir=scratch.folder()))
        found = original_folder(source)
        self.original = found or Path.cwd()
        # The copy lies as deep as the original, and under the same names.
        place = found or Path(source.origin or NOWHERE)
        self.inside = self._folder.joinpath("files", *(part for part in place.parts[1:] if part != ".."))
        self.has_links = found is not None and source.origin is not None
        self._main = self.original / source.main_path
        self._known = {file.key: file._replace(content=b"") for file in source.files()}
        self._room = MAX_BYTES - sum(len(file.content) for file in source.files())
        with files.writing(self._folder):
            (self._folder / "original").write_text(f"{self.inside}\0{self.original}")
            (self._folder / "homes").touch()
            if not source.in_place:
                self._unpack(source)
        self.join()

    def within(self, path: str) -> Path:
        """Where a path of the source lies in this workspace."""
        file = Path(os.path.normpath(self.inside / path))
        if not file.is_relative_to(self._folder / "files"):
            raise InputError(f"The copy of {self.name} lists {path}, which lies outside it. Make the variant again.")
        return file

    def path_of(self, absolute: str) -> str | None:
        """The path in the source of a file in this workspace. It is None for any other file."""
        if not absolute.startswith(f"{self._folder / 'files'}{os.sep}"):
            return None
        return Path(os.path.relpath(absolute, self.inside)).as_posix()

    def _original_of(self, path: str) -> Path:
        return Path(os.path.normpath(self.original / path))

    def _unpack(self, source: Source) -> None:
        for path in (*source.folders, source.start_in or "."):
            self.within(path).mkdir(parents=True, exist_ok=True)
        for path in (source.main_path, *source.listed, *(file.path for file in source.files("linked"))):
            self.within(path).parent.mkdir(parents=True, exist_ok=True)
        self._put(source.main_path, source.main)
        for file in source.files("kept"):
            self._put(file.path, file.content)
        # A listed file is linked even if its original is gone, so that the listing stays what it was.
        self._link(source.listed)
        frozen = {(posixpath.dirname(path) or ".", PurePosixPath(path).suffix) for path in source.listed}
        for parent, _, _ in list(os.walk(self._folder / "files")) if self.has_links else ():
            folder = Path(os.path.relpath(parent, self.inside)).as_posix()
            with suppress(OSError):  # the original folder is gone, or is not readable
                names = set(os.listdir(self._original_of(folder))) - {"__pycache__"}
                self._link(f"{folder}/{name}" for name in names if (folder, Path(name).suffix) not in frozen)

    def _put(self, path: str, content: bytes) -> None:
        """Make `path` a file of the copy's own, in one step, since other processes may be reading it."""
        self._own_folder(self.within(path).parent)
        descriptor, new = tempfile.mkstemp(dir=self._folder)
        with open(descriptor, "wb") as file:
            file.write(content)
        os.utime(new, (scratch.UNPACKED_AT, scratch.UNPACKED_AT))
        os.replace(new, self.within(path))

    def _own_folder(self, folder: Path) -> None:
        """Turn any link on the way to `folder` into a folder of links, so that no original is written over."""
        with files.lock_at(self._folder / "lock"):
            for each in reversed([folder, *folder.parents]):
                if (path := self.path_of(str(each))) is not None and each.is_symlink():
                    new = Path(tempfile.mkdtemp(dir=self._folder))
                    for entry in self._original_of(path).iterdir():
                        (new / entry.name).symlink_to(entry)
                    each.unlink()
                    new.rename(each)
            folder.mkdir(parents=True, exist_ok=True)

    def _link(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileExistsError):
                self.within(path).symlink_to(self._original_of(path))

    def join(self) -> None:
        """Have this process tell the workspace of what happens in it."""
        watching.workspaces[self._folder.name] = self.hear

    def added(self) -> tuple[File, ...]:
        """The files beyond the source's that the code has read so far, in any process."""
        return later_files(self._folder)

    def keep_in(self, home: Path) -> None:
        """Add those files to the stored copy in `home`, now and whenever another is read."""
        if str(home) not in self._homes():
            with (self._folder / "homes").open("a") as homes:
                homes.write(f"{home}\0")
            for file in self.added():
                _store(home, file)

    def _homes(self) -> list[str]:
        return (self._folder / "homes").read_text().split("\0")[:-1]

    def suits(self, source: Source) -> bool:
        """Whether each file that it has read so far is the one that `source` would read."""
        if source.home is not None and str(source.home) in self._homes():
            return True
        theirs = {file.key: file for file in source.files()}
        ours = self._known | {file.key: file for file in self.added()}
        for key, file in ours.items():
            original = original_of(file, self.original)
            if file.digest != theirs[key].digest if key in theirs else not original or has_changed(file, original):
                return False
        return theirs.keys() <= ours.keys()

    def check_originals(self, source: Source) -> None:
        """Refuse to start if a file of which there is no copy is missing or has changed."""
        for file in source.files("linked", "outside"):
            if file.digest:
                self._check(file, original_of(file, self.original))

    def _check(self, file: File, original: Path | None) -> None:
        if original is None or has_changed(file, original):
            raise InputError(
                f"{self.name} reads {file.path}, which is missing or has changed since the variant was made. "
                "The variant has no copy of it, so put it back as it was, or train again."
            )

    def hear(self, action: watching.Action, paths: tuple[str, ...]) -> None:
        """The code is about to use a file."""
        absolute = list(map(os.path.abspath, paths))
        if action == "read":
            self._on_read(paths[0], absolute[0])
        elif action == "written":
            self._on_write(*absolute)
        elif action == "renamed":
            self._on_rename(*absolute)
        if action not in ("read", "listed"):
            _written.add(absolute[-1])

    def _on_read(self, given: str, absolute: str) -> None:
        """Unless the copy holds the file, it is checked, or else added to the copy."""
        path = self.path_of(absolute)
        original = Path(absolute) if path is None else self._original_of(path)
        key = File("outside" if path is None else "kept", path or given, "").key
        file = self._known.get(key) or later_file(self._folder, key)
        if file is None:
            is_unpacked = path is not None and os.path.realpath(absolute) == absolute
            if is_unpacked or str(original) in _written or not is_input(original, self._main, path is not None):
                return
            file = describe(original, path or given, self._main, self._room, is_outside=path is None)
            if file.where == "outside" and not file.digest:
                return
            self._add(file)
        self._known[key] = file._replace(content=b"")
        if file.where != "kept" and file.digest and str(original) not in _written:
            self._check(file, original if os.path.isfile(original) else None)

    def _add(self, file: File) -> None:
        # Another command may have kept the file since this one began.
        stored = (later_file(Path(home), file.key) for home in self._homes())
        earlier = next(filter(None, stored), None)
        if earlier and earlier.digest != file.digest:
            self._check(earlier, None)
        if file.where == "kept":
            self._put(file.path, file.content)
            self._room -= len(file.content)
            if trust.is_code(file.path):
                trust.remember(file.digest)
        save_later(self._folder, file)
        for home in self._homes():
            _store(Path(home), file)

    def _on_write(self, absolute: str) -> None:
        """A new file in the workspace is made beside the original instead."""
        if (path := self.path_of(absolute)) is None:
            return
        _written.add(str(original := self._original_of(path)))
        if not os.path.lexists(absolute) and os.path.isdir(os.path.dirname(absolute)):
            with suppress(OSError):  # the code then writes into the workspace
                original.parent.mkdir(parents=True, exist_ok=True)
                is_beside_the_original = os.path.realpath(absolute) != absolute
                if not is_beside_the_original and os.access(original.parent, os.W_OK):
                    self._link([path])

    def _on_rename(self, old: str, new: str) -> None:
        """If the code renames a link to a file that it wrote, that file is renamed too."""
        old_path, new_path = self.path_of(old), self.path_of(new)
        if old_path and new_path and os.path.islink(old) and str(self._original_of(old_path)) in _written:
            _written.add(str(target := self._original_of(new_path)))
            if os.path.realpath(folder := os.path.dirname(new)) == folder:
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(self._original_of(old_path), target)
                os.unlink(old)
                os.symlink(target, old)


def _store(home: Path, file: File) -> None:
    if holds_a_source(home) and os.access(home, os.W_OK):  # the variant may have been removed, or be read-only
        save_later(home, file)
