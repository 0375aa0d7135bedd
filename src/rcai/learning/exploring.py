"""Explorers choose when an environment takes a random action in place of the policy's."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from rcai.policies.distributions import Distribution

HOLDS = (1, 2, 5, 25)
"""For how many steps each exploring environment in turn keeps to a random action. They divide a block."""
DETOUR_CHANCE = 0.25


class ActionNoise(NamedTuple):
    """The chance in one action during training."""

    policy: Float[Array, "*steps action"]
    strays: Bool[Array, "*steps"] | bool = False
    """Whether to take `instead`, and not the policy's action."""
    instead: Float[Array, "*steps action"] | float = 0.0
    reach: Float[Array, "*steps"] | None = None
    """If given, a continuous action goes only this share of the way to `instead`."""


@dataclass(frozen=True)
class Explorer:
    """Acts uniformly while the agent warms up, and then leaves every action to the policy."""

    envs: int
    distribution: Distribution

    @property
    def exploring(self) -> int:
        """The last so many environments stray after the warm-up too. Their episodes count in no figure."""
        return 0

    def noise(
        self,
        policy: Float[Array, "steps envs action"],
        warming: Bool[Array, " steps"],
        own: Float[Array, "steps exploring action"],
        bits: UInt32[Array, "steps exploring"],
    ) -> ActionNoise:
        """For a block of steps, from the policy's noise and some random numbers of the explorer's `own`."""
        strays = jnp.broadcast_to(warming[:, None], policy.shape[:2])
        return ActionNoise(policy, strays, self.distribution.uniform(policy))


class Detours(Explorer):
    """A quarter of the environments take random detours, so that the critics keep seeing other actions."""

    @property
    def exploring(self) -> int:
        return self.envs // 4

    def noise(
        self,
        policy: Float[Array, "steps envs action"],
        warming: Bool[Array, " steps"],
        own: Float[Array, "steps exploring action"],
        bits: UInt32[Array, "steps exploring"],
    ) -> ActionNoise:
        usual = super().noise(policy, warming, own, bits)
        holds = np.resize(HOLDS, self.exploring)[None]
        began = np.arange(len(policy))[:, None] // holds * holds
        at_its_start = began, np.arange(self.exploring)

        def for_all_envs(x: Array) -> Array:
            return jnp.pad(x, [(0, 0), (self.envs - self.exploring, 0)] + [(0, 0)] * (x.ndim - 2))

        on_detour = for_all_envs(bits[at_its_start] < np.uint32(DETOUR_CHANCE * 2**32))
        detour = for_all_envs(self.distribution.uniform(own[at_its_start]))
        return ActionNoise(policy, usual.strays | on_detour, jnp.where(on_detour[..., None], detour, usual.instead))
