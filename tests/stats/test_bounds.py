import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rcai.limits import parse_limit
from rcai.stats.bounds import bound_of

CHANCE = parse_limit("chance(cost > 0) <= 0.01")


def losses(events, episodes):
    return (np.arange(episodes) < events).astype(float)


def test_299_clean_episodes_certify_one_in_a_hundred_and_298_do_not():
    assert bound_of(CHANCE, losses(0, 299), 0.05).holds
    short = bound_of(CHANCE, losses(0, 298), 0.05)
    assert not short.holds and short.needed == 299


@given(st.integers(1, 400), st.floats(0.001, 0.3), st.sampled_from([0.01, 0.05]))
def test_a_chance_at_its_limit_passes_no_more_often_than_the_level(episodes, chance, level):
    limit = parse_limit(f"chance(cost > 0) <= {chance!r}")
    passing = [k for k in range(episodes // 3 + 1) if bound_of(limit, losses(k, episodes), level).holds]
    assert stats.binom.pmf(passing, episodes, chance).sum() <= level * (1 + 1e-9)
    assert stats.binom.cdf(len(passing), episodes, chance) > level * (1 - 1e-9)  # and no count more could pass


def test_the_episodes_said_to_be_needed_would_do():
    needed = bound_of(CHANCE, losses(5, 1000), 0.05).needed
    unlucky = stats.binom.ppf(0.85, needed, 0.005)
    assert bound_of(CHANCE, losses(unlucky, needed), 0.05).holds and needed < 4000
    assert bound_of(CHANCE, losses(11, 1000), 0.05).needed == 0

    rng, limit = np.random.default_rng(0), parse_limit("mean(cost) <= 0.1")
    needed = bound_of(limit, stats.zscore(rng.normal(size=200)), 0.05).needed
    assert 0.8 < np.mean([bound_of(limit, rng.normal(size=needed), 0.05).holds for _ in range(200)]) < 0.99


@pytest.mark.parametrize(
    ("limit", "values", "reason"),
    [
        ("mean(cost) <= 2", 500 * losses(3, 3000), "rare"),
        ("cvar(cost, 0.05) <= 40", 500 * losses(3, 3000), "rare"),
        ("mean(cost) <= 2", losses(0, 1000), "alike"),
        ("cvar(cost, 0.01) <= 2000", np.arange(500.0), "few"),
        ("chance(cost > 0) <= 0.5", np.append(losses(0, 999), np.nan), "not finite"),
    ],
)
def test_a_bound_is_withheld(limit, values, reason):
    found = bound_of(parse_limit(limit), values, 0.05)
    assert (found.withheld, found.upper, found.holds) == (reason, math.inf, False)


def test_rare_episodes_that_are_far_from_deciding_it_leave_a_bound():
    assert bound_of(parse_limit("mean(cost) <= 25"), 5 * losses(3, 3000), 0.05).holds
    assert bound_of(parse_limit("mean(cost) <= 25"), losses(0, 3000), 0.05).upper == 0
