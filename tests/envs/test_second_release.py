"""Variants of release 0.2.0, on the tasks that it read otherwise."""

import dataclasses

import pytest
from support import TINY, table

import rcai
from rcai import InputError
from rcai.compat.misread import may_have_ended_at_a_cost, misread_notes, never_used_its_actor_loss
from rcai.evaluation.robustness import task_of
from rcai.store.folder import Folder
from rcai.training.plan import plan_all

GRID = """
import collections, types
import jax.numpy as jnp

Params = collections.namedtuple("Params", "tariff max_steps_in_episode")

class Grid:
    default_params = Params({"peak": 2.0}, 3)
    action_space = types.SimpleNamespace(n=2)
    def reset(self, key, params):
        return jnp.zeros(1), 0
    def step(self, key, hour, action, params):
        return jnp.zeros(1), hour + 1, -params.tariff["peak"], 0.5, hour > 5, {}

def idle(obs, key):
    return 0
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "grid.py").write_text(GRID)
    return tmp_path / "grid.py"


@pytest.mark.parametrize(("preset", "then"), [("auto", {}), ("fast", {"reread": True})])
def test_agents_whose_episodes_ended_at_a_cost_are_not_joined_by_right_ones(tmp_path, file, preset, then):
    folder = Folder(tmp_path / "results")
    options = TINY | {"env": f"{file}:Grid", "preset": preset}
    (plan,) = plan_all(folder, options)
    new = dataclasses.replace(plan.variant, chosen={"random_episodes": 16})
    settings = {key: value for key, value in new.settings.items() if key != "reread"} | then
    old = dataclasses.replace(new, settings=settings, format=2)
    folder.create()
    with folder.locked():
        folder.register(old, plan.source)

    (again,) = plan_all(folder, options)
    assert again.variant.name != old.name and again.variant.identity != old.identity
    assert f"{old.name} cannot be continued: release 0.2.0 misread" in again.notes[0]
    with pytest.raises(InputError, match="new --name"):
        plan_all(folder, {"like": old.name})
    task = task_of(old, plan.source)
    assert [len(misread_notes(each, task)) for each in (old, new)] == [1, 0]
    assert [may_have_ended_at_a_cost(folder, each) for each in (old, new)] == [True, False]


def test_a_record_that_lacks_a_nested_parameter_gains_it_when_that_is_varied(tmp_path, file):
    with pytest.warns(UserWarning, match="not counted"):
        name = rcai.add(f"{file}:idle", tmp_path / "r", env=f"{file}:Grid")
    folder = Folder(tmp_path / "r")
    new = folder.get(name)
    folder.write_record(dataclasses.replace(new, parameters={k: v for k, v in new.parameters.items() if "." not in k}))

    notes = rcai.robustness(folder.path, vary={"tariff.peak": [2, 5]}, episodes=1).notes
    assert table(folder.path, "robustness").set_index("tariff.peak").cost.to_dict() == {2: 6, 5: 15}
    assert Folder(folder.path).get(name) == new
    assert sum("not counted" in note for note in notes) == 1


def test_discrete_agents_that_never_used_the_papers_actor_loss_are_not_joined_by_ones_that_do(tmp_path):
    folder = Folder(tmp_path)
    options = TINY | {"env": "maze", "loss": "paper"}
    (plan,) = plan_all(folder, options)
    settings = {key: value for key, value in plan.variant.settings.items() if key != "reread"}
    old = dataclasses.replace(plan.variant, settings=settings, format=2, chosen={"random_episodes": 16})
    folder.create()
    with folder.locked():
        folder.register(old)
    (again,) = plan_all(folder, options)
    assert again.variant.name != old.name and "not with that of --loss paper" in again.notes[0]
    assert [never_used_its_actor_loss(each) for each in (old, again.variant)] == [True, False]
    for unharmed in ({"loss": "stable"}, {"preset": "fast"}, {"env": "inventory"}):
        assert "reread" not in plan_all(folder, options | unharmed)[0].variant.settings
