"""Held exploration: some environments hold random actions, so that the critics keep seeing other actions."""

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


def action_noise(
    distribution: Distribution,
    policy: Float[Array, "steps envs action"],
    warming: Bool[Array, " steps"],
    extra: Float[Array, "steps exploring action"],
    bits: UInt32[Array, "steps exploring"],
) -> ActionNoise:
    """Make the noise of a block of steps from the `policy`'s. Every action is uniform while the agent is `warming` up.

    The last environments explore afterwards too. There is one for each column of the random numbers `extra` and `bits`.
    """
    steps, envs, _ = policy.shape
    exploring = bits.shape[1]
    holds = np.resize(HOLDS, exploring)[None]
    first_of_hold = np.arange(steps)[:, None] // holds * holds, np.arange(exploring)

    def for_all_envs(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), (envs - exploring, 0)] + [(0, 0)] * (x.ndim - 2))

    is_holding = for_all_envs(bits[first_of_hold] < np.uint32(RANDOM_SHARE * 2**32))
    held = for_all_envs(distribution.uniform(extra[first_of_hold]))
    instead = jnp.where(is_holding[..., None], held, distribution.uniform(policy))
    return ActionNoise(policy, warming[:, None] | is_holding, instead)
