"""Prioritised replay of rare states, in which a tail of costs is decided.

The choice depends on the state alone, so it biases no state's value.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, UInt32

from rcai.learning.auto.normalisation import Moments
from rcai.learning.replay import Buffer, Rows
from rcai.policies.networks import InputMap

RARE = 6.0
"""A state is rare if any one observation lies so many standard deviations from its mean."""
CANDIDATES = 32
"""Each prioritised row of a batch is chosen among so many."""


def any_seen(inputs: Moments, observations: InputMap) -> Bool[Array, ""]:
    """Whether the agent has met a rare state. Until then the search for one can be skipped."""
    extremes = jnp.stack([inputs.low, inputs.high])[:, : len(observations.gain)]
    return jnp.abs(observations(extremes)).max() > RARE


def candidate_bits(bits: UInt32[Array, " n"]) -> UInt32[Array, "n candidates"]:
    """Odd multiples of a random number, less their lowest bits, are random enough, and cost nothing to draw."""
    return bits[:, None] * np.arange(1, 2 * CANDIDATES, 2, dtype=np.uint32)[None] >> 3


def rarest(buffer: Buffer, candidates: UInt32[Array, "n candidates"], observations: InputMap) -> Rows:
    """From each line of `candidates`, take the row that lies furthest beyond `RARE`, or else the first."""
    obs = buffer.at[candidates, : len(observations.gain)].get(mode="promise_in_bounds")
    furthest = jnp.maximum(jnp.abs(observations(obs)).max(-1), RARE).argmax(-1)
    return candidates[np.arange(len(candidates)), furthest]
