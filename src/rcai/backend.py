"""What rcai asks of JAX before it compiles. Whatever the user has set is left alone, and the rest is put back."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from rcai.deferred import Deferred, jax

MAX_CACHE_BYTES = 1_000_000_000
_jax_cache = Deferred("jax.experimental.compilation_cache.compilation_cache")
_XLA_CACHES = "jax_persistent_cache_enable_xla_caches"


@contextmanager
def caching() -> Iterator[None]:
    """Within this, compiled programs are kept in a cache that outlives the process and stays bounded."""
    before = jax.config.values
    changes: dict[str, object] = {}
    if before["jax_compilation_cache_dir"] is None:
        changes["jax_compilation_cache_dir"] = _trimmed_folder()
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            changes["jax_persistent_cache_min_compile_time_secs"] = 0.3
    # By default a cache folder also holds XLA's results of tuning for a GPU, on which jobs that share it race.
    if _XLA_CACHES.upper() not in os.environ and before[_XLA_CACHES] == "xla_gpu_per_fusion_autotune_cache_dir":
        changes[_XLA_CACHES] = "none"
    _configure(changes)
    try:
        yield
    finally:
        _configure({name: before[name] for name in changes})


def _configure(values: dict[str, object]) -> None:
    for name, value in values.items():
        jax.config.update(name, value)
    if "jax_compilation_cache_dir" in values:
        _jax_cache.reset_cache()  # JAX looks for a cache only at its first compilation


@functools.cache
def _trimmed_folder() -> str:
    folder = platformdirs.user_cache_path("rcai")
    trim(folder, MAX_CACHE_BYTES)
    return str(folder)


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
