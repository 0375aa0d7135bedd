"""SOAP (Vyas et al., 2024), which is Adam in the eigenbasis of each layer's gradients.

A layer's inputs are often nearly collinear, as a price and its last few values are. What matters then lies in their
small differences, which Adam is slow to find.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float, Scalar

from rcai.policies.networks import Networks, Weights

MOMENTUM = 0.9
MEMORY = 0.99
WARM_UP = 20
"""The rate rises over so many steps, since the first ones would be as long in every direction."""
SPREAD_PACE = 3.0
"""log σ is one number with far to go, so its steps are this many times as long."""
_LONGEST_SIDE = 512
"""A longer side of a matrix is not rotated, since that would cost more than the gradient."""


class Side(NamedTuple):
    """For the rows or the columns of a matrix: a running sum of G Gᵀ over its gradients G, and its eigenvectors."""

    products: Float[Array, "n n"]
    basis: Float[Array, "n n"]

    @classmethod
    def first(cls, size: int) -> "Side | None":
        return cls(jnp.zeros((size, size), jnp.float32), jnp.eye(size)) if size <= _LONGEST_SIDE else None

    def update(self, gradient: Array) -> "Side":
        return self._replace(products=MEMORY * self.products + _dot(gradient, gradient.T))

    def refreshed(self) -> "Side":
        """Take one step of orthogonal iteration. Directions that no gradient has had stay as they are."""
        scaled = self.products / (jnp.trace(self.products) + 1e-30)
        turned = _dot(scaled, self.basis) + 1e-6 * self.basis
        # On a CPU, jaxlib hands a batch of matrices to XLA's threads and waits. Two agents that do so wait for ever.
        return self._replace(basis=jax.lax.platform_dependent(turned, cpu=sequential_vmap(_q), default=_q))


class Moments(NamedTuple):
    """The state for one matrix. Its `squares` are in the rotated basis."""

    mean: Array
    squares: Array
    rows: Side | None
    columns: Side | None

    @classmethod
    def first(cls, matrix: Array) -> "Moments":
        return cls(jnp.zeros_like(matrix), jnp.zeros_like(matrix), *map(Side.first, matrix.shape))

    def update(self, gradient: Array) -> "Moments":
        return Moments(
            mean=MOMENTUM * self.mean + (1 - MOMENTUM) * gradient,
            squares=MEMORY * self.squares + (1 - MEMORY) * self._rotated(gradient) ** 2,
            rows=self.rows and self.rows.update(gradient),
            columns=self.columns and self.columns.update(gradient.T),
        )

    def direction(self, count: Scalar) -> Array:
        """Return Adam's direction after so many updates, rotated back."""
        spread = jnp.sqrt(self.squares / (1 - MEMORY**count)) + 1e-12
        direction = self._rotated(self.mean / (1 - MOMENTUM**count)) / spread
        # A basis that has just turned can meet a large mean where the squares are small.
        direction = jnp.clip(direction, -3.0, 3.0)
        direction = _dot(self.rows.basis, direction) if self.rows else direction
        return _dot(direction, self.columns.basis.T) if self.columns else direction

    def refreshed(self) -> "Moments":
        return self._replace(
            rows=self.rows and self.rows.refreshed(), columns=self.columns and self.columns.refreshed()
        )

    def _rotated(self, matrix: Array) -> Array:
        matrix = _dot(self.rows.basis.T, matrix) if self.rows else matrix
        return _dot(matrix, self.columns.basis) if self.columns else matrix


class State(NamedTuple):
    """The steps taken, and the moments of each of `_matrices`."""

    steps: Scalar
    matrices: list[Moments]


class Preconditioned(NamedTuple):
    """An `MLP`'s weights with SOAP's state.

    Any outputs after the first `outputs` are an actor's log σ. Only their biases learn, so σ is the same everywhere.
    """

    weights: Weights
    moments: State

    @classmethod
    def of(cls, weights: Weights, outputs: int) -> "Preconditioned":
        return cls(weights, State(jnp.float32(0), [Moments.first(each) for each in _matrices(weights, outputs)]))

    def descend(self, gradient: Weights, rate: Scalar) -> "Preconditioned":
        """Take one step."""
        count = self.moments.steps + 1
        layers = len(self.weights) // 2
        outputs = self.moments.matrices[layers - 1].mean.shape[1]
        pairs = zip(self.moments.matrices, _matrices(gradient, outputs), strict=True)
        moments = [each.update(matrix) for each, matrix in pairs]
        steps = [rate * jnp.minimum(count / WARM_UP, 1.0) * each.direction(count) for each in moments]

        if len(steps) > layers:
            of_spread = jnp.pad(SPREAD_PACE * steps.pop(), [(len(steps[-1]) - 1, 0), (0, 0)])
            steps[-1] = jnp.hstack([steps[-1], of_spread])
        weights: Weights = {}
        for i, step in enumerate(steps):
            weights |= {f"w{i}": self.weights[f"w{i}"] - step[:-1], f"b{i}": self.weights[f"b{i}"] - step[-1]}
        return Preconditioned(weights, State(count, moments))

    def refreshed(self) -> "Preconditioned":
        """Turn the bases towards the eigenvectors. That is needed only every few steps."""
        return self._replace(moments=self.moments._replace(matrices=[m.refreshed() for m in self.moments.matrices]))


class PreconditionedTwins(Preconditioned):
    """Two critics, on a first axis."""

    @classmethod
    def of(cls, weights: Weights, outputs: int) -> "PreconditionedTwins":
        return cls(*jax.vmap(lambda each: Preconditioned.of(each, outputs))(weights))

    def descend(self, gradient: Weights, rate: Scalar) -> "PreconditionedTwins":
        return PreconditionedTwins(
            *jax.vmap(Preconditioned.descend, (0, 0, None))(Preconditioned(*self), gradient, rate)
        )

    def refreshed(self) -> "PreconditionedTwins":
        return PreconditionedTwins(*jax.vmap(Preconditioned.refreshed)(Preconditioned(*self)))


def refreshed(networks: Networks) -> Networks:
    """Refresh the bases of networks that all use SOAP."""
    return {name: each.refreshed() for name, each in networks.items()}


def _matrices(weights: Weights, outputs: int) -> list[Array]:
    """Return each layer's matrix with its bias as a last row, and then any biases of log σ as one row."""
    *hidden, last = (jnp.vstack([weights[f"w{i}"], weights[f"b{i}"]]) for i in range(len(weights) // 2))
    return [*hidden, last[:, :outputs], *([last[-1:, outputs:]] if last.shape[1] > outputs else [])]


def _q(matrix: Array) -> Array:
    return jnp.linalg.qr(matrix)[0]


def _dot(a: Array, b: Array) -> Array:
    return jnp.dot(a, b, precision="float32")
