import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rcai.stats.significance import compare, holm, seeds_needed

pytestmark = pytest.mark.filterwarnings("error")


def sample(values, first_seed=0):
    return pd.Series(np.asarray(values, float), first_seed + np.arange(len(values)))


def test_equal_seeds_take_the_paired_t_test_and_others_welchs():
    x, y = np.random.default_rng(0).normal([[0], [1]], [[1], [3]], (2, 9))
    for outcome, name, expected in (
        (compare(sample(x), sample(y)[::-1]), "paired t", stats.ttest_rel(x, y)),
        (compare(sample(x), sample(y[:6], 100)), "Welch", stats.ttest_ind(x, y[:6], equal_var=False)),
    ):
        assert (outcome.test, outcome.p_value) == (name, pytest.approx(expected.pvalue))
        np.testing.assert_allclose(outcome.interval(0.01), expected.confidence_interval(0.99))


@pytest.mark.parametrize(("first", "last", "link"), [(0, 5, 0.95), (5, 15, 0.95), (0, 11, 0.99), (3, 12, -0.9)])
def test_partly_shared_seeds_keep_the_level_and_use_every_seed(first, last, link):
    rng, p_values = np.random.default_rng(first + last), []
    for _ in range(500):
        x, y = rng.multivariate_normal([0, 0], [[1, link], [link, 1]], 15).T
        outcome = compare(sample(x[:10]), sample(y[first:last], first))
        p_values.append(outcome.p_value)
    assert (outcome.test, outcome.difference) == (
        "partly paired t",
        pytest.approx(x[:10].mean() - y[first:last].mean()),
    )
    assert 0.015 < np.mean(np.array(p_values) <= 0.05) < 0.07


def test_pairing_finds_what_an_unpaired_test_cannot():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 10, 10)
    x = luck - 1 + rng.normal(0, 0.2, 10)
    assert compare(sample(x), sample(luck)).p_value < 1e-4 < 0.5 < compare(sample(x), sample(luck, 10)).p_value


@pytest.mark.parametrize("first_seed", [0, 500], ids=["paired", "unpaired"])
@pytest.mark.parametrize("lost", [0, 1])
def test_ties_do_not_hide_a_difference(first_seed, lost):
    baseline = np.append(np.full(50, -500.0), np.linspace(-499, -300, 50))
    baseline[100 - lost :] = np.nan
    outcome = compare(sample(np.full(100, -500)), sample(baseline, first_seed))
    assert outcome.lower and outcome.p_value < 1e-6


def test_seeds_that_do_not_vary_are_counted_like_tosses_of_a_coin():
    assert compare(sample([1.1] * 6), sample([3.3] * 6)).p_value == pytest.approx(2 / 2**6)
    assert compare(sample([1.1] * 4), sample([3.3] * 4, 9)).p_value == pytest.approx(2 / 70)
    assert compare(sample(np.arange(5) / 10 + 0.7), sample(np.arange(5) / 10)).p_value == pytest.approx(2 / 2**5)
    same = compare(sample(np.arange(8)), sample(np.arange(8)))
    assert (same.p_value, same.difference, same.interval(0.05)) == (1, 0, (0, 0))


@given(st.lists(st.tuples(*[st.sampled_from([0.0, 1.0, 2.0, np.nan])] * 2), min_size=1, max_size=7))
def test_the_signed_rank_test_is_exact_under_ties(pairs):
    """Against every way of swapping within pairs. Three lost seeds make the baseline the loser."""
    x, y = np.array([*pairs, *[(0.0, np.nan)] * 3]).T
    gaps = np.nan_to_num(x, nan=1e300) - np.nan_to_num(y, nan=1e300)
    gaps = gaps[gaps != 0]
    ranks = stats.rankdata(np.abs(gaps))
    sums = np.array(list(itertools.product([-1, 1], repeat=len(gaps)))) @ ranks
    expected = np.mean(np.abs(sums) >= abs(np.sign(gaps) @ ranks))
    outcome = compare(sample(x), sample(y))
    if outcome.lower and np.isnan(x).sum() < np.isnan(y).sum():
        assert outcome.p_value == pytest.approx(expected)
    assert outcome.p_value >= expected - 1e-12


@pytest.mark.parametrize("first_seed", [0, 500], ids=["paired", "unpaired"])
def test_losing_bad_seeds_never_wins(first_seed):
    seeds, lost = np.arange(20.0), np.full(20, np.nan)
    pruned = compare(sample(np.where(seeds < 8, seeds, np.nan)), sample(seeds, first_seed))
    assert not pruned.lower
    all_lost = compare(sample(lost), sample(seeds, first_seed))
    assert not all_lost.lower and all_lost.p_value < 1e-4 and all_lost.difference == np.inf
    assert compare(sample(lost), sample(lost, first_seed)).p_value == 1


def test_skew_alone_wins_nothing_when_a_seed_has_diverged():
    gaps = np.append(np.full(36, -1.0), np.full(4, 9.0)) + np.linspace(-0.1, 0.1, 40)
    assert stats.wilcoxon(gaps).pvalue < 0.01
    assert compare(sample([*gaps, np.nan]), sample([0] * 40 + [np.nan])).p_value > 0.5


@given(st.lists(st.sampled_from([0.001, 0.009, 0.012, 0.02, 0.04, 0.3]), min_size=1, max_size=6).map(np.array))
def test_holm_is_the_closed_test_of_bonferronis(p_values):
    indices = range(len(p_values))
    subsets = [list(subset) for size in indices for subset in itertools.combinations(indices, size + 1)]
    closed = [all(p_values[s].min() <= 0.05 / len(s) for s in subsets if i in s) for i in indices]
    assert (p_values <= holm(p_values, 0.05)).tolist() == closed


def test_the_seeds_said_to_be_needed_mostly_resolve_it():
    gaps = stats.norm.ppf(np.linspace(0.04, 0.96, 12))
    gaps = gaps / gaps.std(ddof=1) + 0.4
    needed = int(seeds_needed(compare(sample(gaps), sample(np.zeros(12))).p_value, 12, 0.05))
    again = np.random.default_rng(0).normal(0.4, 1, (2000, needed))
    assert 0.75 < np.mean(stats.ttest_1samp(again, 0, axis=1).pvalue < 0.05) < 0.9
