"""A controller with memory costs what it does in a plain loop, on Gym and JAX tasks."""

from collections import deque
from pathlib import Path

import baseline_tasks as market
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import contents, table

import rcai
from rcai.notices import kinds

FILE = Path(market.__file__)
TASKS = {"gym": f"{FILE}:Market", "jax": f"{FILE.with_name('baseline_jax.py')}:Market"}
EXPECTED = np.array([market.plain_cost(market.Forgetful(), day) for day in range(market.DAYS)])
on_both = pytest.mark.parametrize("env", TASKS.values(), ids=TASKS)
on_pendulums = pytest.mark.parametrize("env", ["gym:Pendulum-v1", "pendulum"])


@on_both
def test_each_stored_episode_costs_what_a_plain_loop_gives(tmp_path, env, monkeypatch):
    monkeypatch.setattr("rcai.evaluation.gym_episodes._SHARED_SECONDS", 0)  # every core takes part
    names = [rcai.add(f"{FILE}:{each}", tmp_path, env=env) for each in ("Forgetful", "record")]
    assert not rcai.robustness(tmp_path, episodes=40).notes
    rows = table(tmp_path, "robustness")
    assert rows.groupby("variant").size().to_dict() == dict.fromkeys(names, 40)
    np.testing.assert_allclose(rows.cost, EXPECTED[rows.info_scenario.astype(int)], rtol=1e-6)

    steps = rcai.episodes(tmp_path, variant=names[0], worst=1, episodes=2).steps
    assert steps.groupby("episode").cost.sum().max() == pytest.approx(EXPECTED.max())


@on_both
def test_evaluate_takes_a_class_or_an_instance_and_tells_of_a_memory_that_outlasts_reset(env):
    for given in (market.Record, market.Record()):
        np.testing.assert_allclose(np.sort(rcai.evaluate(given, env, episodes=20)), np.sort(EXPECTED), rtol=1e-6)
    with pytest.warns(UserWarning) as warned:
        rcai.evaluate(market.Leaky(), env, episodes=20)
    assert "ignores-seed" in kinds(each.message.args[0] for each in warned)


class Counting:
    """It is written in JAX, and counts the steps by itself."""

    def reset(self):
        self.steps = 0

    def __call__(self, obs, key, *, spent):
        self.steps += 1
        return by_the_clock(obs, key, time=self.steps - 1, spent=spent)


def by_the_clock(obs, key, *, time, spent):
    return jnp.where(time < 2, jax.random.uniform(key, (1,)), jnp.sin(spent))


@on_pendulums
def test_it_meets_the_keys_and_the_costs_that_a_function_does_and_is_never_frozen(env):
    expected = rcai.evaluate(by_the_clock, env, {"obs_noise": 0.1}, episodes=6, seed=3, horizon=4)
    found = rcai.evaluate(Counting, env, {"obs_noise": 0.1}, episodes=6, seed=3, horizon=4)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_on_a_jax_task_it_gets_the_mask_and_must_obey_it():
    class Seller:
        def __call__(self, obs, key, *, mask):
            return np.argwhere(mask)[-1]

    class Greedy:
        def __call__(self, obs, key):
            return 1, 2

    env = f"{FILE.with_name('choosing_tasks.py')}:Stalls"
    assert set(rcai.evaluate(Seller, env, episodes=40)) == {0, -1, -2, -3}
    with pytest.raises(rcai.InputError, match=r"returned 1, 2 at step \d of an episode, but the action mask"):
        rcai.evaluate(Greedy, env, episodes=2)


class Late:
    """Its first calls all give the same program."""

    def __init__(self):
        self.calls = deque()

    def __call__(self, obs, key):
        self.calls.append(1)
        return jnp.ones(1) * (len(self.calls) > 9)


def differencing():
    last = [np.zeros(1)]

    def act(obs, key):
        change, last[0] = jnp.subtract(obs[:1], last[0]), obs[:1]
        return change

    return act


@on_pendulums
def test_what_jax_would_freeze_is_refused(env):
    for given in (Late(), Late().__call__, differencing(), lambda obs, key: jnp.ones(1) * np.random.random()):
        with pytest.raises(rcai.InputError, match="keeps something from one call to the next"):
            rcai.evaluate(given, env, episodes=2, horizon=4)


@pytest.mark.parametrize(("name", "cure"), [("Needy", "'floor'.*make an instance"), ("Silent", "__call__")])
def test_a_class_that_cannot_act_is_refused(tmp_path, name, cure):
    with pytest.raises(rcai.InputError, match=cure):
        rcai.add(f"{FILE}:{name}", tmp_path, env=TASKS["gym"])
    assert contents(tmp_path) == {}
