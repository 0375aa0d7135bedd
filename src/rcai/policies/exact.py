"""The kinds of policy that exact solvers give."""

from __future__ import annotations

import itertools
from typing import Any

from rcai.deferred import jax, jnp
from rcai.policies.actor import Actor
from rcai.simulation.player import View


def linear(actor: Actor, weights: Any, view: View, key: jax.Array | None) -> jax.Array:
    """u ∼ N(−Kx, LLᵀ), with `gain` K and `scale` L."""
    mean = -weights["gain"] @ view.obs
    return mean if key is None else mean + weights["scale"] @ jax.random.normal(key, mean.shape)


def on_grid(weights: Any, state: jax.Array, key: jax.Array | None) -> jax.Array:
    """Interpolate `logits` [n, m, actions] over a box from `first` to `last`, then choose among `actions`."""
    logits = weights["logits"]
    here = _interpolate(weights, state, logits.shape[:2], lambda point: logits[point])
    return weights["actions"][_pick(here, key)]


def in_table(weights: Any, state: jax.Array, view: View, key: jax.Array | None, smooth: bool = False) -> jax.Array:
    """Look up one of `actions` by the time and the nearest point of a lattice from `first` to `last`.

    The table is `logits` [time, *lattice, actions] or `choices` [time, *lattice]. With `budgets`, the choices
    have a last axis for what remains of `first_budget`. A `smooth` policy interpolates its chosen actions.
    """
    table = weights["logits" if "logits" in weights else "choices"]
    shape = table.shape[1 : 1 + len(state)]
    time = jnp.clip(view.time, 0, len(table) - 1).astype(jnp.int32)

    def action_at(point: tuple[jax.Array, ...]) -> jax.Array:
        if "budgets" in weights:
            budgets, remaining = weights["budgets"], weights["first_budget"] - view.spent
            point = (*point, _nearest((remaining - budgets[0]) / (budgets[1] - budgets[0]), len(budgets) - 1))
        entry = table[(time, *point)]
        return weights["actions"][_pick(entry, key) if "logits" in weights else entry.astype(jnp.int32)]

    if smooth:
        return _interpolate(weights, state, shape, action_at)
    return action_at(tuple(_nearest(_position(weights, state, shape), jnp.array(shape) - 1)))


def _pick(logits: jax.Array, key: jax.Array | None) -> jax.Array:
    return jnp.argmax(logits) if key is None else jax.random.categorical(key, logits)


def _nearest(position: jax.Array, top: Any) -> jax.Array:
    return jnp.round(jnp.clip(position, 0, top)).astype(jnp.int32)


def _position(weights: Any, state: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The state's fractional index along each axis."""
    top = jnp.array(shape) - 1
    return jnp.clip((state - weights["first"]) / (weights["last"] - weights["first"]) * top, 0, top)


def _interpolate(weights: Any, state: jax.Array, shape: tuple[int, int], value_at: Any) -> jax.Array:
    position = _position(weights, state, shape)
    corner = jnp.minimum(position.astype(jnp.int32), jnp.array(shape) - 2)
    share = jnp.stack([1 - (position - corner), position - corner])
    corners = itertools.product((0, 1), repeat=2)
    return jnp.asarray(sum(share[i, 0] * share[j, 1] * value_at((corner[0] + i, corner[1] + j)) for i, j in corners))
