"""The risk-sensitive Riccati recursion of Theorem 9, its limit for long horizons, and its breakdown."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rcai.errors import InputError

_MAX_DOUBLINGS = 64


class Breakdown(Exception):
    """The risk is infinite."""


class RiccatiStep(NamedTuple):
    K: Float[np.ndarray, "*T nu nx"]
    S: Float[np.ndarray, "*T nu nu"]
    Pi: Float[np.ndarray, "..."]


@dataclass(frozen=True)
class Riccati:
    """Checked matrices, each with a time axis; it has length 1 in a stationary problem."""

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
        """K_t, S_t and Π_t from Π_{t+1}."""
        A, B, N = self.A[t], self.B[t], self.N[t]
        margin = self._margin(t, later, eta)
        P = np.linalg.solve(margin.T, self.gamma * later).T
        S = self.R[t] + B.T @ P @ B
        cross = N.T + B.T @ P @ A
        if self._has_free_inputs:
            K = self._gain_with_free_inputs(t, P, S, cross, undetermined_ok)
        else:
            K = np.linalg.solve(S, cross)
        # The cost of following K. The shorter Q + AᵀP(A − BK) − NK multiplies the rounding of K by a huge P.
        closed = A - B @ K
        Pi = self.Q[t] + K.T @ self.R[t] @ K - N @ K - K.T @ N.T + closed.T @ P @ closed
        if not np.isfinite(Pi).all():
            raise Breakdown
        return RiccatiStep(K, S, (Pi + Pi.T) / 2)

    def solve(self, eta: float) -> RiccatiStep:
        """Every step's K, S and Π, with a time axis if there is a horizon."""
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

    def works(self, eta: float) -> bool:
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
            return False  # an extreme η has rounded a free input's effect away
        return True

    def breakdown(self) -> float:
        """The largest η that works, or −∞ if none does. The risk rises with η, so bisect."""
        sign = 1 if self.works(0.0) else -1
        distinct = slice(None if self.varies else 1)
        weights, noises = _weights(self.Q[distinct], self.terminal_cost), _weights(self.Sigma[distinct])
        if not weights.size or not noises.size:
            return sign * math.inf
        size, least = weights.max() * noises.max(), weights.min() * noises.min()
        near, far = 0.0, sign / size
        while self.works(far) == (sign > 0):
            if abs(far) * least > 1e15:
                return sign * math.inf
            near, far = far, 4 * far
        low, high = sorted((near, far))
        while high - low > 1e-9 * max(abs(low), abs(high), 1e-30 / size):
            middle = (low + high) / 2
            low, high = (middle, high) if self.works(middle) else (low, middle)
        return float(low)

    def _margin(self, t: int, later: np.ndarray, eta: float) -> np.ndarray:
        """I − ηΣγΠ. Its eigenvalues are real, and positive just where the risk of the noise is finite."""
        margin = np.eye(len(later)) - eta * self.gamma * self.Sigma[t] @ later
        if eta > 0 and np.linalg.eigvals(margin).real.min() <= 0:
            raise Breakdown
        return margin

    @cached_property
    def _has_free_inputs(self) -> bool:
        weights = np.linalg.eigvalsh(self.R if self.varies else self.R[:1])
        return bool((weights[:, 0] <= 1e-15 * weights[:, -1]).any())

    def _gain_with_free_inputs(
        self, t: int, P: np.ndarray, S: np.ndarray, cross: np.ndarray, undetermined_ok: bool
    ) -> np.ndarray:
        """S⁻¹ cross, where R is singular and so S may be. Each input is measured by the size of its terms in S."""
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
        """The steps, the last first. It stops where all earlier ones would be the same."""
        later = self.terminal_cost
        for t in reversed(range(self.horizon or 0)):
            step = self.step(t, later, eta)
            yield t, step
            if not self.varies and _is_rounding(step.Pi - later, later):
                return
            later = step.Pi

    def _stationary(self, eta: float) -> np.ndarray:
        """The limit of the recursion from Π = 0, by doubling the horizon.

        Around any Π₀, a step takes X = Π − Π₀ to H + FᵀX(I + GX)⁻¹F, and two steps of that form are again
        one. Around 0 and without N, H = Q, F = √γ A and G = γ(BR⁻¹Bᵀ − ηΣ). A singular R has no inverse, so
        Π₀ is then the Π of a short horizon. Π rises with the horizon until breakdown, so a fall reveals one.
        """
        if rate := self._free_growth:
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
        """The first step of a horizon that is just long enough to charge for every state that can cost."""
        step = self.step(0, np.zeros(self.terminal_cost.shape), eta, undetermined_ok=True)
        for _ in self.terminal_cost:
            step = self.step(0, step.Pi, eta, undetermined_ok=True)
        return step

    @cached_property
    def _free_growth(self) -> float | None:
        """The rate of a mode that grows at no cost. With one, the cheapest gain and the stabilising gain differ."""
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
    """Whether each entry of `change` is lost in rounding, beside the weights of its own row and column in Π."""
    size = np.sqrt(np.abs(np.diag(Pi)))
    return bool(np.all(np.abs(change) <= 1e-14 * np.outer(size, size)))


def _weights(*matrices: np.ndarray) -> np.ndarray:
    """The positive entries of their diagonals."""
    weights = np.concatenate([np.diagonal(matrix, axis1=-2, axis2=-1).ravel() for matrix in matrices])
    return weights[weights > 0]


@contextmanager
def _overflow_is_breakdown() -> Iterator[None]:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except np.linalg.LinAlgError:
        raise Breakdown from None
