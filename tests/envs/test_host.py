"""Host tasks: rcai's episodes beside a plain loop, and the promises that it makes of them."""

import random
import re
import shutil
from functools import cache

import host_tasks
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, assert_same_agents, batches, table, task_named

import rcai
from rcai import callbacks
from rcai.adapters.host.task import seed_of
from rcai.agents.environments import Environments
from rcai.envs.acting import AtRandom, Player
from rcai.envs.notes import setting_notes
from rcai.envs.simulator import prepare
from rcai.evaluation.controllers import Controller
from rcai.evaluation.rollouts import usual_episodes
from rcai.training.defaults import resolve

FILE = ROOT / "tests" / "host_tasks.py"
SMALL = {"hidden": [8], "batch_size": 8, "seeds": 1}
named = cache(task_named)


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    with callbacks.tidily():
        yield
    assert set(psutil.Process().children(recursive=True)) <= before


def plain_loop(env, seed, horizon):
    """A row for each step: observation, cost, terminated, truncated, heat, and the second cost."""
    np.random.seed(seed)
    random.seed(seed)
    if isinstance(env, host_tasks.OldWalk):
        env.seed(seed)
        obs = env.reset()
    else:
        obs, _ = env.reset(seed=seed)
    rows = []
    while not rows or not (rows[-1][2] or rows[-1][3]):
        obs, reward, *middle, info = env.step(host_tasks.steer(obs, None).astype(np.float32))
        if len(middle) == 1:
            middle = [middle[0] and not info["TimeLimit.truncated"], info["TimeLimit.truncated"]]
        *cost, terminated, truncated = middle
        truncated = not terminated and (truncated or len(rows) + 1 == horizon)
        rows.append([obs["x"][0], -reward, terminated, truncated, info["heat"]["core"], sum(cost)])
    return np.array(rows, np.float32)


def episodes_of(name, horizon, setting):
    simulator, physics = prepare(named(f"{FILE}:{name}", horizon=horizon), setting)
    player = Player(simulator, Controller("steer", host_tasks.steer, simulator.task))
    return jax.jit(jax.vmap(lambda key: (seed_of(jax.random.split(key, 3)[0]), player.episode(None, physics, key)[1])))


@pytest.mark.parametrize(
    ("name", "horizon", "setting"),
    [("OldWalk", 8, {}), ("Walk", 5, {"noise": 0.3, "drift": -0.7}), ("SafeWalk", 8, {}), ("Shared", 8, {})],
    ids=["four values", "five, at other parameters", "six", "copies that share a state"],
)
def test_episodes_are_those_of_a_plain_loop_on_the_same_seeds(name, horizon, setting):
    run = episodes_of(name, horizon, setting)
    env = getattr(host_tasks, name)(*[setting["noise"]] if setting else [])
    if setting:
        env.drift = setting["drift"]

    @settings(max_examples=15)
    @given(st.integers(0, 2**31 - 1))
    def check(number):
        seeds, steps = jax.device_get(run(jax.random.split(jax.random.key(number), 3)))
        heat, second = steps.costs["info.heat.core"], steps.costs.get("info.cost", 0 * steps.cost)
        found = np.stack([steps.next_obs["x"][..., 0], steps.cost, steps.terminated, steps.truncated, heat, second], -1)
        for seed, rows, alive in zip(seeds.tolist(), found, steps.alive, strict=True):
            np.testing.assert_array_equal(rows[alive], plain_loop(env, seed, horizon))
        np.testing.assert_array_equal(steps.scenario[:, 0], seeds)

    check()


def test_an_episode_that_is_left_early_frees_its_copy_of_the_task():
    simulator, physics = prepare(named(f"{FILE}:Walk", horizon=5), {})
    environments = Environments(Player(simulator, AtRandom(simulator.task.actions)), 3)

    @jax.jit
    def leave_often(key):
        def leave(i, plays):
            cut = plays._replace(over=jnp.array([True, False, True]))
            return environments.restart(jax.random.fold_in(key, i), physics, cut, None)[0]

        return jax.lax.fori_loop(0, 10, leave, environments.start(key, physics)[0])

    jax.block_until_ready(leave_often(jax.random.key(0)))
    assert sum(worker.episodes for worker in simulator.task.env.pool._workers) == 3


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
    callbacks._end()  # as a kill would
    store, (batch,) = batches(folder)
    return store.load(batch, "state")


def test_a_run_resumes_to_the_same_bits_and_stores_only_real_transitions(tmp_path):
    options = SMALL | {"env": f"{FILE}:limited", "steps": 600, "envs": 3, "randomize": {"drift": (-0.2, 0.2)}}
    options |= {"redraw_every": 2, "log_every": 39}
    state = interrupted(tmp_path / "cut", **options)
    assert state["state.experience.episode.time"].any()
    rows = state["state.experience.buffer"][0]
    t, _, _, _, next_t, next_x, terminated = rows[rows.any(1)].T
    np.testing.assert_array_equal(next_t, t + 1)
    np.testing.assert_array_equal(terminated, abs(next_x) > 3)
    assert next_t.max() == 4 and not terminated[next_t == 4].all()

    assert not any("function of its seed" in each for each in rcai.train(tmp_path / "cut", **options).warnings)
    rcai.train(tmp_path / "whole", **options)
    assert_same_agents(tmp_path / "cut", tmp_path / "whole")


def test_a_task_that_carries_state_is_found_out_and_goes_on(tmp_path):
    options = SMALL | {"env": f"{FILE}:Drifting", "horizon": 6, "steps": 300, "log_every": 20}
    interrupted(tmp_path, **options)
    trained = rcai.train(tmp_path, **options)
    assert trained.trained == 1 and not trained.diverged
    assert any("not a function of its seed and actions" in each for each in trained.warnings)


@pytest.mark.parametrize(
    ("fails", "statement", "said"),
    [
        ("raise", "raise ZeroDiv", r"step 3 of the episode with seed \d+ failed at line {} with ZeroDivisionError"),
        ("exit", "os._exit", r"ended with exit status 7, at step 3 of the episode with seed \d+, at line {}\."),
    ],
)
def test_a_failure_names_the_episode_the_step_and_the_line(fails, statement, said):
    line = next(i for i, text in enumerate(FILE.read_text().splitlines(), 1) if statement in text)
    with pytest.raises(rcai.RunError if fails == "raise" else rcai.InputError, match=said.format(line)):
        rcai.evaluate(host_tasks.steer, f"{FILE}:Walk", env_args={"fails": fails}, horizon=6)
    callbacks._end()
    assert not [each for each in psutil.process_iter(["cmdline"]) if "left by a walk" in (each.info["cmdline"] or ())]


def test_a_parameter_that_does_less_than_it_seems_gets_a_note():
    task = named(f"{FILE}:Walk", horizon=5)
    assert task.parameters.keys() == {"noise", "spread", "drift", "reach", "unused", "max_steps_in_episode"}
    assert setting_notes(task, {"noise": 1.0, "spread": 0.2}) == []
    assert re.search("unused changed no cost", *setting_notes(task, {"unused": 4}))
    assert re.search("whatever its constructor derives", *setting_notes(task, {"drift": 0.2}))


def test_a_file_that_only_a_reset_reads_is_kept_with_a_numpy_controller(tmp_path):
    (tmp_path / "own").mkdir()
    file = shutil.copy(FILE, tmp_path / "own")
    (tmp_path / "own" / "reach.txt").write_text("0.5")
    task = {"env": f"{file}:Priced", "horizon": 6}
    rcai.add(f"{file}:steer", tmp_path / "results", **task)
    expected = rcai.evaluate(host_tasks.steer, episodes=20, training_seed=0, **task)
    shutil.rmtree(tmp_path / "own")
    rcai.robustness(tmp_path / "results", episodes=20, signal="info.heat.core")
    np.testing.assert_array_equal(table(tmp_path / "results", "robustness").cost, expected)


def test_a_controller_that_keeps_state_is_refused_and_one_that_draws_is_seeded():
    calls = []
    task = {"env": "gym:FrozenLake-v1", "episodes": 32}
    with pytest.raises(rcai.InputError, match="keep nothing between calls"):
        rcai.evaluate(lambda obs, key: calls.append(obs) or len(calls) % 3, **task)
    moves = [1, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0]
    costs = [
        rcai.evaluate(
            lambda obs, key: np.random.choice([moves[obs]] * 4 + [3]), env_args={"is_slippery": False}, **task
        )
        for _ in "ab"
    ]
    np.testing.assert_array_equal(*costs)
    assert set(costs[0]) == {0, -1}


def test_an_on_policy_learner_obeys_a_mask_in_info_and_the_length_is_measured(tmp_path):
    rcai.train(tmp_path, env=f"{FILE}:Shelf", algo="rspg", episodic=True, **SMALL | {"steps": 1200})
    rcai.robustness(tmp_path, episodes=16, deterministic=True)
    assert table(tmp_path, "training").cost.min() >= -2
    assert set(table(tmp_path, "robustness").cost) == {-2}


def test_an_agent_of_the_pendulum_costs_the_same_on_the_task_that_it_was_ported_from(trained):
    policy = rcai.load_policy(trained, eta=0, seed=0)
    short = {"episodes": 400, "horizon": 3}
    port = rcai.evaluate(policy, "pendulum", **short)
    original = rcai.evaluate(policy, "gym:Pendulum-v1", **short)
    assert abs(port.mean() - original.mean()) < 3 * np.sqrt((port.var() + original.var()) / 400)
    in_jax = rcai.evaluate(lambda obs, key: jnp.asarray(policy(obs, key)), "gym:Pendulum-v1", **short)
    np.testing.assert_allclose(in_jax, original, rtol=1e-5)


@pytest.mark.parametrize("algo", ["rsac", "rspg"])
def test_a_host_task_gets_a_quarter_of_the_steps_and_fewer_episodes(algo):
    usual, own = (resolve({"env": "gym:Any-v0", "algo": algo, "host": host}, 200)[0] for host in (False, True))
    assert own.steps == usual.steps // 4
    assert usual_episodes(named("gym:Pendulum-v1")) == 500


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ("gym:Pendulum-v9", "Did you mean 'Pendulum-v1'"),
        ("gym:no_such_package:Thing-v0", "Install it"),
    ],
)
def test_a_wrong_name_is_told_its_cure(env, said):
    with pytest.raises(rcai.InputError, match=said):
        task_named(env)
