"""Checks of a problem's arrays and settings. Each raises an `InputError` that names the entry at fault."""

import math
from typing import Any

import numpy as np

from rcai.errors import InputError, exactly, unknown

REGULARIZERS = ("log-prob", "renyi")
MAX_HORIZON = 1_000_000
MAX_ENTRIES = 200_000_000
"""The most numbers that a solution may hold."""
_ROUNDING = 1e-6
"""This tolerance lets through probabilities and matrices that were stored as float32."""


def entry(name: str, index: Any) -> str:
    """Return the name of one entry of an array, such as "costs[2, 0]"."""
    return name + (f"[{', '.join(str(int(i)) for i in index)}]" if len(index) else "")


def number(name: str, value: Any) -> None:
    """Refuse a `value` that is not a single real number."""
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a number, not {value!r}.")


def numbers(name: str, value: Any, may_forbid: bool = False) -> np.ndarray:
    """Return `value` as an array of finite float64 numbers. With `may_forbid`, +∞ is allowed, to forbid an action."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{_ragged(name, value)}. Give every row the same length.") from error
    if array.dtype.kind not in "iufb" or not array.size:
        raise InputError(f"{name} must be an array of real numbers, without quotes, and not empty.")
    array = array.astype(np.float64)
    for index in np.argwhere(~(np.isfinite(array) | (may_forbid & (array == np.inf))))[:1]:
        rule = "finite, or inf to forbid an action" if may_forbid else "finite"
        raise InputError(f"{entry(name, index)} is {array[tuple(index)]}. Every entry must be {rule}.")
    return array


def _ragged(name: str, rows: Any) -> str:
    """Describe the first row of a nested list whose shape differs from that of its siblings."""
    shapes = []
    for i, row in enumerate(rows):
        try:
            shapes.append(np.shape(row))
        except ValueError:
            return _ragged(f"{name}[{i}]", row)
    odd = next(i for i, shape in enumerate(shapes) if shape != shapes[0])
    return f"{name}[{odd}] has shape {shapes[odd]}, but {name}[0] has {shapes[0]}"


def check_shape(name: str, array: np.ndarray, shape: tuple[int, ...], axes: str, horizon: int | None) -> None:
    """Refuse an `array` that does not have `shape`. With a horizon, it may also have a leading time axis.

    `axes` names the axes of `shape`, for the message.
    """
    if array.shape != shape and (horizon is None or array.shape != (horizon, *shape)):
        varying = f", or {(horizon, *shape)} to vary with time" if horizon else ""
        raise InputError(f"{name} has shape {array.shape}. It must be {shape}, that is [{axes}]{varying}.")


def probabilities(name: str, array: np.ndarray) -> np.ndarray:
    """Check that the last axis of `array` holds distributions, and return them scaled to sum to exactly 1."""
    for index in np.argwhere(array < 0)[:1]:
        raise InputError(f"{entry(name, index)} is {array[tuple(index)]:g}. A probability cannot be negative.")
    sums = array.sum(-1)
    for index in np.argwhere(np.abs(sums - 1) > _ROUNDING)[:1]:
        raise InputError(f"{entry(name, index)} sums to {sums[tuple(index)]:.8g}. Each row must sum to 1.")
    return array / sums[..., None]


def check_semidefinite(name: str, matrices: np.ndarray) -> None:
    """Refuse `matrices` that are not symmetric and positive semidefinite, up to rounding.

    The tolerance for an entry is set by the diagonal entries of its own row and column. So one huge weight cannot hide
    a fault among the small ones.
    """
    noise = np.clip(1e-12 * np.abs(matrices).max((-2, -1)), np.finfo(float).tiny, _ROUNDING)
    weights = np.abs(np.diagonal(matrices, axis1=-2, axis2=-1))
    leeway = np.sqrt(_ROUNDING * weights + noise[..., None])
    scaled = matrices / leeway[..., :, None] / leeway[..., None, :]
    for index in np.argwhere(np.abs(scaled - scaled.mT) > 1 + _ROUNDING * np.abs(scaled))[:1]:
        mirror = (*index[:-2], index[-1], index[-2])
        raise InputError(f"{name} is not symmetric: {entry(name, index)} differs from {entry(name, mirror)}.")
    for index in np.argwhere(np.linalg.eigvalsh(scaled)[..., 0] < -1)[:1]:
        lowest = np.linalg.eigvalsh(matrices[tuple(index)])[0]
        raise InputError(f"{entry(name, index)} is not positive semidefinite: its lowest eigenvalue is {lowest:.4g}.")


def check_horizon(horizon: int | None, gamma: float, terminal_cost: Any, entries_per_step: int) -> None:
    """Refuse a horizon or a discount that is invalid, or a solution that would be too large to hold."""
    number("gamma", gamma)
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must lie between 0 and 1, not {exactly(gamma)}.")
    if horizon is None:
        if terminal_cost is not None:
            raise InputError("A stationary problem has no terminal_cost. Leave it out, or give a horizon.")
    elif isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or not 1 <= horizon <= MAX_HORIZON:
        raise InputError(f"horizon must be a whole number from 1 to {MAX_HORIZON:,}, not {horizon}.")
    elif int(horizon) * entries_per_step > MAX_ENTRIES:
        raise InputError(f"The solution would have over {MAX_ENTRIES:,} entries. Shorten the horizon.")


def terminal_costs(given: Any, states: int) -> np.ndarray:
    """Return each state's cost at the horizon, which is 0 if none is `given`."""
    costs = np.zeros(states) if given is None else numbers("terminal_cost", given)
    check_shape("terminal_cost", costs, (states,), "state", None)
    return costs


def check_tail(tail: float) -> None:
    """Refuse a `tail` that is not a share of the episodes."""
    if isinstance(tail, bool) or not isinstance(tail, int | float | np.floating) or not 0 < tail <= 1:
        raise InputError(f"tail is a share of the episodes, above 0 and at most 1, not {tail!r}. Try 0.05.")


def check_risk(eta: float, epsilon: float, regularizer: str) -> None:
    """Refuse an η or an ε for which the regularised problem is not defined."""
    if regularizer not in REGULARIZERS:
        raise unknown("regularizer", regularizer, REGULARIZERS)
    number("eta", eta)
    number("epsilon", epsilon)
    if not 0 <= epsilon < math.inf:
        raise InputError(f"epsilon must be a finite number, 0 or above, not {epsilon:g}.")
    if not math.isfinite(eta):
        raise InputError(f"eta must be finite, not {eta:g}.")
    if regularizer == "log-prob" and epsilon > 0 and eta < -1 / epsilon:
        lowest = exactly(-1 / epsilon)
        raise InputError(f"eta must be at least −1/ε = {lowest}, not {exactly(eta)}. Raise it, or lower epsilon.")
    if regularizer == "renyi" and math.isclose(eta * epsilon, 1):
        raise InputError(f"Rényi-entropy regularisation is undefined at eta = 1/ε = {eta:g}. Use another eta.")
