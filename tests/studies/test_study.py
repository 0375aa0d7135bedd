import pandas as pd
import pytest
from support import ROOT, invoke, table

import rcai

STUDY = """\
eta = [0, 0.01]  # η
seeds = 2
steps = 400
hidden = [8]
batch_size = 8
buffer_size = 300

[[variant]]
name = "plain"

[[variant]]
name = "more entropy"
eta = 0
epsilon = 0.3

[robustness]
lengths = [1.0, 1.5]
episodes = 5

[plot]
format = "svg"

[report]
baseline = "more entropy"
"""


def test_a_study_runs_from_training_to_report(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    assert invoke("run", tmp_path / "study.toml", "--dir", tmp_path / "r").exit_code == 0
    assert len(table(tmp_path / "r", "robustness")) == 6 * 2 * 5
    assert (tmp_path / "r" / "figures" / "pendulum-cost-vs-eta.svg").exists()
    assert set(pd.read_parquet(tmp_path / "r" / "report" / "comparisons.parquet").baseline) == {"more entropy"}
    assert rcai.run(tmp_path / "study.toml", tmp_path / "r", dry_run=True).work.to_do.tolist() == [0, 0]


def test_a_dry_run_changes_nothing_and_reads_a_windows_file_alike(tmp_path):
    (tmp_path / "clean.toml").write_text(STUDY)
    (tmp_path / "windows.toml").write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    clean, windows = (rcai.run(tmp_path / f"{n}.toml", tmp_path / "r", dry_run=True).work for n in ("clean", "windows"))
    pd.testing.assert_frame_equal(clean, windows)
    assert clean.to_do.tolist() == [4, 2] and clean.settings.tolist() == [2, 2] and not (tmp_path / "r").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds =", "seed =", "Did you mean 'seeds'"),
        ("epsilon", "epsilom", "Did you mean 'epsilon'"),
        ("[robustness]", "[robustnes]", "Did you mean 'robustness'"),
        ("episodes = 5", "episode = 5", "Did you mean 'episodes'"),
        ("[1.0, 1.5]", "[1.0, -1.5]", "length must be greater than 0"),
        ('"svg"', '"jpg"', "Unknown format"),
        ('baseline = "more', 'baseline = "moar', "Did you mean 'more entropy'"),
        ('"plain"', '"more entropy"', "twice"),
        ("[0, 0.01]", "[−0.01, 0]", "typographic minus"),
        ("seeds = 2", 'seeds = "two"', "seeds is 'two'"),
        ('name = "plain"', "name = 5", "name"),
    ],
)
def test_a_fault_anywhere_in_a_study_is_refused_before_training(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    result = invoke("run", tmp_path / "study.toml", "--dir", tmp_path / "r")
    assert (result.exit_code, (tmp_path / "r").exists()) == (2, False) and message in result.stderr


@pytest.mark.parametrize("study", sorted((ROOT / "experiments" / "studies").glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_study_is_valid(tmp_path, study):
    assert rcai.run(study, tmp_path, dry_run=True).work.to_do.min() > 0
