"""A normaliser stands between a task's units and the networks'. `RunningNormaliser` brings any task's numbers near 1.

Dividing costs by s leaves the problem as it is, if η becomes ηs and ε becomes ε/s. An agent takes its
scales from all that it has met so far, since a random policy's costs can be a poor guide to a good one's.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree, Scalar

from rcai.policies.networks import InputMap
from rcai.simulation.player import Transition

FIRST_EPSILON = 0.3
LAST_EPSILON = 0.003
"""ε falls between these shares of the cost scale."""
ANNEALED_BY = 0.8
_WIDEST_INPUT = 16.0
"""An input's range spans at most this many units, however rare its extremes."""


class Moments(NamedTuple):
    """Running statistics of each column of the rows seen so far."""

    rows: Scalar
    mean: Float[Array, "*columns"]
    variance: Float[Array, "*columns"]
    low: Float[Array, "*columns"]
    high: Float[Array, "*columns"]

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.float32(0), zeros, zeros, zeros, zeros)

    def update(self, x: Float[Array, " n *columns"], counts: Bool[Array, " n"] | None = None) -> "Moments":
        """Add the rows of `x`, or those for which `counts` is true, of which there is at least one."""
        where = None if counts is None else counts.reshape(-1, *[1] * (x.ndim - 1))
        rows = self.rows + (len(x) if counts is None else counts.sum())
        share = (rows - self.rows) / rows
        shift = x.mean(0, where=where) - self.mean
        variance = self.variance + share * (x.var(0, where=where) + (1 - share) * shift**2 - self.variance)
        low = jnp.where(self.rows > 0, self.low, jnp.inf)
        high = jnp.where(self.rows > 0, self.high, -jnp.inf)
        return Moments(
            rows=rows,
            mean=self.mean + share * shift,
            variance=variance,
            low=jnp.minimum(x.min(0, where=where, initial=jnp.inf), low),
            high=jnp.maximum(x.max(0, where=where, initial=-jnp.inf), high),
        )

    @property
    def standardiser(self) -> InputMap:
        """A column that has never changed says nothing, and becomes 0."""
        spread = jnp.maximum(jnp.sqrt(self.variance), (self.high - self.low) / _WIDEST_INPUT)
        varies = self.high > self.low
        return InputMap(self.mean, jnp.where(varies, 1 / jnp.where(varies, spread, 1.0), 0.0))


class Units(NamedTuple):
    """The networks see a step's cost as (c − offset) / unit."""

    unit: Array | float = 1.0
    offset: Array | float = 0.0


class Scales(NamedTuple):
    """The state of a `RunningNormaliser`."""

    inputs: Moments
    costs: Moments
    """The statistics of single steps' costs."""
    ends_early: Scalar
    """1 once an episode has terminated before its time limit."""

    @classmethod
    def empty(cls, inputs: int) -> "Scales":
        return cls(Moments.empty((inputs,)), Moments.empty(), jnp.float32(0))

    def update(self, inputs: Array, costs: Array, early: Array, counts: Array | None = None) -> "Scales":
        """Add these steps. `early` marks those that terminated before the time limit."""
        ends_early = jnp.maximum(self.ends_early, early.any(where=counts))
        return Scales(self.inputs.update(inputs, counts), self.costs.update(costs, counts), ends_early)

    def frozen(self) -> "Scales":
        """Fix the inputs' mean and variance. A flood of other steps would shift them under a trained actor."""
        return self._replace(inputs=self.inputs._replace(rows=jnp.float32(1e30)))

    @property
    def units(self) -> Units:
        """The unit is how much a step's cost varies. The offset, mostly 0, is a constant that would drown the rest.

        Where an episode can end early, a step's alternative is no step, so the spread is taken about 0.
        """
        costs = self.costs
        about_zero = (self.ends_early > 0) | (costs.high == costs.low)
        spread = jnp.sqrt(costs.variance + about_zero * costs.mean**2)
        unit = jnp.where(spread > 0, spread, 1.0)
        return Units(unit, jnp.sign(costs.mean) * jnp.maximum(jnp.abs(costs.mean) - 2 * unit, 0.0))


def epsilon_at(maturity: Array | float, unit: Array | float, eta: Array | float, given: Array | float) -> Scalar:
    """Return ε in the task's units. It falls geometrically to the `given` ε, or if that is 0 to rcai's.

    A high ε explores, and a low one is nearly optimal for the plain cost. A negative η needs ε < 1/|η|.
    """
    ceiling = 0.5 / jnp.maximum(-eta, 1e-30)
    last = jnp.where(given > 0, given, jnp.minimum(LAST_EPSILON * unit, ceiling))
    first = jnp.maximum(jnp.minimum(FIRST_EPSILON * unit, ceiling), last)
    return last * (first / last) ** jnp.maximum(1 - maturity / ANNEALED_BY, 0.0)


@dataclass(frozen=True)
class Normaliser:
    """This normaliser leaves every number as the task gives it, as the paper does. It has no state."""

    input_size: int
    horizon: int

    def init(self) -> PyTree:
        return None

    def update(self, scales: PyTree, steps: Transition) -> PyTree:
        """Add these steps [n] to the statistics."""
        return scales

    def input_map(self, scales: PyTree) -> InputMap:
        return InputMap.identity(self.input_size)

    def units(self, scales: PyTree) -> Units:
        return Units()

    def epsilon(self, unit: Array | float, maturity: Scalar, eta: Scalar, given: Scalar) -> Scalar:
        """Return ε in the task's units, from the scale of the costs and the η and ε that the user gave."""
        return given


class RunningNormaliser(Normaliser):
    """This one standardises the inputs and the cost by all that the agent has met, and anneals ε."""

    def init(self) -> Scales:
        return Scales.empty(self.input_size)

    def update(self, scales: Scales, steps: Transition) -> Scales:
        early = steps.terminated & (steps.next_view.time < self.horizon)
        return scales.update(steps.obs, steps.cost, early, steps.alive)

    def input_map(self, scales: Scales) -> InputMap:
        return scales.inputs.standardiser

    def units(self, scales: Scales) -> Units:
        return scales.units

    def epsilon(self, unit: Array | float, maturity: Scalar, eta: Scalar, given: Scalar) -> Scalar:
        return epsilon_at(maturity, unit, eta, given)
