"""An agent is named only where another policy clearly does better on what that agent minimises."""

import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from invented import invent
from support import ROOT

from rcai.reporting.checks import beaten
from rcai.risk import entropic_risk
from rcai.stats.suboptimal import Objective, Played, defeats, losing
from rcai.stats.summary import cells_of
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder


def normal(mean, spread, seeds=3):
    return mean + spread * np.random.default_rng(abs(int(mean + spread))).normal(size=(seeds, 2000))


def found(path):
    return defeats(cells_of(list_evaluations(Folder(path), Folder(path).select(None))))


def named(path):
    return [(each.cell.variant.name, each.cell.eta, each.rival.variant.name, each.rival.eta) for each in found(path)]


def test_each_agent_is_judged_at_its_own_eta(tmp_path):
    """ρ_η is the mean plus ησ²/2. At η = 0.01 these have 150, 125 and 200; at -0.01, 50, 115 and 200."""
    costs = {0: normal(100, 100), 0.01: normal(120, 30), -0.01: normal(100, 101)}
    invent(tmp_path, "sound", costs, episodic=True)
    assert named(tmp_path) == []
    invent(tmp_path, "timid", {0.01: normal(200, 1), -0.01: normal(121, 30)}, episodic=True)
    assert [each[:3] for each in named(tmp_path)] == [("timid", -0.01, "sound"), ("timid", 0.01, "sound")]
    assert found(tmp_path)[1][-2:] == pytest.approx((200, 124.5), abs=1.5)


def test_one_seed_is_named_with_the_controller_that_beats_it(tmp_path):
    costs = normal(100, 10)
    costs[1] += 50
    invent(tmp_path, "tails", {0: costs}, algo="cvar", tail=0.05, episodic=True)
    invent(tmp_path, "rule", {0: normal(125, 1)}, algo="controller")
    (note,) = beaten(found(tmp_path))
    assert "tails at tail 0.05 loses to rule on 1 of 3 seeds (1), where its CVaR is 17" in note.fact


@pytest.mark.parametrize(
    "options",
    [
        {"episodic": False},
        {"algo": "dsac", "tail": 0.05},
        {"algo": "mine.py:Mine"},
        {"action_noise": 0.3},
        {"setting": {"length": 2.0}},
    ],
    ids=str,
)
def test_an_agent_is_not_judged_by_what_it_did_not_minimise(tmp_path, options):
    invent(tmp_path, "rival", {0: normal(100, 10)}, options.get("setting"))
    invent(tmp_path, "agent", {0: normal(200, 10)}, **{"episodic": True} | options)
    assert named(tmp_path) == []


@pytest.mark.parametrize("options", [{"env": "cliff"}, {"way": (0, True)}, {"setting": {"length": 2.0}}], ids=str)
def test_a_rival_must_have_met_the_same_conditions(tmp_path, options):
    invent(tmp_path, "agent", {0: normal(200, 10)}, episodic=True)
    invent(tmp_path, "elsewhere", {0: normal(100, 10)}, **options)
    assert named(tmp_path) == []
    invent(tmp_path, "here", {0: normal(100, 10)[:1, :500]}, first_seed=7)
    assert named(tmp_path) == [("agent", 0, "here", 0)]


@given(st.floats(-2, 2), st.floats(1e-3, 1e3), st.floats(-1e3, 1e3), st.sampled_from([0, 0.05, 3]))
def test_the_verdict_is_the_same_in_any_units(eta, scale, shift, gap):
    eta = round(eta, 3)
    own, rival = scale * (shift + normal(0, 1, 2) + [[gap], [0]])
    objective = Objective(eta / scale)
    assert objective.of(own) == pytest.approx(entropic_risk(own, eta / scale), abs=1e-6 * scale)
    if abs(eta) < 1 or gap < 1:
        sides = (Played(costs[None], np.ones((1, len(costs)))) for costs in (own, rival))
        assert losing(*sides, [(0, 0)], objective, 0.001).item() == (gap > 1)


def test_a_rival_s_heavy_tail_seldom_gives_a_false_alarm():
    """A quick form of experiments/false_defeats.py."""
    named = runpy.run_path(str(ROOT / "experiments" / "false_defeats.py"))["named"]
    for law in ("a rival with an exponential tail, η = 0.9", "a rival with a loss at 1 in 500, η = 0.5"):
        assert named(law, 20) <= 0.05
    assert named("true: twice the spread, CVaR", 3) == 1
