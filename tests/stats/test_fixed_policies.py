"""Verdicts between two fixed policies, paired over scenarios or episodes."""

import dataclasses
import runpy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from invented import costs, invent
from scipy import stats
from support import ROOT

import rcai
from rcai.limits import SCENARIO
from rcai.notices import Notice
from rcai.stats.metrics import METRICS, Measures
from rcai.store.batches import BatchStore
from rcai.store.certificates import Attempt, save_attempt
from rcai.store.episodes import WEIGHT
from rcai.store.folder import Folder

REPLAYED = runpy.run_path(str(ROOT / "experiments" / "replayed.py"))
YEAR = np.random.default_rng(0).normal(100, 30, 200)
DAYS = np.arange(200)


def compared(path, **options):
    return rcai.report(path, figures=False, **{"metric": "mean"} | options).comparisons


def said(rows, *columns):
    return rows[list(columns)].to_numpy().tolist()


def played(path, name, daily, days=DAYS, algo="controller", eta=0, **options):
    """A policy whose seeds have these costs [seeds, 200] on the days, and play `days` in that order."""
    rows = np.atleast_2d(daily)[:, days]
    weights = 1 / np.bincount(days)[days]
    recorded = {SCENARIO: np.tile(days, (len(rows), 1)), WEIGHT: np.tile(weights / weights.mean(), (len(rows), 1))}
    invent(path, name, {eta: rows}, algo=algo, recorded=recorded, **options)


def noisy(shift, seeds=1, seed=1):
    return YEAR + shift + np.random.default_rng(seed).normal(0, 3, (seeds, 200))


results = partial(played, algo="results", policy={"kind": "results"})


def test_the_fact_is_that_of_the_days_however_often_and_in_whatever_order_each_was_played(tmp_path):
    mine = noisy(-1)[0]
    mine[:30] = YEAR[:30]
    played(tmp_path, "a", YEAR, np.random.default_rng(0).permutation(np.arange(300) % 200))
    played(tmp_path, "b", mine)
    mean, cvar = compared(tmp_path, metric=["mean", "cvar"], tail=0.1).itertuples()
    assert (mean.variant, mean.baseline, mean.unit, mean.verdict) == ("b", "a", "scenario", "better")
    assert (mean.ahead, mean.behind, mean.tied) == ((mine < YEAR).sum(), (mine > YEAR).sum(), 30)
    assert mean.difference == pytest.approx((mine - YEAR).mean())
    assert cvar.difference == pytest.approx(np.sort(mine)[-20:].mean() - np.sort(YEAR)[-20:].mean())
    students = stats.ttest_rel(mine, YEAR).confidence_interval(mean.confidence)
    assert mean.low < students.low and students.high < mean.high
    assert mean.high - mean.low < 1.3 * (students.high - students.low)


@pytest.mark.parametrize(("days", "verdict"), [(3, "not resolved"), (20, "better"), (200, "better")])
def test_a_few_huge_gains_give_no_verdict_and_hide_no_steady_one(days, verdict):
    gains = np.where(DAYS < 2, 1e5, days > DAYS)
    (row,) = REPLAYED["compared"](YEAR - gains, YEAR, Measures(["mean"])).itertuples()
    assert (row.verdict, row.ahead, row.behind, row.tied) == (verdict, days, 0, 200 - days)


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_tells_a_policy_from_a_worse_one_and_not_from_itself(metric):
    measures = Measures([metric], 0.2, risk_eta=0.01, threshold=120 if metric == "chance" else None)
    for candidate, verdict in ((noisy(-15)[0], "better"), (noisy(15)[0], "worse"), (YEAR, "not resolved")):
        (row,) = REPLAYED["compared"](candidate, YEAR, measures).itertuples()
        assert row.verdict == verdict and row.low <= row.difference <= row.high


def test_equal_policies_seldom_get_a_verdict_and_a_better_one_does():
    """A quick form of experiments/replayed.py."""
    verdicts = partial(REPLAYED["verdicts"], metric="mean")
    assert verdicts("equal: a spike in 50 days", years=30) <= 0.05
    assert verdicts("equal means: normal and log-normal", years=30) <= 0.07
    assert verdicts("equal: a spike in 365 days", metric="evar", years=10) == 0
    assert verdicts("true: better by a third of the deviation", years=20) >= 0.95


def test_a_task_without_scenarios_is_paired_over_episodes(tmp_path):
    luck = 10 * costs(0, seeds=3)
    invent(tmp_path, "rule", {0: luck}, algo="controller")
    invent(tmp_path, "v", {0: luck[2:] - 1, 1: luck[2:] + 1}, first_seed=2)
    rows = compared(tmp_path)
    assert said(rows, "eta", "baseline", "verdict", "ahead") == [
        [0, "rule", "better", 200],
        [1, "v", "worse", 0],
        [1, "rule", "worse", 0],
    ]
    assert rows.difference.tolist() == pytest.approx([-1, 2, 1]) and set(rows.unit) == {"episode"}
    assert sorted(1 - rows.confidence) == pytest.approx([0.05 / 3, 0.05 / 2, 0.05])


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        (1, [["scenario", "better"]]),
        (3, [["seed", "too few seeds"], ["scenario", "better"]]),
        (4, [["seed", "better"]]),
    ],
)
@pytest.mark.parametrize("add", [played, results], ids=["controller", "results"])
def test_too_few_seeds_is_never_the_only_answer_against_a_rule(tmp_path, add, seeds, expected):
    add(tmp_path, "rule", YEAR)
    played(tmp_path, "v", noisy(-5, seeds), algo="rsac")
    rows = compared(tmp_path)
    assert said(rows, "unit", "verdict") == expected and rows.trained_on.all()
    assert set(rows.ahead) == {(noisy(-5, seeds).mean(0) < YEAR).sum()}


def test_a_learner_too_is_told_from_a_bound_that_gains_most_on_a_few_days(tmp_path):
    results(tmp_path, "bound", YEAR - np.where(DAYS < 2, 1e5, 10))
    played(tmp_path, "v", noisy(0, seeds=4), algo="rsac")
    assert said(compared(tmp_path), "unit", "verdict", "behind") == [["seed", "worse", 200]]


def test_a_certified_agent_has_rows_of_its_own(tmp_path):
    daily = noisy(5, seeds=5)
    daily[3] -= 10
    played(tmp_path, "rule", YEAR)
    played(tmp_path, "v", daily, algo="rsac")
    folder = Folder(tmp_path)
    fingerprints = BatchStore(folder, folder.variants()["v"]).ended_agents().fingerprints
    limit = {"limits": ["mean(cost) <= 100"], "estimates": [95.0], "bounds": [99.0], "confidence": 0.95}
    blank = {each.name: 0 for each in dataclasses.fields(Attempt)} | {"test_args": {}, "test_hash": "", "notices": []}
    for seed, holds in ((1, False), (3, True)):
        about = {"made": "2030-01-01", "variant": "v", "seed": seed, "holds": holds, "conclusion": "", "packages": {}}
        save_attempt(folder, Attempt(**blank | limit | about | {"fingerprint": fingerprints[0, seed]}))
    learner, agent = compared(tmp_path).itertuples()
    assert (learner.unit, learner.verdict) == ("seed", "not resolved") and np.isnan(learner.seed)
    assert (agent.unit, agent.seed, agent.verdict) == ("scenario", 3, "better")
    assert agent.difference == pytest.approx((daily[3] - YEAR).mean())


def test_results_meet_every_protocol_and_only_on_the_days_that_both_have(tmp_path):
    results(tmp_path, "bound", YEAR - 2, np.argsort(YEAR)[:150])
    for way in ((0, False), (7, True)):
        played(tmp_path, "v", np.tile(YEAR, (5, 1)), algo="rsac", way=way)
    expected = [[seed, "scenario", 150, 50] for seed in (0, 7)]
    for baseline, difference in (("bound", 2), ("v", -2)):
        rows = compared(tmp_path, baseline=baseline)
        assert said(rows, "eval_seed", "unit", "scenarios", "unpaired") == expected
        assert rows.difference.tolist() == pytest.approx([difference] * 2)


@pytest.mark.parametrize(
    ("failing", "verdict", "difference"),
    [(np.s_[:], "worse", np.inf), (np.s_[:, 0], "not resolved", np.inf), (np.s_[0], "not resolved", -50)],
    ids=["always", "on one day", "one agent of two"],
)
def test_a_policy_that_diverged_is_counted_and_cannot_win(tmp_path, failing, verdict, difference):
    daily = np.tile(YEAR - 50, (2, 1))
    daily[failing] = np.nan
    days = np.where(np.isnan(daily).all(1, keepdims=True), np.nan, DAYS)
    played(tmp_path, "rule", YEAR)
    invent(tmp_path, "v", {0: daily}, recorded={SCENARIO: days})
    row = compared(tmp_path).iloc[-1]
    assert (row.unit, row.verdict, row.difference) == ("scenario", verdict, pytest.approx(difference))
    assert row.diverged == np.isnan(daily).any(1).sum()


def test_a_task_that_walks_through_its_days_is_paired_by_their_names(tmp_path):
    for name, daily, algo in (("a", YEAR, "controller"), ("b", noisy(-5), "controller"), ("v", noisy(5, 4), "rsac")):
        played(tmp_path, name, daily, np.roll(DAYS, ord(name)), algo, own_episodes=False)
        Folder(tmp_path).add_notices(name, [Notice("ignores-seed", "It takes the next day at each reset.")])
    assert said(compared(tmp_path), "unit", "verdict") == [["scenario", "better"], ["seed", "worse"]]


def test_one_pass_through_a_few_days_lacks_scenarios_and_not_episodes(tmp_path):
    played(tmp_path, "a", YEAR, DAYS[:40])
    played(tmp_path, "b", noisy(-9), DAYS[:40])
    assert compared(tmp_path, metric=["mean", "cvar"]).verdict.tolist() == ["better", "too few scenarios"]


def test_without_a_controller_the_usual_baseline_is_the_risk_neutral_learner(tmp_path):
    invent(tmp_path, "neutral", {0: costs(100)})
    invent(tmp_path, "limited", {0: costs(110)}, limit=["mean(cost) <= 120"])
    assert said(compared(tmp_path), "variant", "baseline") == [["limited", "neutral"]]
    for order, name in enumerate(("rule", "mpc")):
        invent(tmp_path, name, {0: costs(120)}, algo="controller", chosen={"order": order})
    assert said(compared(tmp_path), "variant", "baseline") == [[name, "rule"] for name in ("limited", "mpc", "neutral")]


@pytest.mark.parametrize(
    ("own", "meets"),
    [
        ({}, True),
        ({"env_args": {"year": 2017.0, "market": "north"}}, True),
        ({"env_args": {"year": 2017, "market": "south"}}, False),
        ({"env_args": {"year": 2018}}, False),
        ({"env_args": {}}, False),
        ({"env_hash": "2016 files, and the rest of the hash"}, False),
        ({"horizon": 5, "parameters": {"max_steps_in_episode": 5}}, False),
    ],
    ids=str,
)
def test_held_out_rows_meet_only_a_policy_with_the_same_arguments_and_files(tmp_path, own, meets):
    task = {"policy": {"default_args": {"year": 2016, "market": "north"}}}
    played(tmp_path, "a", YEAR, way=(0, False, '{"year": 2017}', "2017 files"), env_hash="2016 files", **task)
    played(tmp_path, "b", YEAR, **task | {"env_args": {"year": 2017}, "env_hash": "2017 files, and the rest"} | own)
    assert len(compared(tmp_path, baseline="a")) == meets


DAYS_FILE = """
from pathlib import Path
import gymnasium
import numpy as np

class Days(gymnasium.Env):
    action_space = gymnasium.spaces.Box(0.0, 1.0, (1,))

    def __init__(self, year=2016, market="north"):
        self._prices = np.loadtxt(Path(__file__).parent / f"{market}{year}.txt")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._day = int(self.np_random.integers(len(self._prices)))
        return self._prices[self._day, None], {}

    def step(self, share):
        return np.zeros(1), self._prices[self._day] * share[0], True, False, {"scenario": self._day}

def sell(obs, key):
    return np.ones(1)

def careful(obs, key):
    return 1.0 * (obs > 0)
"""


def test_policies_meet_on_the_same_data_however_they_reached_it(tmp_path):
    folder, file = tmp_path / "results", tmp_path / "days.py"
    file.write_text(DAYS_FILE)
    prices = {year: np.random.default_rng(year).normal(0, 50, 30) for year in (2016, 2017)}
    for year, each in prices.items():
        np.savetxt(tmp_path / f"north{year}.txt", each)
    add = partial(rcai.add, dir=folder, env=f"{file}:Days")
    add(f"{file}:sell", name="sell")
    rcai.robustness(folder, episodes=45, env_args={"year": 2017})
    add(f"{file}:careful", name="2016", env_args={"year": 2016, "market": "north"})
    add(f"{file}:careful", name="2017", env_args={"year": 2017})
    pd.DataFrame({"scenario": range(30), "reward": prices[2017].clip(0)}).to_csv(tmp_path / "bound.csv", index=False)
    add(str(tmp_path / "bound.csv"), name="bound", env_args={"year": 2017})
    rcai.robustness(folder, episodes=45)

    found = compared(folder, baseline="sell")
    gains = {year: each.clip(max=0).mean() for year, each in prices.items()}
    expected = {"2016": gains[2016], "2017": gains[2017], "bound": gains[2017]}
    assert dict(said(found, "variant", "difference")) == pytest.approx(expected, rel=1e-5)
    steps = rcai.episodes(folder, variant="sell", baseline="2017", env_args={"year": 2017}, episodes=30, worst=0).steps
    means = steps.groupby("variant").cost.mean()
    assert means["2017"] - means["sell"] == pytest.approx(gains[2017], rel=1e-5)


def test_added_results_do_not_push_an_agent_out_of_the_first_table(tmp_path):
    played(tmp_path, "agent", noisy(-1), algo="rsac", way=(0, True))
    played(tmp_path, "bound", YEAR - 5, algo="results", policy={"kind": "results"})
    rows = rcai.report(tmp_path, figures=False).policies
    assert said(rows, "variant", "training_mean_verdict") == [["bound", ""], ["agent", "worse"]]


def test_the_rounding_of_float32_puts_no_policy_ahead(tmp_path):
    played(tmp_path, "a", YEAR.astype(np.float32) * np.float32(0.1))
    played(tmp_path, "b", YEAR * 0.1)
    assert said(compared(tmp_path), "ahead", "behind", "tied", "verdict") == [[0, 0, 200, "not resolved"]]


def test_days_that_an_earlier_release_drew_at_random_do_not_meet_added_results(tmp_path, monkeypatch):
    results(tmp_path, "bound", YEAR)
    with monkeypatch.context() as earlier:
        earlier.setattr("rcai.store.episodes.episode_rule_of", lambda *_: 1)
        played(tmp_path, "rule", YEAR, np.random.default_rng(0).choice(DAYS, 200))
    found = rcai.report(tmp_path, figures=False)
    assert found.comparisons.empty and "drawn-scenarios" in [note.kind for note in found.notes]
