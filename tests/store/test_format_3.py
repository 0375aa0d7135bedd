"""tests/data/format-3 was written by release 0.3.0: never regenerate it."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, table, weights

import rcai

EXPECTED = json.loads((ROOT / "tests" / "data" / "format-3.json").read_text())


@pytest.fixture
def kept(tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "format-3", tmp_path / "kept")


def test_its_tables_and_certificate_open_and_its_policies_act_as_they_did(kept):
    assert {name: len(table(kept, name)) for name in EXPECTED["rows"]} == EXPECTED["rows"]
    for variant, action in EXPECTED["actions"].items():
        policy = rcai.load_policy(kept, seed=1, variant=variant)
        assert policy(np.array([20.0, 3.0]), time=3, spent=500.0).item() == pytest.approx(action, rel=1e-4)
    report = rcai.report(kept, variant=list(EXPECTED["actions"]), figures=False)
    assert report.summary["mean"].tolist() == pytest.approx(EXPECTED["means"])
    assert EXPECTED["certificate"] in (kept / "report" / "report.html").read_text()


@pytest.mark.parametrize("env_args", [None, {"demand": "high.txt"}], ids=["as trained", "held out"])
def test_its_stored_gymnasium_task_gives_its_rows_again(kept, env_args):
    def rows():
        return table(kept, "robustness").query("variant == 'store' and episode < 5")[["cost", "info_cost"]]

    before = rows()
    rcai.robustness(kept, variant="store", episodes=6, deterministic=True, env_args=env_args)
    assert len(table(kept, "robustness")) == EXPECTED["rows"]["robustness"] + 2
    np.testing.assert_array_equal(np.sort(rows(), axis=0), np.sort(before, axis=0))


def test_its_checkpoint_ends_where_release_0_3_0_takes_it(kept):
    seen = []
    assert rcai.train(kept, like="interrupted", eta=0.005, seeds=2, progress=seen.append).trained == 2
    assert seen[0].done > 0
    np.testing.assert_allclose(weights(kept, "interrupted")[0.005, 0], EXPECTED["resumed"], atol=1e-3)
