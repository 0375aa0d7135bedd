"""The record of how a user's code behaved, and whether two such records tell of the same code."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_FAR_PAST_ROUNDING = 1e-3
_NEGLIGIBLE = 1e-5
"""A constant this small may be the rounding error of a zero."""


@dataclass(frozen=True)
class Program:
    """A traced program. Two that are equal act alike on every key, at every step and in every state."""

    operations: str
    """A digest of all but its constants."""
    constants: str
    sizes: tuple[float, ...]
    """The mean magnitude of each constant."""
    calls_python: bool
    """If so, the program does not show all that the code does."""
    results: str = ""
    """For such a program, a digest of what it gave in this process."""

    def is_same(self, other: "Program") -> bool:
        return self == other and not self.calls_python

    def difference(self, now: "Program") -> str | None:
        """What no rounding explains. Another release of JAX may trace other operations, so those prove nothing."""
        if self.operations != now.operations:
            return None
        for before, after in zip(self.sizes, now.sizes, strict=True):
            if abs(after - before) > _FAR_PAST_ROUNDING * max(before, after) + _NEGLIGIBLE:
                return f"a constant of size {before:g} is now of size {after:g}"
        return None


@dataclass(frozen=True)
class Episodes:
    """A few episodes on fixed keys, cut into stretches of steps."""

    generator: str
    """JAX's random generator. Under another, the same keys give other episodes."""
    ends: list[int]
    """The last step of each stretch, counted from 1."""
    means: dict[str, list[list[float]]]
    """For the cost, the observations and so on: [stretch, episode]."""
    slack: dict[str, list[float]]
    """How far rounding may move each of them: [stretch]."""
    chaotic: list[bool]
    """Whether rounding alone has led some episode elsewhere by then: [stretch]."""

    def difference(self, now: "Episodes") -> str | None:
        """What no rounding explains. One episode in eight may differ, since it may have met a threshold."""
        if self.ends != now.ends or self.generator != now.generator:
            return None
        for stretch, end in enumerate(self.ends):
            for name in (name for name in self.means if name in now.means):
                before = np.array(self.means[name][stretch])
                after = np.array(now.means[name][stretch])
                excused = len(before) // (2 if self.chaotic[stretch] else 8)
                differs = ~np.isclose(after, before, rtol=0, atol=self.slack[name][stretch], equal_nan=True)
                if differs.sum() > excused:
                    first = differs.argmax()
                    return f"by step {end}, on the same keys, {name} was {before[first]:.9g} and is {after[first]:.9g}"
        return None


@dataclass(frozen=True, eq=False)
class Fingerprint:
    env_args: dict[str, Any]
    parameters: dict[str, float]
    """Those that differ from the task's own, and the horizon. With `env_args`, they say where it was taken."""
    program: Program
    episodes: Episodes

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Fingerprint":
        program = Program(**record["program"] | {"sizes": tuple(record["program"]["sizes"])})
        return cls(record["env_args"], record["parameters"], program, Episodes(**record["episodes"]))
