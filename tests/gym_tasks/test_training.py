"""Training on Gym tasks: every learner learns from whole episodes, and a run's bits follow from its seed alone."""

import host_tasks
import jax
import numpy as np
import pytest
from support import ROOT, batches, table, weights

import rcai
from rcai import devices
from rcai.notices import kinds
from rcai.training.defaults import resolve

FILE = ROOT / "tests" / "host_tasks.py"
SMALL = {"hidden": [8], "batch_size": 8, "seeds": 1}
LEVER = {"env": f"{FILE}:Lever", "horizon": 4, "hidden": [16], "seeds": 1}
IDLE_COST = 4 * 1.6**2 / 12
"""That of never pushing the lever."""


class Stop:
    """Interrupts a run once, part of the way through."""

    has_stopped = False

    def __call__(self, progress):
        if 0.3 < progress.done < 1 and not self.has_stopped:
            self.has_stopped = True
            raise KeyboardInterrupt


def interrupted(folder, **options):
    with pytest.raises(KeyboardInterrupt):
        rcai.train(folder, progress=Stop(), **options)
    store, (batch,) = batches(folder)
    return store.load(batch, "state")


def test_a_run_gives_the_same_bits_after_an_interrupt_and_on_one_core(tmp_path, monkeypatch):
    options = SMALL | {"env": f"{FILE}:limited", "steps": 800, "envs": 4, "randomize": {"spread": (0.5, 1.5)}}
    options |= {"redraw_every": 2, "log_every": 39, "seeds": 2, "episodic": False}
    rows = interrupted(tmp_path / "cut", **options)["state.experience.buffer"][0]

    t, _, _, cost, next_t, next_x, terminated = rows[rows.any(1)].T
    np.testing.assert_array_equal(next_t, t + 1)  # the physical successor, and never a reset
    assert set(abs(next_x[terminated == 0]) <= 3) == {True}
    assert next_t.max() == 4 and not terminated[next_t == 4].all()  # a time limit is no terminal state
    np.testing.assert_allclose(cost[terminated == 0], abs(next_x[terminated == 0]), rtol=1e-6)

    assert "ignores-seed" not in kinds(rcai.train(tmp_path / "cut", **options).warnings)
    monkeypatch.setattr(devices, "core_lanes", lambda: jax.local_devices()[:1])
    rcai.train(tmp_path / "whole", **options)
    np.testing.assert_equal(weights(tmp_path / "cut"), weights(tmp_path / "whole"))
    assert table(tmp_path / "cut", "training").equals(table(tmp_path / "whole", "training"))
    cut, whole = (dict(batches(tmp_path / name)[0].arrays("ranges")) for name in ("cut", "whole"))
    np.testing.assert_equal(cut, whole)
    assert (cut[0, 0]["obs_low"][0], cut[0, 0]["obs_high"][0]) == (0, 3)  # the clock, at the steps at which it acted


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 4000, "envs": 4, "batch_size": 32, "history": 1, "episodic": True, "eta": 0.1},
        {"algo": "cvar", "tail": 0.5, "steps": 4000, "envs": 4, "batch_size": 32},
        {"algo": "ppo", "steps": 16_000, "batch_size": 32},
        pytest.param(
            {"algo": "best", "steps": 18_000, "envs": 2, "batch_size": 32, "episodic": True}, marks=pytest.mark.slow
        ),
    ],
    ids=lambda options: options.get("algo", "rsac"),
)
def test_a_learner_learns_and_its_policy_costs_what_a_plain_loop_finds(tmp_path, options):
    rcai.train(tmp_path, **LEVER, **options)
    rcai.robustness(tmp_path, episodes=30, deterministic=True)
    rows = table(tmp_path, "robustness")
    assert rows.cost.mean() < IDLE_COST / 4

    policy = rcai.load_policy(tmp_path)
    env = host_tasks.Lever()
    for row in rows[:3].itertuples():
        obs, _ = env.reset(seed=int(row.reset_seed))
        history = policy.history and policy.history.start(obs)
        spent = 0.0
        for time in range(4):
            action = policy(obs, time=time, spent=spent, history=history)
            history = policy.history and policy.history.after(history, obs, action)
            obs, reward, *_ = env.step(np.asarray(action))
            spent -= reward
        assert row.cost == pytest.approx(spent, abs=1e-5)


def test_an_actor_of_ones_own_trains_and_is_evaluated(tmp_path):
    (tmp_path / "own.py").write_text(
        "import flax.linen as nn\n"
        "from rcai.learning.learners.rspg import RSPG\n"
        "class Linear(RSPG):\n"
        "    actor = property(lambda self: nn.Dense(self.distribution.outputs))\n"
    )
    rcai.train(tmp_path / "results", algo=f"{tmp_path}/own.py:Linear", lr=0.1, steps=4000, batch_size=8, **LEVER)
    rcai.robustness(tmp_path / "results", episodes=30, deterministic=True)
    assert table(tmp_path / "results", "robustness").cost.mean() < IDLE_COST / 2


def test_an_on_policy_learner_obeys_a_mask_in_info_and_the_length_is_measured(tmp_path):
    rcai.train(tmp_path, env=f"{FILE}:Shelf", algo="rspg", episodic=True, **SMALL | {"steps": 1200})
    rcai.robustness(tmp_path, episodes=16, deterministic=True)
    assert table(tmp_path, "training").cost.min() >= -2
    assert set(table(tmp_path, "robustness").cost) == {-2}


def test_a_task_that_carries_state_is_found_out_and_goes_on(tmp_path):
    options = SMALL | {"env": f"{FILE}:Drifting", "algo": "rspg", "horizon": 6, "steps": 960, "log_every": 96}
    interrupted(tmp_path, **options)
    trained = rcai.train(tmp_path, **options)
    assert trained.trained == 1 and not trained.diverged
    assert "ignores-seed" in kinds(trained.warnings)


@pytest.mark.filterwarnings("ignore:The gauge")
def test_the_steps_that_a_run_takes_are_in_proportion_to_those_asked_for(tmp_path):
    (tally := tmp_path / "tally").touch()
    task = {"env": f"{FILE}:Counted", "env_args": {"tally": str(tally)}, "horizon": 400}
    rcai.train(tmp_path / "results", steps=400, **task, **SMALL)
    assert tally.stat().st_size < 6000


@pytest.mark.parametrize("algo", ["rsac", "rspg"])
def test_a_gym_task_gets_a_quarter_of_the_steps(algo):
    usual, on_gym = (resolve({"env": "gym:Any-v0", "algo": algo, "host": host}, 200)[0] for host in (False, True))
    assert on_gym.steps == usual.steps // 4
