"""Let an agent's scales follow its policy, and keep an unstable plant from swamping them.

On an unstable plant a random policy can cost a million times what a good one does. In those units a good policy's
costs are rounding errors. So, early in a run, an episode whose costs run away is cut short. And the agent looks back at
intervals. If its costs have shrunk it starts afresh: with the scales and the steps of the last interval alone, and with
new critics. Its actor acts as before.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Scalar

from rcai.learning.scaling import Learned, Scaler, Scales
from rcai.policies.networks import InputMap, Weights
from rcai.simulation.player import COST, Transition
from rcai.simulation.simulator import choose

REVIEWS = 20
"""A run has this many intervals."""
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
"""Detours shrink to this if the share `COMMON` of an interval's episodes ran away, and `ENOUGH_CUTS` more."""

SHRUNK = 2.0
"""Such an agent starts afresh if the unit of cost has fallen by this factor. Others would lose by it."""
WAIT = 0.04
RAMP = 0.03
"""Its actor then waits for the new critics, and gathers pace, for these shares of the run."""
HURRY = 0.2
"""While it waits, the targets take this Polyak step too. Critics that see few steps ahead let go of the plant."""
PACE = 0.1
"""The share of each step that such an actor takes. Its first layer is now small beside Adam's steps."""


class Lately(NamedTuple):
    scales: Scales
    """Of the steps since the last review."""
    opening: Scalar
    """The highest cost among those of them that opened an episode."""
    excess_cuts: Scalar
    """How many more episodes were cut short than the share `COMMON` of those that began."""
    afresh_at: Scalar
    """The maturity at the latest fresh start, or 0."""
    reach: Scalar
    """How far a detour goes from the policy's action, as a share of the way to a random one."""


@dataclass(frozen=True)
class Settled:
    """An agent that keeps to all that it has met."""

    scaler: Scaler

    def init(self) -> Learned:
        return {}

    def runs_away(self, learned: Learned, steps: Transition, maturity: Scalar) -> Bool[Array, " n"] | None:
        """At which of these steps [n] an episode should be cut short."""
        return None

    def including(self, learned: Learned, steps: Transition, ended: Bool[Array, " n"], cut: Array | None) -> Learned:
        """`learned`, brought up to these steps [n]."""
        return self.scaler.including(learned, steps, ended)

    def reviewed(self, learned: Learned, first: Learned, maturity: Scalar) -> Learned:
        """`learned` after a review. `first` holds new networks."""
        return learned

    def paced(self, before: Learned, after: Learned, maturity: Scalar) -> Learned:
        """`after` an update, with as much of the actor's step as it should take."""
        return after

    def remembered(self, learned: Learned) -> Scalar | None:
        """How many of the latest steps still count, if not all."""
        return None

    def reach(self, learned: Learned) -> Scalar | None:
        return None

    def is_tame(self, learned: Learned) -> Scalar | bool:
        """Whether it has never been common for episodes to run away."""
        reach = self.reach(learned)
        return reach is None or reach == 1


class Following(Settled):
    def init(self) -> Learned:
        lowest = jnp.float32(jnp.finfo(jnp.float32).min)
        return {"lately": Lately(Scales.empty(self.scaler.input_size), lowest, *jnp.float32([0, 0, 1]))}

    def runs_away(self, learned: Learned, steps: Transition, maturity: Scalar) -> Bool[Array, " n"]:
        """One large cost, such as a toll, is not enough: the steps before it must have cost as much together."""
        met = learned["scales"].costs
        low = jnp.minimum(steps.cost.min(where=steps.alive, initial=jnp.inf), jnp.where(met.rows > 0, met.low, jnp.inf))
        far = RUNAWAY * (_opening(learned, steps) - low)
        is_far = (steps.cost - low > far) & (steps.view.spent - low * steps.view.time > far)
        return is_far & (far > 0) & ~steps.done & (maturity < EARLY)

    def including(self, learned: Learned, steps: Transition, ended: Bool[Array, " n"], cut: Array | None) -> Learned:
        lately: Lately = learned["lately"]
        lately = lately._replace(
            scales=self.scaler.including(learned | {"scales": lately.scales}, steps, ended)["scales"],
            opening=_opening(learned, steps),
            reach=jnp.where(lately.excess_cuts > ENOUGH_CUTS, SHORTEST_REACH, lately.reach),
            excess_cuts=lately.excess_cuts + (cut - COMMON * (steps.view.time == 0)).sum(where=steps.alive),
        )
        return self.scaler.including(learned, steps, ended) | {"lately": lately}

    def reviewed(self, learned: Learned, first: Learned, maturity: Scalar) -> Learned:
        old: Scales = learned["scales"]
        lately: Lately = learned["lately"]
        new = lately.scales._replace(ends_early=old.ends_early)
        shrinking = new.units.unit / old.units.unit
        # A rare success widens the scales too, and must not be forgotten.
        had_luck = old.costs.mean - old.costs.low > 2 * (old.costs.high - old.costs.mean)
        has_shrunk = (SHRUNK * shrinking < 1) & (new.costs.high > new.costs.low)
        is_due = jnp.logical_not(self.is_tame(learned)) & has_shrunk & ~had_luck & (maturity < EARLY)

        weights = _behind(learned["actor"].weights, old.inputs.standardiser, new.inputs.standardiser)
        afresh = first | {"scales": new, "actor": learned["actor"]._replace(weights=weights)}
        afresh["lately"] = lately._replace(afresh_at=maturity)
        learned = choose(is_due, learned | afresh, learned)
        kept: Lately = learned["lately"]
        return learned | {"lately": self.init()["lately"]._replace(afresh_at=kept.afresh_at, reach=kept.reach)}

    def paced(self, before: Learned, after: Learned, maturity: Scalar) -> Learned:
        afresh_at = before["lately"].afresh_at
        pace = jnp.where(afresh_at > 0, PACE * jnp.clip((maturity - afresh_at - WAIT) / RAMP, 0, 1), 1.0)
        weights = jax.tree.map(lambda a, b: a + pace * (b - a), before["actor"].weights, after["actor"].weights)
        after = after | {"actor": after["actor"]._replace(weights=weights)}
        if not {"critics", "target"} <= after.keys():
            return after
        hurry = jnp.where((afresh_at > 0) & (maturity < afresh_at + WAIT), HURRY, 0.0)
        followed = after.get("value", after["critics"]).weights
        return after | {"target": optax.incremental_update(followed, after["target"], hurry)}

    def remembered(self, learned: Learned) -> Scalar:
        return learned["scales"].costs.rows

    def reach(self, learned: Learned) -> Scalar:
        return learned["lately"].reach


def cut_short(steps: Transition, cut: Bool[Array, " n"] | None, horizon: int) -> Transition:
    """With a real end at each `cut`. A critic's guess of what follows would rest on no data, and would run away too."""
    if cut is None:
        return steps
    cost = jnp.where(cut, steps.cost * jnp.minimum(horizon - steps.view.time, CHARGED_STEPS), steps.cost)
    return steps._replace(terminated=steps.terminated | cut, costs=steps.costs | {COST: cost})


def _opening(learned: Learned, steps: Transition) -> Float[Array, ""]:
    opens = (steps.view.time < OPENING) & (True if steps.alive is None else steps.alive)
    return jnp.maximum(learned["lately"].opening, steps.cost.max(where=opens, initial=-jnp.inf))


def _behind(weights: Weights, old: InputMap, new: InputMap) -> Weights:
    """An `MLP` that gives behind the `new` map what `weights` gave behind the `old` one."""
    ratio = jnp.where(new.gain > 0, old.gain / jnp.where(new.gain > 0, new.gain, 1.0), 0.0)
    bias = weights["b0"] + jnp.dot(old(new.shift), weights["w0"], precision="float32")
    return weights | {"w0": weights["w0"] * ratio[:, None], "b0": bias}
