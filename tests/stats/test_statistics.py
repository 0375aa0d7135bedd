from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rcai.stats.statistics import (
    corrected,
    cvar,
    effective_episodes,
    episode_error,
    far_from_the_rest,
    interquartile_mean,
    mean_interval,
)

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


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng, size: rng.exponential(size=size), 1 + np.log(20)),
        (lambda rng, size: 1.0 * (rng.random(size) < 0.05), 1.0),
    ],
    ids=["smooth", "the tail ends at a jump"],
)
def test_a_sampled_cvar_is_too_low_and_the_corrected_one_is_not(draw, truth):
    costs = draw(np.random.default_rng(1), (20_000, 100))
    assert cvar(costs, 0.05).mean() < truth - 0.05
    assert truth - 0.02 < corrected(partial(cvar, tail=0.05), costs).mean() < truth + 0.25


def test_the_error_is_the_standard_one_and_rare_episodes_are_counted():
    normal = rng.normal(size=30_000)
    rare = np.where(np.arange(30_000) < 7, 1e6, normal)
    errors, carriers = episode_error(np.stack([normal, rare, np.full(30_000, 0.1)]))
    np.testing.assert_allclose(errors, [stats.sem(normal), stats.sem(rare), 0])
    np.testing.assert_allclose(carriers, [10_000, 7, 30_000], rtol=0.05)


@pytest.mark.parametrize("seeds", [3, 5, 10, 40])
def test_normal_seeds_are_seldom_called_far_and_a_stuck_one_is(seeds):
    samples, no_error = rng.normal(150, 3, (1000, seeds)), np.zeros(seeds)
    assert np.mean([far_from_the_rest(sample, no_error).any() for sample in samples]) < 0.025
    stuck = np.append(np.linspace(147, 153, seeds - 1), 1143)
    assert np.flatnonzero(far_from_the_rest(stuck, no_error)).tolist() == [seeds - 1]
    assert not far_from_the_rest(stuck, no_error + 900).any()  # one unlucky episode explains it
