"""A gymnax task runs as gymnax would run it, however it was written."""

import json
import re
import shutil
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import written_tasks as written
from support import ROOT, task_named

import rcai
from rcai import InputError
from rcai.simulation.notes import first_non_finite, setting_notes, task_notes
from rcai.simulation.records import as_recorded, policy_record
from rcai.simulation.simulator import prepare
from rcai.simulation.spaces import actions_from
from rcai.simulation.survey import survey
from rcai.tasks import built_in, loading
from rcai.tasks.gymnax.building import own_task
from rcai.usercode.running import Code

FILE = ROOT / "tests" / "written_tasks.py"
KEY = jax.random.key(0)


@cache
def as_read(name, env_args):
    return own_task(Code(f"written.py:{name}", namespace=vars(written)), json.loads(env_args))


def task_of(name, **chosen):
    return loading.configure(as_read(name, json.dumps(chosen.get("env_args", {}))), chosen)


def notes_of(name, **chosen):
    return task_notes(task_of(name, **chosen), {"env_hash": "own"} | chosen)


def play(task, actions, setting=None):
    """The outcome of each action, and the last episode."""
    simulator, task_params = prepare(task, setting or {})

    def run(actions):
        return jax.lax.scan(
            lambda e, a: simulator.step(KEY, e, a, task_params), simulator.reset(KEY, task_params), actions
        )

    return jax.jit(run)(jnp.array(actions))[::-1]


@pytest.mark.parametrize(
    "name", ["Walk", "Rescaled", "Restarting", "wrapped", "sticky", "Negated", "ArrayMethods", "Tupled"]
)
def test_the_simulator_gives_what_the_tasks_own_step_gives(name):
    made = getattr(written, name)()
    env, params = made if isinstance(made, tuple) else (made, made.default_params)
    simulator, task_params = prepare(task_of(name), {})

    def both_steps(both, drawn):
        (episode, state), (key, action) = both, drawn
        _, state, reward, terminated, truncated, info = env.step(key, state, action, params)
        # gymnax keeps half of the key for a restart, which rcai never draws.
        key = key if name in ("Restarting", "sticky") else jax.random.split(key)[0]
        episode, outcome = simulator.step(key, episode, action, task_params)
        own = info["final_observation"], -reward, terminated, terminated | truncated
        return (episode, state), ((episode.obs, outcome.cost, outcome.terminated, outcome.done), own)

    def both_episodes(keys, actions):
        episode, (obs, state) = simulator.reset(keys[0], task_params), env.reset(keys[0], params)
        return (episode.obs, obs), jax.lax.scan(both_steps, (episode, state), (keys[1:], actions))[1]

    actions = np.random.default_rng(0).integers(2, size=(50, 4))
    starts, (ours, own) = jax.device_get(jax.jit(jax.vmap(both_episodes))(jax.random.split(KEY, (50, 5)), actions))
    np.testing.assert_allclose(*starts, atol=1e-6)
    done = ours[-1]
    assert done.any(1).all()  # no episode outlasts its limit
    is_alive = done.cumsum(1) == done
    for found, expected in zip(ours, own, strict=True):
        np.testing.assert_allclose(found[is_alive], expected[is_alive], atol=1e-5)


def test_a_wrapper_for_the_old_api_runs_and_its_time_limit_is_not_terminal():
    (plain, plain_end), (old, old_end) = (
        play(task_of(name), [0] * 4, {"drift": 1}) for name in ("Walk", "old_wrapped")
    )
    np.testing.assert_allclose(old.cost, 3 * plain.cost, rtol=1e-6)
    np.testing.assert_allclose(old_end.obs, 2 * plain_end.obs, rtol=1e-6)
    assert (old.done.tolist(), old.terminated.any()) == ([False, False, False, True], False)


def test_a_time_limit_in_done_is_terminal_with_a_note_unless_it_is_truncated():
    (note,) = notes_of("Queue")
    assert note.kind == "terminates-at-limit"
    assert notes_of("Queue", horizon=200) == [note]  # though no random episode gets that far
    assert notes_of("Queue", episodic=True) == notes_of("Queue", truncate_at_limit=True) == notes_of("Walk") == []

    def last(actions, **chosen):
        outcome, _ = play(task_of("Queue", **chosen), actions)
        return bool(outcome.terminated[-1]), bool(outcome.done[-1])

    assert last([0, 0, 0, 0]) == (True, True)
    assert last([0, 0, 0, 0], truncate_at_limit=True) == (False, True)
    assert last([0, 0, 0, 1], truncate_at_limit=True) == (True, True)


def test_a_task_with_its_own_clock_has_episodes_of_that_length():
    assert task_of("Shift").horizon == task_of("BareShift").horizon == 8
    assert task_of("Shift", env_args={"hours": 20}).horizon == 20
    assert task_of("Shift", env_params={"overtime": 2}).horizon == 10
    assert task_of("KnowsItsLength").horizon == 7
    assert setting_notes(task_of("Shift"), {"overtime": 2})[0].kind == "cut-off"
    assert setting_notes(task_of("Shift"), {"wage": 2}) == []
    outcome, _ = play(task_of("BareShift", truncate_at_limit=True), [0] * 8)
    assert (outcome.cost.sum(), outcome.done[-1], outcome.terminated.any()) == (8, True, False)


def test_a_length_that_cannot_be_told_is_asked_for():
    with pytest.raises(InputError, match="--horizon N"):
        task_of("Endless")
    assert [note.kind for note in notes_of("Tireless")] == ["one-step-episodes"]
    assert survey(*prepare(task_of("Endless", horizon=3), {})).steps.max() == 3
    assert notes_of("InSeconds")[0].kind == "other-clock"


def test_a_box_of_whole_numbers_gets_whole_actions_and_an_older_record_keeps_its_own():
    task = task_of("Pallets")
    assert play(task, [[1.497], [1.6]])[0].cost.tolist() == [1, 2]
    record = policy_record(task)["actions"]
    assert actions_from(record).decode(jnp.array([-0.1])) == 1
    del record["whole"]
    assert actions_from(record).decode(jnp.array([-0.1])) == pytest.approx(1.35)


def test_a_discrete_observation_is_one_hot_for_new_networks_only():
    task = task_named("FrozenLake-misc")
    record = policy_record(task)
    assert (record["obs_size"], record["categories"]) == (1, [[0, 0, 16]])
    new, task_params = prepare(as_recorded(task, record), {})
    assert new.reset(KEY, task_params).obs.size == 1
    assert (new.obs_size, new.features(5.0).tolist()) == (16, np.eye(16)[5].tolist())
    old, _ = prepare(as_recorded(task, {"obs_size": 1}), {})
    assert (old.obs_size, old.features(5.0).tolist()) == (1, [5])


def test_cartpole_derives_what_follows_from_its_masses():
    task = task_named("CartPole-v1")

    def after(**setting):
        return play(task, [1, 1, 0], setting)[1].obs

    heavy = after(masspole=2)
    np.testing.assert_allclose(heavy, after(masspole=2, total_mass=3, polemass_length=1), rtol=1e-6)
    assert not np.allclose(heavy, after(masspole=2, total_mass=4), rtol=0.01)
    np.testing.assert_allclose(after(masscart=100), after(total_mass=100.1), rtol=1e-6)
    assert setting_notes(task, {"masscart": 100}) == []
    assert setting_notes(task_named("Acrobot-v1"), {"link_length_2": 2})[0].kind == "unread-parameter"


def test_an_array_parameter_reaches_the_task():
    costs = [play(task_of("ArrayMethods"), [1], setting)[0].cost.item() for setting in ({}, {"tolls": [1, 10]})]
    assert costs[1] - costs[0] == pytest.approx(7)


FAULTS = {"reward": {"in_reward": 1}, "obs": {}, "end": {"ends": 1}}


@pytest.mark.parametrize(("what", "found"), [("reward", "a reward"), ("obs", "an observation"), ("end", None)])
def test_nan_from_the_task_is_traced_to_its_step(what, found):
    sentence = first_non_finite(*prepare(task_of("Broken"), FAULTS[what]))
    assert sentence is None if found is None else f"{found} that is NaN or infinite, at step 3" in sentence


def test_a_learner_leaves_the_queue_once_its_limit_is_not_an_end(tmp_path):
    """Waiting for ever costs 10 at γ = 0.9, so leaving for 6 is right. Up to the limit it would cost under 4."""
    options = {"gamma": 0.9, "steps": 2000, "seeds": 1, "hidden": [8], "batch_size": 32}
    trained = rcai.train(tmp_path, env=f"{FILE}:Queue", truncate_at_limit=True, **options)
    assert rcai.load_policy(tmp_path)([1.0]) == 1
    assert not [warning for warning in trained.warnings if "time limit" in warning]


@pytest.mark.parametrize(("what", "status"), [("end", "done"), ("reward", "diverged")])
def test_nan_harms_a_learner_only_if_it_is_used_and_then_the_task_is_blamed(tmp_path, what, status):
    options = {"steps": 200, "seeds": 1, "hidden": [8], "batch_size": 8}
    trained = rcai.train(tmp_path, env=f"{FILE}:Broken", env_params=FAULTS[what], **options)
    assert trained.agents.status.tolist() == [status]
    assert ("Mend the task" in trained.cause) == (status == "diverged")


def test_evaluate_warns_of_a_parameter_that_is_never_read():
    with pytest.warns(UserWarning, match="never reads drift"):
        costs = rcai.evaluate(lambda obs, key: 0, f"{FILE}:BareShift", {"drift": 2}, episodes=2, horizon=5)
    assert costs.tolist() == [5, 5]


def test_the_examples_in_the_docs_run_and_outlive_their_files(tmp_path):
    (code := tmp_path / "code").mkdir()
    for name, text in re.findall(
        r"```python\n# (\w+\.py)(.*?)```",
        "".join((ROOT / "docs" / page).read_text() for page in ("tasks.md", "your-files.md", "baselines.md")),
        re.DOTALL,
    ):
        (code / name).write_text(f"#{text}")
    (code / "leak.txt").write_text("0.1")
    rcai.add(f"{code}/valve.py:act", tmp_path / "r", env=f"{code}/leaky.py:make", env_args={"steps": 1})
    shutil.rmtree(code)
    summary = rcai.robustness((tmp_path / "r").rename(tmp_path / "moved"), episodes=1000).summary
    assert summary["mean"].item() == pytest.approx(0.5**2 + 0.1**2, abs=0.015)  # one step, with the valve at its bound


@pytest.mark.parametrize(
    ("spec", "chosen", "message"),
    [
        ("Needy", {}, "Give --env-arg what=VALUE"),
        ("Shift", {"env_args": {"hour": 3}}, "Did you mean 'hours'"),
        ("Walk", {"env_args": {"hours": 3}}, "takes no arguments"),
        ("Walk", {"hazard": "speed"}, "--hazard is for Playground"),
        ("Walk", {"horizon": 3, "env_params": {"max_steps_in_episode": 5}}, "give it once"),
        ("Params", {}, "no subclass"),
    ],
)
def test_a_refusal_names_its_cure(spec, chosen, message):
    with pytest.raises(InputError, match=message):
        task_of(spec, **chosen)


def test_a_record_holds_the_defaults_of_a_constructor_that_are_fit_to_store():
    assert policy_record(task_of("with_defaults", env_args={"year": 2017}))["default_args"] == {
        "year": 2016,
        "hub": "SA",
    }


def test_a_gym_task_without_an_action_space_is_refused(tmp_path):
    (tmp_path / "bare.py").write_text("import gymnasium\nclass Bare(gymnasium.Env): pass")
    with pytest.raises(InputError, match="action_space"):
        rcai.evaluate(lambda obs, key: 0, f"{tmp_path}/bare.py:Bare")


def test_a_built_in_task_takes_a_horizon_but_no_arguments():
    task = built_in("pendulum").task
    assert loading.configure(task, {"horizon": 7}).horizon == 7
    with pytest.raises(InputError, match="no constructor"):
        loading.configure(task, {"env_args": {"g": 1}})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("HalfCheetah-v5", "Write gym:HalfCheetah-v5"),
        ("brax:inverted_pendulum", "from Brax, which rcai cannot run"),
        ("LunarLander-v3", "Write gym:LunarLander-v3"),
        ("CartPole-v0", "Did you mean 'CartPole-v1'"),
        ("CheetahRun", "Write playground:CheetahRun"),
        ("playground:cheetah-run", "Did you mean 'CheetahRun'"),
    ],
)
def test_a_name_from_another_library_is_answered_with_what_to_use(spec, message):
    with pytest.raises(InputError, match=message):
        rcai.evaluate(lambda obs, key: 0.0, spec)
