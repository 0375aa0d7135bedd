"""`rcai add`: a user's own controller beside the agents."""

import shutil

import numpy as np
import pytest
from support import contents, table

import rcai
from rcai import InputError, add
from rcai.store.folder import Folder

CONTROL = """
import jax
import jax.numpy as jnp
from gains import DAMPING

def act(obs, key):
    return -DAMPING * obs[2:] + 0.1 * jax.random.normal(key)

def too_strong(obs, key, *, time, spent):
    return jnp.where((time > 0) & (spent > 0), 1000.0, 0.0)

def wide(obs, key):
    return obs

def branching(obs, key):
    return 1.0 if obs[0] > 0 else -1.0

def lonely(obs):
    return 0.0
"""


@pytest.fixture
def control(tmp_path):
    (code := tmp_path / "my code").mkdir()
    (code / "gains.py").write_text("DAMPING = 0.2")
    (code / "control.py").write_text(CONTROL)
    return code / "control.py"


def test_a_controller_is_kept_evaluated_on_each_seeds_episodes_and_compared(trained, control):
    assert add(f"{control}:act", trained, name="damper") == add(f"{control}:act", trained) == "damper"
    control.with_name("gains.py").write_text("DAMPING = 0.3")
    with pytest.raises(InputError, match="controller's file was edited"):
        add(f"{control}:act", trained, name="damper")
    shutil.rmtree(control.parent)

    rcai.robustness(trained, lengths=[1.25], episodes=5, deterministic=True)
    costs = table(trained, "robustness").query("variant == 'damper'").groupby("seed").cost.apply(list)
    exec(CONTROL.replace("from gains import DAMPING", "DAMPING = 0.2"), scope := {})
    assert list(costs.index) == [0, 1, 2]
    expected = rcai.evaluate(scope["act"], env_params={"length": 1.25}, episodes=5, training_seed=2)
    np.testing.assert_allclose(costs[2], expected, rtol=1e-4)

    for kept in Folder(trained).home("damper").rglob("*.py"):
        kept.write_text("raise SystemExit('this must not run')")
    assert set(rcai.report(trained, baseline="damper").comparisons.variant) == {"tiny"}
    assert rcai.plot(trained) and "damper" in set(rcai.status(trained).variant)
    for read in (rcai.export, rcai.load_policy):
        with pytest.raises(InputError, match="damper is a controller"):
            read(trained, variant="damper")
    assert rcai.load_policy(trained, eta=0, seed=0).actor.kind == "network"
    with pytest.raises(rcai.RunError, match="is damaged"):
        rcai.robustness(trained)


def test_a_controller_sees_the_time_and_the_cost_and_stays_within_the_box(tmp_path, control):
    add(f"{control}:too_strong", tmp_path / "r", env="hedge", env_params={"vol": 0.4})
    rcai.robustness(tmp_path / "r", episodes=5)

    def within(obs, key, time, spent):
        return 100.0 * ((time > 0) & (spent > 0))

    expected = rcai.evaluate(within, "hedge", {"vol": 0.4}, episodes=5, training_seed=0)
    np.testing.assert_allclose(table(tmp_path / "r", "robustness").cost, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("", {}, "Name the function or the class too"),
        (":acts", {}, "Did you mean 'act'"),
        (":DAMPING", {}, "Name a function"),
        (":wide", {}, r"takes actions of shape \(1,\), not \(3,\)"),
        (":branching", {}, "at line 16 .* jnp.where"),
        (":lonely", {}, r"calling it with \(obs, key\)"),
        (":act", {"lr": 1}, "Unknown setting of a task 'lr'"),
    ],
)
def test_a_faulty_controller_is_refused_before_anything_is_written(tmp_path, control, function, options, message):
    with pytest.raises(InputError, match=message):
        add(f"{control}{function}", tmp_path / "r", **options)
    assert contents(tmp_path / "r") == {}
