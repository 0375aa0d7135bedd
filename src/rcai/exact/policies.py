"""Exact policies as JAX functions (weights, observation, key) → action; no key gives the deterministic one."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rcai.envs import cliff


def linear(weights: Any, obs: jax.Array, key: jax.Array | None) -> jax.Array:
    """u ∼ N(−Kx, LLᵀ), with `gain` K and `scale` L."""
    mean = -weights["gain"] @ obs
    return mean if key is None else mean + weights["scale"] @ jax.random.normal(key, mean.shape)


def _on_grid(weights: Any, state: jax.Array, key: jax.Array | None) -> jax.Array:
    """Interpolate `logits` [n, m, actions] over a box from `first` to `last`, then choose among `actions`."""
    logits = weights["logits"]
    top = jnp.array(logits.shape[:2]) - 1
    position = jnp.clip((state - weights["first"]) / (weights["last"] - weights["first"]) * top, 0, top)
    corner = jnp.minimum(position.astype(jnp.int32), top - 1)
    share = jnp.stack([1 - (position - corner), position - corner])
    here = sum(
        share[i, 0] * share[j, 1] * logits[corner[0] + i, corner[1] + j] for i, j in itertools.product((0, 1), repeat=2)
    )
    return weights["actions"][jnp.argmax(here) if key is None else jax.random.categorical(key, here)]


def pendulum_grid(weights: Any, obs: jax.Array, key: jax.Array | None) -> jax.Array:
    return _on_grid(weights, jnp.stack([jnp.arctan2(obs[1], obs[0]), obs[2]]), key)


def cliff_grid(weights: Any, obs: jax.Array, key: jax.Array | None) -> jax.Array:
    return _on_grid(weights, cliff.locate(obs), key)


EXACT_POLICIES: dict[str, Callable[..., jax.Array]] = {
    "linear": linear,
    "pendulum-grid": pendulum_grid,
    "cliff-grid": cliff_grid,
}
