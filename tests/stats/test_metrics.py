"""VaR, EVaR and chance; and intervals and verdicts where episodes replay scenarios."""

import math
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from support import ROOT

from rcai.errors import InputError
from rcai.stats import statistics
from rcai.stats.comparisons import Pair, judge
from rcai.stats.metrics import METRICS, Measures, per_seed

REPLAYED = runpy.run_path(str(ROOT / "experiments" / "replayed.py"))
COSTS = st.lists(st.integers(-50, 50), min_size=2, max_size=40).map(lambda costs: np.array(costs, float))
TAILS = st.sampled_from([0.05, 0.1, 0.25, 0.5, 0.9])
MEASURES = Measures(("var", "chance"), threshold=2.0)


def cell(costs, days=None, measures=MEASURES):
    return REPLAYED["cell_of"]("a", costs, days, measures, "rsac")


def verdict(one, other, metric):
    return judge([Pair(one, other)], [metric]).iloc[0]


@given(COSTS, TAILS)
def test_var_and_evar_meet_their_definitions(costs, tail):
    passed_by_few = [cost for cost in costs if (costs > cost).sum() <= round(tail * len(costs), 9)]
    assert statistics.value_at_risk(costs, tail) == min(passed_by_few)

    def bound(log_eta):
        return (special.logsumexp(math.exp(log_eta) * costs) - math.log(len(costs) * tail)) / math.exp(log_eta)

    least = min(optimize.minimize_scalar(bound, bounds=(-10, 14)).fun, costs.max())
    assert statistics.evar(costs, tail) == pytest.approx(least, abs=1e-4)
    assert statistics.evar(costs, tail) >= statistics.cvar(costs, tail) - 1e-6


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 6)), min_size=2, max_size=30), TAILS)
def test_a_weight_counts_as_so_many_repeats_of_its_episode(episodes, tail):
    costs, repeats = np.array(episodes).T
    measures = Measures(METRICS, tail, risk_eta=0.3, threshold=2.0)
    days = np.arange(len(costs))
    weighted = per_seed(1.0 * costs[None], days[None], measures, repeats[None] / repeats.mean())
    repeated = per_seed(1.0 * costs.repeat(repeats)[None], days.repeat(repeats)[None], measures)
    for name in (*METRICS, *(f"{name}_effects" for name in ("mean", "cvar", "entropic", "chance"))):
        np.testing.assert_allclose(weighted[name], repeated[name], atol=1e-6, err_msg=name)


def test_evar_of_a_normal_cost_whatever_its_scale():
    costs = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    for shift, scale in ((0, 1), (1e9, 1e3), (0, 1e-9)):
        found = (statistics.evar(shift + scale * costs, 0.3) - shift) / scale
        assert found == pytest.approx(math.sqrt(-2 * math.log(0.3)), rel=1e-3)
    assert statistics.evar(costs + 3, 1.0) == pytest.approx(3, abs=1e-5)


def test_a_chance_that_never_occurred_still_has_an_interval_and_no_verdict():
    clean = cell(np.zeros((5, 200)))
    assert clean.estimate("chance") == pytest.approx((0, 0, stats.binomtest(0, 1000).proportion_ci().high))
    assert verdict(clean, clean, "chance").verdict == "too few episodes"
    assert cell(np.full((5, 200), 2.0)).estimate("chance").centre == 0  # to reach the threshold is not to pass it


def test_a_var_beside_a_jump_gets_no_false_verdict():
    """Both true VaRs are about 0, but a third of one side's seeds show the loss."""
    rng = np.random.default_rng(0)
    near, clear = (cell(20.0 * (rng.random((40, 1000)) < p) + 1e-3 * rng.random((40, 1000))) for p in (0.048, 0.01))
    assert stats.ttest_rel(near.metrics["var"], clear.metrics["var"]).pvalue < 0.01
    assert verdict(near, clear, "var").verdict == "not resolved"
    assert near.estimate("var").low < 0.001


@pytest.mark.parametrize("metric", ["var", "evar", "chance"])
def test_a_true_difference_is_found(metric):
    draws = np.random.default_rng(1).normal(size=(10, 1000))
    measures = Measures((metric, "chance"), threshold=2.0)
    assert verdict(cell(draws / 2, None, measures), cell(draws, None, measures), metric).verdict == "better"


def test_the_margin_of_a_mean_is_that_of_the_days():
    rng = np.random.default_rng(2)
    year, days = rng.normal(size=365), rng.integers(365, size=(10, 4000))
    found = cell(year[days], 20_230_000.0 + days).estimate("mean")
    assert found.high - found.centre == pytest.approx(2.1 * stats.sem(year), rel=0.06)


def test_the_luck_of_a_year_gives_no_verdict_and_a_real_gain_does():
    rng = np.random.default_rng(3)
    named, unnamed, gained = [], [], []
    for _ in range(60):
        years, days = rng.normal(size=(2, 365)), rng.integers(365, size=(6, 2000))
        one, other = years[:, days]
        ours, gaining, theirs = (cell(costs, 1.0 * days, Measures()) for costs in (one, one - 0.4, other))
        named.append(verdict(ours, theirs, "mean"))
        unnamed.append(verdict(*(cell(costs, None, Measures()) for costs in (one, other)), "mean").verdict)
        gained.append(verdict(gaining, theirs, "mean").verdict)
    assert sum(row.verdict != "not resolved" for row in named) <= 5
    assert all((row.low <= 0 <= row.high) == (row.verdict == "not resolved") for row in named)
    assert unnamed.count("not resolved") < 40
    assert gained.count("better") >= 57


def test_a_handful_of_scenarios_gives_no_verdict():
    days = np.random.default_rng(4).integers(7, size=(6, 500)).astype(float)
    assert verdict(cell(days - 9, days), cell(days, days), "mean").verdict == "too few scenarios"


@pytest.mark.parametrize("options", [{"asked": ["chance"]}, {"threshold": 1.0}, {"signal": "wear"}, {"asked": ["x"]}])
def test_bad_measures_are_refused(options):
    with pytest.raises(InputError):
        Measures(**options)
