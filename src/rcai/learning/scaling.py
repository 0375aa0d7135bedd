"""Scalers stand between a task's units and the networks'. `RunningScaler` brings any task's numbers near 1.

Dividing costs by s leaves the problem as it is, if η becomes ηs and ε becomes ε/s. An agent takes its
scales from all that it has met so far, since a random policy's costs can be a poor guide to a good one's.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree, Scalar

from rcai.learning.settings import Settings
from rcai.policies.networks import InputMap
from rcai.simulation.player import COST, Transition, View

Learned = dict[str, PyTree]
"""What an agent keeps when its training ends, by name. A non-finite number in here means that it diverged."""

FIRST_EPSILON = 0.3
LAST_EPSILON = 0.003
"""ε falls between these shares of a step's scale."""
ANNEALED_BY = 0.8
_WIDEST_INPUT = 16.0
"""An input's range spans at most this many units, however rare its extremes."""


class Moments(NamedTuple):
    """Of each column of the rows seen so far."""

    rows: Scalar
    mean: Float[Array, "*columns"]
    variance: Float[Array, "*columns"]
    low: Float[Array, "*columns"]
    high: Float[Array, "*columns"]

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.float32(0), zeros, zeros, zeros, zeros)

    def including(self, x: Float[Array, " n *columns"], counts: Bool[Array, " n"] | None = None) -> "Moments":
        """With the rows of `x`, or those for which `counts` is true, of which there is at least one."""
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
    inputs: Moments
    costs: Moments
    """Of single steps."""
    ends_early: Scalar
    """1 once an episode has terminated before its time limit."""

    @classmethod
    def empty(cls, inputs: int) -> "Scales":
        return cls(Moments.empty((inputs,)), Moments.empty(), jnp.float32(0))

    def including(self, inputs: Array, costs: Array, early: Array, counts: Array | None = None) -> "Scales":
        """With these steps; `early` marks those that terminated before the time limit."""
        ends_early = jnp.maximum(self.ends_early, early.any(where=counts))
        return Scales(self.inputs.including(inputs, counts), self.costs.including(costs, counts), ends_early)

    def settled(self) -> "Scales":
        """With the inputs' mean and variance fixed. A flood of other steps would shift them under a trained actor."""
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
    """ε in the task's units. It falls geometrically to the ε that the user has `given`, or if that is 0 to rcai's.

    A high ε explores, and a low one is nearly optimal for the plain cost. A negative η needs ε < 1/|η|.
    """
    ceiling = 0.5 / jnp.maximum(-eta, 1e-30)
    last = jnp.where(given > 0, given, jnp.minimum(LAST_EPSILON * unit, ceiling))
    first = jnp.maximum(jnp.minimum(FIRST_EPSILON * unit, ceiling), last)
    return last * (first / last) ** jnp.maximum(1 - maturity / ANNEALED_BY, 0.0)


@dataclass(frozen=True)
class Scaler:
    """Leaves every number as the task gives it. A scaler's statistics lie in `learned`, beside the networks."""

    settings: Settings
    input_size: int
    horizon: int
    iterations: Array | int

    @staticmethod
    def value_scale(steps_ahead: Scalar) -> Array | float:
        """What a critic's outputs are multiplied by."""
        return 1.0

    def init(self) -> Learned:
        return {}

    def including(self, learned: Learned, steps: Transition, ended: Bool[Array, " n"]) -> Learned:
        """`learned`, with its statistics brought up to these steps [n]. `ended` marks the policy's own last steps."""
        return learned

    def input_map(self, learned: Learned) -> InputMap:
        return InputMap.identity(self.input_size)

    def acting_maps(self, learned: Learned, envs: int) -> InputMap:
        """A map for each environment, on a first axis."""
        return InputMap(*(jnp.broadcast_to(part, (envs, self.input_size)) for part in self.input_map(learned)))

    def units(self, learned: Learned) -> Units:
        return Units()

    def epsilon(self, learned: Learned, maturity: Scalar, eta: Scalar, given: Scalar) -> Scalar:
        """ε in the task's units, from the η and ε that the user gave."""
        return given

    def with_inputs(self, learned: Learned, batch: Transition, key: Array) -> Transition:
        """`batch` with the inputs that the networks see."""
        return mapped(batch, self.input_map(learned))

    def with_costs(self, learned: Learned, batch: Transition, maturity: Scalar, key: Array) -> Transition:
        """`batch` with the cost that the networks see. Its other costs stay in the task's units."""
        unit, offset = self.units(learned)
        return batch._replace(costs=batch.costs | {COST: (batch.cost - offset) / unit})


def mapped(batch: Transition, input_map: InputMap) -> Transition:
    def seen(view: View) -> View:
        return view._replace(obs=input_map(view.obs))

    return batch._replace(view=seen(batch.view), next_view=seen(batch.next_view))


class RunningScaler(Scaler):
    """Standardises the inputs and the cost by all that the agent has met, and anneals ε in the cost's unit."""

    @staticmethod
    def value_scale(steps_ahead: Scalar) -> Array | float:
        """The spread of a sum of steps, each of spread 1."""
        return jnp.sqrt(steps_ahead)

    def init(self) -> Learned:
        return {"scales": Scales.empty(self.input_size)}

    def including(self, learned: Learned, steps: Transition, ended: Bool[Array, " n"]) -> Learned:
        early = steps.terminated & (steps.next_view.time < self.horizon)
        return learned | {"scales": learned["scales"].including(steps.obs, steps.cost, early, steps.alive)}

    def input_map(self, learned: Learned) -> InputMap:
        return learned["scales"].inputs.standardiser

    def units(self, learned: Learned) -> Units:
        return learned["scales"].units

    def epsilon(self, learned: Learned, maturity: Scalar, eta: Scalar, given: Scalar) -> Scalar:
        return epsilon_at(maturity, self.units(learned).unit, eta, given)
