"""Soft value iteration on a grid (Theorem 3), for discounted problems with one or two continuous states."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.bellman import fixed_point, gibbs, inverse_temperature, soft_minimum
from rcai.exact.finite import risk


@dataclass(frozen=True)
class GridProblem:
    """A problem that moves by x' = clip(drift(x,u) + noise · w), with w ∼ N(0, I).

    A step costs costs(x,u) + arrival_costs(x'). The next state is clipped to the grid. In the shapes below, G stands
    for the grid's shape and A for the number of actions.
    """

    axes: tuple[np.ndarray, ...]
    """The points along each dimension of the state, evenly spaced and in rising order."""
    drift: np.ndarray
    """The next state before noise, for each point and action, [*G, A, dimensions]."""
    costs: np.ndarray
    """The cost of each action at each point, [*G, A]."""
    noise: float = 0.0
    """The standard deviation of the noise in each dimension."""
    arrival_costs: np.ndarray | None = None
    """The cost of a step that ends at each point, [*G]."""
    frozen: np.ndarray | None = None
    """Whether each point is absorbing, so that the state stays there, [*G]."""


@dataclass(frozen=True)
class GridSolution:
    """The optimal stationary policy of a `GridProblem`, with its values."""

    values: np.ndarray
    """The value V at each point, [*G]."""
    q_values: np.ndarray
    """The value Q of each action at each point, [*G, A]."""
    policy: np.ndarray
    """The probability π of each action at each point, [*G, A]."""


def solve_grid(problem: GridProblem, eta: float, gamma: float, epsilon: float, tolerance: float = 1e-4) -> GridSolution:
    """Return the stationary solution of Q = ρ_η(c + γV(x')) and V = −ε log Σ_u exp(−Q/ε) on a grid.

    V is interpolated linearly between the points, and the noise is integrated exactly over the cell around each point.
    The interpolation is not treated as randomness, so without noise the solution does not depend on η. `tolerance` is
    the error that is allowed, relative to each point's value.
    """
    checks.check_risk(eta, epsilon, "log-prob")
    checks.check_horizon(None, gamma, None, 0)
    if gamma == 1:
        raise InputError("A problem on a grid needs a gamma below 1.")
    shape = tuple(len(axis) for axis in problem.axes)
    if len(shape) > 2 or min(shape) < 2:
        raise InputError(f"A grid has one or two axes of at least two points each, not {shape}.")
    if not all(np.all(np.diff(axis) > 0) for axis in problem.axes):
        raise InputError("The points of an axis must be in rising order. Sort them, and the arrays with them.")
    if not 0 <= problem.noise < math.inf:
        raise InputError(f"noise is a standard deviation, so it must be finite and 0 or above, not {problem.noise:g}.")
    checks.check_shape("costs", problem.costs, (*shape, problem.costs.shape[-1]), "grid, action", None)
    checks.check_shape("drift", problem.drift, (*problem.costs.shape, len(shape)), "grid, action, dimension", None)
    points = problem.drift.reshape(-1, len(shape))

    # The risk after a move depends on the drift alone, which may end outside the grid before clipping.
    reach = [_extended(axis, points[:, i]) if problem.noise else axis for i, axis in enumerate(problem.axes)]
    masses = [
        _cell_masses(r, axis, problem.noise) for r, axis in zip(reach, problem.axes, strict=True) if problem.noise
    ]
    interpolate = _interpolation(reach, points)

    def q_of(values: np.ndarray) -> np.ndarray:
        after = arrived = gamma * values + (0.0 if problem.arrival_costs is None else problem.arrival_costs)
        for i, mass in enumerate(masses):  # The noise is independent across axes, so ρ_η nests.
            after = np.moveaxis(risk(np.moveaxis(after, i, -1)[..., None, :], eta, mass), -1, i)
        later = (interpolate @ after.ravel()).reshape(problem.costs.shape)
        if problem.frozen is not None:
            later = np.where(problem.frozen[..., None], arrived[..., None], later)
        return problem.costs + later

    kappa = inverse_temperature(eta, epsilon, "log-prob")
    values = fixed_point(lambda v: soft_minimum(q_of(v), kappa), np.zeros(shape), gamma, tolerance, _unit(problem))
    q = q_of(values)
    return GridSolution(values, q, gibbs(q, epsilon))


def _unit(problem: GridProblem) -> float:
    """Return the median size of a cost, but at most 1. A value near 0 need only be accurate relative to this."""
    sizes = np.abs(np.append(problem.costs, [] if problem.arrival_costs is None else problem.arrival_costs))
    return min(1.0, float(np.median(sizes[sizes > 0]))) if sizes.any() else 1.0


def _extended(axis: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return an axis with the spacing of `axis` that covers all the `points`."""
    step = axis[1] - axis[0]
    first, last = math.floor((points.min() - axis[0]) / step), math.ceil((points.max() - axis[0]) / step)
    return axis[0] + step * np.arange(first, max(last, first + 1) + 1)


def _cell_masses(means: np.ndarray, axis: np.ndarray, noise: float) -> np.ndarray:
    """Return the probability of each cell of `axis` under N(mean, noise²), for each of the `means`.

    The two outer cells take all the mass that is clipped.
    """
    edges = np.concatenate([[-np.inf], (axis[1:] + axis[:-1]) / 2, [np.inf]])
    z = (edges - means[:, None]) / noise
    # Each cell's mass is taken from the nearer tail, where it does not round to 0. Tiny masses matter to ρ_η.
    return np.where(z[:, :-1] > 0, -np.diff(ndtr(-z)), np.diff(ndtr(z)))


def _interpolation(axes: list[np.ndarray], points: np.ndarray) -> sparse.csr_array:
    """Return the matrix that interpolates values on the grid multilinearly at `points`, clipped to the grid."""
    shape = tuple(len(axis) for axis in axes)
    position = np.stack([np.interp(points[:, i], axis, np.arange(len(axis))) for i, axis in enumerate(axes)], 1)
    corner = np.minimum(position.astype(np.int32), np.array(shape, np.int32) - 2)
    fraction = position - corner
    offsets = list(itertools.product((0, 1), repeat=len(axes)))
    weights = np.stack([np.where(offset, fraction, 1 - fraction).prod(1) for offset in offsets], 1)
    columns = np.stack([np.ravel_multi_index(tuple((corner + offset).T), shape) for offset in offsets], 1)
    starts = np.arange(len(points) + 1, dtype=np.int32) * len(offsets)
    return sparse.csr_array(
        (weights.ravel(), columns.ravel().astype(np.int32), starts), (len(points), math.prod(shape))
    )
