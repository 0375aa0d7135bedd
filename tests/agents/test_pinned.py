"""A few updates of every learner give the numbers that release 0.2.0 gave, so its variants go on under their own rule.

tests/data/pinned.json holds what `numbers` and `resumed` returned under that release. A new rule needs a new
setting, and never new numbers here.
"""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, TINY, batches, table, weights

import rcai

PINNED = ROOT / "tests" / "data" / "pinned.json"

# These cross a block of random numbers, and then update a dozen times.
SEVERAL = {"hidden": [4, 4], "batch_size": 8, "envs": 4, "steps": 240, "warmup": 192}
EPISODES = {"algo": "rspg", "hidden": [4], "batch_size": 4}
RUNS = {
    "rsac": TINY | {"preset": "fast", "steps": 212, "warmup": 200, "eta": 0.05},
    "rsac, the paper's": TINY
    | {"preset": "fast", "steps": 60, "warmup": 48, "eta": -0.01, "loss": "paper", "value_network": True},
    "rsac, auto": SEVERAL | {"env": "inventory", "eta": 0.005},
    "rsac, auto, discrete": SEVERAL | {"env": "maze", "eta": 0.05},
    "dsac": SEVERAL | {"env": "put", "algo": "dsac"},
    "cvar": SEVERAL | {"env": "inventory", "algo": "cvar", "tail": 0.2},
    "rspg, auto": EPISODES | {"env": "put", "steps": 1000, "eta": 0.1},
    "rspg, the paper's": EPISODES | {"env": "lqg", "preset": "fast", "loss": "paper", "steps": 480, "eta": 0.02},
}


def numbers(folder, options):
    """The policy's arrays, the sizes of all that was learned, the log's last row, and a few episodes' costs."""
    rcai.train(folder, seeds=1, log_every=10**6, **options)
    store, (batch,) = batches(folder)
    found = {f"policy.{name}": array.ravel().tolist() for name, array in store.load(batch, "policy").items()}
    found |= {name: float(np.abs(array).sum()) for name, array in store.load(batch, "networks").items()}
    found |= table(folder, "training").select_dtypes("number").astype(float).iloc[-1].dropna().to_dict()
    costs = rcai.evaluate(rcai.load_policy(folder), options.get("env", "pendulum"), episodes=3)
    return found | {"evaluated": costs.tolist()}


@pytest.mark.parametrize("run", RUNS)
def test_a_few_updates_give_the_numbers_of_release_0_2_0(tmp_path, run, first_rule):
    expected = json.loads(PINNED.read_text())[run]
    found = numbers(tmp_path, RUNS[run])
    assert found.keys() - {"start_value"} == expected.keys()  # release 0.2.0 did not log that
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=2e-4, atol=2e-5, err_msg=name)


def resumed(folder, name, eta):
    """The policy of seed 0, once the interrupted batch in a released folder has run to its end."""
    shutil.copytree(ROOT / "tests" / "data" / name, folder)
    rcai.train(folder, like="interrupted", eta=eta, seeds=2)
    return {"policy": weights(folder, "interrupted")[eta, 0].tolist()}


@pytest.mark.parametrize(("name", "eta"), [("format-1", 0.01), ("format-2", 0.005)])
def test_an_old_checkpoint_ends_where_release_0_2_0_takes_it(tmp_path, name, eta):
    expected = json.loads(PINNED.read_text())[name]["policy"]
    np.testing.assert_allclose(resumed(tmp_path / "old", name, eta)["policy"], expected, atol=1e-3)
