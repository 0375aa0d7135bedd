"""Modules that are imported at their first use.

A learner's file declares its options beside its update, and `rcai --help` reads those options. So such
files take JAX from here, and use it only inside functions.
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
    import optax
else:
    jax, jnp, optax = Deferred("jax"), Deferred("jax.numpy"), Deferred("optax")

__all__ = ["Deferred", "jax", "jnp", "optax"]
