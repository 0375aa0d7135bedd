"""Runs on tasks whose answers are known, with so many updates that optimising their programs pays."""

import numpy as np
import pytest
from scipy import stats
from support import PROBES, ROOT, table

import rcai
from rcai.stats.statistics import mean_interval
from rcai.store.folder import Folder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("optimised")]

DRIFT = f"{ROOT / 'experiments' / 'hard_tasks.py'}:Drift"
SMALL = {"hidden": [32, 32], "batch_size": 32, "envs": 8, "steps": 16_000, "episodic": True}
TAILS = (0.05, 0.2, 0.5)


def costs_in_units(folder, gain=1.0, offset=0.0, price=1.0, **options):
    """Each seed's mean cost, at a price of 1."""
    units = {"gain": gain, "offset": offset, "price": price}
    rcai.train(folder, env=f"{PROBES}:Steering", env_params=units, eta=1 / price, seeds=4, **SMALL | options)
    rcai.robustness(folder, deterministic=True)
    return table(folder, "robustness").groupby("seed").cost.mean().to_numpy() / price


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return costs_in_units(tmp_path_factory.mktemp("plain") / "results")


@pytest.mark.parametrize("units", [(1000, 5000, 1e4), (-0.001, 0.02, 1e-5), (1, -300, 1e6)])
def test_a_task_in_other_units_is_learned_as_well(tmp_path, plain, units):
    mean, half = mean_interval(plain)
    assert mean < 0.3  # the optimum is 0.245, and doing nothing costs 2.3
    assert costs_in_units(tmp_path, *units).mean() == pytest.approx(mean, abs=half)

    (variant,) = Folder(tmp_path).variants().values()
    last, price = table(tmp_path, "training").groupby("step").mean(numeric_only=True).iloc[-1], units[-1]
    assert 0.1 < last.q / price < 0.5 and 0.2 < last.cost / price < 0.4
    assert 1 < variant.chosen["random_cost"] / price < 10 and 1e-3 < last.epsilon / price < 1e-2


def test_without_the_scaling_it_is_not(tmp_path, plain):
    assert not costs_in_units(tmp_path, 1000, 5000, 1e4, preset="fast").mean() < 2 * plain.mean()


def test_a_risk_averse_agent_holds_an_unstable_plant(tmp_path):
    """The optimum's mean cost is about 750, and a random policy's 470,000."""
    small = {"hidden": [32, 32], "batch_size": 64, "envs": 16, "steps": 320_000}
    rcai.train(tmp_path, env=DRIFT, episodic=True, eta=0.002, seeds=2, **small)
    rcai.robustness(tmp_path, deterministic=True)
    assert table(tmp_path, "robustness").groupby("seed").cost.mean().max() < 1000


def test_the_learned_gain_rises_with_eta(tmp_path, undrawn):
    rcai.train(tmp_path, env="lqg", eta=[-2, 0, 0.6], seeds=4, steps=15_000, hidden=[32, 32], batch_size=32)
    rcai.robustness(tmp_path, episodes=2)
    assert (np.diff(table(tmp_path, "gains").groupby("eta").gain.mean()) > 0.03).all()
    assert "lqg-gains.png" in {path.name for path in rcai.plot(tmp_path)}


def test_a_value_network_carries_the_risk_to_the_stake(tmp_path):
    options = {"value_network": True, "gamma": 1.0, "steps": 8000, "hidden": [32, 32]}
    rcai.train(tmp_path, env=f"{PROBES}:Gamble", preset="fast", eta=[-0.8, 1], seeds=1, **options)
    stakes = [rcai.load_policy(tmp_path, eta)(np.zeros(2)).item() for eta in (-0.8, 1)]
    np.testing.assert_allclose(stakes, [4 / 3.2, 4 / 5], rtol=0.12)


def test_rsac_balances_a_pole_with_discrete_actions(tmp_path):
    """So short a run fails on one seed in eight, and a CPU's rounding decides on which."""
    short = {"max_steps_in_episode": 100}
    rcai.train(tmp_path, env="CartPole-v1", env_params=short, seeds=5, steps=6000, hidden=[32, 32])
    rcai.robustness(tmp_path, episodes=50)
    assert table(tmp_path, "robustness").groupby("seed").cost.mean().median() < -75  # at random, −22


@pytest.mark.parametrize("algo", ["cvar", "dsac"])
def test_the_stake_is_the_closed_forms_at_three_tails(tmp_path, algo):
    small = {"hidden": [32, 32], "batch_size": 128, "envs": 16, "steps": 96_000, "episodic": algo == "cvar"}
    trained = rcai.train(tmp_path, env=f"{PROBES}:Wager", algo=algo, tail=TAILS, seeds=1, **small)
    policies = [rcai.load_policy(tmp_path, variant=name) for name in trained.variants]
    stakes = [policy(np.zeros(1), time=0, spent=0.0).item() for policy in policies]
    np.testing.assert_allclose(stakes, [1 - stats.norm.pdf(stats.norm.isf(a)) / a / 4 for a in TAILS], atol=0.05)
