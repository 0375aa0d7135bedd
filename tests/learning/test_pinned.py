"""A few updates of every learner give the numbers that tests/data/pinned.json holds for its rule.

If a change is meant to alter a learner's results, raise that learner's rule in learning/settings.py. Then pin the new
numbers with `RCAI_PIN=1 pytest tests/learning/test_pinned.py`, which replaces only the runs whose rule has changed.
"""

import json
import os

import numpy as np
import pytest
from support import ROOT, TINY, batches, table

import rcai

PINNED = ROOT / "tests" / "data" / "pinned.json"

# These cross a block of random numbers, and then update a dozen times.
SEVERAL = {"hidden": [4, 4], "batch_size": 8, "envs": 4, "steps": 240, "warmup": 192}
EPISODES = {"hidden": [4], "batch_size": 4}
LONG = {"env": "maze", "env_params": {"max_steps_in_episode": 400}}
RUNS = {
    "rsac, fast": TINY | {"preset": "fast", "steps": 212, "warmup": 200, "eta": 0.05},
    "rsac, paper": TINY
    | {"preset": "paper", "steps": 60, "warmup": 48, "eta": -0.01, "loss": "paper", "value_network": True},
    "rsac, quick": SEVERAL | {"preset": "quick", "eta": -0.05},
    "rsac, auto": SEVERAL | {"env": "inventory", "eta": 0.005},
    "rsac, auto, discrete": SEVERAL | {"env": "maze", "eta": 0.05},
    "rsac, auto, long discrete episodes": SEVERAL | LONG | {"eta": 0.05},
    "rsac, a limit on a mean": SEVERAL | {"env": "inventory", "limit": "mean(cost) <= 9000"},
    "rsac, a limit on a chance": SEVERAL | {"env": "inventory", "limit": "chance(cost > 9000) <= 0.2"},
    "dsac": SEVERAL | {"env": "put", "algo": "dsac"},
    "cvar": SEVERAL | {"env": "inventory", "algo": "cvar", "tail": 0.2},
    "rspg, auto": EPISODES | {"algo": "rspg", "env": "put", "steps": 1000, "eta": 0.1},
    "rspg, paper": EPISODES
    | {"algo": "rspg", "env": "lqg", "preset": "fast", "loss": "paper", "steps": 480, "eta": 0.02},
    "ppo": EPISODES | {"algo": "ppo", "env": "inventory", "batch_size": 8, "steps": 288, "eta": 0.005},
    "pathwise": EPISODES | {"algo": "pathwise", "env": "inventory", "steps": 576, "eta": 0.005},
    "best": {"algo": "best", "env": "inventory", "hidden": [4], "batch_size": 8, "steps": 8000, "eta": 0.005},
}
WIDER_ROOM = {"rsac, auto, long discrete episodes": 3e-2}
"""Other rounding moves this run by 1.5%, and the others by a few millionths."""


def numbers(folder, options):
    """The policy's arrays, the sizes of all that was learned, the log's last row, and a few episodes' costs."""
    rcai.train(folder, seeds=1, log_every=10**6, **{"algo": "rsac"} | options)
    store, (batch,) = batches(folder)
    ranges = store.load(batch, "ranges")
    assert (ranges["obs_low"] <= ranges["obs_high"]).all() and (ranges["obs_low"] < ranges["obs_high"]).any()
    found = {"rule": store.variant.settings.get("rule", 1)}
    found |= {f"policy.{name}": array.ravel().tolist() for name, array in store.load(batch, "policy").items()}
    found |= {name: float(np.abs(array).sum()) for name, array in store.load(batch, "networks").items()}
    found |= table(folder, "training").select_dtypes("number").astype(float).iloc[-1].dropna().to_dict()
    policy = rcai.load_policy(folder)
    costs = rcai.evaluate(policy, options.get("env", "pendulum"), env_params=options.get("env_params"), episodes=3)
    return found | {"evaluated": costs.tolist()}


def pin(runs):
    """Write the file with a line for each array, and seven digits for each number."""
    rounded = json.loads(json.dumps(runs), parse_float=lambda text: float(f"{float(text):.7g}"))
    blocks = []
    for run, found in rounded.items():
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(values)}" for name, values in found.items())
        blocks.append(f"{json.dumps(run)}: {{\n{lines}\n}}")
    PINNED.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


@pytest.mark.parametrize("run", RUNS)
def test_a_few_updates_give_the_numbers_of_the_learners_rule(tmp_path, run):
    found = numbers(tmp_path, RUNS[run])
    pinned = json.loads(PINNED.read_text())
    if os.environ.get("RCAI_PIN") and pinned.get(run, {}).get("rule") != found["rule"]:
        pin(pinned := pinned | {run: found})
    assert found.keys() == pinned[run].keys()
    room = WIDER_ROOM.get(run, 1e-3)
    for name, values in pinned[run].items():
        np.testing.assert_allclose(found[name], values, rtol=room, atol=room / 10, err_msg=name)
