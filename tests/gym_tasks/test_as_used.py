"""Wrappers, parameters and seeds of Gym tasks, through rcai's public functions."""

import numpy as np
import pytest
from gym_stacks import plain_loop, stacked
from support import ROOT, table, task_named

import rcai
from rcai import cleanup
from rcai.simulation.notes import setting_notes
from rcai.simulation.simulator import Simulator

FILE = ROOT / "tests" / "gym_stacks.py"


@pytest.fixture(autouse=True)
def workers_end():
    with cleanup.tidily():
        yield


def kinds(notices):
    return {notice.kind for notice in notices}


@pytest.mark.parametrize(
    ("seeding", "stack"),
    [
        ("np.random", [("limit", 4), ("repeat", 3), ("clip", 1)]),
        ("space", [("sticky", 2), ("own limit", 2), ("frames", 2), ("limit", 3)]),
    ],
)
def test_a_plain_loop_repeats_each_stored_episode_from_its_seed(tmp_path, seeding, stack):
    rcai.add(f"{FILE}:homeward", tmp_path, env=f"{FILE}:stacked", env_args={"seeding": seeding, "stack": stack})
    rcai.robustness(tmp_path, episodes=20, signal="info.heat")
    env = stacked(seeding, stack)
    for row in table(tmp_path, "robustness").itertuples():
        costs, _, _, heats, _ = zip(*plain_loop(env, int(row.reset_seed), 1000), strict=True)
        assert (row.cost, row.info_heat) == pytest.approx((sum(costs), sum(heats)), rel=1e-12)


def test_a_named_number_is_varied_and_alone_becomes_a_column(tmp_path):
    rcai.add(f"{FILE}:first", tmp_path, env=f"{FILE}:rented", env_params={"config.tax": 1})
    rcai.robustness(tmp_path, episodes=2, vary={"config.fees[1]": [1, 2.5], "days": [4, 3, 6]})
    rows = table(tmp_path, "robustness")
    assert len(rows) == 12
    np.testing.assert_array_equal(rows.cost, rows.days * (1 + 2 * rows["config.fees[1]"]))
    assert "config.fees[0]" not in rows


def test_a_named_number_can_be_randomised_and_redrawn(tmp_path):
    small = {"hidden": [8], "batch_size": 8, "seeds": 1, "steps": 200, "algo": "rspg"}
    rcai.train(tmp_path, env=f"{FILE}:rented", randomize={"config.fees[1]": (10, 20)}, redraw_every=2, **small)
    costs = table(tmp_path, "training").cost.dropna()
    assert costs.between(4 * 20, 4 * 40).all() and costs.nunique() > 1


def drawn_costs(name, redraw_every=0):
    """Those of 20 episodes of random actions, with the price drawn between 1 and 2."""
    task = task_named(f"{FILE}:{name}", horizon=2)
    simulator = Simulator(task, randomize=(("price", 1.0, 2.0),), redraw_every=redraw_every)
    return np.array([each.cost for each in task.sample(task.conditions(simulator, {}), 20, 20, 0).totals])


def test_a_drawn_value_reaches_a_cache_that_a_step_fills_or_is_refused():
    costs = drawn_costs("Cached")
    assert len(set(costs)) == 20 and 4 <= costs.min() < costs.max() <= 8
    with pytest.raises(rcai.InputError, match="--redraw-every"):
        drawn_costs("Cached", redraw_every=1)


def test_days_go_on_in_order_while_a_value_is_drawn():
    days, prices = np.divmod(drawn_costs("DaysInOrder"), 100)
    assert set(np.diff(days)) == {1}
    assert len(set(prices)) == 20 and 1 <= prices.min() < prices.max() <= 2


def test_an_argument_of_the_constructor_is_not_redrawn_within_an_episode():
    task = task_named(f"{ROOT / 'tests' / 'host_tasks.py'}:Walk", horizon=6)
    assert task.default_args == {"noise": 0.5, "fails": None}
    with pytest.raises(rcai.InputError, match="noise is an argument"):
        task.conditions(Simulator(task, randomize=(("noise", 0.0, 1.0),), redraw_every=2), {})


def test_a_wrong_name_is_told_its_neighbours():
    with pytest.raises(rcai.InputError, match=r"Did you mean 'config\.tax'"):
        task_named(f"{FILE}:rented").with_parameters({"config.taxx": 1})


def test_what_rcai_leaves_out_or_cannot_move_has_a_notice():
    task = task_named(f"{FILE}:dressed")
    assert task.horizon == 5
    assert kinds(setting_notes(task, {})) == {"normaliser-removed", "text-observation"}
    assert {"inner-limit"} < kinds(setting_notes(task, {"max_steps_in_episode": 50}))
    with pytest.raises(rcai.InputError, match="only after"):
        setting_notes(task_named(f"{FILE}:RENTED"), {"rent": 3})
