"""Choose the best of some policies by trial episodes, which all of them share and no evaluation uses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import Draw, Player, View
from rcai.simulation.simulator import TracedParameters

Candidate = TypeVar("Candidate")
Outcome = TypeVar("Outcome")
_BLOCK = 512
"""So many trial episodes are played side by side."""


class Trials(NamedTuple):
    """The means to try policies."""

    play: Callable[[Weights, InputMap, Array, int], View]
    """(actor, the map of its inputs, key, episodes) → the last view of each episode, with deterministic actions."""
    most_episodes: int
    """How many the task can afford in all."""


def select(
    candidates: Candidate, play: Callable[[Candidate], Outcome], rank: Callable[[Outcome], Sequence[Array]]
) -> Candidate:
    """Play each of the `candidates`, which lie on a first axis, and return the best.

    `rank` turns all their outcomes into the scores that `best_of` compares.
    """
    return best_of(candidates, rank(jax.lax.map(play, candidates)))


def best_of(candidates: PyTree, scores: Sequence[Array]) -> PyTree:
    """Return the candidate with the lowest first score. Later scores break ties, and then the order. NaN loses."""
    best = jnp.lexsort(tuple(reversed(scores)))[0]
    return jax.tree.map(lambda each: each[best], candidates)


def play_trials(
    player: Player, params: PyTree, task_params: TracedParameters, key: Array, episodes: int, splits_keys: bool
) -> View:
    """Play a JAX task from the starts of evaluation, and return each episode's sums of the cost and the signals.

    With `splits_keys` each step's key comes from one split, which gives other episodes of the same distribution.
    """
    player = Player(replace(player.simulator, training=False), player.policy)

    def last_view(key: Array) -> View:
        if splits_keys:
            reset_key, step_key = jax.random.split(key)
            keys = jax.random.split(step_key, player.simulator.task.horizon)
            start = player.start(reset_key, task_params)
            play, _ = player.collect(params, task_params, start, lambda t: Draw(keys[t], None))
        else:
            play, _ = player.episode(params, task_params, key, sampled=False)
        return View(None, spent=play.spent.rounded, signals={name: s.rounded for name, s in play.sums.items()})

    block = min(episodes, _BLOCK)
    keys = jax.random.split(key, (math.ceil(episodes / block), block))
    return jax.tree.map(lambda each: each.ravel()[:episodes], jax.lax.map(jax.vmap(last_view), keys))
