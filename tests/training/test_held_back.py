"""Training never meets the latest scenarios, and every choice is made on them. Also `--from` a controller."""

import jax
import numpy as np
import pandas as pd
import pytest
from drifting_tasks import CHANGE, DAYS
from support import ROOT, batches, table

import rcai
from rcai.notices import kinds
from rcai.policies.networks import InputMap
from rcai.stats.races import race_warnings
from rcai.stats.summary import cells_of
from rcai.store.episodes import evaluations_of
from rcai.store.folder import Folder
from rcai.training.algorithms import Algorithm
from rcai.training.plan import plan_all
from rcai.training.worker import trainer_of

pytestmark = pytest.mark.filterwarnings("ignore:The episodes of")
FILE = ROOT / "tests" / "drifting_tasks.py"
SMALL = {"seeds": 1, "hidden": [8], "batch_size": 8, "steps": 600, "envs": 2}
DRIFTING = {"env": f"{FILE}:Drifting"}


def days_met(folder):
    """The first and the last day of training. A task's first observation is its day."""
    store, (batch,) = batches(folder)
    ranges = store.load(batch, "ranges")
    return ranges["obs_low"][0, 0], ranges["obs_high"][0, 0]


def trial_costs(folder, **options):
    (plan,) = plan_all(Folder(folder), SMALL | options)
    trainer, inputs = trainer_of(plan.variant, plan.source, Algorithm("rsac"))
    trainer = trainer.given(*inputs)
    actor = trainer.learner.init(jax.random.key(0))["actor"].weights
    return trainer.trial(actor, InputMap.identity(trainer.input_size), jax.random.key(1), 200).spent, trainer.scenarios


@pytest.mark.parametrize("env_args", [{}, {"names_at_reset": False}, {"walks": True}], ids=str)
def test_a_gym_task_trains_on_all_but_its_latest_fifth(tmp_path, env_args):
    rcai.train(tmp_path, env_args=env_args, **DRIFTING, **SMALL)
    assert days_met(tmp_path) == (0, CHANGE - 1)
    assert batches(tmp_path)[0].variant.chosen["first_held_back"] == "2024-01-25"


def test_an_episode_is_not_cut_short_before_it_has_named_its_scenario(tmp_path):
    rcai.train(tmp_path, env=f"{FILE}:NamedLast", **SMALL | {"steps": 2000})
    assert days_met(tmp_path)[1] == CHANGE - 1


@pytest.mark.parametrize(("share", "last"), [(0, DAYS - 1), (0.5, 14)])
def test_the_share_can_be_changed(tmp_path, share, last):
    rcai.train(tmp_path, hold_back=share, **DRIFTING, **SMALL)
    assert days_met(tmp_path) == (0, last)


def test_a_jax_task_trains_on_all_but_its_latest_fifth_and_is_tried_on_that_alone(tmp_path):
    rcai.train(tmp_path, env=f"{FILE}:InJax", **SMALL)
    assert days_met(tmp_path) == (0, CHANGE - 1)
    costs, scenarios = trial_costs(tmp_path, env=f"{FILE}:InJax")
    assert set(np.round(costs / 2).tolist()) == set(range(CHANGE, DAYS))
    assert scenarios == pytest.approx((DAYS, DAYS - CHANGE), rel=0.05)

    rcai.robustness(tmp_path, episodes=DAYS)
    evaluations = evaluations_of(batches(tmp_path)[0])
    (whole,), (held_back,) = cells_of(evaluations), cells_of(evaluations, to_choose=True)
    assert (whole.scenarios, held_back.scenarios) == (DAYS, DAYS - CHANGE)
    assert whole.metrics["mean"] == pytest.approx(DAYS - 1, abs=0.01)
    assert held_back.metrics["mean"] == pytest.approx(CHANGE + DAYS - 1, abs=0.01)


def test_a_jax_task_that_draws_its_scenario_in_a_step_holds_none_back(tmp_path):
    costs, scenarios = trial_costs(tmp_path, env=f"{FILE}:InJax", env_args={"late": True})
    assert costs.min() < 1 and scenarios.tried == scenarios.in_all


def test_best_takes_the_constant_where_what_training_taught_fails_on_later_days(tmp_path, monkeypatch):
    monkeypatch.setattr("rcai.learning.constant.PULLS", (0.0,))
    trained = rcai.train(tmp_path, algo="best", **DRIFTING, **SMALL | {"steps": 9 * 1500})
    agent = trained.agents.iloc[0]
    assert agent.risk_rsac > 0.5 and abs(agent.risk_constant) < 0.2
    assert agent[f"risk_{agent.winner}"] <= agent.risk_constant and days_met(tmp_path)[1] == CHANGE - 1
    assert ("constant-won" in kinds(trained.warnings)) == (agent.winner == "constant")


@pytest.mark.parametrize("options", [{"algo": "rsac"}, {"algo": "cvar", "tail": 0.5}], ids=str)
def test_a_learner_alone_is_pulled_back_from_what_fails_on_later_days(tmp_path, monkeypatch, options):
    def held_back_cost(folder):
        rcai.train(folder, **options, **DRIFTING, **SMALL | {"steps": 1500})
        rcai.robustness(folder, episodes=DAYS, deterministic=True)
        (cell,) = cells_of(evaluations_of(batches(folder)[0]), to_choose=True)
        return cell.metrics["mean"].item()

    pulled = held_back_cost(tmp_path / "pulled")
    monkeypatch.setattr("rcai.learning.constant.PULLS", (0.0,))
    assert pulled + 0.05 < held_back_cost(tmp_path / "plain")


@pytest.mark.parametrize(("held_back", "error", "is_told"), [(-1, 1, True), (6, 1, False), (-1, 8, False)])
def test_a_policy_that_does_far_better_on_the_days_that_it_saw_is_told_of(tmp_path, held_back, error, is_told):
    (plan,) = plan_all(Folder(tmp_path), SMALL | DRIFTING)
    row = {"variant": plan.variant.name, "eta": 0.0, "seed": 0, "status": "done", "winner": "rsac"}
    row |= {"diverged_stages": "", "lead_seen": 10, "lead_held_back": held_back, "lead_error": error}
    assert kinds(race_warnings(plan.variant, pd.DataFrame([row]))) == ({"better-on-seen"} if is_told else set())


def test_an_agent_starts_as_its_controller_acts_and_is_told_of_if_it_ends_behind_it(tmp_path):
    name = rcai.add(f"{FILE}:contrary", tmp_path, env_args={"names_at_reset": False}, **DRIFTING)
    start = rcai.train(tmp_path, from_variant=name, name="start", lr=1e-9, **SMALL)
    policy = rcai.load_policy(tmp_path, variant="start")
    obs = np.c_[np.arange(CHANGE), (-1) ** np.arange(CHANGE)].astype(np.float32)
    np.testing.assert_allclose(policy(obs, time=0), -obs[:, 1:], atol=0.02)
    assert "not-ahead-of-start" in kinds(start.warnings)  # the imitation stops just short of the bounds
    assert Folder(tmp_path).get("start").parent.name == name
    assert rcai.train(tmp_path, from_variant=name, name="start", lr=1e-9, **SMALL).trained == 0


def test_an_agent_that_beats_its_controller_is_not_told_of(tmp_path):
    name = rcai.add(f"{FILE}:idle", tmp_path, **DRIFTING)
    trained = rcai.train(tmp_path, from_variant=name, hold_back=0, **SMALL | {"steps": 4000, "hidden": [32]})
    assert "not-ahead-of-start" not in kinds(trained.warnings)
    rcai.robustness(tmp_path, deterministic=True, episodes=DAYS)
    assert table(tmp_path, "robustness").groupby("variant").cost.mean()[trained.variant] < -0.3
