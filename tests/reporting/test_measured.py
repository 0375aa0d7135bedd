"""Quick forms of the measurements in docs/statistics.md, through real agents and the real evaluator."""

import importlib

import pandas as pd
import pytest
from invented import costs, invent
from support import ROOT, TINY

import rcai


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        yield lambda name: importlib.import_module(f"experiments.{name}")


@pytest.fixture(scope="module")
def gamblers(script, tmp_path_factory):
    script("bets").train(folder := tmp_path_factory.mktemp("bets"), (0, 2), 6)
    return folder


@pytest.mark.slow
def test_a_fair_bet_seldom_gets_a_verdict_on_the_mean_though_its_cvar_does(script, gamblers):
    """With one set of episodes for all seeds, most of these verdicts were false."""
    row = script("false_verdicts").measure(gamblers, "normal", range(20))
    assert row["false"] <= 0.15 and row["withheld"] == 0 and row["cvar_better"] > 0.9


def test_intervals_hold_the_truth_whatever_the_evaluation_seed(script, gamblers):
    rows = pd.DataFrame(script("coverage").measure(gamblers, 1000, range(12)))
    assert len(rows) == 19 and rows.covered.mean() >= 0.9


def test_a_studys_summary_keeps_each_setting_and_its_extreme_seeds(script, tmp_path):
    given = costs(100)
    for m in (1.0, 2.0):
        invent(tmp_path, "v", {0: m * given, 1: given - 50}, {"m": m})
    rcai.report(tmp_path, figures=False)
    rows = script("summarise").costs(tmp_path).query("eta == 0")
    assert rows.m.tolist() == [1, 2] and rows.worst.tolist() == pytest.approx(rows.m * given.mean(1).max())
    assert set(script("summarise").verdicts(tmp_path).verdict) == {"better"}


def test_the_last_training_cost_rests_on_whole_episodes_at_any_number_of_steps(tmp_path):
    (agent,) = rcai.train(tmp_path, seeds=1, **TINY | {"steps": 1130}).agents.itertuples()
    log = pd.read_parquet(tmp_path / "training.parquet").dropna(subset="cost")
    assert agent.episodes == 3 and agent.cost == pytest.approx(log.cost.tail(3).mean())
