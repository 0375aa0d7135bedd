"""Rewards, units, short names, and results in a notebook."""

import numpy as np
import pandas as pd
import pytest
from invented import costs, invent
from support import invoke

import rcai
from rcai.limits import parse_limit
from rcai.notices import Notice
from rcai.reporting.figures import style
from rcai.stats.formatting import Words
from rcai.stats.names import labelled, policy_name
from rcai.store.folder import Folder
from rcai.training.train import Trained

DERIVED = "pendulum-rsac-stable-steps100"


@pytest.fixture
def profits(tmp_path):
    """Risk aversion lowers the mean profit from about 405 to 305."""
    invent(tmp_path, DERIVED, {0: costs(-410), 0.003: costs(-310, seed=1)})
    return tmp_path


def test_rewards_turn_the_text_and_leave_the_tables(profits):
    plain = rcai.report(profits, metric=["mean", "chance"], threshold=-350, figures=False)
    worded = rcai.report(profits, metric=["mean", "chance"], threshold=-350, rewards=True, unit="$", figures=False)
    pd.testing.assert_frame_equal(plain.summary, worded.summary)
    pd.testing.assert_frame_equal(plain.comparisons, worded.comparisons)

    row = plain.comparisons.iloc[0]
    happened, expected = worded.conclusion
    assert happened.startswith("RSAC, η = 0.003 against RSAC, η = 0")
    assert f"its mean reward was worse by ${row.difference:.0f}" in happened
    assert f"its mean reward is likely to be worse (interval -${row.high:.0f} to -${row.low:.0f})" in expected
    assert "its chance of reward < $350 was worse by 1.00" in happened
    assert "Higher is better in the columns of reward, and lower is better for the chance" in worded.notes[0]
    before, after = plain.tables[0], worded.tables[0]
    assert after.title.startswith(f"Reward, in $, of {DERIVED}")
    assert [f"-{cell}" for cell in after.rows[0][4:7]] == before.rows[0][4:7] and after.rows[1][7] == before.rows[1][7]


def test_figures_show_rewards(profits, monkeypatch):
    figures = []
    monkeypatch.setattr(style, "encode", lambda figure, format: figures.append(figure) or b"")
    names = [path.stem for path in rcai.plot(profits, metric="cvar", rewards=True, unit="k€")]
    axes = {name.removeprefix("pendulum-"): figure.axes[0] for name, figure in zip(names, figures, strict=True)}

    worst_tenth = -np.sort(costs(-410), 1)[:, -10:].mean(1)
    np.testing.assert_allclose(axes["cvar-vs-eta"].collections[0].get_offsets()[:, 1], worst_tenth)
    assert (axes["cvar-vs-eta"].get_title()[:4], axes["cvar-vs-eta"].get_ylabel()[-4:]) == ("RSAC", "(k€)")
    x, share = axes["cost-distribution"].lines[0].get_data()
    np.testing.assert_allclose(share, (-costs(-410)[..., None] < x).mean((0, 1)))
    assert axes["training"].lines[0].get_ydata().min() > 0


def test_a_unit_stays_text(profits):
    unit = r"<b>$\x_1$</b>"
    written = rcai.report(profits, unit=unit)
    page, tex = ((profits / "report" / f"report.{kind}").read_text() for kind in ("html", "tex"))
    assert unit in written.conclusion[1] and unit not in page and unit not in tex
    shown = written._repr_html_()
    assert "<b>" not in shown and "&lt;b&gt;" in shown and "<table" in shown and "<img" in shown
    with pytest.raises(rcai.InputError, match="A unit is"):
        rcai.report(profits, unit="a\nb")


def test_figures_show_in_a_notebook_and_are_still_a_list(profits):
    paths = rcai.plot(profits)
    assert paths == list(paths) and paths._repr_html_().count("data:image/png;base64,iVBOR") == len(paths)


def test_a_policy_is_named_by_what_sets_it_apart(tmp_path):
    for name, settings in {
        "pendulum-rsac-stable-lr0.01": {"lr": 0.01, "warmup": 3},
        "pendulum-rsac-stable-episodic": {"lr": 0.001, "episodic": True},
        "mine": {"lr": 0.5},
        "pendulum-cvar-tail0.1": {"algo": "cvar", "tail": 0.1},
        "pendulum-ppo": {"algo": "ppo"},
        "pendulum-ppo-2": {"algo": "ppo", "warmup": 4},
    }.items():
        invent(tmp_path, name, {0: costs(1, seeds=1, episodes=2)}, **settings)
    assert {policy_name(variant, 0.003) for variant in labelled(Folder(tmp_path).select(None))} == {
        "RSAC, lr = 0.01, η = 0.003",
        "RSAC, lr = 0.001, episodic, η = 0.003",
        "mine at η = 0.003",
        "CVaR, tail 0.1",
        "pendulum-ppo at η = 0.003",
        "pendulum-ppo-2 at η = 0.003",
    }


def test_warnings_follow_the_sign_of_the_tables(tmp_path):
    """One seed earns 9,000 where the others earn about 400, and random actions earn 50,000."""
    given = costs(-410)
    given[7] = -9000
    at_random = {"random_cost": -50_000, "random_cost_std": 5, "random_episodes": 100, "step_scale": 1}
    invent(tmp_path, "v", {0: given}, chosen=at_random)
    notes = {note.kind: note for note in rcai.report(tmp_path, rewards=True, unit="$", figures=False).notes}
    assert "$9000" in notes["far-seeds"] and "$50000" in notes["no-better-than-random"]
    assert not [note for note in notes.values() if "cost" in note or "-$" in note]


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("mean(cost) <= 0", "mean(reward) >= 0"),
        ("cvar(cost, 0.05) <= 900", "cvar(reward, 0.05) >= -900"),
        ("chance(cost > -50) <= 0.1", "chance(reward < 50) <= 0.1"),
        ("mean(info.cost) <= 25", "mean(info.cost) <= 25"),
    ],
)
def test_a_limit_is_shown_in_the_sign_of_the_tables(typed, shown):
    assert (Words().limit(parse_limit(typed)), Words(rewards=True).limit(parse_limit(typed))) == (typed, shown)


def test_robustness_shows_rewards_and_repeats_what_is_wrong_with_the_task(tmp_path):
    (tmp_path / "rule.py").write_text("def act(obs, key):\n    return 0 * obs[:1]\n")
    folder = tmp_path / "results"
    rcai.add(f"{tmp_path}/rule.py:act", folder, env="pendulum", name="idle")
    Folder(folder).add_notices("idle", [Notice("other", "Something is amiss.")])
    result = invoke("robustness", "--lengths", 1, "--episodes", 20, "--rewards", "--unit", "$", "--dir", folder)
    (cost,) = rcai.report(folder, figures=False).summary["mean"]
    assert "mean reward ($)" in result.stdout and f" {-cost:.0f}" in result.stdout
    assert "Something is amiss." in result.stderr


@pytest.mark.parametrize(
    ("argument", "ending"), [("", "certify"), ("prices", "certify --test-arg prices=HELD_OUT_DATA")]
)
def test_the_next_command_under_a_limit_asks_for_held_out_data_where_there_is_data(argument, ending):
    trained = Trained("v", pd.DataFrame({"limits": ["kept"]}), 1, [], [], data_argument=argument)
    assert trained.next_command("results").endswith(ending)
