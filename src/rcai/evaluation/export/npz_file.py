"""A policy as plain arrays, which the same few lines of NumPy run whatever its task."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from rcai.policies.actor import Actor
from rcai.simulation.observations import Encoding
from rcai.simulation.spaces import Box, MultiDiscrete, WholeBox
from rcai.store.batches import Arrays

_STEEP, _FLAT = 80.0, 2.0**-40
"""Slopes at which, in float64, tanh is a step and a straight line."""


def npz_file(actor: Actor, weights: Arrays, needs: tuple[str, ...], about: Mapping[str, Any]) -> bytes:
    """The arrays of docs/python.md, and those that are `about` the policy. Only a layer's name may start with w."""
    actions = actor.actions
    arrays: dict[str, Any] = {"kind": actor.kind, "activation": actor.activation, **about, **weights}
    if actor.encoding.categories and actor.kind == "network":
        arrays |= with_one_hot_layer(weights, actor.encoding, actor.obs_size, actor.activation)
    if needs:
        arrays["needs"] = needs
    if actor.signals:
        arrays["signals"] = actor.signals
    if isinstance(actions, MultiDiscrete):
        arrays["actions"] = actions.table
    if isinstance(actions, Box):
        arrays |= {"low": np.reshape(actions.low, actions.shape), "high": np.reshape(actions.high, actions.shape)}
    if isinstance(actions, WholeBox):
        arrays["integer"] = True
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def with_one_hot_layer(weights: Arrays, encoding: Encoding, obs_size: int, activation: str) -> Arrays:
    """`weights` with one more layer in front, which makes the categories of the flat observation one-hot.

    For a whole number x, the flag "x = k" is "x ≥ k" minus "x ≥ k + 1". So the row of weights that x picks is the
    category's first row, plus each rise from one row to the next up to x. The new layer computes the steps "x ≥ k",
    and passes every other input on as it is.
    """
    rows = weights["w0"].astype(np.float64)
    inputs = len(rows) - encoding.size(obs_size) + obs_size
    source, is_flag, value, least, _ = encoding.columns(inputs)
    is_first = is_flag & (value == least)
    is_step = is_flag & ~is_first
    rises = np.diff(rows, axis=0, prepend=0)[is_step]
    k = value[is_step].astype(np.float64)
    bias = weights["b0"] + rows[is_first].sum(0)

    picks = (np.arange(inputs)[:, None] == source).astype(np.float64)
    steps, others, other_rows = picks[:, is_step], picks[:, ~is_flag], rows[~is_flag]
    if activation == "tanh":  # x ≥ k is (1 + tanh(steep × (x − k + ½))) / 2
        first = np.hstack([_STEEP * steps, _FLAT * others])
        offsets = _STEEP * (0.5 - k)
        second = np.vstack([rises / 2, other_rows / _FLAT])
        bias = bias + rises.sum(0) / 2
    else:  # x ≥ k is relu(x − k + 1) − relu(x − k), and z is relu(z) − relu(−z)
        first = np.hstack([steps, steps, others, -others])
        offsets = np.concatenate([1 - k, -k])
        second = np.vstack([rises, -rises, other_rows, -other_rows])

    layers = [name for name in weights if name[0] in "wb" and name[1:].isdigit()]
    later = {f"{name[0]}{int(name[1:]) + 1}": weights[name] for name in layers}
    return later | {"w0": first, "b0": np.pad(offsets, (0, len(second) - len(offsets))), "w1": second, "b1": bias}
