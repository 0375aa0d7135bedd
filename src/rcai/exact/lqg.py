"""Linear dynamics, quadratic cost and Gaussian noise (Theorem 9).

x' = Ax + Bu + w with w ∼ N(0, Σ), at cost (xᵀQx + uᵀRu)/2 and finally xᵀQ_T x/2. A number stands for
a 1 × 1 matrix. With a horizon, any of A, B, Q, R and Σ may have a leading time axis.
"""

import math
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rcai.errors import InputError
from rcai.exact import checks

_MAX_DOUBLINGS = 64


@dataclass(frozen=True)
class LQGSolution:
    """The optimal policy is N(−K_t x, covariance_t), and V_t(x) = xᵀΠ_t x/2 + a constant."""

    gains: np.ndarray
    """K: [T, nu, nx]"""
    covariances: np.ndarray
    """εS⁻¹: [T, nu, nu]"""
    value_matrices: np.ndarray
    """Π: [T + 1, nx, nx]"""


class _Breakdown(Exception):
    """The risk is infinite."""


class _Problem(NamedTuple):
    """Checked matrices, each with a time axis; it has length 1 in a stationary problem."""

    A: np.ndarray
    B: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    Sigma: np.ndarray
    terminal_cost: np.ndarray
    horizon: int | None
    gamma: float

    def step(self, t: int, later: np.ndarray, eta: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """K_t, S_t and Π_t from Π_{t+1}."""
        A, B, later = self.A[t], self.B[t], self.gamma * later
        margin = np.eye(len(A)) - eta * self.Sigma[t] @ later
        # Its eigenvalues are real, and positive just where Σ⁻¹ − ηΠ is positive definite.
        if not np.isfinite(margin).all() or np.linalg.eigvals(margin).real.min() <= 0:
            raise _Breakdown
        P = np.linalg.solve(margin.T, later).T
        S = self.R[t] + B.T @ P @ B
        K = np.linalg.solve(S, B.T @ P @ A)
        Pi = self.Q[t] + A.T @ P @ (A - B @ K)
        return K, S, (Pi + Pi.T) / 2

    def solve(self, eta: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            if self.horizon is None:
                return self.step(0, self._stationary(eta), eta)
            steps, later = [], self.terminal_cost
            for t in reversed(range(self.horizon)):
                steps.append(self.step(t, later, eta))
                later = steps[-1][2]
        K, S, Pi = (np.stack(part[::-1]) for part in zip(*steps, strict=True))
        return K, S, np.concatenate([Pi, self.terminal_cost[None]])

    def _stationary(self, eta: float) -> np.ndarray:
        """The limit of the recursion from Π = 0, by doubling the horizon.

        The recursion is Π ← Q + FᵀΠ(I + GΠ)⁻¹F, with F = √γ A and G = γ(BR⁻¹Bᵀ − ηΣ), and two steps of
        that form are again one. Π rises with the horizon until breakdown, so a fall reveals one.
        """
        A, B, Pi = self.A[0], self.B[0], self.Q[0]
        F, G = (
            math.sqrt(self.gamma) * A,
            self.gamma * (B @ np.linalg.solve(self.R[0], B.T) - eta * self.Sigma[0]),
        )
        for _ in range(_MAX_DOUBLINGS):
            self.step(0, Pi, eta)
            W = np.eye(len(A)) + G @ Pi
            if not np.isfinite(W).all() or np.linalg.eigvals(W).real.min() <= 0:
                break
            solved = np.linalg.solve(W, F)
            rise = F.T @ Pi @ solved
            F, G, Pi = F @ solved, G + F @ np.linalg.solve(W, G) @ F.T, Pi + (rise + rise.T) / 2
            if np.abs(rise).max() <= 1e-15 * np.abs(Pi).max():
                return Pi
        raise _Breakdown

    def works(self, eta: float) -> bool:
        try:
            self.solve(eta)
        except (_Breakdown, np.linalg.LinAlgError):
            return False
        return True

    def breakdown(self) -> float:
        """Bisect, since the risk rises with η. −∞ if it is infinite at every η."""
        unit = 1 / (np.abs(self.Sigma).max() * np.abs(self.Q).max())
        sign = 1 if self.works(0.0) else -1
        near, far = 0.0, sign * unit
        while self.works(far) == (sign > 0):
            if abs(far) > 1e15 * unit:
                return sign * math.inf
            near, far = far, 4 * far
        low, high = sorted((near, far))
        while high - low > 1e-9 * max(abs(low), abs(high), 1e-30 * unit):
            middle = (low + high) / 2
            low, high = (middle, high) if self.works(middle) else (low, middle)
        return float(low)


def _checked(
    given: dict[str, ArrayLike], terminal_cost: ArrayLike | None, horizon: int | None, gamma: float
) -> _Problem:
    def matrix(name: str, value: ArrayLike) -> np.ndarray:
        array = checks.numbers(name, value)
        return array.reshape(1, 1) if array.shape in ((), (1,)) else array

    arrays = {name: matrix(name, value) for name, value in given.items()}
    nx, nu = arrays["A"].shape[-1], arrays["B"].shape[-1] if arrays["B"].ndim > 1 else 1
    checks.check_horizon(horizon, gamma, terminal_cost, (nx + nu) ** 2)
    shapes = {"B": ((nx, nu), "states, inputs"), "R": ((nu, nu), "inputs, inputs")}
    for name, array in arrays.items():
        checks.check_shape(name, array, *shapes.get(name, ((nx, nx), "states, states")), horizon)
        if name not in ("A", "B"):
            checks.check_definite(name, array)
    final = np.zeros((nx, nx)) if terminal_cost is None else matrix("terminal_cost", terminal_cost)
    checks.check_shape("terminal_cost", final, (nx, nx), "states, states", None)
    checks.check_definite("terminal_cost", final, semi=True)
    timed = {name: np.broadcast_to(array, (horizon or 1, *array.shape[-2:])) for name, array in arrays.items()}
    return _Problem(**timed, terminal_cost=final, horizon=horizon, gamma=gamma)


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
) -> LQGSolution:
    """The risk-sensitive Riccati recursion; with `horizon=None` and `gamma` below 1, its fixed point.

    Both regularisers give the same policy, for η ≥ −1/ε and η < 1/ε respectively. Past breakdown
    this raises a ValueError that names the largest η that works.
    """
    checks.check_risk(eta, epsilon, regularizer)
    if regularizer == "renyi" and eta * epsilon > 1:
        raise InputError(f"With Rényi entropy eta must be below 1/ε = {1 / epsilon:g}, not {eta:g}.")
    problem = _checked({"A": A, "B": B, "Q": Q, "R": R, "Sigma": Sigma}, terminal_cost, horizon, gamma)
    try:
        K, S, Pi = problem.solve(eta)
    except (_Breakdown, np.linalg.LinAlgError):
        limit = problem.breakdown()
        cause = "" if limit > 0 else " B cannot steady an unstable mode of A, so the expected cost is infinite too."
        raise InputError(
            f"The risk is infinite at eta = {eta:g} (breakdown).{cause} The largest eta that works is {floored(limit)}."
        ) from None
    return LQGSolution(K, epsilon * np.linalg.inv(S), Pi)


def breakdown_eta(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    Sigma: ArrayLike,
    horizon: int | None = None,
    terminal_cost: ArrayLike | None = None,
    gamma: float = 1.0,
) -> float:
    """The largest η at which the risk is finite; infinity if it always is."""
    return _checked({"A": A, "B": B, "Q": Q, "R": R, "Sigma": Sigma}, terminal_cost, horizon, gamma).breakdown()


def floored(limit: float) -> str:
    """Six digits, rounded down so that the η shown still works."""
    return f"{float(Context(6, ROUND_FLOOR).create_decimal(limit)):g}"
