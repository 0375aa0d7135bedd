"""The conclusion, the next command, the table of policies, and the worst scenarios."""

import html
import re
import shlex
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from invented import costs, invent
from support import invoke

import rcai
from rcai.notices import Notice, kinds
from rcai.store.batches import BatchStore
from rcai.store.certificates import Attempt, save_attempt
from rcai.store.episodes import EvaluationProtocol, list_evaluations, save_evaluation
from rcai.store.folder import Folder

report = partial(rcai.report, figures=False)

DAYS = 120
LIMIT = "chance(cost > -50) <= 0.1"
HELD_OUT = (0, True, '{"year": 2017}')
DATES = np.array([f"2017|<b>{day}\n" for day in range(DAYS)], object)
WEIGHTS = np.tile([0.5, 1.5], DAYS // 2)
LUCK = np.random.default_rng(0).normal(0, 30, (2, DAYS))
TASK = {"env_args": {"year": 2016}, "setting": {}}


def played(level, seeds, year, noise=5):
    """Costs [seeds, days], which share the luck of that year's days."""
    return level + LUCK[year] + np.random.default_rng([abs(level), year]).normal(0, noise, (seeds, DAYS))


GIVEN = {
    "rule": [played(-100, 1, year) for year in (0, 1)],
    "agents": [played(-200, 3, 0), played(-60, 3, 1)],
    "limited": [played(-130, 3, 0), played(-120, 3, 1)],
}
SETTINGS = {"rule": {"algo": "controller"}, "agents": {}, "limited": {"limit": [LIMIT]}}


def add(folder, name, years=(0, 1)):
    for year in years:
        given = GIVEN[name][year]
        recorded = {
            "info.scenario": np.tile(DATES, (len(given), 1)),
            "scenario_weight": np.tile(WEIGHTS, (len(given), 1)),
        }
        invent(
            folder, name, {0: given}, way=HELD_OUT if year else (0, True), recorded=recorded, **TASK, **SETTINGS[name]
        )


def attempt(folder, name, seed, holds=True, held_out=True):
    stored = Folder(folder)
    fingerprint = BatchStore(stored, stored.get(name)).ended_agents().fingerprints[0.0, seed]
    made = f"2030-01-0{len(list(folder.glob('certificates/*'))) + 1}"
    about = (
        [LIMIT],
        [0.01],
        [0.05],
        holds,
        "The full sentence.",
        0.95,
        DAYS,
        DAYS,
        0,
        {"year": 2017} if held_out else {},
    )
    save_attempt(stored, Attempt(made, name, 0.0, seed, fingerprint, *about, "", 3, {}, held_out))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for name in GIVEN:
        add(folder, name)
    attempt(folder, "limited", 1)
    return folder


def tail(values):
    """The weighted CVaR of 5%, by repeating each day as often as its weight says."""
    repeated = np.sort(np.repeat(values, (2 * WEIGHTS).astype(int), axis=1))
    return repeated[:, -DAYS // 10 :].mean()


def test_each_policy_has_one_row_with_its_numbers_on_both_years(finished):
    rows = report(finished).policies
    assert list(zip(rows.variant, rows.seed.fillna(-1), strict=True)) == [
        ("rule", -1),
        ("agents", -1),
        ("limited", -1),
        ("limited", 1),
    ]
    for year, data in enumerate(("training", "held_out")):
        given = [GIVEN[name][year] for name in GIVEN] + [GIVEN["limited"][year][1:2]]
        means = np.array([(WEIGHTS * each).mean() for each in given])
        np.testing.assert_allclose(rows[f"{data}_mean"], means)
        np.testing.assert_allclose(rows[f"{data}_mean_difference"], [np.nan, *(means[1:] - means[0])])
        np.testing.assert_allclose(rows[f"{data}_cvar"], [tail(each) for each in given])
        np.testing.assert_allclose(
            rows[f"{data}_chance(cost > -50)"], [(WEIGHTS * (each > -50)).mean() for each in given]
        )
    assert rows.held_out_mean_verdict.tolist() == ["", "worse", "better", "better"]


def test_the_conclusion_gives_the_facts_then_the_outlook_and_is_about_the_certified_policy(finished):
    happened, expected, *_, certified = report(finished, rewards=True, unit="$").conclusion
    gaps = GIVEN["rule"][1][0] - GIVEN["limited"][1][1]
    assert happened.startswith("limited at η = 0, seed 1 against rule, on held-out data (year=2017)")
    assert f"mean reward was better by ${(WEIGHTS * gaps).mean():.1f}" in happened
    assert f"ahead in {(gaps > 0).sum()} of {DAYS} scenarios, and behind in {(gaps < 0).sum()}" in happened
    assert "mean reward is likely to be better (interval +$" in expected and "not about a learner" in expected
    assert "chance(reward < 50) <= 0.1, on data like the held-out year=2017" in certified


def test_a_lead_on_the_training_data_promises_nothing(tmp_path):
    for name in ("rule", "agents"):
        add(tmp_path, name, years=[0])
    happened, expected, *_ = report(tmp_path).conclusion
    assert "on the training data: its mean was better" in happened
    assert "say nothing of others" in expected and "likely" not in expected


def test_every_document_begins_with_the_same_table_in_one_sign(finished):
    shown = invoke("report", "--no-figures", "--rewards", "--dir", finished).stdout
    page, markdown, tex = (
        (finished / "report" / f"report.{kind}").read_text("utf-8") for kind in ("html", "md", "tex")
    )
    first_tables = [
        shown.partition("higher is better")[0].partition("Reward of each policy")[2],
        html.unescape(re.sub("<.*?>", " ", page.partition("<table>")[2].partition("</table>")[0])),
        markdown.split("## ")[1].partition("higher is better")[0],
        tex.partition(r"\toprule")[2].partition(r"\bottomrule")[0].replace("$-$", "-"),
    ]
    numbers = [re.findall(r"[-+]?\d+\.\d+", text.replace(" 0.1 ", "")) for text in first_tables]
    assert all(sorted(each) == sorted(numbers[0]) for each in numbers) and len(numbers[0]) == 4 * 6 + 3 * 4
    assert float(numbers[0][0]) == pytest.approx(-(WEIGHTS * GIVEN["rule"][1]).mean(), abs=0.1)
    assert re.findall("[↑↓]", first_tables[1]) == list("↑↑↓" * 2)
    assert shown.count("Next:") == 1 and shown.index("Next:") < shown.index("Reward of each policy")
    assert not re.search(r"\bcost", shown) and "cost" not in tex


def test_a_limit_is_kept_or_missed_seed_by_seed(tmp_path):
    given = np.array([[1.0] * 20, [2.0] * 20, [9.0] * 20])
    for name, bound in (("tight", 0.5), ("middle", 5), ("loose", 10)):
        invent(tmp_path, name, {0: given}, recorded={"info.wear": given}, limit=[f"mean(info.wear) <= {bound}"])
    invent(tmp_path, "free", {0: given})
    cells = {row[0].split()[0]: row[-1] for row in report(tmp_path).page.overviews[0].table().rows}
    assert cells == {
        "tight": "4.00 (missed)",
        "middle": "4.00 (kept by 2 of 3)",
        "loose": "4.00 (kept)",
        "free": "–",
    }


def test_the_next_command_follows_the_order_of_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "results"

    def suggested():
        words = shlex.split(report().next.command)[1:]
        with monkeypatch.context() as patch:  # the command line must accept it
            patch.setattr(rcai, words[0], lambda *_, **__: exit(7))
            assert invoke(*words).exit_code == 7
        return " ".join(words)

    add(folder, "rule", years=[0])
    assert suggested() == "train --env pendulum --env-arg year=2016"
    add(folder, "agents", years=[0])
    assert suggested() == 'robustness --env-arg year="HELD_OUT_DATA"'
    add(folder, "rule"), add(folder, "agents")
    assert suggested().endswith(f"--limit cvar(cost, 0.05) <= {tail(GIVEN['agents'][0]):.0f}")
    add(folder, "limited", years=[0])
    assert suggested() == "robustness --env-arg year=2017 --deterministic"
    add(folder, "limited")
    assert suggested() == "certify --variant limited --test-arg year=2017"
    attempt(folder, "limited", 0, holds=False)
    assert suggested().startswith("train --like limited")
    attempt(folder, "limited", 1, held_out=False)
    assert suggested() == f"certify --limit {LIMIT} --variant limited --test-arg year=2017"
    attempt(folder, "limited", 1)
    assert suggested() == "export --best --variant limited --output policy.c"


def test_the_worst_scenarios_are_named_as_text(finished):
    result = report(finished)
    for table, year in zip(result.page.worst, (1, 0), strict=True):
        given = [GIVEN[name][year] for name in GIVEN] + [GIVEN["limited"][year][1:2]]
        for row, each in zip(table.rows, given, strict=True):
            assert [cell.split()[0] for cell in row[1:]] == [
                day.strip() for day in DATES[np.argsort(-each.mean(0))[:3]]
            ]
    assert (
        "<b>2" not in (page := result.paths[-1].read_text("utf-8")).replace("<b>Next", "") and "2017|&lt;b&gt;" in page
    )
    assert r"| 2017\|\<b\>" in result.paths[0].read_text("utf-8")


def test_a_notice_on_the_data_stays_in_sight_and_data_that_is_not_held_out_is_not_called_so(finished, tmp_path):
    folder = Folder(shutil.copytree(finished, tmp_path / "copy"))
    notices = [Notice("shifted-inputs", "The price has doubled."), Notice("not-held-out", "It is the same file.")]
    for each in list_evaluations(folder, folder.select(None)):
        if each.protocol.env_args:
            etas, seeds, values = each.load()
            agents = tuple(zip(etas.tolist(), seeds.tolist(), strict=True))
            save_evaluation(folder, each.variant, EvaluationProtocol(*HELD_OUT), {}, agents, values, notices=notices)
    result = report(folder.path)
    in_sight = result.paths[-1].read_text("utf-8").partition("<details")[0]
    assert in_sight.count("The price has doubled.") == 1 and "shifted-inputs" in kinds(result.notes)
    assert not result.policies.filter(like="held_out").size and "data not held out (year=2017)" in in_sight


def test_a_certified_policy_that_is_shown_with_sampled_actions_is_pointed_out(finished, tmp_path):
    invent(tmp_path, "limited", {0: costs(-100, seeds=1)}, limit=[LIMIT])
    attempt(tmp_path, "limited", 0)
    result = report(tmp_path)
    assert "sampled-actions" in kinds(result.notes) - kinds(report(finished).notes)
    assert result.policies.policy.tolist() == ["limited at η = 0 (certified)"]


def test_other_tasks_and_parameters_stay_out_of_the_table(tmp_path):
    for length in (1.0, 2.0):
        invent(tmp_path, "v", {0: costs(100 * length), 1: costs(90 * length)}, {"length": length})
    invent(tmp_path, "w", {0: costs(10)}, env="cliff")
    result = report(tmp_path)
    assert [len(each.names) for each in result.page.overviews] == [2, 1]
    pd.testing.assert_series_equal(
        result.policies.training_mean, pd.Series([costs(c).mean() for c in (100, 90, 10)]), check_names=False
    )
    assert "length=2" in invoke("report", "--no-figures", "--dir", tmp_path).stdout


def test_added_results_join_the_backtest_and_are_never_its_conclusion(tmp_path):
    bound = played(-400, 1, 1)
    about = {"controller": "bound.csv", "policy": {"kind": "results"}, "env_args": {"year": 2017}, "setting": {}}
    recorded = {"info.scenario": DATES[None], "scenario_weight": WEIGHTS[None]}
    invent(tmp_path, "pendulum-bound-year2017", {0: bound}, algo="results", recorded=recorded, **about)
    add(tmp_path, "rule", years=[1])
    assert report(tmp_path).policies.held_out_mean[0] == pytest.approx((WEIGHTS * bound).mean())
    add(tmp_path, "agents")
    result = report(tmp_path)
    assert result.policies.policy.tolist() == [
        "bound (added results)",
        "rule (controller)",
        "agents at η = 0 (3 seeds)",
    ]
    assert result.conclusion[0].startswith("agents") and "average of 3 agents" in result.conclusion[1]
    assert not any("robustness" in line and "bound" in line for line in result.page.commands)
