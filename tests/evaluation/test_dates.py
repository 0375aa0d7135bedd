"""A Gym task that names its scenarios by date, in one folder with a task that names none."""

import pandas as pd
import pytest
from support import table

import rcai

CODE = """
import gymnasium
import numpy as np


class Plain(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 40, (1,))
    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(1, 29))
        self.steps = 0
        return np.float32([self.day]), self.info()

    def step(self, action):
        self.steps += 1
        return np.float32([self.day]), -self.day * float(action[0]), self.steps == 2, False, self.info()

    def info(self):
        return {}


class Dated(Plain):
    def info(self):
        return {"scenario": f"2024-02-{self.day:02}"}


def full(obs, key):
    return np.float32([1.0])


def half(obs, key):
    return np.float32([0.5])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("dates")
    (code := path / "days.py").write_text(CODE)
    for name, controller, task in (("full", "full", "Dated"), ("half", "half", "Dated"), ("a-plain", "full", "Plain")):
        rcai.add(f"{code}:{controller}", path / "results", env=f"{code}:{task}", name=name)
    rcai.robustness(path / "results", episodes=60)
    return path / "results"


def test_each_row_has_the_date_that_its_cost_came_from(folder):
    rows = table(folder, "robustness")
    dated = rows.query("variant == 'full'")
    assert (2 * pd.to_datetime(dated.info_scenario).dt.day).tolist() == dated.cost.tolist()
    assert rows.query("variant == 'a-plain'").info_scenario.isna().all()


def test_the_report_counts_the_dates_of_one_variant_and_none_of_the_other(folder):
    rows = table(folder, "robustness")
    summary = rcai.report(folder, figures=False).summary.set_index("variant")
    plain = rows.query("variant == 'a-plain'").cost.mean()
    assert summary["mean"].to_dict() == pytest.approx({"full": 29, "half": 14.5, "a-plain": plain})
    assert summary.scenarios.to_dict() == rows.groupby("variant").info_scenario.nunique().to_dict()


def test_a_recording_replays_the_scored_episodes_with_their_dates(folder):
    steps = rcai.episodes(folder, variant="half", baseline="full", episodes=5).steps
    replayed = steps.groupby(["variant", "episode"]).agg({"cost": "sum", "info_scenario": "first"})
    scored = table(folder, "robustness").set_index(["variant", "episode"]).loc[replayed.index]
    assert replayed.to_dict() == scored[["cost", "info_scenario"]].to_dict()
    assert set(table(folder, "steps").info_scenario) == set(scored.info_scenario)
