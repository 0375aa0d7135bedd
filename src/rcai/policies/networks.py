"""The multilayer perceptron behind every actor, critic and value function."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

Weights = dict[str, jax.Array]
"""Layer i has a matrix `w{i}` [inputs, outputs] and a bias `b{i}` [outputs]."""

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {"relu": jax.nn.relu, "tanh": jnp.tanh}


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    activation: str = "relu"
    precision: str = "float32"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for i, size in enumerate((*self.hidden, self.outputs)):
            uniform = _uniform(bound=x.shape[-1] ** -0.5)
            w = self.param(f"w{i}", uniform, (x.shape[-1], size))
            b = self.param(f"b{i}", uniform, (size,))
            # The first and last layers are cheap, and carry observations and values: they stay exact.
            x = _multiply(x, w, self.precision if 0 < i < len(self.hidden) else "float32") + b
            if i < len(self.hidden):
                x = ACTIVATIONS[self.activation](x)
        return x

    def initial(self, key: jax.Array, inputs: int) -> Weights:
        """Weights and biases uniform in ±1/√fan_in."""
        return dict(self.init(key, jnp.zeros(inputs))["params"])

    def at(self, weights: Mapping[str, Any], x: jax.Array) -> Any:
        return self.apply({"params": weights}, x)


def _uniform(bound: float) -> Callable[..., jax.Array]:
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -bound, bound)


def _dot(a: jax.Array, b: jax.Array, precision: str) -> jax.Array:
    if precision == "bfloat16":
        return jnp.dot(a.astype(jnp.bfloat16), b.astype(jnp.bfloat16), preferred_element_type=jnp.float32)
    return jnp.dot(a, b, precision=precision)


def _dot_gradients(precision: str, inputs: tuple[jax.Array, jax.Array], g: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The usual g wᵀ and xᵀ g, written out so that they too run at `precision`.

    XLA's CPU multiply is fastest on row-major operands. The barrier keeps it from folding the
    transpose, of whichever operand is narrower, back into a slower multiply.
    """
    x, w = inputs
    dx = _dot(g, w.T, precision)
    x, g = x.reshape(-1, w.shape[0]), g.reshape(-1, w.shape[1])
    if w.shape[0] <= w.shape[1]:
        return dx, _dot(jax.lax.optimization_barrier(x.T), g, precision)
    return dx, _dot(jax.lax.optimization_barrier(g.T), x, precision).T


_multiply = jax.custom_vjp(_dot, nondiff_argnums=(2,))
_multiply.defvjp(lambda x, w, precision: (_dot(x, w, precision), (x, w)), _dot_gradients)
