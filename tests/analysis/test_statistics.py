import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rcai.analysis.statistics import compare, cvar, effective_episodes, interquartile_mean, mean_interval

rng = np.random.default_rng(0)


def test_intervals_are_scipys_and_skip_diverged_seeds():
    values = rng.lognormal(size=12)
    mean, half = mean_interval(np.append(values, np.nan))
    np.testing.assert_allclose((mean - half, mean + half), stats.ttest_1samp(values, 0).confidence_interval())
    centre, half = interquartile_mean(np.append(values, np.nan))
    assert centre == pytest.approx(stats.trim_mean(values, 0.25))
    # Yuen's two-sample test of a sample against its own shift has √2 times the one-sample error.
    error = 1 / stats.ttest_ind(values + 1, values, trim=0.25, equal_var=False).statistic / np.sqrt(2)
    assert half == pytest.approx(stats.t.ppf(0.975, 5) * error)
    assert np.isnan(mean_interval(values[:1])[1]) and np.isnan(interquartile_mean(values[:1])[1])


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=30).map(np.array), st.floats(0.01, 1))
def test_cvar_is_rockafellar_and_uryasevs_minimum(costs, tail):
    assert cvar(costs, tail) == pytest.approx(min(t + np.maximum(costs - t, 0).mean() / tail for t in costs), abs=1e-8)


def test_effective_episodes():
    assert effective_episodes(np.array([[1.0] * 4, [0, 0, 0, 1e4]]), 0.1).tolist() == [4, 1]


@pytest.mark.parametrize(("n", "m"), [(4, 4), (5, 9), (20, 20), (80, 70)])
def test_a_verdict_is_scipys_mann_whitney_test(n, m):
    for shift in np.linspace(-8, 8, 61) / np.sqrt(n):
        x, y = rng.normal(shift, size=n), rng.normal(size=m)
        p = stats.mannwhitneyu(x, y, method="exact" if n < 50 else "asymptotic").pvalue
        result = compare(x, y, 0.05)
        assert result.verdict == ("not resolved" if p > 0.05 else "better" if result.difference < 0 else "worse")
        assert result.difference == pytest.approx(np.median(np.subtract.outer(x, y)), abs=1e-5)


@pytest.mark.parametrize("draw", [rng.normal, lambda size: rng.lognormal(0, 1.5, size)], ids=["normal", "skewed"])
def test_equal_populations_rarely_differ_and_a_planted_difference_is_found(draw):
    results = [compare(draw(size=10), draw(size=10), 0.05) for _ in range(4000)]
    assert 0.02 < np.mean([result.verdict != "not resolved" for result in results]) <= 0.05
    assert np.mean([compare(draw(size=20) - 3, draw(size=20), 0.05).verdict == "better" for _ in range(200)]) > 0.9


def test_losing_bad_seeds_never_wins():
    seeds = np.arange(20.0)
    assert compare(seeds[:8], seeds, 0.05).verdict == "better"  # as it would be if they were dropped
    assert compare(np.where(seeds < 8, seeds, np.nan), seeds, 0.05).verdict != "better"
    assert compare(np.full(20, np.nan), seeds, 0.05)[:2] == ("worse", np.inf)
    assert compare(np.full(20, np.nan), np.full(20, np.nan), 0.05).verdict == "not resolved"


def test_too_few_seeds_give_no_verdict():
    result = compare(np.arange(3.0), np.arange(3.0) + 100, 0.05)
    assert (result.verdict, result.seeds_needed) == ("too few seeds", 4)


def test_the_seeds_said_to_be_needed_mostly_resolve_it():
    population = stats.norm.ppf(np.linspace(0.03, 0.97, 12))
    needed = compare(population + 0.5, population, 0.05).seeds_needed
    found = [
        compare(rng.normal(0.5, size=needed), rng.normal(size=needed), 0.05).verdict == "worse" for _ in range(500)
    ]
    assert 0.7 < np.mean(found) < 0.92


def test_an_exact_baseline_takes_the_sign_test():
    assert compare(np.arange(1.0, 7), np.zeros(1), 0.05, exact_baseline=True)[:4] == ("worse", 3.5, 1, 6)
    assert compare(np.arange(1.0, 6), np.zeros(1), 0.05, exact_baseline=True).verdict == "too few seeds"
