"""tests/data/format-2 was written by release 0.2.0: never regenerate it."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from support import ROOT, batches, contents, read_only, table

import rcai
from rcai.store.folder import Folder
from rcai.store.tables import read_table

EXPECTED = json.loads((ROOT / "tests" / "data" / "format-2.json").read_text())


@pytest.fixture
def kept(tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "format-2", tmp_path / "kept")


def test_its_tables_open_and_its_policies_act_as_they_did(kept):
    assert {name: len(table(kept, name)) for name in EXPECTED["rows"]} == EXPECTED["rows"]
    for variant, action in EXPECTED["actions"].items():
        policy = rcai.load_policy(kept, 0, 1, variant)
        assert policy(np.array([0.5]), time=3, spent=1.0).item() == pytest.approx(action, abs=1e-5)
    assert rcai.report(kept, figures=False).summary["mean"].tolist() == pytest.approx(EXPECTED["means"])


def test_reading_it_changes_nothing_and_needs_no_right_to_write(kept):
    def read():
        folder = Folder(kept)
        rows = {name: len(read_table(folder, name, folder.select(None))) for name in ("agents", "training")}
        return rows, rcai.list_variants(kept).to_dict(), rcai.status(kept).to_dict()

    before = contents(kept)
    found = read()
    assert contents(kept) == before
    assert found[0].items() <= EXPECTED["rows"].items()
    with read_only():
        assert read() == found


def test_a_write_raises_its_format_and_a_batch_keeps_the_code_that_trained_it(kept, tmp_path):
    store, (batch, *_) = batches(kept, "rsac")
    assert batch.code == ()
    code = ("0.3.0:aaaa", "0.3.0:bbbb")
    store.save(dataclasses.replace(batch, code=code), **store.groups(batch))
    rcai.rename(kept, "rsac", "renamed")
    assert json.loads((kept / "rcai.json").read_text()) == {"format_version": 3}
    rcai.merge(tmp_path / "other", kept)
    assert batches(tmp_path / "other", "renamed")[1][0].code == code


def test_its_stored_code_gives_its_rows_again(kept):
    def rows():
        return table(kept, "robustness").query("leak == 0.1 and episode < 5").cost.to_numpy()

    before = rows()
    rcai.robustness(kept, variant=["rsac", "cvar", "valve"], vary={"leak": [0.1]}, episodes=6)
    assert len(table(kept, "robustness")) == EXPECTED["rows"]["robustness"] + 8
    np.testing.assert_allclose(np.sort(rows()), np.sort(before), rtol=1e-4)


def test_its_checkpoint_continues(kept):
    seen = []
    assert rcai.train(kept, like="interrupted", eta=0.005, seeds=2, progress=seen.append).trained == 2
    assert seen[0].done > 0 and set(table(kept, "agents").status) == {"done"}
