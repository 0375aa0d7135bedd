"""The multilayer perceptron behind every actor, and by default behind every critic and value function."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from rcai.policies import arithmetic
from rcai.policies.actor import Actor
from rcai.policies.distributions import among, distribution_for
from rcai.simulation.player import View

Weights = dict[str, PyTree]
"""A Flax module's `params`."""
Networks = dict[str, PyTree]
"""A learner's networks by name, and any other arrays that it keeps. A user's learner gets it as `learned`."""


class MLP(nn.Module):
    """Layer i has a matrix `w{i}` [inputs, outputs] and a bias `b{i}`. Saved policies keep these names."""

    hidden: tuple[int, ...]
    outputs: int
    activation: str = "relu"
    precision: str = "float32"
    """The precision between hidden layers. The first and last carry observations and values, so they keep float32."""
    multiply: Callable[[Array, Array, str], Array] = arithmetic.multiply
    normalised: bool = False
    """Whether each hidden layer is divided by its root mean square. No actor's is."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        activation = jnp.tanh if self.activation == "tanh" else arithmetic.relu
        last = len(self.hidden)
        halved = self.precision == "bfloat16" and last > 1
        for i, (fan_in, size) in enumerate(itertools.pairwise((x.shape[-1], *self.hidden, self.outputs))):
            weight = self._parameter(f"w{i}", (fan_in, size), fan_in**-0.5)
            bias = self._parameter(f"b{i}", (size,), fan_in**-0.5)
            x = self.multiply(x, weight, self.precision if 0 < i < last else "float32")
            x = x + jnp.broadcast_to(bias.astype(x.dtype), x.shape)
            if i < last and self.normalised:
                x = x * jax.lax.rsqrt(jnp.square(x.astype(jnp.float32)).mean(-1, keepdims=True) + 1e-6)
            if i < last:
                x = activation(x.astype(jnp.bfloat16) if halved else x)
        return x

    @nn.nowrap
    def _parameter(self, name: str, shape: tuple[int, ...], bound: float) -> Array:
        if self.has_variable("params", name):  # `param` would trace the initialiser again, only to check the shape
            return self.get_variable("params", name)
        return self.param(name, jax.random.uniform, shape, jnp.float32, -bound, bound)


def first_weights(network: nn.Module, key: Array, inputs: int) -> Weights:
    return network.init(key, jnp.zeros(inputs, jnp.float32))["params"]


def layers_of(weights: Weights) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each layer's matrix and bias, of an `MLP`."""
    numbers = itertools.takewhile(lambda i: f"w{i}" in weights, itertools.count())
    return [(np.asarray(weights[f"w{i}"]), np.asarray(weights[f"b{i}"])) for i in numbers]


def with_head(weights: Weights, outputs: int, gain: float, log_spread: float = 0.0) -> Weights:
    """Multiply an `MLP`'s first so many outputs by `gain`. Any others are an actor's log σ, and become a constant."""
    last = len(weights) // 2 - 1
    matrix, bias = (jnp.asarray(gain * weights[f"{name}{last}"]) for name in "wb")
    return weights | {f"w{last}": matrix.at[:, outputs:].set(0.0), f"b{last}": bias.at[outputs:].set(log_spread)}


def outputs_of(network: nn.Module, weights: Weights, x: Array) -> Array:
    return jnp.asarray(network.apply({"params": weights}, x))


class InputMap(NamedTuple):
    """x → (x − shift) · gain, in front of a network."""

    shift: Float[Array, "*rows inputs"]
    gain: Float[Array, " inputs"]

    @classmethod
    def identity(cls, inputs: int) -> "InputMap":
        return cls(jnp.zeros(inputs, jnp.float32), jnp.ones(inputs, jnp.float32))

    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows inputs"]:
        return (x - jnp.broadcast_to(self.shift, x.shape)) * jnp.broadcast_to(self.gain, x.shape)

    def folded_into(self, weights: Weights) -> Weights:
        """The weights of an `MLP` that reads mapped inputs, changed so that it reads raw ones."""
        first = weights["w0"] * self.gain[:, None]
        return weights | {"w0": first, "b0": weights["b0"] - jnp.dot(self.shift, first, precision="float32")}

    def taken_out_of(self, weights: Weights) -> Weights:
        """Undo `folded_into`. An input whose gain is 0 counts as constant, at its shift."""
        scale = jnp.where(self.gain > 0, 1 / jnp.where(self.gain > 0, self.gain, 1.0), 0.0)
        bias = weights["b0"] + jnp.dot(self.shift, weights["w0"], precision="float32")
        return weights | {"w0": weights["w0"] * scale[:, None], "b0": bias}


def network_inputs(flat: View, needs: tuple[str, ...]) -> Float[Array, " inputs"]:
    """The flat observation, followed by whatever else of the view a network `needs`."""
    return jnp.concatenate([flat.obs, *(jnp.asarray(getattr(flat, name), jnp.float32).ravel() for name in needs)])


def act(actor: Actor, weights: Weights, view: View, key: Array | None) -> Array:
    """How a saved policy of the kind `network` acts."""
    # TensorFloat-32 only speeds up training. A saved policy acts in float32 on every device, as its exports do.
    precision = "bfloat16" if actor.precision == "bfloat16" else "float32"
    network = MLP(actor.hidden, distribution_for(actor.actions).outputs, actor.activation, precision)
    return action_from(actor, outputs_of(network, weights, network_inputs(view, actor.needs)), view, key)


def action_from(actor: Actor, outputs: Array, view: View, key: Array | None) -> Array:
    """The action of a network's outputs, in the task's units."""
    distribution = distribution_for(actor.actions)
    outputs = among(view.mask if actor.masked else None, outputs)
    if key is None:
        return actor.actions.decode(distribution.mode(outputs))
    action, _ = distribution.sample(outputs, distribution.noise(key))
    return actor.actions.decode(action)
