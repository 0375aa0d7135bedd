"""Every scenario equally often: the passes, their weights, and what a backtest keeps of them."""

import runpy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, table

import rcai
from rcai.evaluation.evaluator import CENSUS, EpisodeSet
from rcai.evaluation.scenarios import census
from rcai.notices import kinds

CODE = """
from pathlib import Path

import gymnasium
import numpy as np

LOSSES = np.r_[500.0, np.arange(1.0, 24.0)]
SHARES = np.r_[1.0, np.full(3, 9.0), np.full(20, 3.0)] / 88


class Days(gymnasium.Env):
    observation_names = ["loss ($)", "noise"]
    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, level=0.0, noise=0.0):
        self.level, self.noise, self.day = level, noise, -1

    def draw(self):
        return int(self.np_random.integers(24))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.time = self.draw(), 0
        return self.observe(), {}

    def observe(self):
        return np.float32([LOSSES[self.day] + self.level, self.np_random.normal()])

    def info(self):
        return {"scenario": f"2024-03-{self.day + 1:02}", "wear": 1.0}

    def step(self, action):
        self.time += 1
        cost = LOSSES[self.day] / 2 * float(action[0]) + self.noise * self.np_random.normal()
        return self.observe(), -cost, self.time == 2, False, self.info()


class Uneven(Days):
    def draw(self):
        return int(SHARES.cumsum().searchsorted(self.np_random.random()))


class Late(Days):
    def info(self):
        return super().info() if self.time == 2 else {}


class Carrying(Days):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def observe(self):
        return super().observe() + np.float32([0, self.steps])


class InOrder(Days):
    def draw(self):
        return (self.day + 1) % 24


def full(obs, key):
    return np.ones(1)


def warm_started(obs, key, calls=[]):
    calls.append(None)
    return np.ones(1) - 1e-7 * len(calls)


def counted(obs, key):
    with open(LOG, "a") as log:
        log.write(".")
    return np.ones(1)
"""
JAX_CODE = """
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    day: int


class Days(environment.Environment):
    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=2)

    def reset_env(self, key, params):
        return jnp.zeros(1), State(time=0, day=jax.random.choice(key, 5, p=jnp.array([0.6, 0.2, 0.1, 0.09, 0.01])))

    def step_env(self, key, state, action, params):
        cost = 10.0**state.day / 2 + 0.01 * jax.random.normal(key)
        return jnp.zeros(1), state.replace(time=state.time + 1), -cost, state.time == 1, {"scenario": state.day}

    def action_space(self, params):
        return spaces.Box(0.0, 1.0, (1,))


def full(obs, key):
    return jnp.ones(1)
"""
LOSSES = np.r_[500.0, np.arange(1.0, 24.0)]


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenarios") / "days.py"
    path.write_text(CODE.replace("LOG", repr(str(path.with_name("calls.log")))))
    return path


def weighted_mean(rows):
    return np.average(rows.cost, weights=rows.scenario_weight)


def drawing(shares):
    """A task's scan, in which each draw of each set has a scenario of its own."""

    def scan(episodes, draws):
        stream = [9] if draws[0] >= CENSUS else [episodes.eval_seed, episodes.training_seed or 0]
        uniform = np.random.default_rng(stream).random(int(draws.max() % CENSUS) + 1)
        return np.searchsorted(np.cumsum(shares), uniform[draws % CENSUS])

    return scan


@given(st.lists(st.sampled_from([1, 1, 1, 3, 400]), min_size=1, max_size=12), st.integers(1, 60), st.integers(0, 5))
def test_passes_meet_each_scenario_equally_often_and_keep_the_tasks_shares(sizes, count, seed):
    shares = np.array(sizes) / sum(sizes)
    passes = census(scan := drawing(shares), 4000)
    assert sorted(passes.names) == list(range(len(sizes)))
    assert passes.is_even == (len(set(sizes)) == 1)

    def met(episodes, count):
        return np.array([scan(episodes, np.array([draw]))[0] for draw in passes.draws(episodes, count)])

    scenarios = met(EpisodeSet(0, seed), count)
    assert np.ptp(np.bincount(scenarios, minlength=len(sizes))) <= 1
    assert (scenarios == met(EpisodeSet(0, seed + 1), count)).all()
    assert (passes.draws(EpisodeSet(0, seed), 2 * count)[:count] == passes.draws(EpisodeSet(0, seed), count)).all()
    if count >= len(sizes):
        assert np.bincount(scenarios, passes.weights(0, count)) / count == pytest.approx(shares, abs=0.01)


def test_each_seed_and_pass_has_draws_of_its_own():
    passes = census(drawing(np.full(365, 1 / 365)), 400)
    draws = passes.draws(EpisodeSet(0, 1), 3 * 365)
    assert passes.is_even and len(passes.names) == 365
    assert len(set(draws)) == len(draws) and draws.max() < CENSUS


@pytest.mark.parametrize("shares", [np.full(10**6, 1e-6), (tail := 1 / np.arange(1, 10**6) ** 1.5) / tail.sum()])
def test_scenarios_without_end_come_as_the_task_draws_them(shares):
    assert census(drawing(shares), 400) is None


@pytest.mark.filterwarnings("ignore:.*do not follow from the seed")
@pytest.mark.parametrize("task", ["Days", "Late", "InOrder", "Carrying"])
def test_the_default_is_whole_passes_and_any_count_gives_the_true_mean(code, tmp_path, task):
    rcai.add(f"{code}:full", tmp_path, env=f"{code}:{task}")
    summary = rcai.robustness(tmp_path, episodes=30, eval_seed=1).summary
    assert summary["mean"].item() == pytest.approx(LOSSES.mean()) and summary.episodes.item() == 30
    rcai.robustness(tmp_path)
    rows = table(tmp_path, "robustness").query("eval_seed == 0")
    assert rows.info_scenario.value_counts().tolist() == [42] * 24 and (rows.scenario_weight == 1).all()

    worst = table(tmp_path, "worst").query("eval_seed == 0")
    assert worst.groupby("info_scenario").cost.sum().to_dict() == {
        "2024-03-01": 500,
        "2024-03-23": 22,
        "2024-03-24": 23,
    }
    assert sorted(worst.obs_0) == [22, 22, 23, 23, 500, 500]
    if task == "InOrder":
        steps = rcai.episodes(tmp_path, eval_seed=1, episodes=2, worst=0).steps
        assert steps.groupby("episode").cost.sum().tolist() == [500, 1]


def test_a_controller_that_keeps_a_state_still_meets_every_day_equally_often(code, tmp_path):
    rcai.add(f"{code}:warm_started", tmp_path, env=f"{code}:Days")
    evaluated = rcai.robustness(tmp_path, episodes=60)
    assert "ignores-seed" in kinds(evaluated.notes)
    assert evaluated.summary["mean"].item() == pytest.approx(LOSSES.mean(), rel=1e-3)


def test_a_controller_meets_the_agents_seeds_though_it_was_added_with_other_words(code, tmp_path):
    rcai.train(tmp_path, env=f"{code}:Days", algo="rsac", eta=[0], seeds=2, name="agents", **TINY)
    rcai.add(f"{code}:full", tmp_path, env=f"{code}:Days", name="rule", horizon=2, env_args={"level": 0.0})
    rcai.robustness(tmp_path, episodes=24, env_args={"level": 0.0})
    report = rcai.report(tmp_path, figures=False)
    assert set(report.comparisons.baseline) == {"rule"} and report.summary.seeds.tolist() == [2, 2]
    assert not any("rule" in note for note in report.notes if note.kind == "not-held-out")

    rcai.add(f"{code}:full", tmp_path, env=f"{code}:Days", name="shorter", horizon=1)
    with pytest.raises(rcai.InputError, match="differ in their task"):
        rcai.certify(tmp_path, "chance(cost > 100) <= 0.3", variant=["agents", "shorter"])


def test_a_task_that_draws_unevenly_keeps_its_mean(code, tmp_path):
    true = runpy.run_path(code)["SHARES"] @ LOSSES
    rcai.add(f"{code}:full", tmp_path, env=f"{code}:Uneven")
    assert rcai.robustness(tmp_path).summary["mean"].item() == pytest.approx(true, rel=0.03)
    rows = table(tmp_path, "robustness")
    assert rows.info_scenario.value_counts().nunique() == 1 and weighted_mean(rows) == pytest.approx(true, rel=0.03)

    costs = rcai.evaluate(lambda obs, key: np.ones(1), f"{code}:Uneven", episodes=2000)
    assert (costs <= 3).mean() == pytest.approx(27 / 88, abs=0.04)
    certificate = rcai.certify(tmp_path, "chance(cost > 100) <= 0.3")
    assert certificate.estimates == [1 / 24] and certificate.attempts[-1].episodes == 24


def test_a_jax_task_is_played_in_passes_too(tmp_path):
    (code := tmp_path / "days.py").write_text(JAX_CODE)
    rcai.add(f"{code}:full", results := tmp_path / "results", env=f"{code}:Days")
    assert rcai.robustness(results).summary["mean"].item() == pytest.approx(0.6 + 2 + 10 + 90 + 100, rel=0.02)
    rows = table(results, "robustness")
    assert rows.info_scenario.value_counts().tolist() == [200] * 5
    assert rows.cost.to_numpy() == pytest.approx(10.0 ** rows.info_scenario.to_numpy(), abs=0.1)
    assert set(table(results, "worst").info_scenario) == {2, 3, 4}


def test_a_variant_whose_only_agent_diverged_is_still_compared_on_a_jax_task(tmp_path):
    (code := tmp_path / "days.py").write_text(JAX_CODE)
    rcai.add(f"{code}:full", results := tmp_path / "results", env=f"{code}:Days")
    assert rcai.train(results, env=f"{code}:Days", algo="rsac", eta=[0], seeds=1, lr=1e30, **TINY).diverged
    rcai.robustness(results, episodes=5)
    assert rcai.report(results, figures=False).comparisons.behind.tolist() == [5, 5]


def test_a_controller_plays_only_the_episodes_that_it_lacks_and_each_is_a_plain_loops(code, tmp_path):
    log = code.with_name("calls.log")
    rcai.add(f"{code}:counted", tmp_path, env=f"{code}:Days", env_args={"noise": 1.0})

    def episodes_played(**options):
        log.write_text("")
        rcai.robustness(tmp_path, **options)
        return len(log.read_text()) / 2

    checked = 10  # the worst are played again, to check them and to record their steps
    assert 240 <= episodes_played(episodes=240) <= 240 + checked
    assert episodes_played(episodes=240, signal="info.wear") == 0
    assert 48 <= episodes_played(episodes=288) <= 48 + checked
    assert episodes_played(episodes=288, deterministic=True) <= checked

    env = runpy.run_path(code)["Days"](noise=1.0)
    for row in (rows := table(tmp_path, "robustness")).itertuples():
        env.reset(seed=int(row.reset_seed))
        steps = [env.step(np.ones(1)) for _ in range(2)]
        assert (-sum(step[1] for step in steps), steps[-1][4]["scenario"]) == (row.cost, row.info_scenario)
    assert rows.reset_seed.nunique() == 288 and (rows.info_wear == 2).all()


def test_test_data_that_lies_far_from_the_training_data_is_named(code, tmp_path):
    rcai.add(f"{code}:full", tmp_path, env=f"{code}:Days")
    assert "shifted-inputs" not in kinds(rcai.robustness(tmp_path, env_args={"level": 1.0}, episodes=24).notes)
    notes = rcai.robustness(tmp_path, env_args={"level": 100.0}, episodes=24).notes
    (shifted,) = (note for note in notes if note.kind == "shifted-inputs")
    assert "loss ($)" in shifted and "noise" not in shifted
    assert shifted in rcai.certify(tmp_path, "chance(cost > 100) <= 0.3", test_args={"level": 100.0}).notes
    assert pd.read_parquet(tmp_path / "worst.parquet").env_args.nunique() == 2
