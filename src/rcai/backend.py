"""What rcai asks of JAX before it compiles. Whatever the user has set is left alone."""

import os

import jax
import platformdirs


def configure() -> None:
    """Ask for a compilation cache that outlives the process."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rcai"))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
