"""The storage promise. tests/data/format-1 was written by release 0.1.0: never regenerate it."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, table

import rcai

EXPECTED = json.loads((ROOT / "tests" / "data" / "format-1.json").read_text())


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "old")


def test_its_tables_open_and_its_policies_act_as_they_did(old):
    assert {name: len(table(old, name)) for name in EXPECTED["rows"]} == EXPECTED["rows"]
    for variant, (obs, action) in EXPECTED["actions"].items():
        np.testing.assert_allclose(rcai.load_policy(old, 0.01, 0, variant)(np.array(obs)), action, atol=1e-5)
    assert rcai.status(old)[["done", "interrupted"]].sum().tolist() == EXPECTED["done and interrupted"]
    assert rcai.report(old).summary["mean"].tolist() == pytest.approx(EXPECTED["means"])
    assert len(rcai.plot(old)) >= 3


def test_it_can_be_evaluated_and_its_checkpoint_continued(old):
    before = table(old, "robustness")
    rcai.robustness(old, episodes=3)
    np.testing.assert_allclose(table(old, "robustness").cost, before.cost, rtol=0.02)
    seen = []
    assert rcai.train(old, like="interrupted", eta=0.01, seeds=2, progress=seen.append).trained == 2
    assert seen[0].done > 0 and set(table(old, "agents").status) == {"done"}


def test_the_device_on_record_is_only_a_label(old):
    for path in old.glob("variants/*/variant.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "1 × NVIDIA H200"}))
    assert rcai.train(old, like="rsac", eta=0.01, seeds=2).trained == 0
    assert rcai.load_policy(old, 0.01, 0, "rsac")(np.ones(3)).devices().pop().platform == "cpu"
