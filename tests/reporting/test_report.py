import shlex

import numpy as np
import pandas as pd
import pytest
from invented import costs, invent
from scipy import special, stats
from support import invoke

import rcai

AWKWARD = r"a/../b, 50% $x_1$ [red]|\&"


def test_figures_are_per_seed_and_verdicts_are_in_words(tmp_path):
    given = {0: costs(100), 0.1: costs(90, seed=1), 0.2: costs(110, seed=2), 0.3: costs(100.2, seed=3)}
    given[0.2][0] = np.nan
    invent(tmp_path, "v", given)
    report = rcai.report(tmp_path, metric="mean", risk_eta=0.05)
    row, alive = report.summary.set_index("eta").loc[0.2], given[0.2][1:]
    assert (row.seeds, row.diverged) == (12, 1)
    np.testing.assert_allclose((row.mean_low, row.mean_high), stats.ttest_1samp(alive.mean(1), 0).confidence_interval())
    assert row.iqm == pytest.approx(stats.trim_mean(alive.mean(1), 0.25))
    assert row.cvar == pytest.approx(np.sort(alive)[:, -10:].mean())
    assert row.entropic == pytest.approx(special.logsumexp(0.05 * alive, 1, b=1 / 200).mean() / 0.05)
    assert report.comparisons.verdict.tolist() == ["better", "worse", "not resolved"]
    np.testing.assert_allclose(sorted(report.comparisons.confidence), 1 - 0.05 / np.array([1, 2, 3]))
    assert "not resolved: needs" in report.paths[0].read_text()
    pd.testing.assert_frame_equal(pd.read_parquet(report.paths[2]), report.summary)


def test_a_few_dominating_episodes_are_pointed_out(tmp_path):
    invent(tmp_path, "v", {0: costs(100)})
    assert not rcai.report(tmp_path).summary.dominated.any()
    assert any("dominate" in note for note in rcai.report(tmp_path, risk_eta=1).notes)


def test_any_variant_and_eta_can_be_the_baseline_but_only_under_the_same_conditions(tmp_path):
    invent(tmp_path, "a", {0.5: costs(100)})
    invent(tmp_path, "b", {0.1: costs(90, seed=1)}, setting={"m": 1.0})
    invent(tmp_path, "b", {0.1: costs(500)}, way=(1, False))
    comparisons = rcai.report(tmp_path, variant="b", baseline="a", baseline_eta=0.5, metric="cvar").comparisons
    assert comparisons[["variant", "eval_seed", "verdict"]].values.tolist() == [["b", 0, "better"]]


def test_the_command_named_for_a_missing_baseline_trains_it(trained):
    rcai.robustness(trained, lengths=[1], episodes=5)
    report = rcai.report(trained, baseline_eta=-0.5)
    assert report.comparisons.empty and len(report.summary) == 2
    advice = next(note for note in report.notes if "Train one with" in note)
    assert invoke(*shlex.split(advice.split("Train one with rcai ")[1].split(" and then")[0])).exit_code == 0
    assert any("3 of the 9 agents of tiny" in note for note in rcai.report(trained).notes)
    rcai.robustness(trained, lengths=[1], episodes=5)
    assert set(rcai.report(trained, baseline_eta=-0.5).comparisons.verdict) == {"too few seeds"}


def test_a_name_stays_text_in_paths_tables_and_figures(tmp_path):
    invent(tmp_path / "r", AWKWARD, {0: costs(100, seeds=2)})
    result = invoke("report", "--variant", AWKWARD, "--dir", tmp_path / "r")
    assert AWKWARD in result.stdout
    assert (
        r"a/../b, 50\% \$x\_1\$ {[}red{]}\textbar{}\textbackslash{}\&" in (tmp_path / "r/report/report.tex").read_text()
    )
    assert r"a/../b, 50% \$x\_1\$ \[red\]\|\\\&" in (tmp_path / "r/report/report.md").read_text()
    assert AWKWARD.replace("&", "&amp;") in rcai.plot(tmp_path / "r", format="svg")[0].read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["r"] and len(list(tmp_path.glob("r/variants/*/*.json"))) == 1
