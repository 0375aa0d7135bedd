"""The best constant action, which is the simplest policy that a learner must beat."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from rcai.learning.selection import select
from rcai.policies.distributions import LOG_STD_RANGE, Categorical, Distribution
from rcai.policies.networks import Weights, with_head

POINTS = 7
"""So many actions are tried beside the best so far, in each round."""
SHRINKING = 0.4
_AT_THE_BOUND = 10.0
"""tanh of this is 1 in float32."""

Action = Float[Array, " action"]


def rounds_for(distribution: Distribution, least: int) -> int:
    """Return the rounds of a search. All discrete actions are tried."""
    return math.ceil((distribution.size - 1) / POINTS) if isinstance(distribution, Categorical) else least


def best_constant(distribution: Distribution, rounds: int, risk: Callable[[Action], Scalar]) -> Action:
    """Search for the action of least `risk`, in the form in which a network writes it.

    In a box, each round tries a Latin hypercube around the best action so far, and the next round a smaller one.
    """
    size = distribution.size
    random = np.random.RandomState(0)
    levels = np.linspace(-1, 1, POINTS + 1, dtype=np.float32)
    hypercubes = jnp.asarray(
        np.reshape([random.permutation(levels) for _ in range(rounds * size)], (rounds, size, POINTS + 1))
    )

    def one_round(number: Scalar, best: Action) -> Action:
        if isinstance(distribution, Categorical):
            others = jax.nn.one_hot((1 + number * POINTS + np.arange(min(POINTS, size - 1))) % size, size)
        else:
            others = jnp.clip(best[None] + SHRINKING**number * hypercubes[number].T, -1, 1)
        return select(jnp.vstack([best, others]), risk, lambda risks: (risks,))

    first = jax.nn.one_hot(0, size) if isinstance(distribution, Categorical) else jnp.zeros(size, jnp.float32)
    return jax.lax.fori_loop(0, rounds, one_round, first)


def as_actor(action: Action, distribution: Distribution, like: Weights) -> Weights:
    """Return an actor that always takes this action. It keeps the hidden layers of `like`, so that it can learn."""
    is_discrete = isinstance(distribution, Categorical)
    means = _AT_THE_BOUND * action if is_discrete else jnp.clip(jnp.arctanh(action), -_AT_THE_BOUND, _AT_THE_BOUND)
    weights = with_head(like, distribution.size, 0.0, LOG_STD_RANGE[0])
    bias = f"b{len(like) // 2 - 1}"
    return weights | {"w0": jnp.zeros_like(like["w0"]), bias: weights[bias].at[: distribution.size].set(means)}
