"""Costs of the next state, forbidden actions, no entropy and no discount."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcai import InputError
from rcai.exact import evaluate_policy, solve_linear, solve_tabular

INF = np.inf


def enumerated_risk(p, c, plan, start, eta):
    """ρ_η of the total cost under `plan` [T, S], from every path."""
    chances, totals = [], []
    for rest in itertools.product(range(len(p)), repeat=len(plan)):
        steps = [(x, plan[t][x], y) for t, (x, y) in enumerate(itertools.pairwise((start, *rest)))]
        if chance := np.prod([p[step] for step in steps]):
            chances.append(chance)
            totals.append(sum(c[step] for step in steps))
    if eta == 0:
        return np.dot(chances, totals)
    with np.errstate(divide="ignore"):
        return np.log(np.dot(chances, np.exp(eta * np.array(totals)))) / eta


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([-2.0, 0.0, 0.7]))
def test_without_entropy_it_is_the_best_of_all_plans(seed, eta):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(3), (3, 2)) * (rng.random((3, 2, 3)) < 0.7) + 0.1 * np.eye(3)[:, None]
    p /= p.sum(-1, keepdims=True)
    c = rng.normal(size=(3, 2, 3))
    c[:, 1][rng.random((3, 3)) < 0.3] = INF
    plans = np.reshape(list(itertools.product(range(2), repeat=6)), (-1, 2, 3))
    best = min(enumerated_risk(p, c, plan, 0, eta) for plan in plans)
    solution = solve_tabular(p, c, eta, horizon=2, epsilon=0)
    assert solution.values[0, 0] == pytest.approx(best)
    assert enumerated_risk(p, c, solution.policy.argmax(-1), 0, eta) == pytest.approx(best)


def test_a_gamble_keeps_its_risk_which_averaged_costs_would_lose():
    p = np.array([[[0.9, 0.1], [1, 0]], [[0, 1], [0, 1]]])
    c = np.array([[[0, 10], [2, 2]], [[0, 0], [0, 0]]])
    solution = solve_tabular(p, c, eta=1, horizon=1, epsilon=0)
    assert solution.q_values[0, 0] == pytest.approx([np.log(0.9 + 0.1 * np.exp(10)), 2])
    assert solution.policy[0].tolist() == [[0, 1], [0.5, 0.5]]
    assert solve_tabular(p, (p * c).sum(-1), eta=1, horizon=1, epsilon=0).values[0, 0] == 1


def test_costs_of_an_ambiguous_shape_vary_with_time():
    rng = np.random.default_rng(0)
    p, c = rng.dirichlet(np.ones(2), (2, 2)), rng.normal(size=(2, 2, 2))
    np.testing.assert_allclose(solve_tabular(p, c, horizon=2).q_values[1], c[1])
    for costs in ({"transition_costs": c}, {"costs": np.stack([c, c])}):
        np.testing.assert_allclose(solve_tabular(p, horizon=2, **costs).q_values[1], (p * c).sum(-1))


@pytest.mark.parametrize(("eta", "regularizer"), [(0, "log-prob"), (-0.5, "log-prob"), (0.5, "renyi"), (3, "renyi")])
def test_a_forbidden_action_is_as_if_it_did_not_exist(eta, regularizer):
    rng = np.random.default_rng(1)
    moves, c = np.eye(3)[rng.integers(3, size=(3, 3))], rng.normal(size=(3, 3))
    c[:, 2] = INF
    problem = {"eta": eta, "regularizer": regularizer, "horizon": 4}
    without = solve_tabular(moves[:, :2], c[:, :2], **problem)
    for solution in (solve_tabular(moves, c, **problem), solve_linear(moves, c, **problem)):
        np.testing.assert_allclose(solution.values, without.values)
        np.testing.assert_allclose(solution.policy, np.pad(without.policy, [(0, 0), (0, 0), (0, 1)]))
    np.testing.assert_allclose(evaluate_policy(moves, c, solution.policy, **problem).values, without.values)
    with pytest.raises(InputError, match="takes action 2 in state 0"):
        evaluate_policy(moves, c, np.full((3, 3), 1 / 3), **problem)


def test_the_values_of_quantecon_and_pymdptoolbox():
    # QuantEcon 0.11.4's DiscreteDP on Puterman's example, whose second state has one action.
    p = [[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, 0.5]]]
    puterman = solve_tabular(p, [[-5, -10], [1, INF]], gamma=0.95, epsilon=0)
    assert -puterman.values == pytest.approx([-8.5714285714, -20], abs=1e-9)
    assert puterman.policy.tolist() == [[1, 0], [1, 0]]

    # pymdptoolbox 4.0b3's PolicyIteration on its forest.
    wait, cut = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3
    forest = solve_tabular(np.stack([wait, cut], 1), [[0, 0], [0, -1], [-4, -2]], gamma=0.9, epsilon=0)
    assert -forest.values == pytest.approx([26.244, 29.484, 33.484], abs=1e-9)


@pytest.mark.parametrize("epsilon", [0, 1e-9])
def test_the_undiscounted_cliff_walk_takes_thirteen_steps(epsilon):
    start, goal = 36, 47
    p, c = np.zeros((48, 4, 48)), np.zeros((48, 4))
    for state, (action, (down, right)) in itertools.product(range(47), enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)])):
        reached = 12 * np.clip(state // 12 + down, 0, 3) + np.clip(state % 12 + right, 0, 11)
        falls = start < reached < goal
        p[state, action, start if falls else reached], c[state, action] = 1, 100 if falls else 1
    p[goal, :, goal] = 1
    solution = solve_tabular(p, c, epsilon=epsilon)
    assert solution.values[[start, goal]] == pytest.approx([13, 0])
    assert solution.policy[start].tolist() == [1, 0, 0, 0]


def test_a_geometric_wait_has_a_finite_risk_only_below_its_pole():
    p, c = [[[0.5, 0.5]], [[0, 1]]], [[1], [0]]
    assert solve_tabular(p, c).values == pytest.approx([2, 0])
    for eta in (-0.8, 0.6):
        generating = 0.5 * np.exp(eta) / (1 - 0.5 * np.exp(eta))
        assert solve_tabular(p, c, eta).values[0] == pytest.approx(np.log(generating) / eta, rel=1e-10)
    with pytest.raises(InputError, match=r"do not converge.*eta is so large"):
        solve_tabular(p, c, 0.75)


def test_a_dear_way_out_is_taken_in_the_end():
    p = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    assert solve_tabular(p, [[1, 10_000], [0, 0]], epsilon=0).values.tolist() == [10_000, 0]


@pytest.mark.parametrize(
    ("moves", "costs", "message"),
    [
        ([[1], [0]], [[1], [0]], "episodes end very late or never"),
        ([[1], [0]], [[-1], [0]], "gains for ever"),
        ([[1], [0]], [[1], [-1]], "swing"),
        ([[0, 1], [2, 2], [2, 2]], [[0, -5], [10, 10], [0, 0]], "no stationary solution"),
    ],
)
def test_undiscounted_problems_without_a_solution_say_why(moves, costs, message):
    with pytest.raises(InputError, match=message):
        solve_tabular(np.eye(len(moves))[moves], costs, epsilon=0)
