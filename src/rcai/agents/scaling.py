"""The preset `auto`: learn any task as if its numbers were near 1, and show the user only their own units.

Dividing costs by s leaves the problem as it is, if η becomes ηs and ε becomes ε/s. An agent takes its
scales from all that it has met so far, since a random policy's costs can be a poor guide to a good one's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from rcai.deferred import jax, jnp

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float

    from rcai.policies.networks import Weights

FIRST_EPSILON = 0.3
LAST_EPSILON = 0.003
"""ε falls between these shares of a step's scale."""
ANNEALED_BY = 0.8
_WIDEST_INPUT = 16.0
"""An input's range spans at most this many units, however rare its extremes."""


class Moments(NamedTuple):
    """Of each column of the rows seen so far."""

    rows: Any
    mean: Float[Array, "*columns"]
    variance: Float[Array, "*columns"]
    low: Float[Array, "*columns"]
    high: Float[Array, "*columns"]

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Moments:
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.float32(0), zeros, zeros, zeros, zeros)

    def including(self, x: Float[Array, " n *columns"], counts: Bool[Array, " n"] | None = None) -> Moments:
        """With the rows of `x`, or those for which `counts` is true, of which there is at least one."""
        where = None if counts is None else counts.reshape(-1, *[1] * (x.ndim - 1))
        rows = self.rows + (len(x) if counts is None else counts.sum())
        share = (rows - self.rows) / rows
        shift = x.mean(0, where=where) - self.mean
        variance = self.variance + share * (x.var(0, where=where) + (1 - share) * shift**2 - self.variance)
        low = jnp.minimum(x.min(0, where=where, initial=jnp.inf), jnp.where(self.rows > 0, self.low, jnp.inf))
        high = jnp.maximum(x.max(0, where=where, initial=-jnp.inf), jnp.where(self.rows > 0, self.high, -jnp.inf))
        return Moments(rows, self.mean + share * shift, variance, low, high)

    @property
    def gain(self) -> Float[Array, "*columns"]:
        """What standardises a column. It is 0 for one that has never changed, which says nothing."""
        spread = jnp.maximum(jnp.sqrt(self.variance), (self.high - self.low) / _WIDEST_INPUT)
        varies = self.high > self.low
        return jnp.where(varies, 1 / jnp.where(varies, spread, 1.0), 0.0)

    def standardised(self, x: Float[Array, "*batch columns"]) -> Float[Array, "*batch columns"]:
        return (x - jnp.broadcast_to(self.mean, x.shape)) * jnp.broadcast_to(self.gain, x.shape)

    def folded_into(self, weights: Weights) -> Weights:
        """A network of standardised inputs, as one of raw inputs."""
        first = weights["w0"] * self.gain[:, None]
        return weights | {"w0": first, "b0": weights["b0"] - jnp.dot(self.mean, first, precision="float32")}


class Scales(NamedTuple):
    inputs: Moments
    costs: Moments
    """Of single steps."""
    ends_early: Any
    """1 once an episode has terminated before its time limit."""

    @classmethod
    def empty(cls, inputs: int) -> Scales:
        return cls(Moments.empty((inputs,)), Moments.empty(), jnp.float32(0))

    def including(self, inputs: jax.Array, costs: jax.Array, early: jax.Array, counts: Any = None) -> Scales:
        """With these steps; `early` marks those that terminated before the time limit."""
        ends_early = jnp.maximum(self.ends_early, early.any(where=counts))
        return Scales(self.inputs.including(inputs, counts), self.costs.including(costs, counts), ends_early)

    @property
    def cost_unit(self) -> jax.Array:
        """s: how much a step's cost varies.

        Where an episode can end early, a step's alternative is no step, so the spread is taken about 0.
        """
        about_zero = (self.ends_early > 0) | (self.costs.high == self.costs.low)
        spread = jnp.sqrt(self.costs.variance + about_zero * self.costs.mean**2)
        return jnp.where(spread > 0, spread, 1.0)

    @property
    def cost_offset(self) -> jax.Array:
        """A part of every step's cost that no policy can change, and that would drown the rest. Mostly 0."""
        mean = self.costs.mean
        return jnp.sign(mean) * jnp.maximum(jnp.abs(mean) - 2 * self.cost_unit, 0.0)


def epsilon_at(maturity: Any, unit: Any, eta: Any, given: Any) -> jax.Array:
    """ε in the task's units. It falls geometrically to the ε that the user has `given`, or if that is 0 to rcai's.

    A high ε explores, and a low one is nearly optimal for the plain cost. A negative η needs ε < 1/|η|.
    """
    ceiling = 0.5 / jnp.maximum(-eta, 1e-30)
    last = jnp.where(given > 0, given, jnp.minimum(LAST_EPSILON * unit, ceiling))
    first = jnp.maximum(jnp.minimum(FIRST_EPSILON * unit, ceiling), last)
    return last * (first / last) ** jnp.maximum(1 - maturity / ANNEALED_BY, 0.0)
