"""Soft value iteration on a grid, for discounted tasks of one or two state dimensions."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from rcai.errors import InputError
from rcai.exact import checks
from rcai.exact.bellman import fixed_point, gibbs, sharpness, soft_minimum
from rcai.risk import entropic_risk


@dataclass(frozen=True)
class GridProblem:
    """x' = clip(drift(x,u) + noise · w) with w ∼ N(0, I), at cost costs(x,u) + arrival_costs(x').

    Below, G stands for the grid's shape and A for the number of actions.
    """

    axes: tuple[np.ndarray, ...]
    """Evenly spaced points along each state dimension."""
    drift: np.ndarray
    """[*G, A, dimensions]"""
    costs: np.ndarray
    """[*G, A]"""
    noise: float = 0.0
    arrival_costs: np.ndarray | None = None
    """[*G]"""
    frozen: np.ndarray | None = None
    """[*G], true where the state stays as it is."""


@dataclass(frozen=True)
class GridSolution:
    values: np.ndarray
    """[*G]"""
    q_values: np.ndarray
    """[*G, A]"""
    policy: np.ndarray
    """[*G, A]"""


def solve_grid(problem: GridProblem, eta: float, gamma: float, epsilon: float, tolerance: float = 1e-4) -> GridSolution:
    """The stationary solution of Q = ρ_η(c + γV(x')), with V linear between grid points.

    Noise is integrated exactly over the cell around each point. Interpolation is not treated as
    chance, so without noise the solution does not depend on η. `tolerance` is a share of each point's value.
    """
    checks.check_risk(eta, epsilon, "log-prob")
    checks.check_horizon(None, gamma, None, 0)
    if gamma == 1:
        raise InputError("A problem on a grid needs a gamma below 1.")
    shape = tuple(len(axis) for axis in problem.axes)
    if len(shape) > 2 or min(shape) < 2:
        raise InputError(f"A grid has one or two axes of at least two points each, not {shape}.")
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
        risk = arrived = gamma * values + (0.0 if problem.arrival_costs is None else problem.arrival_costs)
        for i, mass in enumerate(masses):  # the noise is independent across axes, so ρ_η nests
            risk = np.moveaxis(entropic_risk(np.moveaxis(risk, i, -1)[..., None, :], eta, mass), -1, i)
        later = (interpolate @ risk.ravel()).reshape(problem.costs.shape)
        if problem.frozen is not None:
            later = np.where(problem.frozen[..., None], arrived[..., None], later)
        return problem.costs + later

    kappa = sharpness(eta, epsilon, "log-prob")
    values = fixed_point(lambda v: soft_minimum(q_of(v), kappa), np.zeros(shape), gamma, tolerance, _unit(problem))
    q = q_of(values)
    return GridSolution(values, q, gibbs(q, epsilon))


def _unit(problem: GridProblem) -> float:
    """A usual cost, and at most 1. Values that cross 0 are held to the accuracy of one of this size."""
    sizes = np.abs(np.append(problem.costs, [] if problem.arrival_costs is None else problem.arrival_costs))
    return min(1.0, float(np.median(sizes[sizes > 0]))) if sizes.any() else 1.0


def _extended(axis: np.ndarray, points: np.ndarray) -> np.ndarray:
    step = axis[1] - axis[0]
    first, last = math.floor((points.min() - axis[0]) / step), math.ceil((points.max() - axis[0]) / step)
    return axis[0] + step * np.arange(first, max(last, first + 1) + 1)


def _cell_masses(means: np.ndarray, axis: np.ndarray, noise: float) -> np.ndarray:
    """[means, cells]. The outer cells take all that is clipped."""
    edges = np.concatenate([[-np.inf], (axis[1:] + axis[:-1]) / 2, [np.inf]])
    z = (edges - means[:, None]) / noise
    # Take each cell from its own tail, where the difference does not round to 0: risk weighs tails up.
    return np.where(z[:, :-1] > 0, -np.diff(ndtr(-z)), np.diff(ndtr(z)))


def _interpolation(axes: list[np.ndarray], points: np.ndarray) -> sparse.csr_array:
    """The matrix that takes values on the grid to multilinear values at `points`, clipped to the grid."""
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
