"""What rcai asks of JAX before JAX starts. Whatever the user has set is left alone."""

import os
from contextlib import suppress

import jax
import platformdirs


def configure() -> None:
    """Ask for one CPU device per core, and for a compilation cache that outlives the process."""
    chosen = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with suppress(RuntimeError):  # JAX has started already, and keeps the devices that it has
            jax.config.update("jax_num_cpu_devices", cores or 1)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rcai"))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
