"""A huge cost in one corner of a problem must cost the other states none of their accuracy."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

from rcai import InputError, entropic_risk
from rcai.exact import GridProblem, breakdown_eta, evaluate_policy, solve_cvar, solve_grid, solve_lqg, solve_tabular

SEEDS = st.integers(0, 10**6)
HUGE = st.sampled_from([1e6 + 3, 1e9, 1e15, 1e30])
PIT, END = 3, 4
fractions = np.vectorize(Fraction, otypes=[object])


def with_a_pit(seed, huge, ends):
    """Three ordinary states, a pit that their last action risks, and the end. Chances are sixteenths, so exact."""
    rng = np.random.default_rng(seed)
    p, c = np.zeros((5, 3, 5)), np.zeros((5, 3))
    p[:PIT, :, :PIT] = rng.multinomial(16 - ends, np.ones(3) / 3, (3, 3)) / 16
    p[:PIT, :, END] = ends / 16
    p[:PIT, 2] = (p[:PIT, 2] + np.eye(5)[PIT]) / 2
    c[:PIT, :2] = rng.uniform(-1, 2, (3, 2))
    p[PIT, :, END if ends else PIT], c[PIT] = 1, huge
    p[END, :, END] = 1
    return p, c


def exact_values(p, c, gamma):
    """Of a Markov chain whose last state is the end, by elimination in fractions."""
    count = len(p) - 1
    rows = np.column_stack([fractions(np.eye(count)) - Fraction(gamma) * fractions(p[:-1, :-1]), fractions(c[:-1])])
    for i, j in itertools.permutations(range(count), 2):
        rows[j] -= rows[i] * rows[j, i] / rows[i, i]
    return (rows[:, -1] / rows.diagonal()).astype(float)


@settings(max_examples=20)
@given(SEEDS, HUGE, st.sampled_from([0.9, 0.999, 0.99999, 1.0]))
def test_stationary_values_are_the_best_of_all_plans_in_fractions(seed, huge, gamma):
    p, c = with_a_pit(seed, huge, ends=gamma == 1)
    states = np.arange(5)
    plans = [(*plan, 0, 0) for plan in itertools.product(range(3), repeat=3)]
    worth = {plan: exact_values(p[states, plan], c[states, plan], gamma) for plan in plans}
    best = np.min(list(worth.values()), axis=0)
    solution = solve_tabular(p, c, gamma=gamma, epsilon=0)
    np.testing.assert_allclose(solution.values[:END], best, rtol=1e-8)
    np.testing.assert_allclose(worth[tuple(solution.policy.argmax(-1))], best, rtol=1e-8)


@settings(max_examples=12)
@given(SEEDS, HUGE, st.sampled_from([-0.5, 0, 0.01]), st.sampled_from([{"gamma": 0.9}, {}, {"horizon": 4}]))
def test_a_state_that_none_can_reach_changes_no_other(seed, huge, eta, steps):
    p, c = with_a_pit(seed, huge if seed % 2 else -huge, ends=4)
    p, c, rest = p[:, :2], c[:, :2], [0, 1, 2, END]
    problem = {"eta": eta, "epsilon": 0.3} | steps
    without = solve_tabular(p[rest][..., rest], c[rest], **problem)
    solution = solve_tabular(p, c, **problem)
    for values in (solution.values, evaluate_policy(p, c, solution.policy, **problem).values):
        np.testing.assert_allclose(values[..., rest], without.values, rtol=1e-10)


@pytest.mark.parametrize("steps", [{"gamma": 0.99}, {}])
def test_tiny_costs_are_as_accurate_as_any(steps):
    p, c = with_a_pit(0, 100, ends=1)
    usual, tiny = (solve_tabular(p, size * c, epsilon=0, **steps).values for size in (1, 1e-18))
    np.testing.assert_allclose(tiny, 1e-18 * usual, rtol=1e-10)


def test_a_toll_that_none_can_avoid_makes_no_tie_and_a_true_tie_is_shared():
    assert solve_tabular([[[1], [1]]], [[1e12 + 1, 1e12]], horizon=1, epsilon=0).policy.tolist() == [[[0, 1]]]
    once_or_for_ever = np.eye(3)[[[2, 1], [1, 1], [2, 2]]], [[10, 1], [1, 1], [0, 0]]
    assert solve_tabular(*once_or_for_ever, gamma=0.9, epsilon=0).policy[0].tolist() == [0.5, 0.5]


def test_a_huge_cost_hides_no_problem_without_a_solution():
    idle_then_gain = np.eye(4)[[[0, 1], [2, 2], [2, 2], [2, 2]]], [[0, -5], [10, 10], [0, 0], [1e15, 1e15]]
    with pytest.raises(InputError, match="no stationary solution"):
        solve_tabular(*idle_then_gain, epsilon=0)
    swinging = np.eye(4)[[[1], [0], [3], [3]]], [[1], [-1], [1e15], [0]]
    with pytest.raises(InputError, match="swing"):
        solve_tabular(*swinging, epsilon=0)


@pytest.mark.parametrize("eta", [-1, 1])
def test_an_outcome_that_eta_ignores_leaves_the_digits_of_the_others(eta):
    assert entropic_risk([0.3, -eta * 1e18], eta) == pytest.approx(0.3 + np.log(0.5) / eta, rel=1e-14)


def test_a_pit_on_a_grid_changes_no_point_that_cannot_reach_it():
    x = np.arange(6.0)
    drift = np.stack([x, np.where(x == 3, 2, x)], -1)[..., None]
    costs = np.array([1, 2, 0.99, 1, 3, 1e12])[:, None] + [0, 0.2]
    costs[5], drift[5] = 1e12, 0
    values = solve_grid(GridProblem((x,), drift, costs), eta=0, gamma=0.99, epsilon=0).values
    np.testing.assert_allclose(values[:5], [100, 200, 99, 1.2 + 0.99 * 99, 300], rtol=1e-4)


def least_cvar(p, c, state, tail, horizon):
    """Rockafellar and Uryasev's minimum, in fractions, over every total cost that can occur."""
    moves = {
        (x, u): [(y, Fraction(p[x, u, y]), Fraction(c[x, u, y])) for y in np.flatnonzero(p[x, u])]
        for x, u in np.ndindex(p.shape[:2])
    }

    def totals(x, steps):
        if not steps:
            return {0}
        return {cost + rest for u in range(p.shape[1]) for y, _, cost in moves[x, u] for rest in totals(y, steps - 1)}

    def overdraft(x, budget, steps):
        if not steps:
            return max(-budget, 0)
        return min(
            sum(chance * overdraft(y, budget - cost, steps - 1) for y, chance, cost in moves[x, u])
            for u in range(p.shape[1])
        )

    return float(min(budget + overdraft(state, budget, horizon) / Fraction(tail) for budget in totals(state, horizon)))


def own_cvar(p, c, solution, state, tail, horizon):
    """Of the episodes that follow the solution's actions."""
    first = solution.first_budgets[state]
    episodes = [(state, Fraction(1), Fraction(0))]
    for time in range(horizon):
        episodes = [
            (y, chance * Fraction(p[x, u, y]), spent + Fraction(c[x, u, y]))
            for x, chance, spent in episodes
            for u in [solution.action(time, x, first - float(spent))]
            for y in np.flatnonzero(p[x, u])
        ]
    return float(
        min(b + sum(chance * max(cost - b, 0) for _, chance, cost in episodes) / Fraction(tail) for _, _, b in episodes)
    )


def planted(seed, huge, unit, place):
    """Two ordinary states and a third, with two outcomes an action."""
    rng = np.random.default_rng(seed)
    p = np.zeros((3, 2, 3))
    p[..., 0] = rng.integers(1, 8, (3, 2)) / 8
    p[..., 1] = 1 - p[..., 0]
    c = unit * rng.integers(-3, 12, p.shape) if unit else rng.uniform(-3, 12, p.shape)
    if place == "avoidable":
        p[1, 1], c[2] = [0.5, 0, 0.5], huge
    elif place == "gamble":
        p[2], c[2, :, 2] = [0.5, 0, 0.5], huge
    elif place == "prize":
        c[2] = -huge
    elif place == "rare":
        p[1, :, :2] *= 1 - 2.0**-30
        p[1, :, 2], c[1, :, 2] = 2.0**-30, huge
    elif place == "toll":
        c += min(huge, 1e9)
    return p, c


@settings(max_examples=25)
@given(
    SEEDS,
    HUGE,
    st.sampled_from([1.0, 0.1, None]),
    st.sampled_from(["avoidable", "gamble", "prize", "rare", "toll"]),
    st.sampled_from([0.1, 0.6, 1.0]),
)
def test_the_least_cvar_is_that_of_a_search_in_fractions_and_the_policy_attains_it(seed, huge, unit, place, tail):
    p, c = planted(seed, huge, unit, place)
    solution = solve_cvar(p, tail=tail, horizon=3, transition_costs=c)
    assert solution.is_exact or unit != 1
    share = 1e-5 if place == "gamble" and not solution.is_exact else 1e-12  # a gamble's own CVaR is huge
    for state in range(3):
        best = pytest.approx(least_cvar(p, c, state, tail, 3), rel=share, abs=1e-9 if solution.is_exact else 0.1)
        assert solution.values[state] == best
        assert own_cvar(p, c, solution, state, tail, 3) == best


def test_a_long_episode_beside_a_pit_has_the_cvar_that_it_has_without():
    p, c = planted(0, 1e9, 1.0, "gamble")
    without = solve_cvar(p[:2, :, :2], tail=0.1, horizon=60, transition_costs=c[:2, :, :2])
    solution = solve_cvar(p, tail=0.1, horizon=60, resolution=3000, transition_costs=c)
    np.testing.assert_allclose(solution.values[:2], without.values, rtol=1e-10)


SLOW = {"A": 1.0, "B": 0.01, "Q": 1.0, "R": 1.0, "Sigma": 0.01}


@pytest.mark.parametrize("huge", [1e12, 1e20])
@pytest.mark.parametrize("weight", ["Q", "R"])
@pytest.mark.parametrize("A", [1.0, 1.2])
def test_a_huge_weight_on_another_part_changes_neither_gain_nor_breakdown(A, weight, huge):
    own, other = SLOW | {"A": A}, {"A": 0.5, "B": 1, "Q": 1, "R": 1, "Sigma": 0} | {weight: huge}
    free = {"A": 0.5, "B": 0, "Q": 0, "R": 1, "Sigma": 0}
    joint = {name: linalg.block_diag(own[name], other[name], free[name]) for name in own}
    limit = breakdown_eta(**own)
    assert breakdown_eta(**joint) == pytest.approx(limit, rel=1e-6)
    for eta in (0, limit / 2):
        assert solve_lqg(**joint, eta=eta).gains[0, 0] == pytest.approx(
            solve_lqg(**own, eta=eta).gains.item(), rel=1e-9
        )


@pytest.mark.parametrize("huge", [1e12, 1e18])
def test_a_huge_terminal_cost_gives_the_values_of_the_recursion_in_fractions(huge):
    a, b, q, r = map(Fraction, (1.1, 0.7, 1.0, 2.0))
    values = [Fraction(huge)]
    for _ in range(3):
        values.insert(0, q + a * a * r * values[0] / (r + b * b * values[0]))
    solution = solve_lqg(1.1, 0.7, 1, 2, 0.25, horizon=3, terminal_cost=huge)
    np.testing.assert_allclose(solution.value_matrices.ravel(), np.array(values, float), rtol=1e-12)


@pytest.mark.parametrize(
    ("rest", "message"),
    [([[1, 0], [0, -1]], "not positive"), ([[1, 2], [2, 1]], "not positive"), ([[1, 0.5], [0, 1]], "not symmetric")],
)
def test_a_huge_weight_hides_no_fault_in_the_others(rest, message):
    with pytest.raises(InputError, match=message):
        solve_lqg(np.eye(3), np.eye(3), linalg.block_diag(1e15, rest), np.eye(3), np.eye(3))
