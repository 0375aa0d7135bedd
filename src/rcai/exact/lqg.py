"""Risk-sensitive control with linear dynamics, a quadratic cost and Gaussian noise (Theorem 9).

The state moves by x' = Ax + Bu + w, with w ∼ N(0, Σ). A step costs (xᵀQx + 2xᵀNu + uᵀRu)/2, and the last state costs
xᵀQ_T x/2. Above some η the risk is infinite under every policy, which is called breakdown.

In the shapes, nx counts the states, nu the inputs and T the steps.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from rcai.errors import InputError, exactly
from rcai.exact import checks

_MAX_DOUBLINGS = 64


@dataclass(frozen=True)
class LQGSolution:
    """The optimal policy u ∼ N(−K_t x, covariance_t), and its value V_t(x) = xᵀΠ_t x/2 + a constant.

    A stationary solution has no time axis.
    """

    gains: np.ndarray
    """The feedback gains K, [T, nu, nx]."""
    covariances: np.ndarray
    """The policy's covariances εS⁻¹, [T, nu, nu]."""
    value_matrices: np.ndarray
    """The matrices Π, [T + 1, nx, nx]."""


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
    """Return the optimal policy of an LQG problem, from the risk-sensitive Riccati recursion (Theorem 9):

        P   = γΠ_{t+1} (I − ηΣγΠ_{t+1})⁻¹
        S   = R + BᵀPB
        K_t = S⁻¹ (Nᵀ + BᵀPA)
        Π_t = Q + AᵀP(A − BK_t) − NK_t

    The recursion starts from Π_T = `terminal_cost`. With `horizon=None`, the result is its limit for long horizons. A
    number stands for a 1 × 1 matrix. With a horizon, any of A, B, Q, R, N and Sigma may have a leading time axis.

    Both regularisers give the same policy, but "log-prob" needs η ≥ −1/ε and "renyi" needs η < 1/ε. Past breakdown,
    this raises a `ValueError` that names the largest η that works.
    """
    checks.check_risk(eta, epsilon, regularizer)
    if regularizer == "renyi" and eta * epsilon > 1:
        raise InputError(f"With Rényi entropy eta must be below 1/ε = {exactly(1 / epsilon)}, not {exactly(eta)}.")
    problem = checked(A, B, Q, R, Sigma, N, terminal_cost, horizon, gamma)
    try:
        K, S, Pi = problem.solve(eta)
    except Breakdown:
        raise _breakdown_error(eta, problem.breakdown()) from None
    return LQGSolution(K, epsilon * np.linalg.inv(S), Pi)


def _breakdown_error(eta: float, limit: float) -> InputError:
    message = f"The risk is infinite at eta = {exactly(eta)} (breakdown)."
    if limit <= 0:
        message += " B cannot stabilise an unstable mode of A, so the expected cost is infinite too."
    if limit == -math.inf:
        return InputError(f"{message} No eta works: give a horizon, or lower gamma.")
    if -1e-25 < limit <= 0:
        return InputError(f"{message} Only a negative eta works.")
    return InputError(f"{message} The largest eta that works is {rounded_down(limit)}.")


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
    """Return the largest η at which an LQG problem's risk is finite, or infinity if it is finite at every η.

    The risk is finite as long as Σ⁻¹ − ηγΠ_{t+1} is positive definite at every step (Theorem 9). The arguments are
    those of `solve_lqg`.
    """
    return checked(A, B, Q, R, Sigma, N, terminal_cost, horizon, gamma).breakdown()


def rounded_down(limit: float) -> str:
    """Write a breakdown η with six digits, rounded down so that the η that is shown still works."""
    return f"{float(Context(6, ROUND_FLOOR).create_decimal(limit)):g}"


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
) -> "Riccati":
    """Check the shapes and the definiteness of a user's matrices, and return their Riccati recursion."""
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


class Breakdown(Exception):
    """The risk is infinite at this η."""


class RiccatiStep(NamedTuple):
    """The matrices K, S and Π of `solve_lqg`, at one step or along a time axis."""

    K: Float[np.ndarray, "*T nu nx"]
    S: Float[np.ndarray, "*T nu nu"]
    Pi: Float[np.ndarray, "..."]


@dataclass(frozen=True)
class Riccati:
    """The Riccati recursion of checked matrices. Each has a time axis, of length 1 in a stationary problem."""

    A: Float[np.ndarray, "T nx nx"]
    B: Float[np.ndarray, "T nx nu"]
    Q: Float[np.ndarray, "T nx nx"]
    R: Float[np.ndarray, "T nu nu"]
    N: Float[np.ndarray, "T nx nu"]
    Sigma: Float[np.ndarray, "T nx nx"]
    terminal_cost: Float[np.ndarray, "nx nx"]
    horizon: int | None
    gamma: float
    varies: bool
    """Whether any matrix varies with time."""

    def step(self, t: int, later: np.ndarray, eta: float, undetermined_ok: bool = False) -> RiccatiStep:
        """Return K_t, S_t and Π_t, given Π_{t+1} as `later`.

        An input that is free and changes no cost has no best value. That is refused, unless `undetermined_ok` is true.
        """
        A, B, N = self.A[t], self.B[t], self.N[t]
        margin = self._margin(t, later, eta)
        P = np.linalg.solve(margin.T, self.gamma * later).T
        S = self.R[t] + B.T @ P @ B
        cross = N.T + B.T @ P @ A
        if self._has_free_inputs:
            K = self._gain_with_free_inputs(t, P, S, cross, undetermined_ok)
        else:
            K = np.linalg.solve(S, cross)
        # This is the cost of following K. The shorter form, Q + AᵀP(A − BK) − NK, would multiply the rounding errors
        # of K by P, which can be huge.
        closed = A - B @ K
        Pi = self.Q[t] + K.T @ self.R[t] @ K - N @ K - K.T @ N.T + closed.T @ P @ closed
        if not np.isfinite(Pi).all():
            raise Breakdown
        return RiccatiStep(K, S, (Pi + Pi.T) / 2)

    def solve(self, eta: float) -> RiccatiStep:
        """Return K, S and Π, with a time axis if there is a horizon. Raise `Breakdown` if the risk is infinite."""
        with _overflow_is_breakdown():
            if self.horizon is None:
                return self.step(0, self._stationary(eta), eta)
            nx, nu = self.B.shape[1:]
            K, S = np.empty((self.horizon, nu, nx)), np.empty((self.horizon, nu, nu))
            Pi = np.empty((self.horizon + 1, nx, nx))
            Pi[-1] = self.terminal_cost
            for t, step in self._backward(eta):
                K[t], S[t], Pi[t] = step
        K[:t], S[:t], Pi[:t] = step
        return RiccatiStep(K, S, Pi)

    def is_finite_at(self, eta: float) -> bool:
        """Return whether the risk is finite at this η."""
        try:
            with _overflow_is_breakdown():
                if self.horizon is None:
                    self.solve(eta)
                else:
                    for _ in self._backward(eta):
                        pass
        except Breakdown:
            return False
        except InputError:
            if eta == 0:
                raise
            return False  # At an extreme η, the effect of a free input is lost in rounding.
        return True

    def breakdown(self) -> float:
        """Return the largest η at which the risk is finite, or −∞ if there is none.

        The risk rises with η, so bisection finds it.
        """
        sign = 1 if self.is_finite_at(0.0) else -1
        distinct = slice(None if self.varies else 1)
        weights, noises = _weights(self.Q[distinct], self.terminal_cost), _weights(self.Sigma[distinct])
        if not weights.size or not noises.size:
            return sign * math.inf
        size, least = weights.max() * noises.max(), weights.min() * noises.min()
        near, far = 0.0, sign / size
        while self.is_finite_at(far) == (sign > 0):
            if abs(far) * least > 1e15:
                return sign * math.inf
            near, far = far, 4 * far
        low, high = sorted((near, far))
        while high - low > 1e-9 * max(abs(low), abs(high), 1e-30 / size):
            middle = (low + high) / 2
            low, high = (middle, high) if self.is_finite_at(middle) else (low, middle)
        return float(low)

    def _margin(self, t: int, later: np.ndarray, eta: float) -> np.ndarray:
        """Return I − ηΣγΠ. Its eigenvalues are real, and they are all positive exactly if the risk is finite."""
        margin = np.eye(len(later)) - eta * self.gamma * self.Sigma[t] @ later
        if eta > 0 and np.linalg.eigvals(margin).real.min() <= 0:
            raise Breakdown
        return margin

    @cached_property
    def _has_free_inputs(self) -> bool:
        """Whether R is singular at some step, so that some input costs nothing."""
        weights = np.linalg.eigvalsh(self.R if self.varies else self.R[:1])
        return bool((weights[:, 0] <= 1e-15 * weights[:, -1]).any())

    def _gain_with_free_inputs(
        self, t: int, P: np.ndarray, S: np.ndarray, cross: np.ndarray, undetermined_ok: bool
    ) -> np.ndarray:
        """Return K = S⁻¹ `cross` where R is singular, and so S may be singular too.

        Each input is first scaled by the size of its terms in S, so that its units do not decide whether it matters.
        """
        B = np.abs(self.B[t])
        size = np.sqrt(np.abs(np.diag(self.R[t])) + np.diag(B.T @ np.abs(P) @ B))
        unit = np.diag(1 / np.where(size > 0, size, 1.0))
        weights, directions = np.linalg.eigh(unit @ S @ unit)
        matters = weights > 1e-12
        if not matters.all() and not undetermined_ok:
            where, cure = (f" at step {t}", ", or give a terminal_cost") if self.horizon else ("", "")
            raise InputError(
                f"No input is best{where}: some input is free in R, and changes no later cost. "
                f"Make R positive definite{cure}."
            )
        basis = unit @ directions[:, matters]
        return (basis / weights[matters]) @ basis.T @ cross

    def _backward(self, eta: float) -> Iterator[tuple[int, RiccatiStep]]:
        """Yield the steps from the last to the first. Stop early once all earlier steps would be the same."""
        later = self.terminal_cost
        for t in reversed(range(self.horizon or 0)):
            step = self.step(t, later, eta)
            yield t, step
            if not self.varies and _is_rounding(step.Pi - later, later):
                return
            later = step.Pi

    def _stationary(self, eta: float) -> np.ndarray:
        """Return the limit of Π for long horizons, by the doubling algorithm.

        Around any Π₀, one step takes X = Π − Π₀ to H + FᵀX(I + GX)⁻¹F. Two steps of that form are again one step of
        that form, so each iteration doubles the horizon. Around Π₀ = 0 and without N, the matrices are H = Q, F = √γ A
        and G = γ(BR⁻¹Bᵀ − ηΣ). If R is singular it has no inverse, so Π₀ is then the Π of a short horizon.

        Π rises with the horizon until it breaks down. So a fall shows that the breakdown has been passed.
        """
        if rate := self._undetectable_growth:
            raise InputError(
                f"A mode of the state grows {rate:.4g}-fold a step and costs nothing, so the cheapest policy "
                "would let it run away. Give it some weight in Q, or give a horizon."
            )
        A, B = self.A[0], self.B[0]
        start = self._short_horizon(eta).Pi if self._has_free_inputs else np.zeros(A.shape)
        K, S, Pi = self.step(0, start, eta)
        M = np.linalg.inv(self._margin(0, start, eta))
        H = Pi - start
        F = math.sqrt(self.gamma) * M @ (A - B @ K)
        G = self.gamma * (M @ B @ np.linalg.solve(S, B.T @ M.T) - eta * M @ self.Sigma[0])
        if _is_rounding(H, np.abs(Pi) + self.Q[0]):
            return Pi
        for _ in range(_MAX_DOUBLINGS):
            self._margin(0, start + H, eta)
            W = np.eye(len(A)) + G @ H
            if np.linalg.eigvals(W).real.min() <= 0:
                break
            solved = np.linalg.solve(W, F)
            rise = F.T @ H @ solved
            G = G + F @ np.linalg.solve(W, G) @ F.T
            F = F @ solved
            H = H + (rise + rise.T) / 2
            if _is_rounding(rise, np.abs(start + H) + self.Q[0]):
                return start + H
        raise Breakdown

    def _short_horizon(self, eta: float) -> RiccatiStep:
        """Return the first step of a horizon that is just long enough to charge for every state that can cost."""
        step = self.step(0, np.zeros(self.terminal_cost.shape), eta, undetermined_ok=True)
        for _ in self.terminal_cost:
            step = self.step(0, step.Pi, eta, undetermined_ok=True)
        return step

    @cached_property
    def _undetectable_growth(self) -> float | None:
        """The growth rate of a mode of the state that grows at no cost, or None if there is no such mode.

        With such a mode, the cheapest gain does not stabilise the system.
        """
        cost = np.block([[self.Q[0], self.N[0]], [self.N[0].T, self.R[0]]])
        size = np.sqrt(np.abs(np.diag(cost)))
        if size.all() and np.linalg.eigvalsh(cost / np.outer(size, size))[0] > 1e-14:
            return None
        K = self._short_horizon(0.0).K
        rates, modes = np.linalg.eig(self.A[0] - self.B[0] @ K)
        for rate, x in zip(np.abs(rates), modes.T, strict=True):
            motion = np.concatenate([x, -K @ x])
            motion[np.abs(motion) <= 1e-10 * np.abs(motion).max()] = 0.0
            is_free = np.all(np.abs(cost @ motion) <= 1e-10 * np.abs(cost) @ np.abs(motion))
            if is_free and math.sqrt(self.gamma) * rate > 1 + 1e-4:
                return float(rate)
        return None


def _is_rounding(change: np.ndarray, Pi: np.ndarray) -> bool:
    """Return whether each entry of `change` is rounding, relative to the diagonal of Π in its row and column."""
    size = np.sqrt(np.abs(np.diag(Pi)))
    return bool(np.all(np.abs(change) <= 1e-14 * np.outer(size, size)))


def _weights(*matrices: np.ndarray) -> np.ndarray:
    """Return the positive entries of the diagonals of these `matrices`."""
    weights = np.concatenate([np.diagonal(matrix, axis1=-2, axis2=-1).ravel() for matrix in matrices])
    return weights[weights > 0]


@contextmanager
def _overflow_is_breakdown() -> Iterator[None]:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except np.linalg.LinAlgError:
        raise Breakdown from None
