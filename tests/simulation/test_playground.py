"""MuJoCo Playground, on its cheapest task."""

import copy
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import table, task_named

import rcai
from rcai.simulation.simulator import prepare
from rcai.tasks.hazards import PLACES, Region, Speed

mujoco = pytest.importorskip("mujoco")
suite = pytest.importorskip("mujoco_playground").dm_control_suite

pytestmark = pytest.mark.usefixtures("rank_promotion")
ENV = "playground:PendulumSwingup"
KEY = jax.random.key(0)


def test_every_task_of_the_suite_has_a_place_for_its_hazards():
    assert sorted(PLACES) == sorted(suite.ALL_ENVS)


def test_it_is_playgrounds_task_and_its_factors_are_those_of_a_model_that_mujoco_compiles_afresh():
    raw = suite.load(ENV.partition(":")[2], config_overrides={"impl": "jax"})
    simulator, task_params = prepare(task_named(ENV), {})
    actions = np.sin(np.arange(40, dtype=np.float32) / 5)[:, None]
    first = jax.jit(simulator.reset)(KEY, task_params)
    play = jax.jit(lambda at: jax.lax.scan(lambda e, a: simulator.step(KEY, e, a, at), first, actions))

    own = jax.jit(lambda: jax.lax.scan(lambda s, a: (s := raw.step(s, a), s.reward), raw.reset(KEY), actions))()
    last, outcomes = play(task_params)
    np.testing.assert_allclose(last.obs, own[0].obs, atol=1e-5)
    np.testing.assert_allclose(outcomes.cost, -own[1])

    model = copy.copy(raw.mj_model)
    for field, factor in (("body_mass", 2), ("body_inertia", 2), ("dof_damping", 3), ("actuator_gear", 0.5)):
        getattr(model, field)[:] *= factor
    mujoco.mj_setConst(model, data := mujoco.MjData(model))
    data.qpos[:], data.qvel[:] = first.state.qpos, first.state.qvel
    for data.ctrl[:] in actions:
        mujoco.mj_step(model, data, raw.n_substeps)
    changed = play(task_params | {"mass": np.float32(2), "damping": np.float32(3), "gear": np.float32(0.5)})[0].state
    np.testing.assert_allclose([changed.qpos, changed.qvel], [data.qpos, data.qvel], atol=1e-3)
    assert abs(changed.qvel - last.state.qvel) > 0.1

    blown_up = play(task_params | {"mass": np.float32(np.nan)})[1]
    assert blown_up.done.all() and np.isnan(blown_up.cost).all()


def test_a_hazard_costs_what_it_says_and_only_inside():
    def drawn(hazard, position, speed):
        return jax.vmap(lambda key: hazard.extra_cost(key, position, speed))(jax.random.split(KEY, 40_000))

    region, speed = Region(1.0, hazard_noise=2.0, hazard_cost=0.5), Speed(3.0, 10.0, 0.1, 0.5)
    assert not drawn(region, 0.9, 9.0).any() and not drawn(speed, 9.0, -2.9).any()
    risk = jnp.log(jnp.exp(0.25 * drawn(region, 1.1, 0.0)).mean()) / 0.25
    assert risk == pytest.approx(0.5 + 0.25 * 2**2 / 2, abs=0.04)
    struck = drawn(speed, 0.0, -3.1)
    assert set(struck.tolist()) == {0.5, 10.5} and struck.mean() == pytest.approx(1.5, abs=0.05)


@pytest.mark.slow
def test_it_trains_and_is_evaluated_with_a_hazard(tmp_path):
    options = {"hazard": "region", "env_params": {"hazard_position": -100}, "randomize": {"mass": (0.8, 1.2)}}
    trained = rcai.train(tmp_path / "r", env=ENV, horizon=20, seeds=1, steps=200, hidden=[8], batch_size=8, **options)
    assert trained.agents.status.tolist() == ["done"]
    rcai.robustness(tmp_path / "r", vary={"hazard_cost": [0, 1], "mass": [1, 2]}, episodes=5)
    costs = table(tmp_path / "r", "robustness").pivot(index=["mass", "episode"], columns="hazard_cost", values="cost")
    np.testing.assert_allclose(costs[1] - costs[0], np.full(10, 20), atol=1e-4)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(rcai.InputError, match=r"pip install 'rcai\[playground\]'"):
        task_named(ENV)
