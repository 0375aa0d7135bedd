"""Evaluation on Gym tasks: rcai's episodes beside a plain loop, and what it does where seeds are not followed."""

import re
import shutil

import gymnasium
import host_tasks
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from support import ROOT, table, task_named, wait_until

import rcai
from rcai.evaluation import gym_episodes
from rcai.evaluation.rollouts import usual_episodes
from rcai.notices import kinds
from rcai.usercode import scratch

pytestmark = pytest.mark.filterwarnings("ignore:The episodes of")
FILE = ROOT / "tests" / "host_tasks.py"


@pytest.fixture(autouse=True)
def no_process_is_left():
    """The commands of one test share their workers, as those of a study do."""
    scratch.folder()  # its cleaner lasts as long as this process
    before = set(psutil.Process().children(recursive=True))
    with rcai.cleanup.tidily():
        yield
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.fixture
def on_two_cores(monkeypatch):
    """Even a little work is shared out."""
    monkeypatch.setattr(gym_episodes, "_SHARED_SECONDS", 0)


def rows_of(folder, task, **options):
    """The rows of a controller on one of the tasks, and the kinds of notice that came with them."""
    rcai.add(f"{FILE}:first", folder, env=f"{FILE}:{task}")
    notes = rcai.robustness(folder, **options).notes
    return table(folder, "robustness"), kinds(notes)


def is_certified(folder):
    return rcai.certify(folder, "chance(cost > 50) <= 0.01", episodes=1000).holds


def test_a_plain_loop_repeats_each_episode_from_its_reset_seed(tmp_path, on_two_cores):
    (tmp_path / "swing.py").write_text("def act(obs, key, *, time):\n    return -obs[2:] / (4 + time)\n")
    rcai.add(f"{tmp_path}/swing.py:act", tmp_path / "own", env="gym:Pendulum-v1", horizon=30)
    rcai.robustness(tmp_path / "own", episodes=12, vary={"l": [1.0, 1.5]})
    rows = table(tmp_path / "own", "robustness")
    assert rows.reset_seed.nunique() == 12

    env = gymnasium.make("Pendulum-v1")
    for row in rows.itertuples():
        env.unwrapped.l = row.l
        obs, _ = env.reset(seed=int(row.reset_seed))
        cost = 0.0
        for time in range(30):
            obs, reward, *_ = env.step(np.clip(-obs[2:] / (4 + time), -2, 2))
            cost -= float(reward)
        assert row.cost == cost


def test_a_network_acts_in_numpy_as_it_does_in_jax_and_as_on_the_port(trained):
    policy = rcai.load_policy(trained, eta=0, seed=0)
    short = {"episodes": 400, "horizon": 3}
    port = rcai.evaluate(policy, "pendulum", **short)
    original = rcai.evaluate(policy, "gym:Pendulum-v1", **short)
    assert abs(port.mean() - original.mean()) < 3 * np.sqrt((port.var() + original.var()) / 400)

    in_numpy = rcai.evaluate(policy, "gym:Pendulum-v1", deterministic=True, **short)
    in_jax = rcai.evaluate(lambda obs, key: jnp.asarray(policy(obs)), "gym:Pendulum-v1", **short)
    np.testing.assert_allclose(in_jax, in_numpy, rtol=1e-5)


def test_noise_and_delay_have_their_stated_sizes():
    def lever(controller, horizon=1, **setting):
        return rcai.evaluate(controller, f"{FILE}:Lever", setting, episodes=700, horizon=horizon).mean()

    assert lever(lambda obs, key: obs, action_noise=0.05) == pytest.approx(0.05**2, rel=0.15)
    assert lever(lambda obs, key: obs, obs_noise=0.05) == pytest.approx(0.05**2, rel=0.15)
    # The first action is idle, and the second is meant for the goal before. A goal's variance is 1.6² / 12.
    assert lever(lambda obs, key: obs, horizon=2, action_delay=1) == pytest.approx(3 * 1.6**2 / 12, rel=0.1)


def test_a_generator_that_the_task_holds_is_seeded_for_each_episode(tmp_path, on_two_cores):
    rows, found = rows_of(tmp_path, "OwnGenerator", episodes=4000)
    assert (rows.cost > 50).mean() == pytest.approx(0.02, abs=0.007)
    assert not found and not is_certified(tmp_path)


def test_a_generator_that_drives_only_a_rare_event_is_found_out(tmp_path, on_two_cores):
    rows, found = rows_of(tmp_path, "HiddenGenerator", episodes=600)
    np.testing.assert_array_equal(rows.cost, 100.0 * (np.random.default_rng(7).random(600) < 0.02))
    assert "ignores-seed" in found and not is_certified(tmp_path)


def test_days_in_order_are_played_in_order_on_one_copy(tmp_path, on_two_cores):
    rows, found = rows_of(tmp_path, "Calendar", episodes=400)
    np.testing.assert_array_equal(rows.cost, 100.0 * (np.arange(400) % 200 >= 180))
    assert "ignores-seed" in found and not is_certified(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("task", "holds"), [("ConstantSeed", False), ("Bet", False), ("NeverLost", True)])
def test_equal_episodes_give_a_certificate_only_if_they_are_a_random_sample(tmp_path, task, holds):
    """The first two have only one episode. The last has a loss that never comes."""
    rcai.add(f"{FILE}:first", tmp_path, env=f"{FILE}:{task}")
    assert is_certified(tmp_path) == holds


def test_a_signal_counts_however_rarely_it_is_reported(tmp_path):
    rows, _ = rows_of(tmp_path, "SeldomReported", episodes=5000, signal="info.alarm.heat.core")
    expected = [np.random.default_rng(int(seed)).random() < 0.004 for seed in rows.reset_seed]
    np.testing.assert_array_equal(rows.info_cost, expected)
    np.testing.assert_array_equal(rows["info_alarm.heat.core"], 2 * rows.info_cost)
    assert 0 < rows.info_cost.sum() < 50
    with pytest.raises(rcai.InputError, match=r"Did you mean 'info\.cost'"):
        rcai.robustness(tmp_path, episodes=10, eval_seed=1, signal="info.costs")


def test_costs_keep_all_their_digits():
    assert rcai.evaluate(host_tasks.first, f"{FILE}:Capped", episodes=50).max() == 0.3


def test_a_scenario_may_be_a_date_that_comes_with_the_last_step(tmp_path):
    rows, _ = rows_of(tmp_path, "DatedAtTheEnd", episodes=40)
    assert list(rows.info_scenario) == [f"2024-01-0{1 + int(cost) // 3}" for cost in rows.cost]


def test_a_scenario_with_which_every_episode_begins_gives_way_to_a_later_one(tmp_path):
    rows, _ = rows_of(tmp_path, "NumberedAtTheEnd", episodes=40)
    np.testing.assert_array_equal(rows.info_scenario.astype(float), rows.cost / 3)


def test_a_mask_that_no_trial_episode_showed_is_obeyed_or_refused():
    task = {"env": f"{FILE}:MaskedLater", "horizon": 40, "episodes": 2}
    with pytest.raises(rcai.InputError, match="returned 1 at step 30"):
        rcai.evaluate(lambda obs, key: 1, **task)
    with pytest.warns(UserWarning):
        assert list(rcai.evaluate(lambda obs, key, *, mask: int(mask[1]), **task)) == [-40, -40]


def test_a_warning_of_the_task_is_shown_once(tmp_path, on_two_cores):
    (tally := tmp_path / "tally").touch()
    with pytest.warns(UserWarning, match="gauge") as shown:
        rcai.evaluate(host_tasks.first, f"{FILE}:Counted", env_args={"tally": str(tally)}, horizon=5, episodes=20)
    assert sum("gauge" in str(each.message) for each in shown) == 1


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

    def command_lines():
        return (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))

    # A killed process takes a moment to go. One that was spared would stay for 60 seconds.
    wait_until(lambda: not any("left by a walk" in line for line in command_lines()), seconds=20)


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


def test_a_controller_that_draws_is_seeded_and_leaves_the_callers_generator_alone():
    task = {"env": "gym:FrozenLake-v1", "episodes": 32, "env_args": {"is_slippery": False}}
    moves = [1, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0]
    np.random.seed(5)
    costs = [rcai.evaluate(lambda obs, key: np.random.choice([moves[obs]] * 4 + [3]), **task) for _ in "ab"]
    np.testing.assert_array_equal(*costs)
    assert set(costs[0]) == {0, -1}
    assert np.random.random() == np.random.RandomState(5).random()


def test_a_controller_that_remembers_earlier_episodes_is_found_out():
    calls = []
    with pytest.warns(UserWarning) as shown:
        rcai.evaluate(lambda obs, key: calls.append(obs) or len(calls) / 1000 * obs, f"{FILE}:Lever", horizon=2)
    assert kinds([each.message.args[0] for each in shown]) == {"ignores-seed"}


def test_a_gym_task_is_evaluated_for_about_100_000_steps():
    assert usual_episodes(task_named("gym:Pendulum-v1")) == 500


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ("gym:Pendulum-v9", "Did you mean 'Pendulum-v1'"),
        (f"{FILE}:MaskedLater", "has no time limit, and its random episodes ran over 10,000 steps"),
        ("gym:no_such_package:Thing-v0", "Install it"),
    ],
)
def test_a_wrong_name_is_told_its_cure(env, said):
    with pytest.raises(rcai.InputError, match=re.escape(said)):
        task_named(env)
