"""Training under limits, on tasks whose answers are known."""

import shlex

import numpy as np
import pytest
from scipy import stats
from support import TINY, assert_same_agents, batches, invoke, table

import rcai
from rcai.errors import InputError
from rcai.notices import kinds
from rcai.reporting.commands import making
from rcai.store.folder import Folder
from rcai.training.defaults import resolve
from rcai.training.plan import plan_all

TASKS = """
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np


class Params(NamedTuple):
    smoulder: float = 0.0
    max_steps_in_episode: int = 2


class Furnace:
    '''Each of two steps earns the heat u, and smokes by u² + smoulder. Its fumes are u plus normal noise.'''

    default_params = Params()

    def reset(self, key, params):
        return jnp.zeros(1), jnp.zeros(())

    def step(self, key, state, heat, params):
        info = {"smoke": heat[0] ** 2 + params.smoulder, "fumes": heat[0] + 0.2 * jax.random.normal(key)}
        return jnp.zeros(1), state, heat[0], False, info

    def action_space(self, params):
        return gymnasium.spaces.Box(0.0, 2.0, (1,))


class Gears(gymnasium.Env):
    '''Gear g earns g, and wears by g² times the load. Each episode replays one of 40 loads.'''

    observation_space = gymnasium.spaces.Box(0.0, 1.0, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(40))
        return np.float32([self.day / 40]), {}

    def step(self, gear):
        info = {"wear": gear**2 * self.day / 40, "scenario": self.day}
        return np.zeros(1, np.float32), float(gear), True, False, info
"""
SMALL = {"steps": 24_000, "envs": 8, "hidden": [16], "batch_size": 64, "seeds": 1}
BOTH = ["mean(info.smoke) <= 2", "chance(info.fumes > 3) <= 0.05"]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    path = tmp_path_factory.mktemp("limited") / "plant.py"
    path.write_text(TASKS)
    return path


@pytest.fixture(scope="module")
def furnace(tasks):
    """The limit on smoke binds, at a heat of 1. That on the fumes does not."""
    trained = rcai.train(tasks.parent / "results", env=f"{tasks}:Furnace", limit=BOTH, **SMALL)
    assert not kinds(trained.warnings) & {"limit-missed", "limit-narrow", "limit-never-kept", "diverged"}
    return tasks.parent / "results"


def test_it_finds_the_best_mean_within_a_limit_that_binds_and_is_certified(furnace):
    (agent,) = table(furnace, "agents").itertuples()
    assert agent.limits == "kept" and -2 < agent.trial_cost < -1.9
    rcai.robustness(furnace, episodes=2000, deterministic=True)
    rows = table(furnace, "robustness")
    assert rows.cost.mean() == pytest.approx(agent.trial_cost, abs=0.01)
    assert rows.info_smoke.mean() == pytest.approx(agent.limit_1, abs=0.02) and agent.limit_1 <= 2
    certificate = rcai.certify(furnace)
    assert certificate.holds and certificate.attempts[-1].limits == BOTH


def test_the_policy_takes_its_signal_by_name_or_in_order(furnace):
    policy = rcai.load_policy(furnace)
    assert policy.needs == ("time", "signals")
    obs, sums = np.zeros((2, 1)), np.array([0.5, 2.5])
    by_name = policy(obs, time=1, signals={"info.fumes": sums})
    np.testing.assert_array_equal(by_name, policy(obs, time=1, signals=sums[:, None]))
    assert by_name[0] != by_name[1]
    with pytest.raises(InputError, match=r"signals= for info\.fumes"):
        policy(obs, time=1, signals={"fumes": sums})
    assert "const float *signals" in rcai.export(furnace, output=furnace / "policy.c").read_text()


def test_a_figure_shows_that_a_tighter_limit_costs_more(furnace, undrawn):
    store, (batch,) = batches(furnace)
    cost, smoke, _ = store.load(batch, "policy")["ladder"][0].T
    assert (np.diff(cost) > 0).all() and (np.diff(smoke) < 0).all()
    assert any(path.name.endswith("-limits.png") for path in rcai.plot(furnace))


def test_it_resumes_exactly(tasks, furnace, tmp_path):
    def interrupt(progress):
        if progress.done > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rcai.train(tmp_path, env=f"{tasks}:Furnace", limit=BOTH, progress=interrupt, **SMALL)
    rcai.train(tmp_path, env=f"{tasks}:Furnace", limit=[text.replace(" ", "") for text in BOTH], **SMALL)
    assert_same_agents(tmp_path, furnace)


@pytest.mark.slow
def test_a_limit_on_a_cvar_is_kept(tasks, tmp_path):
    """The last step's noise alone gives the fumes a CVaR that is 0.2 × 1.755 above their mean."""
    unavoidable = 0.2 * stats.norm.pdf(stats.norm.ppf(0.9)) / 0.1
    limits = ["cvar(info.fumes, 0.1) <= 2", "mean(cost) <= 5"]
    (agent,) = rcai.train(tmp_path, env=f"{tasks}:Furnace", limit=limits, **SMALL).agents.itertuples()
    assert agent.limits == "kept" and 2 - unavoidable * 2**0.5 - 0.05 < -agent.trial_cost < 2 - unavoidable


@pytest.mark.slow
def test_a_limit_that_no_policy_can_keep_is_named(tasks, tmp_path):
    """A furnace that smoulders gives off 4 of smoke with no heat at all."""
    task = "--env", f"{tasks}:Furnace", "--env-param", "smoulder=2", "--limit", *BOTH
    words = "--steps", 12_000, "--envs", 8, "--hidden", 16, "--batch-size", 64, "--seeds", 1, "--dir", tmp_path
    said = " ".join(invoke("train", *task, *words).output.split())
    assert "no policy was found that keeps mean(info.smoke) <= 2" in said
    assert "The nearest is seed 0, with mean(info.smoke) = 4." in said
    rcai.robustness(tmp_path, episodes=10)
    assert any("no policy was found" in note for note in rcai.report(tmp_path, figures=False).notes)


@pytest.mark.slow
def test_on_a_host_task_with_few_scenarios_it_leaves_room_for_their_error(tasks, tmp_path):
    """Forty days leave the mean an error of about 0.07, however many episodes replay them."""
    given = {"env": f"{tasks}:Gears", "horizon": 1, "limit": "mean(info.wear) <= 0.8", "hold_back": 0}
    (agent,) = rcai.train(tmp_path, **given, **SMALL | {"steps": 12_000}).agents.itertuples()
    assert 0.3 < agent.limit_1 < 0.7 and agent.trial_cost < -0.9


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"limit": "mean(info.heat) <= 1"}, "no signal info.heat"),
        ({"limit": "cost < 3"}, "Cannot read the limit"),
        ({"eta": 0.1}, "Leave --eta out"),
        ({"preset": "fast"}, "--preset auto"),
        ({"algo": "best"}, "limit is a setting of rsac"),
        ({"episodic": False}, "whole episode"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_is_written(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause):
        rcai.train(tmp_path / "results", **TINY | {"env": "inventory", "limit": "chance(cost > 1) <= 0.1"} | given)
    assert not (tmp_path / "results").exists()


def test_the_reports_command_repeats_it_and_another_limit_plans_its_episodes_anew(tasks, furnace, monkeypatch):
    folder = Folder(furnace)
    (variant,) = folder.select(None)
    (line,) = making(folder, variant)
    monkeypatch.chdir(tasks.parent)
    assert "trained 0 agents" in invoke(*shlex.split(line)[1:]).output
    (plan,) = plan_all(folder, {"like": variant.name, "limit": "chance(cost > 0) <= 0.0001"})
    assert plan.variant.settings["certifying"] == 500_000


def test_a_limit_on_a_mean_keeps_the_discount_only_where_episodes_are_long():
    given = {"env": "cliff", "limit": "mean(cost) <= 9"}
    assert resolve(given, 100)[0].gamma == 1 and resolve(given, 1000)[0].gamma == 0.99
