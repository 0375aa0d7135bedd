"""An actor whose spread is the same in every state. It has the usual head, with no weights into log σ.

A policy gradient would otherwise narrow the spread wherever it first finds a fair action, and stop looking there.
"""

import math
from typing import TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Scalar

from rcai.learning.learner import Learner, Trainable
from rcai.learning.settings import EpisodeSettings
from rcai.policies.distributions import Categorical
from rcai.policies.networks import Networks, Weights

S = TypeVar("S", bound=EpisodeSettings)

FIRST_SPREAD = 0.5
ADOPTED_SPREAD = 0.1
"""σ before the tanh: of a new actor, and of one that another learner trained."""
ADOPTED_LOGITS = 0.1
"""Another learner's logits are multiplied by this, so that its second choices are tried too."""
SPREAD_PACE = 4.0
"""log σ is one number with far to go, so its steps are this many times Adam's."""


class OneSpreadLearner(Learner[S]):
    """What PPO and `pathwise` share."""

    epsilon_share = 0.3
    """Noise costs a policy that learns from its own episodes more than one that learns from a buffer."""

    def init(self, key: Array) -> Networks:
        """The first policy is nearly the same everywhere."""
        weights = self._with_head(super().init(key)["actor"].weights, 0.1, FIRST_SPREAD)
        return {"actor": Trainable.of(weights)}

    def adopted(self, weights: Weights) -> Trainable:
        """Return another learner's actor, with the same deterministic actions."""
        gain = ADOPTED_LOGITS if isinstance(self.distribution, Categorical) else 1.0
        return Trainable.of(self._with_head(weights, gain, ADOPTED_SPREAD))

    def with_one_spread(self, gradient: Weights) -> Weights:
        """Remove from `gradient` what would make the spread depend on the state."""
        matrix = f"w{len(self.settings.hidden)}"
        return gradient | {matrix: gradient[matrix].at[:, self.distribution.size :].set(0.0)}

    def descended(self, actor: Trainable, gradient: Weights, rate: Scalar) -> Trainable:
        """Take a step of Adam, with a longer one for log σ."""
        after = actor.descend(gradient, rate)
        bias = f"b{len(self.settings.hidden)}"
        further = (SPREAD_PACE - 1) * (after.weights[bias] - actor.weights[bias])
        return after._replace(
            weights=after.weights | {bias: after.weights[bias] + further.at[: self.distribution.size].set(0.0)}
        )

    def _with_head(self, weights: Weights, gain: float, spread: float) -> Weights:
        last = len(self.settings.hidden)
        bias = jnp.asarray(gain * weights[f"b{last}"]).at[self.distribution.size :].set(math.log(spread))
        return self.with_one_spread(weights | {f"w{last}": gain * weights[f"w{last}"], f"b{last}": bias})
