"""`episodes` replays what `robustness` scored, and its figures show what differs."""

import base64
import html
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import contents, invoke

import rcai
from rcai.evaluation.recording import astray
from rcai.stats.steps import band, difference, is_clock, movers, paths_of, response
from rcai.store.folder import Folder
from rcai.store.steps import load_recording

KEYS = ["variant", "eta", "seed", "episode"]
HOST_TASKS = Path(__file__).parent.parent / "host_tasks.py"
TANK = r'''
from typing import NamedTuple
import gymnasium, jax, jax.numpy as jnp

class Params(NamedTuple):
    max_steps_in_episode: int = 6

class Tank:
    """It ends when it overflows."""
    default_params = Params()
    action_names = ["<script>$\\frac{$</script>"]
    observation_names = ["too few"]

    def __init__(self, rain=1.0):
        self.rain = rain

    def reset(self, key, params):
        return {"level": jnp.zeros(()), "sky": {"rain": jnp.zeros(2)}}, jnp.zeros(())

    def step(self, key, level, action, params):
        rain = self.rain * jax.random.uniform(key, (2,))
        level += rain.sum() - action[0]
        return {"level": level, "sky": {"rain": rain}}, level, -level**2, level > 3, {"cost": action[0]}

    def action_space(self, params):
        return gymnasium.spaces.Box(0.0, 2.0, (1,))

def drain(obs, key):
    return jnp.clip(obs["level"], 0, 2)[None]

def idle(obs, key):
    return jnp.zeros(1)
'''


@pytest.fixture
def undrawn(monkeypatch):
    """Figures take most of the time."""
    monkeypatch.setattr("rcai.reporting.figures.steps.figures", lambda recording, words: [])


def summed(folder, query, columns=("cost",)):
    """The recorded episodes' rows of robustness.parquet, once they are seen to be the steps' sums."""
    sums = pd.read_parquet(folder / "steps.parquet").groupby(KEYS)[list(columns)].sum()
    scored = pd.read_parquet(folder / "robustness.parquet").query(query).set_index(KEYS)
    np.testing.assert_allclose(sums, scored.loc[sums.index, list(columns)], rtol=1e-6)
    return scored.loc[sums.index].reset_index()


def test_the_steps_add_up_to_the_chosen_evaluation_and_hold_its_worst(trained, tmp_path, undrawn):
    with pytest.raises(rcai.InputError, match="rcai robustness"):
        rcai.episodes(trained)
    rcai.robustness(trained, lengths=[1, 1.5], episodes=20, eval_seed=4)
    rcai.robustness(trained, lengths=[1.5], episodes=20, deterministic=True)

    found = rcai.episodes(trained, episodes=2, worst=4)
    rows = summed(trained, "length == 1")
    baseline = pd.read_parquet(trained / "robustness.parquet").query("length == 1 and eta == 0")
    expected = {(seed, n) for seed in range(3) for n in range(2)}
    expected |= set(baseline.nlargest(4, "cost")[["seed", "episode"]].itertuples(index=False))
    for eta in (0, 0.01):
        assert set(rows[rows.eta == eta][["seed", "episode"]].itertuples(index=False)) == expected
    assert not found.notes and found.names["action_0"] == "torque"
    costs = {seed: own.cost.to_numpy() for seed, own in baseline.groupby("seed")}
    assert set(astray(found.steps.query("eta == 0"), costs | {1: costs[1] + 1})) == {e for e in expected if e[0] == 1}

    options = ["--lengths", 1.5, "--deterministic", "--seed", 2, "--episode", 17, "--episodes", 1, "--worst", 0]
    assert invoke("episodes", *options, "--dir", trained).exit_code == 0
    assert summed(trained, "deterministic").episode.tolist() == [0, 17, 0, 17]
    steps = pd.read_parquet(trained / "steps.parquet").query("eta == 0.01")
    actions = rcai.load_policy(trained, 0.01, 2)(steps[["obs_0", "obs_1", "obs_2"]].to_numpy())
    np.testing.assert_allclose(actions[:, 0], steps.action_0, atol=1e-5)

    before = contents(trained / "steps.parquet")
    for options, cause in (
        ({"lengths": 1.25}, "no such evaluation"),
        ({"lengths": [1, 1.5]}, "one setting"),
        ({"eval_seed": 0, "lengths": 1}, "no such evaluation"),
        ({"episode": 20}, "0 to 19"),
        ({"seed": 3}, "Seed 3"),
        ({"eta": 0.02}, "0.0, 0.01"),
        ({"worst": -1}, "at least 0"),
        ({"baseline_eta": 0.01}, "another policy"),
    ):
        with pytest.raises(rcai.InputError, match=cause):
            rcai.episodes(trained, **options)
    assert contents(trained / "steps.parquet") == before

    rcai.rename(trained, "tiny", "other")
    recording = load_recording(Folder(trained), Folder(trained).select(None))
    assert [track.rows.variant[0] for track in recording.tracks] == ["other", "other"]
    rcai.merge(tmp_path / "joined", trained)
    rcai.remove(trained, "other")
    assert not list(tmp_path.glob("*/steps.parquet"))


def test_too_large_a_recording_is_refused_before_it_starts(trained, monkeypatch):
    rcai.robustness(trained, lengths=[1], episodes=20)
    monkeypatch.setattr("rcai.evaluation.episodes.MAX_NUMBERS", 2 * 62 * 200 * 6)  # with gymnax's info.discount
    monkeypatch.setattr("rcai.evaluation.episodes.replayed", None)
    with pytest.raises(rcai.InputError, match="62 episodes of each policy, not 63"):
        rcai.episodes(trained, episodes=20)


def test_a_task_of_ones_own_on_other_data_with_names_that_stay_text(tmp_path):
    (tmp_path / "tank.py").write_text(TANK)
    folder, task = tmp_path / "results", f"{tmp_path}/tank.py:Tank"
    with pytest.warns(UserWarning, match="not counted"):
        for name in ("drain", "idle"):
            rcai.add(f"{tmp_path}/tank.py:{name}", folder, env=task, name=f"{name} $^$<b>")
    rcai.robustness(folder, episodes=40, env_args={"rain": 1.5})
    found = rcai.episodes(folder, variant="drain $^$<b>", baseline="idle $^$<b>", episodes=30, worst=1)

    assert len(summed(folder, "cost == cost", ["cost", "info_cost"])) >= 60
    assert found.steps.obs_1.max() > 1 and found.steps.groupby(KEYS).size().min() < 6
    assert list(found.names.values()) == ["level", "sky.rain[0]", "sky.rain[1]", r"<script>$\frac{$</script>"]
    assert "observation_names" in found.notes[0] and len(found.figures) == 4 and "<b>" not in found._repr_html_()

    rcai.report(folder, rewards=True, unit="</p>$")
    page = (folder / "report" / "report.html").read_text()
    section = page.partition('id="episodes"')[2].partition("</section>")[0]
    pictures = [base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)', section)]
    assert len(pictures) == 4 and "<script" not in page and "$<b>" not in page and "sky.rain[0]" in pictures[0]

    # The page's own command makes the same recording.
    steps = pd.read_parquet(folder / "steps.parquet")
    (line,) = re.findall(r"<pre>(rcai episodes.*)</pre>", page)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rcai.reporting.figures.steps.figures", lambda recording, words: [])
        assert invoke(*shlex.split(html.unescape(line))[1:], "--dir", folder).exit_code == 0
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "steps.parquet"), steps)
    rcai.remove(folder, "idle $^$<b>")
    assert load_recording(Folder(folder), Folder(folder).select(None)) is None


def test_a_gym_task_is_replayed_too(tmp_path, undrawn):
    (tmp_path / "push.py").write_text("def push(obs, key):\n    return -obs['x'].clip(-1, 1)\n")
    with pytest.warns(UserWarning, match="not counted"):
        rcai.add(f"{tmp_path}/push.py:push", folder := tmp_path / "results", env=f"{HOST_TASKS}:SafeWalk", horizon=6)
    rcai.robustness(folder, episodes=40, signal="info.heat.core")
    found = rcai.episodes(folder, episodes=18, worst=2)
    assert list(found.steps.filter(like="info_")) == ["info_cost", "info_heat.core", "info_scenario"]
    assert len(summed(folder, "cost == cost", ["cost", "info_cost", "info_heat.core"])) >= 18
    assert "no baseline" in found.about and not found.notes and list(found.names.values()) == ["t", "x", "push"]


@given(st.lists(st.integers(1, 6), min_size=5, max_size=21), st.integers(0, 99))
def test_a_band_holds_the_quantiles_of_the_episodes_that_go_on(lengths, seed):
    rows = pd.DataFrame(
        [(7, i, t) for i, n in enumerate(lengths) for t in range(n)], columns=["seed", "episode", "step"]
    )
    rows["obs_0"], rows["cost"] = np.random.default_rng(seed).integers(99, size=(2, len(rows)))
    paths = paths_of(rows, [[7, i] for i in range(len(lengths))], 6)
    np.testing.assert_array_equal(paths["cost"][:, -1], rows.groupby("episode").cost.sum())
    for step, found in enumerate(band(paths["obs_0"]).T):
        seen = rows.obs_0[rows.step == step]
        expected = np.quantile(seen, [0.1, 0.5, 0.9], method="nearest") if len(seen) >= 5 else np.nan
        np.testing.assert_array_equal(found, expected)


def test_it_finds_what_moves_the_action_and_what_differs():
    random = np.random.default_rng(0)
    paths = {f"obs_{i}": random.normal(size=(100, 30)) for i in range(12)}
    paths["obs_3"] = paths["obs_9"] + 0.3 * paths["obs_3"]  # a near copy, which adds nothing
    paths["action_0"] = 2 * paths["obs_9"] ** 2 + paths["obs_5"]
    assert movers([paths], "action_0", list(paths)[:-1], 2) == ["obs_9", "obs_5"]
    x, (_, median, _) = response(paths["obs_9"].ravel(), paths["obs_9"].ravel() ** 3, is_mean=False)
    np.testing.assert_allclose(median, x**3, rtol=0.1, atol=0.01)

    one = paths["obs_0"]
    assert difference(one, one) == 0 < difference(1e3 * one, 1e3 * one + 100) < difference(one, one + 1)
    assert is_clock(np.tile(1 - np.arange(30) / 30, (4, 1))) and not is_clock(np.tile(np.sin(np.arange(30)), (4, 1)))


def test_the_worst_episodes_are_of_different_scenarios(tmp_path, undrawn):
    (tmp_path / "tank.py").write_text(
        TANK.replace("jnp.zeros(2)}}, jnp.zeros(())", "jnp.zeros(2)}}, jax.random.randint(key, (), 0, 5)")
        .replace("level += rain.sum() - action[0]", "")
        .replace('{"level": level, "sky"', '{"level": 1.0 * level, "sky"')
        .replace('-level**2, level > 3, {"cost": action[0]}', '-level - rain[0] / 10, False, {"scenario": level}')
    )
    rcai.add(f"{tmp_path}/tank.py:idle", tmp_path / "r", env=f"{tmp_path}/tank.py:Tank")
    rcai.robustness(tmp_path / "r", episodes=60)
    rcai.episodes(tmp_path / "r", worst=3, episodes=1)
    folder = Folder(tmp_path / "r")
    rows = pd.read_parquet(folder.path / "robustness.parquet")
    expected = rows.sort_values("cost", ascending=False).drop_duplicates("info_scenario").head(3)
    assert expected.info_scenario.tolist() == [4, 3, 2]
    assert (
        load_recording(folder, folder.select(None)).selection.worst == expected[["seed", "episode"]].to_numpy().tolist()
    )
