"""Which arguments hold data out, and which only seem to."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest

import rcai
from rcai.evaluation.held_out import evaluation_task
from rcai.store.folder import Folder

TASK = """
import json
from pathlib import Path
import gymnasium
import numpy as np
HERE = Path(__file__).parent

class Days(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, years=(2016,), file=None, rows=(0, 20), tariff="flat.json", fee=0.0, noise=0.01, dated=False,
                 **unread):
        files = [file] if file else [f"losses_{year}.txt" for year in years]
        self.losses = np.concatenate([np.loadtxt(HERE / name) for name in files])[rows[0] : rows[1]]
        self.fee = fee + json.loads((HERE / tariff).read_text())["fee"]
        self.noise, self.first = noise, rows[0] * dated

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(len(self.losses)))
        return np.array([self.fee, self.np_random.normal(0, self.noise)]), {}

    def step(self, action):
        cost = self.losses[self.day] + self.fee + self.np_random.normal(0, self.noise)
        return np.zeros(2), -cost, True, False, {"scenario": self.first + self.day}

def idle(obs, key):
    return 0
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A variant that was made on the first 20 of the 40 days of 2016."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("days")):
        Path("days.py").write_text(TASK)
        Path("flat.json").write_text('{"fee": 0}')
        Path("dear.json").write_text('{"fee": 5}')
        losses = np.random.default_rng(0).exponential(10, (2, 40))
        np.savetxt("losses_2016.txt", losses[0])
        np.savetxt("losses_2017.txt", losses[1])
        np.savetxt("both.txt", losses[::-1].ravel())
        shutil.copy("losses_2016.txt", "renamed.txt")
        rcai.add("days.py:idle", env="days.py:Days", name="idle")
    return folder


@pytest.mark.parametrize(
    ("arguments", "is_held_out"),
    [
        pytest.param({"years": [2017]}, True, id="another year's file"),
        pytest.param({"rows": [20, 40], "dated": True}, True, id="other rows, under their own names"),
        pytest.param({"rows": [20, 40]}, True, id="other rows, numbered from 0"),
        pytest.param({"fee": 0.5, "noise": 3}, False, id="a fee and noise"),
        pytest.param({"file": "renamed.txt"}, False, id="a copy"),
        pytest.param({"prices": "losses_2017.txt"}, False, id="swallowed"),
        pytest.param({"tariff": "dear.json"}, False, id="another file of settings"),
        pytest.param({"years": [2017, 2016], "rows": [0, 80]}, False, id="the training file too"),
        pytest.param({"file": "both.txt", "rows": [0, 80]}, False, id="a file with the training rows"),
        pytest.param({"rows": [10, 30], "dated": True}, False, id="overlapping rows"),
        pytest.param({"rows": [10, 30]}, False, id="overlapping rows, numbered from 0"),
    ],
)
def test_data_is_held_out_only_if_training_saw_none_of_it(project, monkeypatch, arguments, is_held_out):
    monkeypatch.chdir(project)
    folder = Folder("results")
    arena = evaluation_task(folder, folder.get("idle"), arguments)
    assert arena.reads_data and arena.is_held_out == is_held_out
    assert ("not-held-out" in [notice.kind for notice in arena.notes]) != is_held_out
