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


def _multiply(x: jax.Array, w: jax.Array, precision: str) -> jax.Array:
    if precision == "bfloat16":
        return jnp.dot(x.astype(jnp.bfloat16), w.astype(jnp.bfloat16), preferred_element_type=jnp.float32)
    return jnp.dot(x, w, precision=precision)
