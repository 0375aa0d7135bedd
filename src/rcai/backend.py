"""What rcai asks of JAX before it compiles. Whatever the user has set is left alone."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache

MAX_CACHE_BYTES = 1_000_000_000


@functools.cache
def configure() -> None:
    """Ask for a compilation cache that outlives the process, stays bounded, and drops damaged entries."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("rcai")
        trim(folder, MAX_CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    compilation_cache.get_executable_and_time = _healing(compilation_cache.get_executable_and_time)


def trim(folder: Path, limit: int) -> None:
    """Keep the entries that were used last, up to `limit` bytes.

    JAX's own bound takes a file lock at every read, which a cluster's home folders may lack, and stops caching
    once it meets an entry that was written without it.
    """
    entries = []
    for path in folder.glob("*-cache"):
        with suppress(OSError):  # another process may be trimming too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            with suppress(OSError):
                path.unlink()


def _healing(read: Callable[..., Any]) -> Callable[..., Any]:
    """JAX writes an entry in place and never replaces it, so one that a kill cut short would fail for ever."""

    def read_or_drop(key: str, *arguments: Any, **keywords: Any) -> Any:
        entry = Path(jax.config.values["jax_compilation_cache_dir"] or "", f"{key}-cache")
        try:
            found = read(key, *arguments, **keywords)
        except Exception:
            if jax.config.values["jax_raise_persistent_cache_errors"] or not entry.is_file():
                raise
            entry.unlink(missing_ok=True)
            return None, None  # a miss, so JAX compiles and writes it again
        with suppress(OSError):
            os.utime(entry)  # for `trim`
        return found

    return read_or_drop
