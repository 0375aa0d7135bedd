"""The recursions against sums over every trajectory, which use nothing of rcai."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special

from rcai import InputError, renyi_divergence
from rcai.exact import evaluate_policy, improve_policy, posterior_policy, solve_linear, solve_tabular

S, A, T = 3, 2, 3
rng = np.random.default_rng(0)
P = rng.dirichlet(np.ones(S), (T, S, A))
C, FINAL = rng.uniform(0, 2, (T, S, A)), rng.uniform(0, 2, S)
POLICY = rng.dirichlet(np.ones(A), (T, S))
PROBLEM = {"horizon": T, "terminal_cost": FINAL}


def trajectories(policy, start):
    """For each trajectory: its probability under the dynamics and under the policy, its cost, and its states."""
    us = np.array(list(itertools.product(range(A), repeat=T))).repeat(S**T, 0)
    xs = np.tile([(start, *rest) for rest in itertools.product(range(S), repeat=T)], (A**T, 1))
    t = np.arange(T)
    cost = C[t, xs[:, :-1], us].sum(1) + FINAL[xs[:, -1]]
    return P[t, xs[:, :-1], us, xs[:, 1:]].prod(1), policy[t, xs[:, :-1], us].prod(1), cost, xs, us


def objective(policy, start, eta, epsilon, regularizer="log-prob"):
    dynamics, chosen, cost, xs, _ = trajectories(policy, start)
    if regularizer == "renyi":
        alpha = 1 - epsilon * eta
        entropy = np.log((policy**alpha).sum(-1)) / (alpha * (1 - alpha))
        total = cost - epsilon * entropy[np.arange(T), xs[:, :-1]].sum(1)
    else:
        total = cost + epsilon * np.log(chosen)
    return (dynamics * chosen) @ total if eta == 0 else np.log((dynamics * chosen) @ np.exp(eta * total)) / eta


CASES = [(-0.8, 1, "log-prob"), (0, 0.5, "log-prob"), (1.5, 0.5, "log-prob"), (-1.5, 1, "renyi"), (0.7, 0.5, "renyi")]


@pytest.mark.parametrize(("eta", "epsilon", "regularizer"), CASES)
def test_theorems_3_and_6_the_solution_minimises_the_enumerated_objective(eta, epsilon, regularizer):
    solution = solve_tabular(P, C, eta, epsilon=epsilon, regularizer=regularizer, **PROBLEM)

    def total(logits):
        policy = special.softmax(np.stack([logits.reshape(T, S), np.zeros((T, S))], -1), -1)
        return sum(objective(policy, start, eta, epsilon, regularizer) for start in range(S))

    searched = optimize.minimize(total, np.zeros(T * S))
    assert solution.values.shape == (T + 1, S) and solution.values.dtype == np.float64
    assert solution.values[0].sum() == pytest.approx(searched.fun, abs=1e-6)
    np.testing.assert_allclose(solution.policy[..., 0], special.expit(searched.x.reshape(T, S)), atol=5e-3)
    flipped = solve_tabular(P, C, -0.5 if eta >= 0 else 0.5, epsilon=epsilon, regularizer=regularizer, **PROBLEM)
    assert sum(objective(flipped.policy, start, eta, epsilon, regularizer) for start in range(S)) > searched.fun + 1e-5


@pytest.mark.parametrize(("eta", "epsilon"), [(-0.5, 1), (0.7, 1), (2, 0.3)])
def test_theorem_2_the_objective_is_a_renyi_divergence_from_the_posterior(eta, epsilon):
    dynamics, chosen, cost, _, _ = trajectories(POLICY, 0)
    joint = dynamics * np.exp(-cost / epsilon)
    divergence = renyi_divergence(dynamics * chosen, joint / joint.sum(), 1 + epsilon * eta)
    assert objective(POLICY, 0, eta, epsilon) == pytest.approx(epsilon * (divergence - np.log(joint.sum())))


@pytest.mark.parametrize(("eta", "epsilon", "regularizer"), CASES)
def test_proposition_8_a_given_policy(eta, epsilon, regularizer):
    evaluated = evaluate_policy(P, C, POLICY, eta, epsilon=epsilon, regularizer=regularizer, **PROBLEM)
    np.testing.assert_allclose(evaluated.values[0], [objective(POLICY, s, eta, epsilon, regularizer) for s in range(S)])


def test_proposition_8_improving_the_last_step_first_reaches_the_optimum():
    evaluated = evaluate_policy(P, C, POLICY, 0.6, **PROBLEM)
    for step in reversed(range(T)):
        improved = evaluate_policy(P, C, improve_policy(evaluated, step=step), 0.6, **PROBLEM)
        assert (improved.values[0] < evaluated.values[0]).all()
        evaluated = improved
    np.testing.assert_allclose(evaluated.policy, solve_tabular(P, C, 0.6, **PROBLEM).policy)


def test_proposition_1_and_corollary_4_the_posterior():
    dynamics, _, cost, xs, us = trajectories(POLICY, 0)
    policy = posterior_policy(P, C, T, FINAL)
    for t in range(T):
        joint = np.zeros((S, A))
        np.add.at(joint, (xs[:, t], us[:, t]), dynamics * np.exp(-cost))
        reached = joint.sum(1) > 0
        np.testing.assert_allclose(policy[t, reached], joint[reached] / joint[reached].sum(1, keepdims=True))


def test_deterministic_dynamics_are_linearly_solvable_and_ignore_eta_unless_under_renyi():
    moves = np.eye(S)[[[0, 1], [1, 2], [2, 0]]]
    policies = {}
    for eta, regularizer in itertools.product((-0.5, 0.8), ("log-prob", "renyi")):
        linear = solve_linear(moves, C, eta, regularizer=regularizer, **PROBLEM)
        bellman = solve_tabular(moves, C, eta, regularizer=regularizer, **PROBLEM)
        np.testing.assert_allclose(linear.values, bellman.values)
        np.testing.assert_allclose(linear.policy, bellman.policy)
        policies[eta, regularizer] = linear.policy
    np.testing.assert_allclose(policies[-0.5, "log-prob"], policies[0.8, "log-prob"])
    assert np.abs(policies[-0.5, "renyi"] - policies[0.8, "renyi"]).max() > 1e-3
    with pytest.raises(InputError, match=r"transitions\[0, 0\] is not deterministic"):
        solve_linear(P[0], C, **PROBLEM)


@pytest.mark.parametrize("eta", [-1, 0, 2])
def test_the_stationary_solution_is_the_limit_of_long_horizons(eta):
    stationary = solve_tabular(P[0], C[0], eta, gamma=0.9)
    long = solve_tabular(P[0], C[0], eta, gamma=0.9, horizon=300)
    np.testing.assert_allclose(stationary.values, long.values[0], atol=1e-9)
    np.testing.assert_allclose(stationary.policy, long.policy[0], atol=1e-9)
    np.testing.assert_allclose(evaluate_policy(P[0], C[0], stationary.policy, eta, gamma=0.9).values, stationary.values)


def test_large_costs_and_a_small_epsilon_do_not_underflow():
    solution = solve_tabular(P, 1e4 * C, 5.0, horizon=T, epsilon=1e-3)
    assert np.isfinite(solution.values).all()
    np.testing.assert_allclose(solution.policy.sum(-1), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": P[0] * [[[1], [1]], [[1], [0.9]], [[1], [1]]]}, r"transitions\[1, 1\] sums to 0.9"),
        ({"transitions": [[[1.5, -0.5]], [[0, 1]]], "costs": [[0], [0]]}, r"transitions\[0, 0, 1\] is -0.5"),
        ({"costs": C[0].T}, r"costs has shape \(2, 3\). It must be \(3, 2\)"),
        ({"costs": [[0, 1], [2], [3, 4]]}, r"costs\[1\] has shape \(1,\)"),
        ({"costs": [[0, 1], [2, np.nan], [3, 4]]}, r"costs\[1, 1\] is nan"),
        ({"eta": -1.1}, "at least −1/ε"),
        ({"eta": 1, "regularizer": "renyi"}, "undefined"),
        ({"regularizer": "reny"}, "Did you mean 'renyi'"),
        ({"horizon": None}, "do not converge.*Give a horizon"),
        ({"costs": [[0, 1], [np.inf, np.inf], [3, 4]]}, "Every action of state 1 can cost inf"),
        ({"costs": [[0, 1], [2, -np.inf], [3, 4]]}, r"costs\[1, 1\] is -inf"),
        ({"transition_costs": np.zeros((S, A, S))}, "not both"),
        ({"epsilon": -0.1}, "0 or above"),
        ({"eta": True}, "eta must be a number"),
        ({"gamma": True}, "gamma must be a number"),
        ({"horizon": True}, "horizon must be a whole number"),
    ],
)
def test_bad_problems_name_the_entry(change, message):
    with pytest.raises(InputError, match=message):
        solve_tabular(**{"transitions": P[0], "costs": C[0], "horizon": T} | change)
