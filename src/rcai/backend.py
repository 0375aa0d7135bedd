"""What rcai asks of JAX before it compiles. Whatever the user has set is left alone."""

import functools
import glob
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs

MAX_CACHE_BYTES = 1_000_000_000
_XLA_CACHES = "jax_persistent_cache_enable_xla_caches"
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


@functools.cache
def configure() -> None:
    """Ask for a compilation cache that outlives the process, stays bounded, and drops damaged entries."""
    values = jax.config.values
    if values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("rcai")
        trim(folder, MAX_CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    # By default a cache folder also holds XLA's results of tuning for a GPU, on which jobs that share it race.
    if _XLA_CACHES.upper() not in os.environ and values[_XLA_CACHES] == "xla_gpu_per_fusion_autotune_cache_dir":
        jax.config.update(_XLA_CACHES, "none")
    _drop_unreadable_entries()


def keep_to_cpu() -> None:
    """Let this process start no accelerator. If JAX has already started one, this changes nothing.

    It is not set in the environment, which the processes that this one starts would inherit.
    """
    jax.config.update("jax_platforms", "cpu")


def trim(folder: Path, limit: int) -> None:
    """Keep the entries that were used last, up to `limit` bytes.

    JAX's own bound takes a file lock at every read, which a cluster's home folders may lack, and stops caching
    once it meets an entry that was written without it.
    """
    entries = []
    for path in folder.glob("*-cache"):
        with suppress(OSError):  # another process may be trimming too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            with suppress(OSError):
                path.unlink()


def _drop_unreadable_entries() -> None:
    """JAX writes an entry in place and never replaces it, so one that a kill cut short would fail for ever.

    JAX warns of it, compiles, and then writes the entry if there is none. Its warning names only the function,
    so all the entries of that name are dropped.
    """
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        unreadable = _UNREADABLE.match(str(message))
        if unreadable:
            folder = Path(jax.config.values["jax_compilation_cache_dir"])
            with suppress(OSError):
                for entry in folder.glob(f"{glob.escape(unreadable[1])}-*-cache"):
                    entry.unlink(missing_ok=True)
                return
        show(message, *details, **more)

    warnings.showwarning = drop_or_show
