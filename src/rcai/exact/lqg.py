"""Linear dynamics, quadratic cost and Gaussian noise (Theorem 9).

x' = Ax + Bu + w with w ∼ N(0, Σ), at cost (xᵀQx + 2xᵀNu + uᵀRu)/2 and finally xᵀQ_T x/2. A number stands
for a 1 × 1 matrix. With a horizon, any of A, B, Q, R, N and Σ may have a leading time axis.
"""

import math
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context

import numpy as np
from numpy.typing import ArrayLike

from rcai.errors import InputError, exactly
from rcai.exact import checks
from rcai.exact.riccati import Breakdown, Riccati


@dataclass(frozen=True)
class LQGSolution:
    """The optimal policy is N(−K_t x, covariance_t), and V_t(x) = xᵀΠ_t x/2 + a constant."""

    gains: np.ndarray
    """K: [T, nu, nx]"""
    covariances: np.ndarray
    """εS⁻¹: [T, nu, nu]"""
    value_matrices: np.ndarray
    """Π: [T + 1, nx, nx]"""


def checked(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    Sigma: ArrayLike,
    N: ArrayLike | None,
    terminal_cost: ArrayLike | None,
    horizon: int | None,
    gamma: float,
) -> Riccati:
    given = {"A": A, "B": B, "Q": Q, "R": R, "Sigma": Sigma}
    arrays = {name: _matrix(name, value) for name, value in given.items()}
    nx = arrays["A"].shape[-1]
    nu = arrays["B"].shape[-1] if arrays["B"].ndim > 1 else 1
    arrays["N"] = np.zeros((nx, nu)) if N is None else _matrix("N", N)
    checks.check_horizon(horizon, gamma, terminal_cost, (nx + nu) ** 2)
    mixed = (nx, nu), "states, inputs"
    shapes = {"B": mixed, "N": mixed, "R": ((nu, nu), "inputs, inputs")}
    for name, array in arrays.items():
        checks.check_shape(name, array, *shapes.get(name, ((nx, nx), "states, states")), horizon)
    for name in ("Q", "R", "Sigma"):
        checks.check_semidefinite(name, arrays[name])
    if N is not None:
        steps = np.broadcast_shapes(*(arrays[name].shape[:-2] for name in "QRN"))
        q, r, n = (np.broadcast_to(arrays[name], (*steps, *arrays[name].shape[-2:])) for name in "QRN")
        checks.check_semidefinite("N is too large: [[Q, N], [N', R]]", np.block([[q, n], [n.mT, r]]))

    final = np.zeros((nx, nx)) if terminal_cost is None else _matrix("terminal_cost", terminal_cost)
    checks.check_shape("terminal_cost", final, (nx, nx), "states, states", None)
    checks.check_semidefinite("terminal_cost", final)
    varies = any(array.ndim == 3 for array in arrays.values())
    timed = {name: np.broadcast_to(array, (horizon or 1, *array.shape[-2:])) for name, array in arrays.items()}
    return Riccati(**timed, terminal_cost=final, horizon=horizon, gamma=gamma, varies=varies)


def _matrix(name: str, value: ArrayLike) -> np.ndarray:
    array = checks.numbers(name, value)
    return array.reshape(1, 1) if array.shape in ((), (1,)) else array


def solve_lqg(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    Sigma: ArrayLike,
    eta: float = 0.0,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    epsilon: float = 1.0,
    gamma: float = 1.0,
    regularizer: str = "log-prob",
    *,
    N: ArrayLike | None = None,
) -> LQGSolution:
    """The risk-sensitive Riccati recursion; with `horizon=None`, its limit for long horizons.

    Both regularisers give the same policy, for η ≥ −1/ε and η < 1/ε respectively. Past breakdown
    this raises a ValueError that names the largest η that works.
    """
    checks.check_risk(eta, epsilon, regularizer)
    if regularizer == "renyi" and eta * epsilon > 1:
        raise InputError(f"With Rényi entropy eta must be below 1/ε = {exactly(1 / epsilon)}, not {exactly(eta)}.")
    problem = checked(A, B, Q, R, Sigma, N, terminal_cost, horizon, gamma)
    try:
        K, S, Pi = problem.solve(eta)
    except Breakdown:
        raise _infinite(eta, problem.breakdown()) from None
    return LQGSolution(K, epsilon * np.linalg.inv(S), Pi)


def _infinite(eta: float, limit: float) -> InputError:
    message = f"The risk is infinite at eta = {exactly(eta)} (breakdown)."
    if limit <= 0:
        message += " B cannot steady an unstable mode of A, so the expected cost is infinite too."
    if limit == -math.inf:
        return InputError(f"{message} No eta works: give a horizon, or lower gamma.")
    if -1e-25 < limit <= 0:
        return InputError(f"{message} Only a negative eta works.")
    return InputError(f"{message} The largest eta that works is {floored(limit)}.")


def breakdown_eta(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    Sigma: ArrayLike,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    gamma: float = 1.0,
    *,
    N: ArrayLike | None = None,
) -> float:
    """The largest η at which the risk is finite; infinity if it always is."""
    return checked(A, B, Q, R, Sigma, N, terminal_cost, horizon, gamma).breakdown()


def floored(limit: float) -> str:
    """Six digits, rounded down so that the η shown still works."""
    return f"{float(Context(6, ROUND_FLOOR).create_decimal(limit)):g}"
