"""Scale adaptation keeps an unstable plant from swamping an agent's scales.

On such a plant a random policy can cost a million times what a good one does, and in those units a good policy's costs
are rounding errors. So, early in a run, an episode whose costs run away is cut short. The agent also reviews its
latest window of steps at intervals. If its costs have shrunk it resets: it keeps the scales and the steps of that
window alone, and takes new critics. Its actor acts as before.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Scalar

from rcai.learning.auto.normalisation import Scales
from rcai.policies.networks import InputMap, Networks, Weights
from rcai.simulation.player import COST, Transition
from rcai.simulation.simulator import choose

REVIEWS = 20
"""A run has this many windows."""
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

SHRUNK = 2.0
"""Such an agent resets if the unit of cost has fallen by this factor. Other agents would lose by a reset."""
WAIT = 0.04
RAMP = 0.03
"""Its actor then waits for the new critics, and gathers pace, for these shares of the run."""
POLYAK_AFTER_RESET = 0.2
"""While it waits, the targets take this Polyak step too. Critics that see few steps ahead let go of the plant."""
PACE = 0.1
"""The share of each step that such an actor takes. Its first layer is now small beside Adam's steps."""


class Adaptation(NamedTuple):
    """The state of scale adaptation. Its first three fields describe the window of steps since the last review."""

    scales: Scales
    opening: Scalar
    """The highest cost among the steps that opened an episode."""
    excess_cuts: Scalar
    """How many more episodes were cut short than the share `COMMON` of those that began."""
    reset_at: Scalar
    """The maturity at the latest reset, or 0."""
    reach: Scalar
    """How far exploration goes from the policy's action, as a share of the way to a random one."""

    @classmethod
    def first(cls, input_size: int) -> "Adaptation":
        lowest = jnp.float32(jnp.finfo(jnp.float32).min)
        return cls(Scales.empty(input_size), lowest, *jnp.float32([0, 0, 1]))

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

    def update(self, steps: Transition, cut: Array, update_scales: Callable[[Scales], Scales]) -> "Adaptation":
        """Add these steps [n] to the window. `update_scales` adds them to any scales."""
        return self._replace(
            scales=update_scales(self.scales),
            opening=self._opening(steps),
            reach=jnp.where(self.excess_cuts > ENOUGH_CUTS, SHORTEST_REACH, self.reach),
            excess_cuts=self.excess_cuts + (cut - COMMON * (steps.view.time == 0)).sum(where=steps.alive),
        )

    def review(
        self, networks: Networks, scales: Scales, untrained: Networks, maturity: Scalar
    ) -> tuple[Networks, Scales, "Adaptation"]:
        """Reset the agent to `untrained` critics if that is due, and begin a new window."""
        latest = self.scales._replace(ends_early=scales.ends_early)
        # A rare success widens the scales too, and must not be forgotten.
        had_luck = scales.costs.mean - scales.costs.low > 2 * (scales.costs.high - scales.costs.mean)
        has_shrunk = (SHRUNK * (latest.units.unit / scales.units.unit) < 1) & (latest.costs.high > latest.costs.low)
        is_due = ~self.is_stable & has_shrunk & ~had_luck & (maturity < EARLY)

        weights = _behind(networks["actor"].weights, scales.inputs.standardiser, latest.inputs.standardiser)
        after_reset = untrained | {"actor": networks["actor"]._replace(weights=weights)}, latest, maturity
        networks, scales, reset_at = choose(is_due, after_reset, (networks, scales, self.reset_at))
        return networks, scales, Adaptation.first(len(scales.inputs.mean))._replace(reset_at=reset_at, reach=self.reach)

    def paced(self, before: Weights, after: Weights, maturity: Scalar) -> Weights:
        """Take as much of the actor's step from `before` to `after` as it should take."""
        pace = jnp.where(self.reset_at > 0, PACE * jnp.clip((maturity - self.reset_at - WAIT) / RAMP, 0, 1), 1.0)
        return jax.tree.map(lambda old, new: old + pace * (new - old), before, after)

    def extra_polyak_step(self, maturity: Scalar) -> Scalar:
        return jnp.where((self.reset_at > 0) & (maturity < self.reset_at + WAIT), POLYAK_AFTER_RESET, 0.0)

    def _opening(self, steps: Transition) -> Scalar:
        opens = (steps.view.time < OPENING) & (True if steps.alive is None else steps.alive)
        return jnp.maximum(self.opening, steps.cost.max(where=opens, initial=-jnp.inf))


def cut_short(steps: Transition, cut: Bool[Array, " n"] | None, horizon: int) -> Transition:
    """Terminate at each `cut`. A critic's guess of what follows would rest on no data, and would run away too."""
    if cut is None:
        return steps
    cost = jnp.where(cut, steps.cost * jnp.minimum(horizon - steps.view.time, CHARGED_STEPS), steps.cost)
    return steps._replace(terminated=steps.terminated | cut, costs=steps.costs | {COST: cost})


def _behind(weights: Weights, old: InputMap, new: InputMap) -> Weights:
    """Return an `MLP` that gives behind the `new` map what `weights` gave behind the `old` one."""
    ratio = jnp.where(new.gain > 0, old.gain / jnp.where(new.gain > 0, new.gain, 1.0), 0.0)
    bias = weights["b0"] + jnp.dot(old(new.shift), weights["w0"], precision="float32")
    return weights | {"w0": weights["w0"] * ratio[:, None], "b0": bias}
