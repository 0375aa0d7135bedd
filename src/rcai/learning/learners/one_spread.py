"""What PPO and `pathwise` share: SOAP, and an actor whose spread is the same in every state.

It has the usual head, with no weights into log σ. A policy gradient would otherwise narrow the spread wherever it first
finds a fair action, and stop looking there.
"""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree, Scalar

from rcai.learning.learner import Learner
from rcai.learning.settings import EpisodeSettings
from rcai.learning.soap import Preconditioned
from rcai.policies.networks import Networks, Weights, with_head

S = TypeVar("S", bound=EpisodeSettings)

FIRST_SPREAD = 0.5
ADOPTED_SPREAD = 0.05
"""σ before the tanh: of a new actor, and of one that another learner trained."""
LARGEST = 4.0
"""A batch counts for at most this many recent ones."""


class OneSpreadLearner(Learner[S]):
    """Its networks hold `usual_norm`, for `beside_the_usual`."""

    epsilon_share = 0.1
    """Noise costs a policy that learns from its own episodes more than one that learns from a buffer."""

    def init(self, key: Array) -> Networks:
        """The first policy is nearly the same everywhere."""
        weights = with_head(super().init(key)["actor"].weights, self.distribution.size, 0.1, math.log(FIRST_SPREAD))
        return {"actor": Preconditioned.of(weights, self.distribution.size), "usual_norm": jnp.float32(0)}

    def adopted(self, weights: Weights) -> Weights:
        """A small spread also keeps PPO's steps small, since its clipping measures them in σ.

        Logits stay as they are. A softer policy would adapt to its own noise, and its likeliest actions would be worse.
        """
        return with_head(weights, self.distribution.size, 1.0, math.log(ADOPTED_SPREAD))


def beside_the_usual(arrays: PyTree, usual_norm: Scalar) -> tuple[PyTree, Scalar]:
    """Return a batch's arrays in units of recent ones' norm, and at most `LARGEST` of those; and the new usual norm.

    Their size can change a thousandfold in a run. But to give all batches one norm would slight those that hold a rare
    cost. Arrays that are not finite become 0.
    """
    norm = optax.tree.norm(arrays)
    is_sound = jnp.isfinite(norm) & (norm > 0)
    before = jnp.where(usual_norm > 0, usual_norm, norm)
    size = jnp.minimum(norm / before, LARGEST)
    scaled = jax.tree.map(lambda each: jnp.where(is_sound, size * each / norm, 0.0), arrays)
    return scaled, jnp.where(is_sound, before * (0.9 + 0.1 * size), usual_norm)
