"""The `rcai` program keeps what it has traced, and must never take that for a task that has changed."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TINY_FLAGS, assert_same_agents, installed

from rcai import process
from rcai.envs.protocol import Step
from rcai.envs.simulator import prepare
from rcai.envs.spaces import Box
from rcai.envs.task import Task
from rcai.tasks.point_mass import Params
from rcai.training.kept import keeper


class Priced:
    default_params = Params()

    def __init__(self, prices, top=1.0, prints=False):
        self.prices, self.top, self.prints = prices, top, prints

    def reset(self, key, params, training):
        return jnp.zeros(1), jnp.int32(0)

    def step(self, key, time, action, params):
        if self.prints:
            jax.debug.callback(lambda: None)
        return Step(jnp.zeros(1), time + 1, jax.jit(lambda time: jnp.asarray(self.prices)[time])(time))

    def actions(self, params):
        return Box.between(0.0, self.top, (1,))


PRICES = np.arange(5000, dtype=np.float32)


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """A function that tells whether a program on a task had to be traced."""
    monkeypatch.setattr(process, "is_rcais", True)
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))

    def traces(env, about="settings", x=2.0):
        traced = []

        def doubled(x):
            traced.append(True)
            return {"twice": 2 * x}

        keep = keeper(*prepare(Task("priced", env), {}), about)
        np.testing.assert_array_equal(jax.jit(keep("doubled", {"twice": 0}, doubled))(x)["twice"], 2 * x)
        return bool(traced)

    yield traces
    jax.config.update("jax_compilation_cache_dir", before)


def test_a_program_is_traced_again_only_if_something_that_it_follows_from_has_changed(traces):
    assert traces(Priced(PRICES))
    assert not traces(Priced(PRICES.copy()), x=3.0)
    assert traces(Priced(np.where(PRICES == 2500, np.nextafter(PRICES, np.inf), PRICES)))
    assert traces(Priced(PRICES, top=2.0))
    assert traces(Priced(PRICES), about="other settings")
    assert traces(Priced(PRICES), x=np.ones(2, np.float32))
    with jax.default_matmul_precision("bfloat16"):
        assert traces(Priced(PRICES))


def test_a_damaged_entry_is_replaced(traces, tmp_path):
    traces(Priced(PRICES))
    (entry,) = tmp_path.glob("rcai-*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert traces(Priced(PRICES))
    assert not traces(Priced(PRICES))


def test_nothing_is_kept_of_a_task_that_calls_python_or_in_a_users_python(traces, tmp_path, monkeypatch):
    assert traces(Priced(PRICES, prints=True))
    monkeypatch.setattr(process, "is_rcais", False)
    assert traces(Priced(PRICES))
    assert not list(tmp_path.glob("rcai-*"))


def test_a_kept_program_trains_the_same_agents(trained, tmp_path):
    words = "--eta", 0, 0.01, "--seeds", 3, "--name", "tiny", "--dir", tmp_path / "kept"
    assert installed("train", *TINY_FLAGS, *words).returncode == 0
    assert list(Path(jax.config.values["jax_compilation_cache_dir"]).glob("rcai-*"))
    assert_same_agents(tmp_path / "kept", trained)
