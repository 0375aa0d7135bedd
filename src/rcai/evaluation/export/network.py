"""A learned policy as flat arrays of floats in and out, and its test vectors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rcai.evaluation.export.legend import INPUTS, NUMBERS
from rcai.policies.actor import Actor
from rcai.simulation.spaces import Box, Discrete, WholeBox

_VECTORS = 8
_CANDIDATES = 64
_CLEAR = 1e-2
"""A test vector is at least this far from a tie between two actions."""

Inputs = dict[str, np.ndarray]
"""An array [batch, size] for each input, by its name."""


class Layer(NamedTuple):
    """A layer's outputs are x @ weight + bias."""

    weight: np.ndarray
    bias: np.ndarray


class Vectors(NamedTuple):
    """Test vectors: inputs, and the actions that an export must give for them."""

    inputs: Inputs
    actions: np.ndarray
    tolerance: np.ndarray
    """The error that is allowed in each part of the action."""


@dataclass(frozen=True)
class Network:
    """A policy's layers, as an export needs them.

    The first layer is split by input. For a box of actions, the last keeps only the means, since no export samples.
    """

    actor: Actor
    first: Mapping[str, np.ndarray]
    """The rows [size, outputs] that each input multiplies. Those of `obs` are for the encoded observation."""
    bias: np.ndarray
    later: tuple[Layer, ...]

    @classmethod
    def of(cls, actor: Actor, weights: Mapping[str, np.ndarray]) -> "Network":
        layers = [Layer(weights[f"w{i}"], weights[f"b{i}"]) for i in range(len(actor.hidden) + 1)]
        layers[-1] = Layer(*(array[..., : actor.actions.size] for array in layers[-1]))
        seen = actor.encoded_size
        sizes = {"obs": seen, "history": actor.remembers * (seen + actor.actions.size)} | dict.fromkeys(NUMBERS, 1)
        names = ("obs", *actor.needs)
        ends = np.cumsum([sizes[name] for name in names[:-1]], dtype=int)  # the last has all the remaining rows
        first = dict(zip(names, np.split(layers[0].weight, ends), strict=True))
        return cls(actor, first, layers[0].bias, tuple(layers[1:]))

    @property
    def inputs(self) -> dict[str, int]:
        """The size of each input, in the order of `INPUTS`."""
        sizes = {name: len(rows) for name, rows in self.first.items()} | {"obs": self.actor.obs_size}
        if self.actor.masked:
            sizes["mask"] = self.actor.actions.size
        return {name: sizes[name] for name in sorted(sizes, key=list(INPUTS).index)}

    @property
    def action_size(self) -> int:
        return math.prod(self.actor.actions.shape)

    @property
    def table(self) -> np.ndarray | None:
        """The action [outputs, action_size] for which each output stands, if they are discrete."""
        actions = self.actor.actions
        return actions.table.reshape(actions.size, -1).astype(np.float32) if isinstance(actions, Discrete) else None

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre of each action's range, and half its width."""
        assert isinstance(self.actor.actions, Box)
        low, high = np.array([self.actor.actions.low, self.actor.actions.high], np.float32)
        return (high + low) / 2, (high - low) / 2

    @property
    def is_rounded(self) -> bool:
        return isinstance(self.actor.actions, WholeBox)

    def act(self, inputs: Inputs, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """The actions [batch, action_size], and how far each row is from a tie."""
        encode = self.actor.encoding.encoder(self.actor.obs_size)
        x = self.bias.astype(dtype)
        for name, rows in self.first.items():
            values = encode(inputs[name]) if name == "obs" else inputs[name]
            x = x + values.astype(dtype) @ rows
        for weight, bias in self.later:
            x = (np.tanh(x) if self.actor.activation == "tanh" else np.maximum(x, 0)) @ weight + bias

        if (table := self.table) is not None:
            x = np.where(inputs["mask"] > 0.5, x, -np.inf) if self.actor.masked else x
            ranked = np.sort(np.insert(x, 0, -np.inf, 1))
            return table[x.argmax(1)], ranked[:, -1] - ranked[:, -2]
        centre, half = self.box
        action = centre + half * np.tanh(x)
        if self.is_rounded:
            return np.round(action), np.abs(action % 1 - 0.5).min(1)
        return action, np.full(len(action), np.inf)

    @cached_property
    def vectors(self) -> Vectors:
        """Inputs to try an export on, with their actions as NumPy finds them in float64."""
        inputs = _likely_inputs(self)
        actions, clearance = self.act(inputs, np.float64)
        kept = np.argsort(-np.minimum(clearance, _CLEAR), kind="stable")[:_VECTORS]
        inputs, actions = {name: values[kept] for name, values in inputs.items()}, actions[kept]
        if self.table is not None:
            return Vectors(inputs, actions, np.zeros(self.action_size, np.float32))
        # Inputs that are large beside their spread lose digits in float32, whoever computes with them.
        rounding = np.abs(self.act(inputs, np.float32)[0] - actions).max(0)
        tolerance = np.maximum(1e-5 * 2 * self.box[1], 10 * rounding)
        return Vectors(inputs, actions.astype(np.float32), tolerance.astype(np.float32))


def _likely_inputs(network: Network) -> Inputs:
    """Inputs at which the first layer's outputs are of order 1. No task runs, so real observations are unknown."""
    random = np.random.RandomState(0)
    weight = np.vstack(list(network.first.values())).astype(np.float64)
    scale = np.sqrt((weight**2).mean(1) * len(weight))
    scale[scale == 0] = 1
    centre = np.linalg.lstsq((weight / scale[:, None]).T, -network.bias)[0]
    drawn = (centre + random.standard_normal((_CANDIDATES, len(weight)))) / scale
    ends = np.cumsum([len(rows) for rows in network.first.values()])[:-1]
    inputs = dict(zip(network.first, np.split(drawn, ends, 1), strict=True))
    encoding = network.actor.encoding
    _, first_columns = np.unique(encoding.columns(network.actor.obs_size).source, return_index=True)
    inputs["obs"] = inputs["obs"][:, first_columns]
    for column, first, values in encoding.categories:
        inputs["obs"][:, column] = first + random.randint(values, size=_CANDIDATES)
    if "time" in inputs:
        inputs["time"] = np.abs(inputs["time"]).round()
    if network.actor.masked:
        luck = random.uniform(size=(_CANDIDATES, network.actor.actions.size))
        inputs["mask"] = luck >= np.minimum(luck.max(1, keepdims=True), 0.5)
    return {name: inputs[name].astype(np.float32) for name in network.inputs}
