"""The storage promise. tests/data/format-1 was written by release 0.1.0: never regenerate it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT, contents, crashing, read_only, table, weights

import rcai
from rcai.compat.upgrade import upgrade
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder
from rcai.store.tables import read_table

EXPECTED = json.loads((ROOT / "tests" / "data" / "format-1.json").read_text())


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "old")


def evaluations(path):
    return list_evaluations(Folder(path), Folder(path).select(None))


def everything(path):
    """All that rcai reads from a folder."""
    folder = Folder(path)
    tables = {name: read_table(folder, name, folder.select(None)) for name in ("agents", "training", "gains")}
    return {
        "tables": {name: rows.to_dict("list") for name, rows in tables.items()},
        "costs": [(e.variant.name, e.way, e.varied, e.own_episodes, e.load()) for e in evaluations(path)],
        "weights": {name: weights(path, name) for name in folder.variants()},
    }


def test_its_tables_open_and_its_policies_act_as_they_did(old):
    assert {name: len(table(old, name)) for name in EXPECTED["rows"]} == EXPECTED["rows"]
    for variant, (obs, action) in EXPECTED["actions"].items():
        np.testing.assert_allclose(rcai.load_policy(old, 0.01, 0, variant)(np.array(obs)), action, atol=1e-5)
    assert rcai.status(old)[["done", "interrupted"]].sum().tolist() == EXPECTED["done and interrupted"]
    assert rcai.report(old).summary["mean"].tolist() == pytest.approx(EXPECTED["means"])
    assert len(rcai.plot(old)) >= 3


def test_it_can_be_evaluated_and_its_checkpoint_continued(old):
    before = table(old, "robustness")
    rcai.robustness(old, episodes=2)
    after = table(old, "robustness")
    assert after[["variant", "eta", "seed", "episode"]].equals(before[["variant", "eta", "seed", "episode"]])
    assert all(evaluation.own_episodes for evaluation in evaluations(old))
    seen = []
    assert rcai.train(old, like="interrupted", eta=0.01, seeds=2, progress=seen.append).trained == 2
    assert seen[0].done > 0 and set(table(old, "agents").status) == {"done"}


def test_the_device_on_record_is_only_a_label(old):
    for path in old.glob("variants/*/variant.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "1 × NVIDIA H200"}))
    assert rcai.train(old, like="rsac", eta=0.01, seeds=2).trained == 0
    assert rcai.load_policy(old, 0.01, 0, "rsac")(np.ones(3)).devices().pop().platform == "cpu"


def test_reading_it_changes_nothing(old):
    before = contents(old)
    found = everything(old)
    assert contents(old) == before and len(found["tables"]["agents"]["seed"]) == EXPECTED["rows"]["agents"]
    assert sum(costs.size for *_, (_, _, costs) in found["costs"]) == EXPECTED["rows"]["robustness"]
    assert not any(evaluation.own_episodes for evaluation in evaluations(old))


def test_it_opens_whole_where_it_is_read_only_and_lacks_its_derived_tables(old):
    expected = everything(old)
    for name in ("agents", "training"):
        shutil.rmtree(old / f"{name}.parquet")
    with read_only():
        np.testing.assert_equal(everything(old), expected)
    assert not (old / "agents.parquet").exists()


def test_the_first_write_upgrades_it_and_changes_no_number(old):
    expected, tables = everything(old), {name: table(old, name) for name in EXPECTED["rows"]}
    upgrade(Folder(old))
    assert json.loads((old / "rcai.json").read_text()) == {"format_version": 3}
    assert {variant.format for variant in Folder(old).variants().values()} == {2}
    np.testing.assert_equal(everything(old), expected)
    for name, rows in tables.items():
        pd.testing.assert_frame_equal(table(old, name)[rows.columns], rows, check_exact=True)
    assert set(table(old, "robustness").query("variant == 'drone'").gust) == {0.1}


@pytest.mark.parametrize("survives", [0, 1, 2, 6, 11, 13, 14, 22, 31, 40])
def test_a_crash_in_the_upgrade_loses_nothing_and_the_next_writer_finishes_it(old, survives):
    expected = everything(old)
    with crashing(survives), pytest.raises(rcai.RunError):
        upgrade(Folder(old))
    # Release 0.1.0 refuses any version but 1.
    assert json.loads((old / "rcai.json").read_text())["format_version"] == (3 if survives else 1)
    with read_only():
        np.testing.assert_equal(everything(old), expected)
    upgrade(Folder(old))
    np.testing.assert_equal(everything(old), expected)
    assert {variant.format for variant in Folder(old).variants().values()} == {2}


def test_it_can_be_merged_into_a_new_folder_and_is_left_as_it_was(old, tmp_path):
    before = contents(old)
    assert sum(rcai.merge(tmp_path / "new", old).agents.values()) == EXPECTED["rows"]["agents"]
    assert contents(old) == before
    np.testing.assert_equal(everything(tmp_path / "new"), everything(old))
    assert (tmp_path / "new/variants/drone/env.py").read_bytes() == before[old / "variants/drone/env.py"]


def test_a_later_format_is_refused(old):
    (old / "rcai.json").write_text('{"format_version": 4}')
    with pytest.raises(rcai.InputError, match="Upgrade rcai"):
        rcai.list_variants(old)
