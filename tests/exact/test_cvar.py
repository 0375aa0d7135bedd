"""Static CVaR against a search over every deterministic policy that may use the whole history."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcai.errors import InputError
from rcai.exact import solve_tabular
from rcai.exact.cvar import solve_cvar

STATES, ACTIONS, HORIZON = 2, 2, 3


def cvar(law, tail):
    """Of a list of (probability, cost), by taking mass from the top."""
    total, left = 0.0, tail
    for chance, cost in sorted(law, key=lambda pair: -pair[1]):
        total, left = total + min(chance, left) * cost, left - min(chance, left)
    return total / tail


def laws(problem, state, time=0):
    """The law of the remaining cost under each policy."""
    p, c, final = problem
    if time == HORIZON:
        return [[(1.0, final[state])]]
    later = [laws(problem, after, time + 1) for after in range(STATES)]
    return [
        [(p[state, a, s] * chance, c[state, a, s] + cost) for s, law in enumerate(branches) for chance, cost in law]
        for a in range(ACTIONS)
        for branches in itertools.product(*later)
    ]


def followed(problem, solution, state, remaining, time=0):
    p, c, final = problem
    if time == HORIZON:
        return [(1.0, final[state])]
    a = solution.action(time, state, remaining)
    return [
        (p[state, a, s] * chance, c[state, a, s] + cost)
        for s in range(STATES)
        for chance, cost in followed(problem, solution, s, remaining - c[state, a, s], time + 1)
    ]


def random_problem(seed, unit):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.full(STATES, 0.6), (STATES, ACTIONS))
    if unit is None:
        return p, rng.normal(size=p.shape), rng.normal(size=STATES)
    return p, unit * rng.integers(-6, 12, p.shape), unit * rng.integers(-3, 4, STATES)


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.sampled_from([0.01, 0.3, 0.7, 1.0]), st.sampled_from([1, 0.1, 2500, None]))
def test_no_policy_is_better_and_the_solutions_own_attains_it(seed, tail, unit):
    problem = p, c, final = random_problem(seed, unit)
    solution = solve_cvar(p, c, tail, HORIZON, final)
    assert solution.is_exact == (unit is not None)
    error = 1e-9 * unit if unit else 0.02
    for state in range(STATES):
        best = min(cvar(law, tail) for law in laws(problem, state))
        assert solution.values[state] == pytest.approx(best, abs=error)
        own = followed(problem, solution, state, solution.first_budgets[state])
        assert cvar(own, tail) == pytest.approx(best, abs=error)


def test_the_best_policy_depends_on_the_cost_so_far():
    """A first cost of 0 or 10; then a sure 5, or 0 or 8. Playing safe only after luck beats both fixed choices."""
    p = np.zeros((2, 2, 2, 2)) + 0.5
    c = np.zeros((2, 2, 2, 2))
    c[0, ..., 1], c[1, :, 0], c[1, :, 1, 1] = 10, 5, 8
    solution = solve_cvar(p, tail=0.75, horizon=2, transition_costs=c)
    always_safe, always_bold = (15 + 15 + 5) / 3, (18 + 10 + 8) / 3
    assert solution.values[0] == pytest.approx((18 + 10 + 5) / 3) and solution.values[0] < min(always_safe, always_bold)
    first = solution.first_budgets[0]
    assert (solution.action(1, 0, first), solution.action(1, 0, first - 10)) == (0, 1)


def test_the_whole_tail_is_the_mean_and_a_forbidden_action_is_never_taken():
    rng = np.random.default_rng(0)
    p, c = rng.dirichlet(np.ones(5), (5, 3)), rng.integers(0, 9, (4, 5, 3)).astype(float)
    c[:, :, 1] = np.inf
    solution = solve_cvar(p, c, 1.0, 4)
    np.testing.assert_allclose(solution.values, solve_tabular(p, c, horizon=4, epsilon=0).values[0])
    assert 1 not in solution.actions


def test_a_cost_that_cannot_vary_is_its_own_cvar():
    assert [solve_cvar([[[1]]], [[cost]], 0.1, 3).values.item() for cost in (0, 2, -2)] == [0, 6, -6]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tail": 0}, "above 0"),
        ({"tail": 5}, "at most 1"),
        ({"tail": np.nan}, "above 0"),
        ({"horizon": None}, "needs a horizon"),
        ({"horizon": 1_000_000}, "too many"),
        ({"horizon": 90_000}, "budgets and 90,000 steps are too many"),
        ({"resolution": 0}, "at least 2"),
    ],
)
def test_refusals(options, words):
    p, c, _ = random_problem(0, 1)
    with pytest.raises(InputError, match=words):
        solve_cvar(p, c, **{"tail": 0.1, "horizon": 3} | options)
