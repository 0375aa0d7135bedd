"""Signals, scenarios and held-out data, from a task that replays a file to the report."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import contents, invoke

import rcai

TASK = """
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces


class Days(environment.Environment):
    def __init__(self, prices="data/first.csv", named=True):
        super().__init__()
        self.prices, self.named = np.loadtxt(OPENED, dtype="f4"), named

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=1)

    def reset_env(self, key, params):
        return jnp.zeros(1), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        day = jax.random.randint(key, (), 0, len(self.prices))
        price = jnp.asarray(self.prices)[day]
        info = {"wear": 2 * price, "cost": price > 25} | ({"scenario": day} if self.named else {})
        return jnp.zeros(1), state.replace(time=1), -price * action[0], True, info

    def action_space(self, params):
        return spaces.Box(0.0, 1.0, (1,))


def buy(obs, key):
    return jnp.ones(1)
"""
pytestmark = pytest.mark.filterwarnings("ignore:.*info.*cost")
FIRST, SECOND = np.arange(30.0), 100 + np.arange(40.0)


def project(path, opened="Path(__file__).parent / prices"):
    (path / "data").mkdir(parents=True)
    np.savetxt(path / "data" / "first.csv", FIRST)
    (path / "days.py").write_text(TASK.replace("OPENED", opened))
    rcai.add("days.py:buy", env="days.py:Days", name="buy")
    np.savetxt(path / "data" / "second.csv", SECOND)


def rows():
    return pd.read_parquet("results/robustness.parquet")


@pytest.mark.parametrize(
    ("opened", "file"), [("Path(__file__).parent / prices", "data/second.csv"), ("prices", "../a.csv")]
)
def test_held_out_data_is_kept_identified_and_never_pooled(tmp_path, monkeypatch, opened, file):
    (here := tmp_path / "project").mkdir()
    monkeypatch.chdir(here)
    project(here, opened)
    np.savetxt(file, SECOND)
    (here / "days.py").unlink()  # the variant's own copy runs
    rcai.robustness(episodes=300)
    assert invoke("robustness", "--episodes", 300, "--env-arg", f"prices={file}").exit_code == 0
    own, held_out = rows()[rows().env_args == ""], rows()[rows().env_args != ""]
    assert (own.cost == FIRST[own.info_scenario.astype(int)]).all() and (own.info_cost == (own.cost > 25)).all()
    assert (held_out.cost == SECOND[held_out.info_scenario.astype(int)]).all() and len(held_out) == 300

    (here / file).unlink()
    assert "kept copy" in str(rcai.robustness(episodes=400, env_args={"prices": file}).notes)
    np.savetxt(file, -SECOND)
    rcai.robustness(episodes=400, env_args={"prices": file})
    summary = rcai.report(figures=False).summary.sort_values("mean")
    assert list(summary.scenarios) == [40, 30, 40] and summary.env_hash.nunique() == 3
    assert list(summary["mean"]) == pytest.approx([-119.5, 14.5, 119.5])


@pytest.mark.parametrize("run_from", [".", "shop"])
def test_a_task_in_a_package_finds_held_out_data_beside_it(tmp_path, monkeypatch, run_from):
    (package := tmp_path / "shop").mkdir()
    (package / "__init__.py").touch()
    (package / "home.py").write_text("from pathlib import Path\nHOME = Path(__file__).parent\n")
    (package / "days.py").write_text("from shop.home import HOME\n" + TASK.replace("OPENED", "HOME / prices"))
    np.savetxt(package / "first.csv", FIRST)
    results = tmp_path / "results"
    rcai.add(f"{package}/days.py:buy", results, env=f"{package}/days.py:Days", env_args={"prices": "first.csv"})
    np.savetxt(package / "second.csv", SECOND)
    (package / "home.py").write_text("raise SystemError")
    monkeypatch.chdir(tmp_path / run_from)
    assert rcai.robustness(results, episodes=50, env_args={"prices": "second.csv"}).summary["mean"].item() > 100


def test_a_certificate_counts_one_episode_of_each_held_out_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project(tmp_path)
    found = rcai.certify(limit="chance(info.wear > 270) <= 0.5", test_args={"prices": "data/second.csv"})
    assert found.bounds == pytest.approx([stats.binomtest(4, 40, alternative="less").proportion_ci().high])
    assert found.holds and "each of 40 scenarios of days.py:Days with prices=data/second.csv" in found.conclusion
    assert "about 299 scenarios would do" in rcai.certify(limit="chance(cost > 99) <= 0.01").conclusion
    seen = rcai.certify(limit="chance(cost > 99) <= 0.5", test_args={"prices": "data/first.csv"})
    assert "not-held-out" in [notice.kind for notice in seen.notes]
    with pytest.raises(rcai.InputError, match="names no scenarios"):
        rcai.certify(limit="chance(cost > 99) <= 0.01", test_args={"named": False})


def test_signals_and_the_warning_of_unnamed_scenarios(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project(tmp_path)
    assert "repeat" not in str(rcai.robustness(episodes=300).notes)
    before = contents("results")
    for words, cause in (
        (["robustness", "--signal", "info.waer"], "info.wear"),
        (["robustness", "--env-arg", "prices=none.csv"], "none.csv"),
        (["report", "--signal", "info.wear"], "rcai robustness --episodes 300 --signal info.wear"),
    ):
        refused = invoke(*words)
        assert refused.exit_code == 2 and cause in refused.output
    assert contents("results") == before

    rcai.robustness(episodes=300, signal="info.wear")
    rcai.robustness(episodes=350)
    assert (rows().info_wear == 2 * rows().cost).all()
    found = rcai.report(signal="info.wear", metric=["chance", "var"], threshold=50, figures=False).summary.iloc[0]
    assert (found["mean"], found.chance) == pytest.approx((2 * FIRST.mean(), (FIRST > 25).mean()))
    drawn = rcai.plot(signal="info.wear", metric="chance", threshold=50)
    assert "days-chance-vs-eta-info-wear.png" in [path.name for path in drawn]

    cure = 'return info["scenario"]'
    assert cure in rcai.robustness(episodes=20, env_args={"named": False}).notes[-1]
    assert any(cure in note for note in rcai.report(figures=False).notes)
