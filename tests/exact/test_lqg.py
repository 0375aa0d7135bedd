import re

import numpy as np
import pytest
from scipy import linalg, special

from rcai.exact import breakdown_eta, solve_lqg

SCALAR = {"A": 1, "B": 1, "Q": 1, "R": 2, "Sigma": 0.25, "gamma": 0.9}


def system(seed):
    rng = np.random.default_rng(seed)
    Q, R, Sigma = (m @ m.T + 0.5 * np.eye(len(m)) for m in (rng.normal(size=(n, n)) for n in (3, 2, 3)))
    return {"A": rng.normal(size=(3, 3)), "B": rng.normal(size=(3, 2)), "Q": Q, "R": R, "Sigma": Sigma / 10}


@pytest.mark.parametrize(("eta", "gain"), [(-1, 0.358), (-0.3, 0.425), (0, 0.465), (0.3, 0.514), (0.6, 0.578)])
def test_the_scalar_gains(eta, gain):
    assert solve_lqg(**SCALAR, eta=eta).gains == pytest.approx(np.array([[gain]]), abs=5e-4)


@pytest.mark.parametrize("seed", range(4))
def test_at_zero_eta_it_is_scipys_riccati_solution(seed):
    s = system(seed)
    A, B = np.sqrt(0.9) * s["A"], np.sqrt(0.9) * s["B"]
    X = linalg.solve_discrete_are(A, B, s["Q"], s["R"])
    solution = solve_lqg(**s, gamma=0.9, epsilon=0.3)
    np.testing.assert_allclose(solution.value_matrices, X)
    np.testing.assert_allclose(solution.gains, np.linalg.solve(s["R"] + B.T @ X @ B, B.T @ X @ A))
    np.testing.assert_allclose(solution.covariances, 0.3 * np.linalg.inv(s["R"] + B.T @ X @ B))


@pytest.mark.parametrize("regularizer", ["log-prob", "renyi"])
@pytest.mark.parametrize("eta", [-0.8, 0.5])
def test_theorem_9_against_numerical_integration_with_time_varying_matrices(eta, regularizer):
    a, b, q, r, sigma = np.array([[1.1, 0.7], [0.8, 1.2], [1.0, 2.0], [2.0, 1.0], [0.2, 0.1]])
    epsilon, grid = 0.5, np.linspace(-12, 12, 1201)
    kappa = 1 / epsilon - (eta if regularizer == "renyi" else 0)
    matrices = (m.reshape(2, 1, 1) for m in (a, b, q, r, sigma))
    solution = solve_lqg(*matrices, eta, 2, terminal_cost=1.5, epsilon=epsilon, regularizer=regularizer)
    values = 1.5 * grid**2 / 2
    for t in (1, 0):
        density = special.softmax(-((grid - grid[:, None]) ** 2) / (2 * sigma[t]), 1)
        risk = special.logsumexp(eta * values, b=density, axis=1) / eta
        Q = (q[t] * grid[:, None] ** 2 + r[t] * grid**2) / 2 + np.interp(a[t] * grid[:, None] + b[t] * grid, grid, risk)
        values = -special.logsumexp(-kappa * Q, axis=1) / kappa
        policy = special.softmax(-Q[650] / epsilon)  # at x = 1
        assert -policy @ grid == pytest.approx(solution.gains[t, 0, 0], rel=1e-3)
        assert policy @ grid**2 - (policy @ grid) ** 2 == pytest.approx(solution.covariances[t, 0, 0], rel=1e-3)


def test_theorem_9_the_mean_is_the_saddle_point_of_the_risk_sensitive_game():
    s, eta = system(0), 0.2
    final = np.diag([1.0, 2.0, 0.5])
    both = np.hstack([s["B"], np.eye(3)])  # the noise as a second player, who pays wᵀΣ⁻¹w/(2η)
    prices = linalg.block_diag(s["R"], -np.linalg.inv(s["Sigma"]) / eta)
    saddle = np.linalg.solve(prices + both.T @ final @ both, both.T @ final @ s["A"])
    np.testing.assert_allclose(solve_lqg(**s, eta=eta, horizon=1, terminal_cost=final).gains[0], saddle[:2])


@pytest.mark.parametrize("seed", range(4))
def test_the_stationary_solution_and_its_breakdown_are_the_limits_of_long_horizons(seed, monkeypatch):
    s = system(seed) | {"gamma": 0.9}
    limit = breakdown_eta(**s)
    for eta in (-0.5, 0.99 * limit):
        np.testing.assert_allclose(
            solve_lqg(**s, eta=eta).gains, solve_lqg(**s, eta=eta, horizon=400).gains[0], rtol=1e-6
        )
    monkeypatch.setattr("rcai.exact.lqg.Riccati.breakdown", lambda _: limit)  # each refusal would search for it again
    for factor in (1.01, 1.5, 4, 50):
        for horizon in (None, 400):
            with pytest.raises(ValueError, match="breakdown"):
                solve_lqg(**s, eta=factor * limit, horizon=horizon)


def test_breakdown_names_the_largest_eta_that_works():
    with pytest.raises(ValueError, match="largest eta that works") as error:
        solve_lqg(**SCALAR, eta=5)
    largest = float(re.search(r"works is (.*)\.$", str(error.value))[1])
    assert np.isfinite(solve_lqg(**SCALAR, eta=largest).gains).all()
    with pytest.raises(ValueError):
        solve_lqg(**SCALAR, eta=largest * 1.0001)
    assert breakdown_eta(1, 1, 1, 2, 0.25, horizon=1, terminal_cost=2) == pytest.approx(1 / (0.25 * 2))
    assert breakdown_eta(1, 1, 1, 2, 0.25, horizon=1) == np.inf


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"R": [[1, 2], [2, 1]]}, "R is not positive semidefinite: its lowest eigenvalue is -1"),
        ({"R": [[1, 0.5], [0, 1]]}, r"R\[0, 1\] differs from R\[1, 0\]"),
        ({"Q": [np.eye(3), -np.eye(3)], "horizon": 2}, r"Q\[1\] is not positive semidefinite"),
        ({"B": np.ones((2, 2))}, r"B has shape \(2, 2\). It must be \(3, 2\)"),
        ({"A": 2 * np.eye(3), "B": np.zeros((3, 2))}, "cannot stabilise"),
        ({"terminal_cost": np.eye(3)}, "no terminal_cost"),
    ],
)
def test_bad_problems_name_the_entry(change, message):
    with pytest.raises(ValueError, match=message):
        solve_lqg(**system(0) | {"gamma": 0.9} | change)
