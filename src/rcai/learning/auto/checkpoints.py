"""Checkpoint selection, for RSAC with discrete actions in long episodes.

One action then matters so little that the critics' errors can flip it, and a good policy can come and go until the
last update. So the agent keeps its latest actors, and tries them at the end.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from rcai.learning.losses import eta_at
from rcai.learning.selection import Trials, select
from rcai.policies.networks import InputMap, Weights
from rcai.risk import entropic_risk, exp_transform

KEPT = 8
"""The actors of so many reviews are kept."""
EPISODES = 32
_FEWEST_EPISODES = 4
STANDARD_ERRORS = 2.0
"""An earlier actor replaces the final one only if it is ahead by so many."""


def episodes_each(most_episodes: int) -> int:
    """How many episodes each actor is tried on. That is none if too few are affordable to tell actors apart."""
    episodes = min(EPISODES, most_episodes // (KEPT + 1))
    return episodes if episodes >= _FEWEST_EPISODES else 0


class Checkpoints(NamedTuple):
    """The latest actors, oldest first. Each reads raw observations."""

    actor: Weights
    maturity: Float[Array, " kept"]

    @classmethod
    def first(cls, actor: Weights) -> "Checkpoints":
        return jax.tree.map(lambda x: jnp.stack([x] * KEPT), cls(actor, jnp.float32(0)))

    def update(self, actor: Weights, maturity: Scalar) -> "Checkpoints":
        """Add this actor, and drop the oldest."""
        latest = Checkpoints(actor, jnp.float32(maturity))
        return jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), self, latest)

    def best(self, final: Weights, eta: Scalar, trials: Trials, key: Array) -> Weights:
        """Return the `final` actor, unless one from after the warm-up of η is clearly better."""
        if not (episodes := episodes_each(trials.most_episodes)):
            return final
        actors = jax.tree.map(lambda last, earlier: jnp.concatenate([last[None], earlier]), final, self.actor)
        is_eligible = jnp.append(False, eta_at(self.maturity, eta) == eta)
        identity = InputMap.identity(len(final["w0"]))

        def rank(costs: Float[Array, "actor episode"]) -> tuple[Array]:
            """All actors met the same episodes, so each is compared with the final one in pairs."""
            terms = exp_transform(costs - entropic_risk(costs[0], eta), eta)
            gains = terms[:1] - terms
            lead = gains.mean(1) - STANDARD_ERRORS * gains.std(1, ddof=1) / episodes**0.5
            return (jnp.where(is_eligible & (lead > 0), -lead, 0.0),)

        return select(actors, lambda actor: trials.play(actor, identity, key, episodes).spent, rank)
