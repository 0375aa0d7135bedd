"""Deal a run's agents into waves, each of which shares a `vmap` on one device, and spare them repeated work."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from rcai.learning.trainer import Trainer
from rcai.training.checkpoint import is_key
from rcai.training.program import Carry, Numbers


@dataclass(frozen=True)
class Waves:
    """This moves arrays between Python, where they have a row for each agent, and the waves on the devices."""

    count: int
    """The number of agents."""
    width: int
    lanes: list[jax.Device]

    def scatter(self, tree: PyTree) -> list[PyTree]:
        """Return a tree for each wave, on its device. Copies of the last agent fill the last wave."""
        places = np.arange(math.ceil(self.count / self.width) * self.width)
        waves = np.minimum(places, self.count - 1).reshape(-1, self.width)
        return [
            jax.device_put(jax.tree.map(operator.itemgetter(rows), tree), lane)
            for rows, lane in zip(waves, itertools.cycle(self.lanes))
        ]

    def gather(self, waves: Sequence[PyTree]) -> PyTree:
        """Undo `scatter`."""

        def join(*parts: Array) -> np.ndarray:
            return np.concatenate([jax.random.key_data(part) if is_key(part) else part for part in parts])[: self.count]

        return jax.tree.map(join, *waves)


class Twins(NamedTuple):
    """A seed's episodic agents at η ≥ 0 are identical until η is warmed up. One of them trains that part for all."""

    leaders: tuple[int, ...] = ()
    """For each agent, the first of its twins."""
    parting: int = 0
    """The iteration from which each goes its own way."""

    @classmethod
    def among(cls, agents: Sequence[Numbers], trainer: Trainer, iterations: int, width: int) -> "Twins":
        """Find the twins. There are none where agents share a vmap."""
        if width > 1:
            return cls()
        first: dict[tuple[bytes, ...], int] = {}
        leaders = []
        for number, per_agent in enumerate(agents):
            neutral = per_agent | {"eta": np.minimum(per_agent["eta"], np.float32(0))}
            leaders.append(first.setdefault(tuple(x.tobytes() for x in jax.tree.leaves(neutral)), number))
        # A run's share is a float32, so its last neutral iteration is left to each agent.
        parting = int(trainer.learner.neutral_share * iterations * (1 - 1e-6))
        return cls(tuple(leaders), parting) if len(first) < len(agents) else cls()

    def within(self, start: int, stop: int) -> int:
        """Return `stop`, unless the twins part before it."""
        return min(stop, self.parting) if start < self.parting else stop

    def leading(self, iteration: int) -> list[int]:
        """Return the agents that must train from here, or nothing if all must."""
        return sorted(set(self.leaders)) if iteration < self.parting else []

    def spread(self, trained: list[Carry], iteration: int, lanes: Sequence[jax.Device]) -> list[Carry]:
        """Give every agent its leader's state. Twins that part need copies, since a chunk consumes its state."""
        if iteration > self.parting:
            return trained
        of_leader = dict(zip(self.leading(0), trained, strict=True))
        states = [of_leader[leader] for leader in self.leaders]
        if iteration < self.parting:
            return states
        return [jax.device_put(each, lane, may_alias=False) for each, lane in zip(states, itertools.cycle(lanes))]
