"""Lists of outcomes against the solver that takes full matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcai.exact import entropic_risk, evaluate_policy, solve_tabular
from rcai.exact.finite import Chance, FiniteProblem, Stage, optimal_risk, policy_risk, risk

STATES, ACTIONS, HORIZON = 4, 3, 3


def both_forms(seed):
    """A choice and two draws, and the same problem as the matrices of `solve_tabular`."""
    rng = np.random.default_rng(seed)
    leads, costs = rng.integers(5, size=(STATES, ACTIONS)), rng.normal(size=(STATES, ACTIONS))
    first = Chance(rng.integers(6, size=(5, 2)), rng.dirichlet([1, 1], 5))
    second = Chance(rng.integers(STATES, size=(6, 3)), rng.dirichlet([1, 1, 1]))
    start, final = rng.dirichlet(np.ones(STATES)), rng.normal(size=STATES)
    problem = FiniteProblem(HORIZON, lambda _: Stage(leads, costs, (first, second)), start, final)
    after_second = np.einsum("o,ros->rs", second.probabilities, np.eye(STATES)[second.successors])
    transitions = np.einsum("ro,ros->rs", first.probabilities, after_second[first.successors])[leads]
    return problem, {"transitions": transitions, "costs": costs, "horizon": HORIZON, "terminal_cost": final}


@given(st.integers(0, 1000), st.sampled_from([-1, -1e-9, 0, 0.3, 50]), st.sampled_from([0, 0.5]))
def test_the_optimum_is_the_tabular_solvers(seed, eta, epsilon):
    problem, matrices = both_forms(seed)
    values = solve_tabular(**matrices, eta=eta, epsilon=epsilon).values[0]
    assert optimal_risk(problem, eta, epsilon) == pytest.approx(entropic_risk(values, eta, problem.start), abs=1e-9)


@given(st.integers(0, 1000), st.sampled_from([-1, 0, 2]))
def test_a_policys_risk_is_the_tabular_solvers(seed, eta):
    problem, matrices = both_forms(seed)
    mixed = np.random.default_rng(seed).dirichlet(np.ones(ACTIONS), (HORIZON, STATES))
    for listed, full in ((mixed, mixed), (mixed.argmax(-1), np.eye(ACTIONS)[mixed.argmax(-1)])):
        values = evaluate_policy(**matrices, policy=full, eta=eta, epsilon=0).values[0]
        assert policy_risk(problem, listed.__getitem__, eta) == pytest.approx(entropic_risk(values, eta, problem.start))


@pytest.mark.parametrize("eta", [0, 1e-9, 1])
def test_an_infinite_cost_counts_only_if_it_can_happen(eta):
    costs = np.array([2.0, np.inf])
    assert risk(costs, eta, [1, 0]) == pytest.approx(2) and risk(costs, eta, [0.5, 0.5]) == np.inf
