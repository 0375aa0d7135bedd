"""Semidefinite matrices, a cross term, and no discount."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

from rcai import InputError
from rcai.exact import breakdown_eta, solve_lqg

CART = {"A": [[1, 1], [0, 1]], "B": [[0], [1]], "Q": np.eye(2), "R": 1, "Sigma": np.diag([0, 0.01])}


def singular_system(seed, rank):
    """Three states and two inputs. The whole cost has this `rank`, the noise rank 1, and one input may be free."""
    rng = np.random.default_rng(seed)
    root, noise = rng.normal(size=(5, rank)), rng.normal(size=(3, 1))
    root[4] *= seed % 2
    cost = root @ root.T
    dynamics = {"A": rng.normal(size=(3, 3)), "B": rng.normal(size=(3, 2)), "Sigma": noise @ noise.T / 100}
    return dynamics | {"Q": cost[:3, :3], "N": cost[:3, 3:], "R": cost[3:, 3:]}


@given(st.integers(0, 10**6), st.integers(3, 5), st.sampled_from([0.8, 1.0]))
def test_at_zero_eta_it_is_scipys_riccati_solution(seed, rank, gamma):
    s = singular_system(seed, rank)
    A, B = np.sqrt(gamma) * s["A"], np.sqrt(gamma) * s["B"]
    X = linalg.solve_discrete_are(A, B, s["Q"], s["R"], s=s["N"])
    K = np.linalg.solve(s["R"] + B.T @ X @ B, B.T @ X @ A + s["N"].T)
    solution = solve_lqg(**s, gamma=gamma)
    np.testing.assert_allclose(solution.value_matrices, X, atol=1e-6 * np.abs(X).max())
    np.testing.assert_allclose(solution.gains, K, atol=1e-6 * np.abs(K).max())


@pytest.mark.parametrize("seed", range(4))
def test_with_risk_it_is_the_limit_of_long_horizons_up_to_breakdown(seed, monkeypatch):
    s = singular_system(seed, 4)
    limit, long = breakdown_eta(**s), {"horizon": 500, "terminal_cost": 1e-6 * np.eye(3)}
    for eta in (-0.5, 0.98 * limit):
        np.testing.assert_allclose(solve_lqg(**s, eta=eta).gains, solve_lqg(**s, eta=eta, **long).gains[0], rtol=1e-6)
    monkeypatch.setattr("rcai.exact.lqg.Riccati.breakdown", lambda _: limit)  # each refusal would search for it again
    for eta, steps in ((1.02 * limit, {}), (3 * limit, {}), (1.02 * limit, long | {"horizon": 150})):
        with pytest.raises(InputError, match="breakdown"):
            solve_lqg(**s, eta=eta, **steps)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(-0.5, 0.05))
def test_a_cross_term_is_a_change_of_input(seed, eta):
    s = singular_system(2 * seed + 1, 5)
    shift = np.linalg.solve(s["R"], s["N"].T)
    plain = s | {"A": s["A"] - s["B"] @ shift, "Q": s["Q"] - s["N"] @ shift, "N": None}
    expected = solve_lqg(**plain, eta=eta, horizon=3).gains + shift
    np.testing.assert_allclose(solve_lqg(**s, eta=eta, horizon=3).gains, expected, atol=1e-7 * np.abs(expected).max())


def test_the_gains_of_python_control_and_quantecon():
    # python-control 0.10.2's dlqr, with a cross term.
    crossed = solve_lqg(**CART | {"Q": np.diag([2, 1])}, N=[[0.5], [-0.3]])
    assert crossed.gains[0] == pytest.approx([0.4961224314, 1.2745987112], abs=1e-9)

    # QuantEcon 0.11.4's RBLQ at θ = 0.2, which is η = 1/(γθ). The noise pushes only the speed.
    robust = solve_lqg(**CART, gamma=0.95, eta=1 / (0.95 * 0.2))
    assert robust.gains[0] == pytest.approx([0.4225385853, 1.2700747607], abs=1e-9)

    # Its LQ on a household's savings, where the state costs nothing before the end.
    household = {"A": [[1.05, -1], [0, 1]], "B": [[-1], [0]], "Q": np.zeros((2, 2)), "R": 1}
    saving = solve_lqg(
        **household, Sigma=np.diag([0.0625, 0]), gamma=1 / 1.05, horizon=45, terminal_cost=np.diag([1e6, 0])
    )
    assert saving.gains[0, 0] == pytest.approx([-0.0562617343, 0.9999999934], abs=1e-9)


def test_closed_forms_without_a_discount():
    golden = (1 + 5**0.5) / 2
    plain = solve_lqg(1, 1, 1, 1, 1, epsilon=0)
    assert (plain.value_matrices.item(), plain.gains.item()) == pytest.approx((golden, golden - 1))
    assert plain.covariances.item() == 0
    assert breakdown_eta(1, 1, 1, 1, 1) == pytest.approx(0.5)  # where Π = 1 + Π/(1 + (1 − η)Π) meets 1/η
    assert breakdown_eta(1, 1, 1, 1, Sigma=0) == np.inf
    assert solve_lqg(A=2, B=1, Q=1, R=0, Sigma=1).gains.item() == pytest.approx(2)  # a free input cancels the state
    assert solve_lqg(**CART | {"Q": np.diag([0, 1])}).gains[0] == pytest.approx([0, golden - 1])


def test_a_recursion_that_settles_early_gives_every_step():
    A = np.broadcast_to(CART["A"], (200, 2, 2))
    settled, stepped = solve_lqg(**CART, eta=2, horizon=200), solve_lqg(**CART | {"A": A}, eta=2, horizon=200)
    np.testing.assert_allclose(settled.gains, stepped.gains, rtol=1e-12)
    np.testing.assert_allclose(settled.value_matrices, stepped.value_matrices, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"N": [[2], [0]]}, "N is too large"),
        ({"N": [[0.1, 0.1]]}, r"N has shape \(1, 2\). It must be \(2, 1\)"),
        ({"Q": np.diag([1e8, -1])}, "Q is not positive semidefinite"),
        ({"R": 0, "horizon": 5}, "No input is best at step 4.*terminal_cost"),
        ({"R": np.zeros((2, 2)), "B": [[0, 0], [1, 1]]}, "No input is best"),
        ({"A": np.diag([1.5, 1]), "Q": np.diag([0, 1]), "B": [[1], [1]]}, "grows 1.5-fold a step and costs nothing"),
        ({"B": [[0], [0]]}, "cannot stabilise.*Only a negative eta"),
        ({"B": [[0], [0]], "Sigma": np.zeros((2, 2))}, "cannot stabilise.*No eta works"),
    ],
)
def test_an_ill_posed_problem_is_refused_with_the_reason(change, message):
    with pytest.raises(InputError, match=message):
        solve_lqg(**CART | change)
