"""Two risks for Playground's tasks, which have none of their own.

`region` is noise on the cost past a position (Luo et al., 2023). `speed` is a rare penalty past a speed
(Urpí et al., 2021).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rcai.deferred import jax, jnp


class Place(NamedTuple):
    """Where a task's hazards lie by default."""

    joint: str
    """Its position and speed count. Of a free joint, those along x."""
    position: float
    speed: float


_BODIES = {
    Place("shoulder", 0.0, 4.0): ("AcrobotSwingup", "AcrobotSwingupSparse"),
    Place("cup_x", 0.0, 0.5): ("BallInCup",),
    Place("slider", -0.25, 1.5): (
        "CartpoleBalance",
        "CartpoleBalanceSparse",
        "CartpoleSwingup",
        "CartpoleSwingupSparse",
    ),
    Place("rootx", 3.0, 4.0): ("CheetahRun",),
    Place("proximal", 0.0, 3.0): ("FingerSpin", "FingerTurnEasy", "FingerTurnHard"),
    Place("root", 0.0, 0.05): ("FishSwim",),
    Place("rootx", 1.0, 1.0): ("HopperHop", "HopperStand", "WalkerRun", "WalkerStand", "WalkerWalk"),
    Place("root", 1.0, 1.0): ("HumanoidRun", "HumanoidStand", "HumanoidWalk"),
    Place("hinge", 0.0, 4.0): ("PendulumSwingup",),
    Place("root_x", 0.0, 0.05): ("PointMass",),
    Place("shoulder", 0.0, 2.0): ("ReacherEasy", "ReacherHard"),
    Place("rootx", 0.0, 0.1): ("SwimmerSwimmer6",),
}
PLACES = dict(sorted((task, place) for place, tasks in _BODIES.items() for task in tasks))
"""Every task of the dm_control suite."""


@dataclass(frozen=True)
class Region:
    """Past `hazard_position`, a step costs `hazard_cost` + `hazard_noise` × N(0, 1) more."""

    hazard_position: float
    hazard_noise: float = 1.0
    hazard_cost: float = 0.0

    def is_inside(self, position: jax.Array, speed: jax.Array) -> jax.Array:
        """Whether a step is in the hazard."""
        return position > self.hazard_position

    def extra_cost(self, key: jax.Array, position: jax.Array, speed: jax.Array) -> jax.Array:
        """Draw what the hazard adds to the cost of a step."""
        inside = self.is_inside(position, speed)
        return jnp.where(inside, self.hazard_cost + self.hazard_noise * jax.random.normal(key), 0.0)


@dataclass(frozen=True)
class Speed:
    """Past `hazard_speed` either way, a step costs `hazard_cost` more, and `hazard_penalty` at `hazard_chance`."""

    hazard_speed: float
    hazard_penalty: float = 10.0
    hazard_chance: float = 0.01
    hazard_cost: float = 0.0

    def is_inside(self, position: jax.Array, speed: jax.Array) -> jax.Array:
        """Whether a step is in the hazard."""
        return jnp.abs(speed) > self.hazard_speed

    def extra_cost(self, key: jax.Array, position: jax.Array, speed: jax.Array) -> jax.Array:
        """Draw what the hazard adds to the cost of a step."""
        inside = self.is_inside(position, speed)
        struck = jax.random.bernoulli(key, self.hazard_chance)
        return jnp.where(inside, self.hazard_cost + self.hazard_penalty * struck, 0.0)
