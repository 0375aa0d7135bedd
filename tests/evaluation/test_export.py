"""An exported policy runs on the NumPy lines of the docs, and reading a policy leaves the accelerator alone."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from exported import documented_act
from hypothesis import given, settings
from hypothesis import strategies as st

import rcai
from rcai.evaluation.export.npz_file import with_one_hot_layer
from rcai.simulation.observations import Category, Encoding
from rcai.simulation.spaces import WholeBox
from rcai.store.folder import Folder

WRITTEN = Path(__file__).parent.parent / "written_tasks.py"


def test_the_documented_lines_run_an_exported_policy(trained):
    obs = np.array([0.6, -0.8, 2.0])
    act = documented_act(rcai.export(trained, eta=0.01, seed=2))
    np.testing.assert_allclose(act(obs), rcai.load_policy(trained, 0.01, 2)(obs), atol=1e-5)


def test_they_run_one_of_discrete_observations_whole_actions_and_the_time(tmp_path):
    """The best order in bay k is 30 if k is odd, and else 0. No line through the raw number gives that."""
    rcai.train(tmp_path, env=f"{WRITTEN}:Bays", episodic=True, seeds=1, steps=1500, hidden=[8], batch_size=32)
    policy, act = rcai.load_policy(tmp_path), documented_act(rcai.export(tmp_path))
    assert (policy.weights["w0"].shape, type(policy.actor.actions)) == ((6 + 1, 8), WholeBox)
    for time in (0, 1):
        orders = np.ravel(policy(np.arange(6), time=time))
        assert [act(np.array([bay, time])).item() for bay in range(6)] == orders.tolist()
        assert orders[::2].max() < 10 < 20 < orders[1::2].min()
    assert np.ravel(policy(3, jax.random.key(0), time=0)) % 1 == 0
    with pytest.raises(rcai.InputError, match="0 to 5 in obs_0, but"):
        rcai.robustness(tmp_path, vary={"bays": [6, 7]})
    assert not Folder(tmp_path).table("robustness.parquet").exists()


RANGES = st.lists(st.none() | st.tuples(st.integers(-3000, 3000), st.integers(1, 100)), min_size=1, max_size=4)


@settings(max_examples=25)
@given(RANGES, st.integers(0, 2), st.sampled_from(["relu", "tanh"]), st.integers(0, 999))
def test_the_layer_that_stands_for_one_hot_is_exact(ranges, extra, activation, seed):
    random = np.random.default_rng(seed)
    flat, encoded = [], []
    for each in [*ranges, *[None] * extra]:
        if each is None:
            flat.append(random.normal(size=(30, 1)) * 1e4)
            encoded.append(flat[-1])
        else:
            places = random.integers(each[1], size=30)
            flat.append(each[0] + places[:, None])
            encoded.append(np.eye(each[1])[places])
    flat, encoded = np.hstack(flat), np.hstack(encoded)
    weights = {"w0": random.normal(size=(encoded.shape[1], 4)), "b0": random.normal(size=4), "w1": np.eye(4)}
    encoding = Encoding(tuple(Category(i, *each) for i, each in enumerate(ranges) if each))
    plain = with_one_hot_layer(weights, encoding, len(ranges), activation)
    hidden = flat @ plain["w0"] + plain["b0"]
    hidden = np.tanh(hidden) if activation == "tanh" else np.maximum(hidden, 0)
    np.testing.assert_allclose(hidden @ plain["w1"] + plain["b1"], encoded @ weights["w0"] + weights["b0"], atol=1e-6)
    assert plain["w2"] is weights["w1"]


def test_solving_loading_and_exporting_start_no_backend(trained):
    program = f"""
import jax, rcai
from jax._src.xla_bridge import backends_are_initialized
rcai.solve({str(trained)!r}, env="lqg")
rcai.export({str(trained)!r}, eta=0.01, seed=0)
policy = rcai.load_policy({str(trained)!r}, eta=0.01, seed=0)
assert not backends_are_initialized()
policy([1.0, 0.0, 0.0])
assert backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
