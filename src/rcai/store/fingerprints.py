"""The record of how a user's code behaved, and whether two such records tell of the same code."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_ROUNDING = 1e-3
"""No processor's rounding moves a number by this share of its size."""


class Program(NamedTuple):
    """A lowered JAX program. Two equal ones act alike on every key, at every step and in every state."""

    digest: str
    structure: str
    """A digest that leaves out the program's constants."""
    scalars: tuple[float, ...]
    """The constants that are single numbers."""


@dataclass(frozen=True)
class Fingerprint:
    """How a task, or a controller on a task, behaved with these arguments and at these parameters."""

    env_args: dict[str, Any]
    parameters: dict[str, float]
    program: Program | None
    """None for code that runs in Python, such as a Gym task."""
    episodes: list[list[float]]
    """A few numbers from the first steps of each of a few episodes. It is empty if episodes do not repeat."""

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Fingerprint":
        program = record["program"] and Program(*record["program"][:2], tuple(record["program"][2]))
        return cls(record["env_args"], record["parameters"], program, record["episodes"])

    def difference(self, now: "Fingerprint") -> str | None:
        """A difference between the two that rounding does not explain, in words."""
        if self.program and now.program and self.program.structure == now.program.structure:
            for before, after in zip(self.program.scalars, now.program.scalars, strict=False):
                if not np.isclose(after, before, rtol=_ROUNDING, atol=1e-5):
                    return f"a constant that was {before:g} is now {after:g}"
        if not self.episodes or np.shape(self.episodes) != np.shape(now.episodes):
            return None
        earlier = np.nan_to_num(self.episodes)
        differs = np.abs(np.nan_to_num(now.episodes) - earlier) > _ROUNDING * np.abs(earlier).max(axis=0) + 1e-6
        # Rounding may carry an episode or two across a threshold.
        if differs.any(axis=1).sum() > len(earlier) // 4:
            return "the same seeds give other episodes"
        return None
