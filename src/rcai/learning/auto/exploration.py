"""An explorer chooses when an environment takes a random action in place of the policy's."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from rcai.policies.distributions import Distribution

HOLDS = (1, 2, 5, 25)
"""For how many steps each exploring environment in turn keeps to a random action. They divide a block."""
RANDOM_SHARE = 0.25
"""The share of the time for which an exploring environment holds a random action."""


class ActionNoise(NamedTuple):
    """The randomness in one action during training."""

    policy: Float[Array, "*steps action"]
    is_random: Bool[Array, "*steps"] | bool = False
    """Whether to take `instead`, and not the policy's action."""
    instead: Float[Array, "*steps action"] | float = 0.0
    reach: Float[Array, "*steps"] | None = None
    """If given, a continuous action goes only this share of the way to `instead`."""


@dataclass(frozen=True)
class Explorer:
    """This explorer acts uniformly while the agent warms up, and then leaves every action to the policy."""

    envs: int
    distribution: Distribution

    @property
    def exploring(self) -> int:
        """The last so many environments explore after the warm-up too. Their episodes count in no figure."""
        return 0

    def noise(
        self,
        policy: Float[Array, "steps envs action"],
        warming: Bool[Array, " steps"],
        extra: Float[Array, "steps exploring action"],
        bits: UInt32[Array, "steps exploring"],
    ) -> ActionNoise:
        """Make a block of steps' noise from the policy's. `extra` and `bits` are the explorer's random numbers."""
        is_random = jnp.broadcast_to(warming[:, None], policy.shape[:2])
        return ActionNoise(policy, is_random, self.distribution.uniform(policy))


class HeldExplorer(Explorer):
    """A quarter of the environments hold random actions, so that the critics keep seeing other actions."""

    @property
    def exploring(self) -> int:
        return self.envs // 4

    def noise(
        self,
        policy: Float[Array, "steps envs action"],
        warming: Bool[Array, " steps"],
        extra: Float[Array, "steps exploring action"],
        bits: UInt32[Array, "steps exploring"],
    ) -> ActionNoise:
        usual = super().noise(policy, warming, extra, bits)
        holds = np.resize(HOLDS, self.exploring)[None]
        began = np.arange(len(policy))[:, None] // holds * holds
        at_its_start = began, np.arange(self.exploring)

        def for_all_envs(x: Array) -> Array:
            return jnp.pad(x, [(0, 0), (self.envs - self.exploring, 0)] + [(0, 0)] * (x.ndim - 2))

        is_holding = for_all_envs(bits[at_its_start] < np.uint32(RANDOM_SHARE * 2**32))
        held = for_all_envs(self.distribution.uniform(extra[at_its_start]))
        return ActionNoise(policy, usual.is_random | is_holding, jnp.where(is_holding[..., None], held, usual.instead))
