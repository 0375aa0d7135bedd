"""Write a network of one-hot observations as a plain network of the raw number, so that all exports run alike."""

import numpy as np

from rcai.store.batches import Arrays

_STEEP, _FLAT = 80.0, 2.0**-40
"""Slopes at which, in float64, tanh is a step and a straight line."""


def with_one_hot_layer(weights: Arrays, categories: int, activation: str) -> Arrays:
    """One more layer in front. Its input is the observation, and then whatever else the network reads."""
    table, others = np.split(weights["w0"].astype(np.float64), [categories])
    rises = np.diff(table, axis=0)  # row k of the table is its first row, and every rise up to k
    k, extra = np.arange(1.0, categories), np.eye(len(others))
    bias = weights["b0"] + table[0]
    if activation == "tanh":  # x ≥ k is (1 + tanh(steep × (x − k + ½))) / 2
        slopes, offsets, passing = np.full(len(k), _STEEP), _STEEP * (0.5 - k), _FLAT * extra
        second, bias = [rises / 2, others / _FLAT], bias + rises.sum(0) / 2
    else:  # x ≥ k is relu(x − k + 1) − relu(x − k), and z is relu(z) − relu(−z)
        slopes, offsets, passing = np.ones(2 * len(k)), np.concatenate([1 - k, -k]), np.hstack([extra, -extra])
        second = [rises, -rises, others, -others]
    first = np.block([[slopes, np.zeros(passing.shape[1])], [np.zeros((len(others), len(slopes))), passing]])

    layers = [name for name in weights if name[0] in "wb" and name[1:].isdigit()]
    later = {f"{name[0]}{int(name[1:]) + 1}": weights[name] for name in layers}
    return later | {"w0": first, "b0": np.pad(offsets, (0, passing.shape[1])), "w1": np.vstack(second), "b1": bias}
