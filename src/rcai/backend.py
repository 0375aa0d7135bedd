"""What rcai asks of JAX before it compiles. Whatever the user has set is left alone."""

import functools
import os
from contextlib import suppress
from pathlib import Path

import jax
import platformdirs

MAX_CACHE_BYTES = 1_000_000_000
_XLA_CACHES = "jax_persistent_cache_enable_xla_caches"


@functools.cache
def configure() -> None:
    """Ask for a compilation cache that outlives the process and stays bounded."""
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


def keep_to_cpu() -> None:
    """Let this process start no accelerator. If JAX has already started one, this changes nothing.

    It is not set in the environment, which the processes that this one starts would inherit.
    """
    jax.config.update("jax_platforms", "cpu")


def trim(folder: Path, limit: int) -> None:
    """Keep the entries that were used last, up to `limit` bytes, and delete those that a kill left empty.

    JAX has a bound of its own, `jax_compilation_cache_max_size`. But that takes a file lock at every read, which a
    cluster's home folders may lack, and it stops caching for good once an entry lacks its file of access times.
    """
    entries = []
    for path in folder.glob("*-cache"):
        with suppress(OSError):  # another process may be trimming too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit or size == 0:
            with suppress(OSError):
                path.unlink()
