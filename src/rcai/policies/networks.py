"""The multilayer perceptron behind every actor, critic and value function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from rcai.deferred import jax, jnp
from rcai.policies.actor import Actor, View
from rcai.policies.distributions import distribution_for

if TYPE_CHECKING:
    from jaxtyping import Array, Float

Weights = dict[str, "jax.Array"]
"""Layer i has a matrix `w{i}` [inputs, outputs] and a bias `b{i}` [outputs]."""


@dataclass(frozen=True)
class MLP:
    hidden: tuple[int, ...]
    outputs: int
    activation: str = "relu"
    precision: str = "float32"

    def initial(self, key: jax.Array, inputs: int) -> Weights:
        """Weights and biases uniform in ±1/√fan_in."""
        import flax.linen as nn

        sizes = (inputs, *self.hidden, self.outputs)

        class Layers(nn.Module):
            @nn.compact
            def __call__(self) -> None:
                for i, (fan_in, size) in enumerate(itertools.pairwise(sizes)):
                    self.param(f"w{i}", _uniform(fan_in**-0.5), (fan_in, size))
                    self.param(f"b{i}", _uniform(fan_in**-0.5), (size,))

        return dict(Layers().init(key)["params"])

    def at(self, weights: Mapping[str, Any], x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        activation, last = jnp.tanh if self.activation == "tanh" else _relu, len(self.hidden)
        for i in range(last + 1):
            # The first and last layers are cheap, and carry observations and values: they stay exact.
            product = _multiply()(x, weights[f"w{i}"], self.precision if 0 < i < last else "float32")
            x = product + jnp.broadcast_to(weights[f"b{i}"].astype(product.dtype), product.shape)
            if i < last:
                x = activation(x.astype(jnp.bfloat16) if self.precision == "bfloat16" and last > 1 else x)
        return x


def act(actor: Actor, weights: Weights, view: View, key: jax.Array | None) -> jax.Array:
    """The kind `network`. Its input is the observation, followed by whatever else the actor needs."""
    distribution = distribution_for(actor.actions)
    biases = [name for name in weights if name[0] == "b" and name[1:].isdigit()]
    hidden = tuple(weights[f"b{i}"].size for i in range(len(biases) - 1))
    x = jnp.concatenate([view.obs, *(jnp.asarray(getattr(view, name), jnp.float32)[None] for name in actor.needs)])
    outputs = MLP(hidden, distribution.outputs, actor.activation, actor.precision).at(weights, x)
    if key is None:
        return actor.actions.decode(distribution.mode(outputs))
    return actor.actions.decode(distribution.sample(outputs, distribution.noise(key))[0])


def _uniform(bound: float) -> Callable[..., jax.Array]:
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -bound, bound)


def _dot(a: jax.Array, b: jax.Array, precision: str, result: Any = None) -> jax.Array:
    if precision == "bfloat16":
        return jnp.dot(a.astype(jnp.bfloat16), b.astype(jnp.bfloat16), preferred_element_type=result)
    return jnp.dot(a, b, precision=precision)


def _relu(x: jax.Array) -> jax.Array:
    """The passing axis keeps XLA from working in place, which on a CPU it does one number at a time."""
    return jax.nn.relu(x[None])[0]


def _dot_gradients(precision: str, inputs: tuple[jax.Array, jax.Array], g: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The usual g wᵀ and xᵀ g, written out so that they too run at `precision`. The narrower operand is transposed."""
    x, w = inputs
    dx = _dot(g, w.T, precision).astype(x.dtype)
    x, g = x.reshape(-1, w.shape[0]), g.reshape(-1, w.shape[1])
    if w.shape[0] <= w.shape[1]:
        return dx, _dot(_unfolded(x.T), g, precision, w.dtype)
    return dx, _unfolded(_dot(_unfolded(g.T), x, precision, w.dtype)).T


def _unfolded(x: jax.Array) -> jax.Array:
    """XLA's CPU multiply is fastest on row-major operands. This keeps a transpose from being folded into it."""
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda same: same)


@cache
def _multiply() -> Any:
    multiply = jax.custom_vjp(lambda x, w, precision: _dot(x, w, precision), nondiff_argnums=(2,))
    multiply.defvjp(lambda x, w, precision: (_dot(x, w, precision), (x, w)), _dot_gradients)
    return multiply
