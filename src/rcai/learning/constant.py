"""The best constant action, which is the simplest policy that a learner must beat, and a safe one to lean towards."""

import math
from collections.abc import Callable
from dataclasses import dataclass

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
PULLS = (0.0, 0.05, 0.1, 0.2, 0.4)
"""The shares of the way from an actor's outputs to the constant's that are tried."""
_AT_THE_BOUND = 10.0
"""tanh of this is 1 in float32."""

Action = Float[Array, " action"]
"""An action in the form in which a network writes it."""
Risk = Callable[[Weights, int, bool], Scalar]
"""(actor, episodes, whether they are of held-back scenarios) → its risk. All actors meet the same episodes."""


@dataclass(frozen=True)
class Constants:
    """Searches over constant actions, for a task with this distribution of actions."""

    distribution: Distribution
    trials: int
    """The episodes of a usual trial. A search takes about twice as many in all."""
    is_gym: bool

    @property
    def searching(self) -> int:
        """The episodes that `best` plays."""
        return (POINTS + 1) * self._rounds * self._each_action

    @property
    def pulling(self) -> int:
        """The episodes that `pulled` plays."""
        return len(PULLS) * self._each_pull

    def best(self, risk: Risk, like: Weights) -> Action:
        """Search for the action of least risk, on the scenarios of training. `like` is any actor.

        All discrete actions are tried. In a box, each round tries a Latin hypercube around the best action so far, and
        the next round a smaller one.
        """
        size, rounds = self.distribution.size, self._rounds
        is_discrete = isinstance(self.distribution, Categorical)
        random = np.random.RandomState(0)
        levels = np.linspace(-1, 1, POINTS + 1, dtype=np.float32)
        hypercubes = np.reshape([random.permutation(levels) for _ in range(rounds * size)], (rounds, size, POINTS + 1))

        def of(action: Action) -> Scalar:
            return risk(as_actor(action, self.distribution, like), self._each_action, False)

        def one_round(number: Scalar, best: Action) -> Action:
            if is_discrete:
                others = jax.nn.one_hot((1 + number * POINTS + np.arange(min(POINTS, size - 1))) % size, size)
            else:
                others = jnp.clip(best[None] + SHRINKING**number * jnp.asarray(hypercubes)[number].T, -1, 1)
            return select(jnp.vstack([best, others]), of, lambda risks: (risks,))

        first = jax.nn.one_hot(0, size) if is_discrete else jnp.zeros(size, jnp.float32)
        return jax.lax.fori_loop(0, rounds, one_round, first)

    def pulled(self, risk: Risk, actor: Weights, action: Action) -> Weights:
        """Pull an actor towards this action, as far as the held-back scenarios favour.

        It then leaves the constant only where it was surest. The rest was largely the luck of its scenarios.
        """

        def of(share: Scalar) -> Scalar:
            return risk(towards(action, self.distribution, actor, share), self._each_pull, True)

        return towards(action, self.distribution, actor, select(jnp.array(PULLS), of, lambda risks: (risks,)))

    @property
    def _rounds(self) -> int:
        if isinstance(self.distribution, Categorical):
            return math.ceil((self.distribution.size - 1) / POINTS)
        return 3 if self.is_gym else 5

    @property
    def _each_action(self) -> int:
        return max(2 * self.trials // (max(self._rounds, 3) * (POINTS + 1)), 2)

    @property
    def _each_pull(self) -> int:
        return self.trials // 2


def towards(action: Action, distribution: Distribution, actor: Weights, share: Array | float) -> Weights:
    """Move an actor's means or logits this share of the way to those of a constant action. Any log σ stays."""
    is_discrete = isinstance(distribution, Categorical)
    outputs = _AT_THE_BOUND * action if is_discrete else jnp.clip(jnp.arctanh(action), -_AT_THE_BOUND, _AT_THE_BOUND)
    matrix, bias = (f"{name}{len(actor) // 2 - 1}" for name in "wb")
    return actor | {
        matrix: jnp.asarray(actor[matrix]).at[:, : len(action)].multiply(1 - share),
        bias: jnp.asarray(actor[bias]).at[: len(action)].multiply(1 - share).at[: len(action)].add(share * outputs),
    }


def as_actor(action: Action, distribution: Distribution, like: Weights) -> Weights:
    """Return an actor that always takes this action. It keeps the hidden layers of `like`, so that it can learn."""
    blind = with_head(like, distribution.size, 0.0, LOG_STD_RANGE[0]) | {"w0": jnp.zeros_like(like["w0"])}
    return towards(action, distribution, blind, 1.0)
