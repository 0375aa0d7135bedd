"""Modules that are imported at their first use.

`rcai --help` and `plot` read what a task declares, and must not wait for JAX. So a task's files take it from
here, and use it only inside functions.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any


class Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
else:
    jax = Deferred("jax")
    jnp = Deferred("jax.numpy")

__all__ = ["Deferred", "jax", "jnp"]
