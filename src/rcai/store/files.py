"""Atomic writes, guarded reads and locks: every fault names its file and a cure."""

import errno
import glob
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcai.deferred import Deferred
from rcai.errors import InputError, RunError

if TYPE_CHECKING:
    import filelock
    import pyarrow as pa
    import safetensors
else:  # each worker of a Gym task imports this module, and must start quickly
    filelock, safetensors = Deferred("filelock"), Deferred("safetensors")

StrPath = str | os.PathLike[str]


class NoLocks(RunError):
    """The file system cannot lock a file."""


class Unreadable(RunError):
    """A file of the folder is damaged, missing or closed to this user."""


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def slug(name: str) -> str:
    """A file name for any text: itself if it is plain, else its plain letters and a hash."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")[:60]
    return name if plain == name else f"{plain or 'x'}-{digest(name)}"


_CURES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space"),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), "Raise `ulimit -n`"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "Make its folder writable"),
}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that names a cure."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        cure = _CURES.get(error.errno or 0, "Mend that")
        raise RunError(
            f"Cannot write {path}: {reason}. {cure}, then repeat the command; what was saved before is intact."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that then becomes `path` in one step, so readers see all or nothing."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")  # Parquet readers skip dot files
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that then replaces `path` whole. A failure leaves the old one. Call it under a lock.

    The swap takes two renames. If a kill falls between them, the next call puts the old folder back.
    """
    target = path.resolve()
    new, old = (target.with_name(f".{target.name}.{age}") for age in ("new", "old"))

    def settle() -> None:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)

    with writing(path):
        if target.exists() and not target.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "")
        settle()
        try:
            new.mkdir(parents=True)
            yield new
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            with suppress(OSError):
                settle()


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file in one step."""
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    """Replace a JSON file in one step."""
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def write_table(path: Path, table: "pa.Table") -> None:
    """Replace a Parquet file in one step."""
    import pyarrow.parquet as pq  # each worker of a Gym task imports this module, and must start quickly

    with replacing(path) as temporary:
        pq.write_table(table, temporary, compression="zstd")


def sweep(path: Path) -> None:
    """Remove what a killed writer of `path` left behind. Call it only under that file's lock."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
        leftover.unlink(missing_ok=True)


def listing(folder: Path, suffix: str) -> list[Path]:
    """The folder's files, without the hidden ones that writers and file managers leave."""
    return sorted(folder.glob(f"[!.]*{suffix}"))


def stray(path: Path) -> RunError:
    """The error for a file that was copied by hand within the folder."""
    return RunError(
        f"{path} is not under the name that rcai gave it, so it is probably a copy and its agents would count twice. "
        "Delete it, or move it out of the folder. `rcai merge` and `rcai rename` do such things safely."
    )


@contextmanager
def reading(path: Path, cure: str) -> Iterator[None]:
    """Turn a failure to read or parse `path` into an error that ends with `cure`."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise Unreadable(f"Cannot read {path}: permission denied. Make it readable.") from error
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise Unreadable(f"{path} is damaged or missing. {cure}") from error


def lock_at(path: Path) -> "filelock.BaseFileLock":
    """A lock held by the operating system, which frees it when its process dies."""
    return filelock.FileLock(path, thread_local=False, fallback_to_soft=False)


def try_lock(lock: "filelock.BaseFileLock", wait: bool = False) -> bool:
    """Take the lock, and say whether that worked. With `wait` it always does."""
    path = Path(lock.lock_file)
    with writing(path):
        try:
            lock.acquire(blocking=wait)
        except filelock.Timeout:
            return False
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise NoLocks(
                f"The file system of {path.parent.parent} has no file locks (flock: {os.strerror(error.errno)}), "
                "which rcai needs to keep writers apart. Use a --dir on another one, or have it mounted with flock."
            ) from error
    return True


def is_held(path: Path) -> bool:
    """Whether a process holds the lock at `path`. It makes no file."""
    if not path.exists():
        return False
    try:
        is_free = try_lock(lock := lock_at(path))
    except RunError:  # in a folder that we may only read, the lock cannot be tried
        return False
    lock.release()
    return not is_free


def output_path(given: StrPath, *suffixes: str) -> Path:
    """A file that the user named. Its suffix must fit, so that a slip cannot overwrite something else."""
    path = Path(given).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The output file must end in {' or '.join(suffixes)}, not '{path.name}'.")
    return path
