"""What the values that a task's step returns mean. This is where reward becomes cost."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcai.envs.protocol import COST_SIGNAL, Signals, Step

NOT_RESTARTED = "not_restarted"
"""A key of `info`. Without it, a step may have begun a new episode by itself."""

_BOOKKEEPING = ("terminated", "truncated", "final_observation", NOT_RESTARTED)
"""The keys of `info` that say how the episode ended, and so are no signals."""


def read_step(obs: Any, state: Any, reward: Any, *rest: Any) -> Step:
    """`rest` is (done, info), (terminated, truncated, info) or (cost, done, info)."""
    *flags, info = rest
    info = info if isinstance(info, Mapping) else {}
    signals = signals_in({key: value for key, value in info.items() if key not in _BOOKKEEPING}, "info")
    if len(flags) == 2 and _kind(flags[0]) == "f" and _kind(flags[1]) == "b":
        signals[COST_SIGNAL] = flags.pop(0)
    if len(flags) == 2:
        terminated, truncated = flags
    else:
        only_the_limit = jnp.logical_and(info.get("truncated", False), jnp.logical_not(info.get("terminated", True)))
        terminated = jnp.logical_and(flags[0], ~only_the_limit)
        truncated = flags[0]
    if "final_observation" in info and NOT_RESTARTED not in info:
        done = jnp.logical_or(terminated, truncated)
        obs = jax.tree.map(lambda last, new: jnp.where(done, last, new), info["final_observation"], obs)
    return Step(obs, state, -jnp.asarray(reward, jnp.float32), terminated, truncated, signals)


def signals_in(info: Any, name: str) -> Signals:
    """Each single number in `info`. One in a dictionary inside it is named as in `info.costs.heat`."""
    if isinstance(info, Mapping):
        inner = (signals_in(value, f"{name}.{key}") for key, value in info.items())
        return {signal: value for each in inner for signal, value in each.items()}
    return {name: info} if _kind(info) and np.size(info) == 1 else {}


def _kind(value: Any) -> str | None:
    """b, i or f, for an array of booleans, whole numbers or floats; None for anything else."""
    if not isinstance(value, int | float | np.generic | np.ndarray | jax.Array):
        return None
    dtype = getattr(value, "dtype", type(value))
    kinds = {"b": jnp.bool_, "i": jnp.integer, "f": jnp.floating}
    return next((kind for kind, general in kinds.items() if jnp.issubdtype(dtype, general)), None)
