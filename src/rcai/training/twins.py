"""A seed's episodic agents at η ≥ 0 are identical until η is eased in. One of them trains that part for all."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from rcai.learning.trainer import Trainer
from rcai.training.program import Carry, Numbers


class Twins(NamedTuple):
    leaders: tuple[int, ...] = ()
    """For each agent, the first of its twins."""
    parting: int = 0
    """The iteration from which each goes its own way."""

    @classmethod
    def among(cls, agents: Sequence[Numbers], trainer: Trainer, iterations: int, width: int) -> "Twins":
        """There are none where agents share a vmap."""
        if width > 1:
            return cls()
        first: dict[tuple[bytes, ...], int] = {}
        leaders = []
        for number, own in enumerate(agents):
            neutral = own | {"eta": np.minimum(own["eta"], np.float32(0))}
            leaders.append(first.setdefault(tuple(x.tobytes() for x in jax.tree.leaves(neutral)), number))
        # A run's share is a float32, so its last neutral iteration is left to each agent.
        parting = int(trainer.learner.neutral_share * iterations * (1 - 1e-6))
        return cls(tuple(leaders), parting) if len(first) < len(agents) else cls()

    def within(self, start: int, stop: int) -> int:
        """`stop`, unless the twins part before it."""
        return min(stop, self.parting) if start < self.parting else stop

    def leading(self, iteration: int) -> list[int]:
        """The agents that must train from here, or nothing if all must."""
        return sorted(set(self.leaders)) if iteration < self.parting else []

    def spread(self, trained: list[Carry], iteration: int, lanes: Sequence[jax.Device]) -> list[Carry]:
        """Every agent's state, from the `leading` ones'. Twins that part need copies, since a chunk consumes one."""
        if iteration > self.parting:
            return trained
        of_leader = dict(zip(self.leading(0), trained, strict=True))
        states = [of_leader[leader] for leader in self.leaders]
        if iteration < self.parting:
            return states
        return [jax.device_put(each, lane, may_alias=False) for each, lane in zip(states, itertools.cycle(lanes))]
