"""Move arrays between the host, where they have a row per agent, and the waves on the devices."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, PyTree

from rcai.training.checkpoint import is_key


@dataclass(frozen=True)
class Waves:
    count: int
    """Of agents."""
    width: int
    lanes: list[jax.Device]

    def scatter(self, tree: PyTree) -> list[PyTree]:
        """A tree for each wave, on its device. Copies of the last agent fill the last wave."""
        places = np.arange(math.ceil(self.count / self.width) * self.width)
        waves = np.minimum(places, self.count - 1).reshape(-1, self.width)
        return [
            jax.device_put(jax.tree.map(operator.itemgetter(rows), tree), lane)
            for rows, lane in zip(waves, itertools.cycle(self.lanes))
        ]

    def gather(self, waves: Sequence[PyTree]) -> PyTree:
        def join(*parts: Array) -> np.ndarray:
            return np.concatenate([jax.random.key_data(part) if is_key(part) else part for part in parts])[: self.count]

        return jax.tree.map(join, *waves)
