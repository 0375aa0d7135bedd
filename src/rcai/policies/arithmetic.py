"""A layer's product and its activation, written so that XLA's CPU backend runs them quickly.

They compute what `x @ w` and `relu` do. `make check-update_time` measures what each gains.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, DTypeLike


def multiply(x: Array, w: Array, precision: str, result: DTypeLike | None = None) -> Array:
    if precision == "bfloat16":
        return jnp.dot(x.astype(jnp.bfloat16), w.astype(jnp.bfloat16), preferred_element_type=result)
    return jnp.dot(x, w, precision=precision)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def multiply_in_training(x: Array, w: Array, precision: str) -> Array:
    """`multiply` with a quicker gradient. It has no forward derivative, so saved policies do without it."""
    return multiply(x, w, precision)


def _forward(x: Array, w: Array, precision: str) -> tuple[Array, tuple[Array, Array]]:
    return multiply(x, w, precision), (x, w)


def _backward(precision: str, factors: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    """The usual g wᵀ and xᵀ g. For the second, the narrower of x and g is the one that is transposed."""
    x, w = factors
    dx = multiply(g, w.T, precision).astype(x.dtype)
    x = x.reshape(-1, w.shape[0])
    g = g.reshape(-1, w.shape[1])
    if w.shape[0] <= w.shape[1]:
        return dx, multiply(_in_memory(x.T), g, precision, w.dtype)
    return dx, _in_memory(multiply(_in_memory(g.T), x, precision, w.dtype)).T


multiply_in_training.defvjp(_forward, _backward)


def _in_memory(x: Array) -> Array:
    """Have a transpose really done. XLA would merge it into the product, which is slow on column-major factors."""
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda same: same)


def relu(x: Array) -> Array:
    """JAX 0.10 would overwrite x in place, one number at a time. A change of shape makes it write a new array."""
    return jax.nn.relu(x[None])[0]
