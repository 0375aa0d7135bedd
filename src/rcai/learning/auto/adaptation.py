"""Early termination keeps an unstable plant from swamping an agent's scales.

On such a plant a random policy can cost a million times what a good one does, and in those units a good policy's costs
are rounding errors. So, early in a run, an episode whose costs run away is cut short.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Scalar

from rcai.learning.auto.normalisation import Scales
from rcai.simulation.player import COST, Transition

REVIEWS = 20
"""A run has this many windows, in each of which the agent counts its cuts afresh."""
EARLY = 0.4
"""The share of a run in which all this happens. The rest sees the task as it is."""

OPENING = 5
RUNAWAY = 4
"""Costs run away when they are this many times the highest in episodes' first `OPENING` steps, from the lowest."""
CHARGED_STEPS = 5
"""An episode that is cut short pays its last cost for up to this many steps. Far more would upset the critics."""
COMMON = 0.2
ENOUGH_CUTS = 10
SHORTEST_REACH = 0.15
"""Exploration shrinks to this if the share `COMMON` of a window's episodes ran away, and `ENOUGH_CUTS` more."""


class Adaptation(NamedTuple):
    """The state of early termination. Its first two fields describe the window of steps since the last review."""

    opening: Scalar
    """The highest cost among the steps that opened an episode."""
    excess_cuts: Scalar
    """How many more episodes were cut short than the share `COMMON` of those that began."""
    reach: Scalar
    """How far exploration goes from the policy's action, as a share of the way to a random one."""

    @classmethod
    def first(cls) -> "Adaptation":
        lowest = jnp.float32(jnp.finfo(jnp.float32).min)
        return cls(lowest, *jnp.float32([0, 1]))

    @property
    def is_stable(self) -> Bool[Array, ""]:
        """Whether it has never been common for episodes to run away."""
        return self.reach == 1

    def runs_away(self, scales: Scales, steps: Transition, maturity: Scalar) -> Bool[Array, " n"]:
        """Mark the steps [n] at which an episode should be cut short.

        One large cost, such as a toll, is not enough: the steps before it must have cost as much together.
        """
        met = scales.costs
        low = jnp.minimum(steps.cost.min(where=steps.alive, initial=jnp.inf), jnp.where(met.rows > 0, met.low, jnp.inf))
        far = RUNAWAY * (self._opening(steps) - low)
        is_far = (steps.cost - low > far) & (steps.view.spent - low * steps.view.time > far)
        return is_far & (far > 0) & ~steps.done & (maturity < EARLY)

    def update(self, steps: Transition, cut: Array) -> "Adaptation":
        """Add these steps [n] to the window."""
        return self._replace(
            opening=self._opening(steps),
            reach=jnp.where(self.excess_cuts > ENOUGH_CUTS, SHORTEST_REACH, self.reach),
            excess_cuts=self.excess_cuts + (cut - COMMON * (steps.view.time == 0)).sum(where=steps.alive),
        )

    def review(self) -> "Adaptation":
        """Begin a new window."""
        return Adaptation.first()._replace(reach=self.reach)

    def _opening(self, steps: Transition) -> Scalar:
        opens = (steps.view.time < OPENING) & (True if steps.alive is None else steps.alive)
        return jnp.maximum(self.opening, steps.cost.max(where=opens, initial=-jnp.inf))


def cut_short(steps: Transition, cut: Bool[Array, " n"] | None, horizon: int) -> Transition:
    """Terminate at each `cut`. A critic's guess of what follows would rest on no data, and would run away too."""
    if cut is None:
        return steps
    cost = jnp.where(cut, steps.cost * jnp.minimum(horizon - steps.view.time, CHARGED_STEPS), steps.cost)
    return steps._replace(terminated=steps.terminated | cut, costs=steps.costs | {COST: cost})
