"""The kinds of policy that exact solvers give."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp

from rcai.policies.actor import Actor, View


def linear(actor: Actor, weights: Any, view: View, key: jax.Array | None) -> jax.Array:
    """u ∼ N(−Kx, LLᵀ), with `gain` K and `scale` L."""
    mean = -weights["gain"] @ view.obs
    return mean if key is None else mean + weights["scale"] @ jax.random.normal(key, mean.shape)


def on_grid(weights: Any, state: jax.Array, key: jax.Array | None) -> jax.Array:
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
