import re
import shlex

import numpy as np
import pandas as pd
import pytest
from invented import costs, invent
from scipy import special, stats
from support import invoke

import rcai
from rcai.notices import Notice, kinds
from rcai.reporting import checks
from rcai.store.folder import Folder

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
    assert not rcai.report(tmp_path, risk_eta=0.01, figures=False).summary.dominated.any()
    assert "thin-entropic" in kinds(rcai.report(tmp_path, risk_eta=1, figures=False).notes)


def test_the_entropic_risk_is_given_only_at_an_eta_that_was_asked_for(tmp_path):
    invent(tmp_path, "v", {0: costs(100), 0.3: costs(90)})
    report = rcai.report(tmp_path, figures=False)
    assert "entropic" not in report.summary and "entropic risk" not in report.tables[0].header
    with pytest.raises(rcai.InputError, match="--risk-eta"):
        rcai.report(tmp_path, metric="entropic")


def test_what_is_wrong_with_a_task_reaches_every_document(tmp_path):
    notice = Notice("uncounted-cost", "The wear of the battery is not counted.", "Subtract it.")
    for name in ("a", "b"):
        invent(tmp_path, name, {0: costs(100)})
        Folder(tmp_path).add_notices(name, [notice])
    report = rcai.report(tmp_path, figures=False)
    assert [note.subject for note in report.notes if note.kind == notice.kind] == ["a", "b"]
    texts = [(tmp_path / "report" / f"report.{kind}").read_text(encoding="utf-8") for kind in ("html", "md", "tex")]
    for text in (*texts, invoke("report", "--no-figures", "--dir", tmp_path).stdout, report._repr_html_()):
        assert text.count(f"a; b: {notice.fact}") == 1


def test_a_new_check_is_one_function_and_reaches_every_document(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_CHECKS", [])
    checks.check(lambda analysis: [Notice("counted", f"There are {len(analysis.cells)} rows.")])
    invent(tmp_path, "v", {0: costs(100), 1: costs(90)})
    assert "counted" in kinds(rcai.report(tmp_path, figures=False).notes)
    for kind in ("html", "md", "tex"):
        assert "There are 2 rows." in (tmp_path / "report" / f"report.{kind}").read_text(encoding="utf-8")


def test_no_document_shows_where_the_users_files_lie(tmp_path):
    folder, task = tmp_path / "ann s work" / "results", "/home/ann/secret plan/task.py:Task"
    way = (0, False, '{"prices": "/mnt/client x/2024.csv"}')
    invent(
        folder, "v", {0: costs(100, 2), 1: costs(99, 2)}, way=way, env=task, env_args={"log": ["/srv/private/a.csv"]}
    )
    Folder(folder).add_notices("v", [Notice("other", "It reads /opt/hidden/data.csv, at 3 $/kWh/day.")])
    report = rcai.report(folder)
    for kind in ("html", "md", "tex"):
        text = (folder / "report" / f"report.{kind}").read_text(encoding="utf-8")
        assert not re.findall(
            "/home|secret|ann s|client|private/|hidden/|/mnt|/srv|/opt", re.sub('src="[^"]*', "", text)
        )
        assert "2024.csv" in text and "reads data.csv" in text and "$/kWh/day" in text
    assert str(folder) in report.next.command  # the command that the terminal shows can still be pasted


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
    advice = next(note for note in report.notes if note.kind == "no-baseline")
    assert invoke(*shlex.split(advice.split("Train one with rcai ")[1].split(" and then")[0])).exit_code == 0
    assert any(
        note.kind == "absent-agents" and "3 of the 9" in note for note in rcai.report(trained, figures=False).notes
    )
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
