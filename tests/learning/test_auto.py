"""The preset `auto`, several environments, and episodic learning."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import PROBES, built, table

import rcai
from rcai.learning import metrics
from rcai.learning.auto.normalisation import Moments, Scales, epsilon_at
from rcai.learning.learner import Hyper
from rcai.policies.networks import outputs_of
from rcai.simulation.player import Total
from rcai.training.defaults import resolve

SMALL = {"hidden": [32, 32], "batch_size": 32, "envs": 8, "steps": 16_000, "episodic": True}


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(-1e3, 1e3), st.floats(0.1, 100))
def test_running_moments_are_numpys_and_fold_into_the_first_layer(seed, centre, spread):
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.normal(centre, spread, 24), np.full(24, centre)].astype("f4")
    moments = Moments.empty((2,))
    for part in np.split(rows, 3):
        moments = jax.jit(Moments.update)(moments, part)
    np.testing.assert_allclose(moments.mean, rows.mean(0), atol=1e-3)
    np.testing.assert_allclose(moments.standardiser.gain, [1 / rows[:, 0].std(dtype=float), 0], rtol=1e-2)
    layer = {"w0": rng.normal(size=(2, 3)), "b0": rng.normal(size=3)}
    folded = {name: np.asarray(array) for name, array in moments.standardiser.folded_into(layer).items()}
    expected = np.asarray(moments.standardiser(rows)) @ layer["w0"] + layer["b0"]
    np.testing.assert_allclose(rows @ folded["w0"] + folded["b0"], expected, atol=1e-2)


@given(st.floats(0, 1), st.floats(1e-3, 1e6), st.floats(-1e3, -1e-3))
def test_a_chosen_epsilon_never_breaks_a_negative_eta_and_a_given_one_is_reached(maturity, unit, eta):
    assert 0 < epsilon_at(maturity, unit, eta, 0.0) < 1 / -eta
    assert epsilon_at(0.8, unit, 0.0, 0.07) == pytest.approx(0.07)


@given(st.integers(1, 10**8))
def test_given_steps_buy_as_many_updates_as_they_can_up_to_20_000(steps):
    chosen = resolve({"env": "hedge", "steps": steps})[0]
    assert chosen.steps // chosen.envs >= min(steps, 20_000)
    assert resolve({"env": "hedge", "steps": steps, "preset": "fast"})[0].envs == 1


def test_long_episodes_get_a_longer_run_unless_steps_are_given():
    runs = [resolve({"env": "hedge"}, horizon)[0] for horizon in (30, 200, 500, 1000, 50_000)]
    assert [run.steps // run.envs for run in runs] == [20_000, 20_000, 40_000, 80_000, 80_000]
    assert (runs[3].buffer_size, runs[3].lr) == (4 * runs[0].buffer_size, runs[0].lr / 2)
    assert resolve({"env": "hedge", "steps": 640_000}, 1000)[0] == runs[0]


@pytest.mark.parametrize(("options", "value"), [({"episodic": True}, 2), ({"gamma": 0.9}, 10)], ids=["episodic", "not"])
@pytest.mark.slow
def test_only_an_episodic_learner_ends_its_sum_at_the_time_limit(tmp_path, options, value):
    """Each of three steps costs 1, so 3, 2 and 1 are left."""
    rcai.train(tmp_path, env=f"{PROBES}:Treadmill", seeds=1, **SMALL | {"episodic": False} | options)
    log = table(tmp_path, "training")
    assert log.q.iloc[-1] == pytest.approx(value, rel=0.03) and set(log.cost) == {3}
    assert log.episodes.sum() == 6 * (2000 // 3)  # two of the eight environments explore
    if "episodic" in options:
        with pytest.raises(rcai.InputError, match="time="):
            rcai.load_policy(tmp_path)(np.zeros(1))


@pytest.mark.parametrize("constant", [0.0, 0.5, 1e4, -1e4])
def test_the_offset_removes_a_constant_that_would_drown_the_costs_unless_episodes_can_end_early(constant):
    costs = jnp.asarray(constant + 3 * np.resize([-1, 1], 100), jnp.float32)

    def as_seen(ends_early):
        unit, offset = jax.jit(Scales.update)(Scales.empty(1), costs[:, None], costs, np.full(100, ends_early)).units
        return (costs - offset) / unit, offset

    seen, offset = as_seen(False)
    assert seen.std() == pytest.approx(1, rel=1e-3) and abs(seen.mean()) < 2.01 and (offset == 0) == (abs(constant) < 6)
    assert as_seen(True)[1] == 0  # there a constant is the price of going on


@pytest.mark.parametrize("loss", ["stable", "paper"])
def test_a_discrete_actor_descends_the_loss_that_was_asked_for(loss):
    """Under `auto`, only SAC's own loss may give way to the cross-entropy."""
    trainer, inputs = built({"env": "maze", "loss": loss, "hidden": [4]})
    learner = trainer.given(*inputs).learner
    learned, obs = jax.jit(learner.init)(jax.random.key(0)), jnp.ones((1, learner.input_size))
    actor, critics = learned["actor"].weights, learned["critics"].weights
    log_pi = special.log_softmax(jax.jit(outputs_of, static_argnums=0)(learner.actor, actor, obs)[0])
    both = np.asarray(jax.jit(learner.critique)(critics, obs.repeat(len(log_pi), 0), np.eye(len(log_pi))))[..., 0]
    expected = {
        "paper": np.exp(log_pi) @ np.expm1(0.3 * (both.max(0) + 0.5 * log_pi)) / 0.3,
        "stable": -special.softmax(-both.mean(0) / 0.5) @ log_pi,
    }
    found = jax.jit(partial(learner.discrete_actor_loss, Hyper(0.3, 0.5, 1.0, 0.0, 1.0)))(actor, critics, obs)
    assert found == pytest.approx(expected[loss], rel=1e-4)


@pytest.mark.parametrize("constant", [0.0, 5e6])
def test_the_log_keeps_the_mean_and_spread_of_episodes_beside_a_large_constant(constant):
    costs = constant + np.random.default_rng(0).normal(size=(400, 4))
    ended = np.random.default_rng(1).random((400, 4)) < 0.5
    spent = Total(costs.astype("f4"), (costs - costs.astype("f4")).astype("f4"))
    tally, _ = jax.lax.scan(lambda t, row: (metrics.with_episodes(t, *row), None), metrics.empty([]), (spent, ended))
    row = metrics.log_row(jax.tree.map(lambda x: np.array(x)[None], tally), np.zeros(1))
    assert row["cost"].item() == pytest.approx(costs[ended].mean(), abs=1e-4)
    assert row["cost_std"].item() == pytest.approx(costs[ended].std(ddof=1), rel=1e-4)
