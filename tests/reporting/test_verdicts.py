"""Who is compared with whom, and when a verdict is withheld."""

import re
import shlex
import shutil
from functools import partial

import numpy as np
import pytest
from invented import costs, invent
from scipy import stats
from support import ROOT, TINY, invoke

import rcai
from rcai.notices import Notice
from rcai.store.folder import Folder

report = partial(rcai.report, figures=False)


def verdicts(result):
    return result.comparisons.verdict.tolist()


def noted(result, kind, *facts):
    """Whether a notice of this kind gives all these names and numbers."""
    return any(note.kind == kind and all(fact in note for fact in facts) for note in result.notes)


def test_a_verdict_on_the_mean_is_the_paired_t_test(tmp_path):
    x, y = costs(97, seed=1), costs(100)
    invent(tmp_path, "v", {0: y, 1: x})
    (row,) = report(tmp_path, metric="mean").comparisons.itertuples()
    expected = stats.ttest_rel(x.mean(1), y.mean(1))
    assert (row.verdict, row.test, row.seeds, row.episodes) == ("better", "paired t", 12, 200)
    np.testing.assert_allclose((row.low, row.high, row.p_value), (*expected.confidence_interval(), expected.pvalue))


def test_an_interval_excludes_zero_just_where_there_is_a_verdict(tmp_path):
    given = {eta: costs(100 - eta / 2, seed=eta) for eta in range(12)}
    for eta in range(1, 12, 2):
        given[eta][: eta // 2] = np.nan
    invent(tmp_path, "v", given)
    rows = report(tmp_path).comparisons
    assert {"better", "not resolved"} <= set(rows.verdict) and set(rows.test) == {"paired t", "signed rank"}
    assert ((rows.high < 0) == (rows.verdict == "better")).all()


@pytest.mark.parametrize(
    ("unlike", "kind"),
    [
        ({"env_hash": "edited"}, "task"),
        ({"env": "cliff"}, "task"),
        ({"parameters": {"m": 2.0}}, "conditions"),
        ({"setting": {"length": 2.0}}, "conditions"),
        ({"way": (0, True)}, "conditions"),
        ({"costs": {0: costs(50, episodes=100)}}, "episodes"),
    ],
)
def test_unlike_rows_get_no_verdict_and_a_note_says_why(tmp_path, unlike, kind):
    invent(tmp_path, "base", {0: costs(100)})
    invent(tmp_path, "like", {0: costs(50, seed=1)}, lr=0.5)
    invent(tmp_path, "unlike", **{"costs": {0: costs(50, seed=1)}} | unlike)
    result = report(tmp_path, baseline="base", metric="mean")
    assert result.comparisons[["variant", "verdict"]].values.tolist() == [["like", "better"]]
    assert noted(result, f"baseline-of-other-{kind}", "unlike")


def test_variants_trained_at_other_parameters_meet_where_both_were_evaluated(tmp_path):
    invent(tmp_path, "base", {0: costs(100)}, {"m": 2.0})
    invent(tmp_path, "heavy", {0: costs(50, seed=1)}, parameters={"m": 2.0})
    assert verdicts(report(tmp_path, baseline="base")) == ["better", "better"]


def test_a_cvar_of_three_episodes_gets_no_verdict(tmp_path):
    invent(tmp_path, "v", {0: costs(100, episodes=60), 1: costs(50, seed=1, episodes=60)})
    result = report(tmp_path)
    assert verdicts(result) == ["better", "too few episodes"] and noted(result, "thin-tail", "--episodes 100")
    assert "60 episodes a seed" in result.tables[0].title and result.tables[0].rows[0][-1].endswith("†")
    assert verdicts(report(tmp_path, tail=0.1)) == ["better", "better"]


@pytest.mark.parametrize(
    ("losses", "premium", "verdict"), [(3, 1.5, "too few episodes"), (60, 15, "worse"), (3, 90, "worse")]
)
def test_a_mean_that_rare_episodes_dominate_gets_no_verdict_unless_they_cannot_matter(
    tmp_path, losses, premium, verdict
):
    risky = np.zeros((10, 1000))
    risky[np.arange(losses) % 10, np.arange(losses)] = 1000
    invent(tmp_path, "v", {0: risky, 1: premium + np.random.default_rng(0).normal(0, 0.1, risky.shape)})
    result = report(tmp_path, metric="mean")
    assert verdicts(result) == [verdict]
    assert noted(result, "rare-episodes", "the mean of v at η = 0") == (losses == 3)


@pytest.mark.parametrize(("seeds", "verdict"), [(3, "too few seeds"), (5, "too few seeds"), (6, "better")])
def test_a_deterministic_task_needs_as_many_seeds_as_a_sign_test(tmp_path, seeds, verdict):
    invent(tmp_path, "v", {0: np.full((seeds, 10), 2.0), 1: np.full((seeds, 10), 1.0)})
    (row,) = report(tmp_path, metric="mean").comparisons.itertuples()
    assert (row.verdict, row.difference) == (verdict, -1)
    assert row.seeds_needed == 6 or verdict == "better"


def test_a_difference_on_half_the_seeds_is_resolved_though_the_others_tie(tmp_path):
    best, half = np.full((100, 5), -500.0), np.repeat([[-500.0], [-200.0]] * 50, 5, 1)
    invent(tmp_path, "v", {0: half, 1: best})
    assert verdicts(report(tmp_path, metric="mean")) == ["better"]


def test_the_interval_of_a_few_rare_losses_is_that_of_a_count(tmp_path):
    """Student's interval of one loss among 20 seeds ends at 3.1 losses, though 4 give one or none in 9% of samples."""
    losses = np.zeros((20, 100))
    losses[0, 0] = losses.size
    invent(tmp_path, "v", {0: losses})
    row = report(tmp_path).summary.iloc[0]
    assert row.mean_few_episodes and stats.poisson.cdf(1, row.mean_high) == pytest.approx(0.025, rel=0.05)


def test_a_smaller_evaluation_of_a_twin_wins_nothing_and_loses_no_rows(trained):
    rcai.train(trained, eta=[0], seeds=3, name="twin", **TINY)
    rcai.robustness(trained, lengths=[1], episodes=20, variant="tiny")
    rcai.robustness(trained, lengths=[1], episodes=5)
    result = report(trained, variant="twin", baseline="tiny")
    assert result.summary.groupby("variant").episodes.max().to_dict() == {"tiny": 20, "twin": 5}
    assert "twin" not in set(result.comparisons.variant) and noted(
        result, "baseline-of-other-episodes", "twin", "5 against 20"
    )


@pytest.mark.parametrize("seeds", [5, 20])
def test_a_verdict_comes_with_the_share_of_bad_seeds_that_it_cannot_rule_out(tmp_path, seeds):
    invent(tmp_path, "v", {0: costs(100, seeds), 1: costs(50, seeds, seed=1)})
    result = report(tmp_path, metric="mean")
    share = stats.binomtest(0, seeds, alternative="less").proportion_ci().high
    assert result.comparisons.unseen_share.tolist() == pytest.approx([share])
    assert f"up to {share:.0%} of seeds" in " ".join(result.page.doubts)
    assert f"up to {100 * share:.0f}\\% of seeds" in result.paths[1].read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("size", "options", "words"),
    [
        ({"seeds": 2}, {}, "Cannot tell from 2 seeds. Train more. rcai train --like v --eta 0 1 --seeds 4"),
        (
            {"episodes": 3},
            {},
            "Cannot tell, for too few episodes. Evaluate more. rcai robustness --vary length=1 --episodes 1000",
        ),
        (
            {},
            {"warmup": 100, "log": {"epsilon": np.full((24, 2), np.nan)}},
            "untrained. Train longer. rcai train --like v",
        ),
    ],
)
def test_without_a_verdict_the_conclusion_says_why_and_what_to_run(tmp_path, size, options, words):
    invent(tmp_path, "v", {0: costs(100, **size), 1: costs(100, seed=1, **size)}, **options)
    assert words in " ".join(report(tmp_path, metric="cvar").next)


@pytest.mark.parametrize("level", [0, 5e6, 1e9])
def test_a_table_tells_costs_apart_at_any_level(tmp_path, level):
    """Of seeds that vary, and of single controllers."""
    invent(tmp_path, "v", {0: level + costs(0) / 100})
    for name, cost in (("a", 0.25), ("b", 0.5)):
        invent(tmp_path, name, {0: np.full((1, 10), level + cost)}, algo="controller")
    result = report(tmp_path)
    shown = [float(table.rows[0][4].split()[0]) - level for table in result.tables if "mean" in table.header]
    assert shown == pytest.approx([0.25, 0.5, costs(0).mean() / 100], abs=1e-3)


def test_a_baseline_without_eta_says_so(tmp_path):
    invent(tmp_path, "mine", {0: costs(100)}, algo="cvar", tail=0.1)
    invent(tmp_path, "v", {1: costs(90)})
    assert noted(report(tmp_path, baseline="mine", baseline_eta=1), "baseline-without-eta")


@pytest.mark.parametrize("level", [150, 1e9])
def test_a_seed_far_from_its_fellows_is_named(tmp_path, level):
    stuck = costs(level, seed=1)
    stuck[7] += 1000
    invent(tmp_path, "v", {0: costs(level), 1: stuck})
    (note,) = [note for note in report(tmp_path).notes if note.kind == "far-seeds"]
    assert "seed 7 at η = 1" in note and "η = 0" not in note


@pytest.mark.parametrize("algo", ["controller", "exact"])
def test_a_policy_that_was_not_trained_is_a_baseline_on_the_same_episodes(tmp_path, algo):
    luck = 10 * costs(0, seeds=12)
    invent(tmp_path, "fixed", {0: luck}, algo=algo)
    invent(tmp_path, "v", {0.5: luck[4:] + costs(0, seeds=8, seed=1) / 10}, first_seed=4)
    rows = report(tmp_path, baseline="fixed").comparisons
    assert rows[["variant", "verdict", "test", "baseline_seeds"]].values.tolist() == [["v", "worse", "paired t", 8]] * 2
    judged = report(tmp_path, baseline="v", baseline_eta=0.5)
    assert verdicts(judged) == (["better"] * 2 if algo == "controller" else [])
    assert verdicts(report(tmp_path)) == (["worse"] * 2 if algo == "controller" else [])


def test_the_luck_of_shared_episodes_widens_intervals_and_withholds_verdicts(tmp_path):
    rng = np.random.default_rng(0)
    luck, stakes = rng.normal(0, 1, 1000), rng.normal(1, 0.01, (2, 10, 1))
    invent(tmp_path, "v", {0: stakes[0] * luck, 1: stakes[1] * luck / 2}, own_episodes=False)
    result = report(tmp_path)
    assert verdicts(result) == ["shared episodes"] * 2
    row = result.summary.iloc[0]
    assert row.mean_high - row["mean"] == pytest.approx(1.96 * stats.sem(luck), rel=0.02)


@pytest.mark.parametrize("own_episodes", [False, True], ids=["found before the rows", "found after them"])
def test_a_task_that_ignores_its_seeds_gets_no_verdict_and_no_advice_to_repeat(tmp_path, own_episodes):
    invent(tmp_path, "v", {0: costs(200), 0.01: costs(100)}, own_episodes=own_episodes, episodic=True)
    Folder(tmp_path).add_notices("v", [Notice("ignores-seed", "It draws from a generator of its own.")])
    result = report(tmp_path)
    assert verdicts(result) == ["unseeded episodes"] * 2 and result.comparisons[["low", "p_value"]].isna().all(
        axis=None
    )
    assert noted(result, "unseeded-episodes") and not noted(result, "beaten") and not noted(result, "shared-episodes")
    assert not result.next.command


def test_a_controller_as_the_baseline_is_given_no_eta(tmp_path):
    invent(tmp_path, "pid", {0: costs(100)}, {"m": 2.0}, algo="controller")
    invent(tmp_path, "v", {1: costs(90)})
    (note,) = [note for note in report(tmp_path, baseline="pid").notes if note.kind.startswith("baseline")]
    assert "η" not in note


@pytest.mark.parametrize("rewards", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_intervals_hold_only_what_is_possible(tmp_path, seed, rewards):
    """Few seeds, of which some have wild tails, make every interval wide."""
    rng = np.random.default_rng(seed)
    given = {eta: rng.normal(rng.normal(0, 3, (4, 1)), rng.lognormal(0, 3, (4, 1)), (4, 200)) for eta in (0, 1)}
    invent(tmp_path, "v", given)
    result = report(tmp_path, metric=["cvar", "chance"], threshold=0, rewards=rewards)
    chances = result.comparisons.query("metric == 'chance'")
    assert not ((chances.low < -1) | (chances.high > 1)).any()
    assert (result.summary.cvar_low >= result.summary.mean_low).all()

    def ends(text):
        numbers = [float(number) for number in re.findall(r"-?[\d.]+(?:e[-+]\d+)?", text)]
        return (numbers[0] - numbers[1], numbers[0] + numbers[1]) if "±" in text else numbers[1:]

    for row in result.tables[0].rows:
        mean, cvar, chance = (ends(row[result.tables[0].header.index(name)]) for name in ("mean", "CVaR", "chance"))
        rounding = 0.01 * (cvar[1] - cvar[0])
        assert cvar[1] <= mean[1] + rounding if rewards else cvar[0] >= mean[0] - rounding
        assert -0.001 <= chance[0] <= chance[1] <= 1.001


def test_scenarios_that_are_dates_count_as_numbered_ones_do(tmp_path):
    """Each policy has its own luck on each of 200 days, which more seeds cannot average away."""
    rng = np.random.default_rng(0)
    days, luck = rng.integers(200, size=(8, 1000)), rng.normal(0, 10, (2, 200))
    dates = (np.datetime64("2024-01-01") + days).astype(str).astype(object)
    found = []
    for name, scenarios in (("numbers", days), ("dates", dates)):
        recorded = {"info.scenario": np.vstack([scenarios] * 2)}
        invent(tmp_path / name, "v", {0: luck[0][days], 1: luck[1][days]}, recorded=recorded)
        (row,) = report(tmp_path / name, metric="mean").comparisons.itertuples()
        found.append(row.high - row.low)
        assert (row.scenarios, row.verdict) == (200, "not resolved")
    assert found[1] == pytest.approx(found[0], rel=0.2) and found[1] > 3 * stats.sem(luck[1] - luck[0])


def test_the_command_named_for_shared_episodes_renews_them(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "old")
    before = report(old, variant="rsac")
    (note,) = [note for note in before.notes if note.kind == "shared-episodes"]
    assert invoke(*shlex.split(note.split("with rcai ")[1])).exit_code == 0
    after = report(old, variant="rsac")
    assert after.summary.own_episodes.all() and not before.summary.own_episodes.any()
    assert after.summary[["setting", "eta", "episodes"]].equals(before.summary[["setting", "eta", "episodes"]])
