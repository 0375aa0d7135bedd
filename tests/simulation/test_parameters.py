"""Parameters at any depth of a task's params."""

import dataclasses
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import pytest
from counting import KEY, counter, outcomes
from flax import struct
from flax.core import FrozenDict
from hypothesis import given
from hypothesis import strategies as st

from rcai import InputError, parsing
from rcai.simulation.parameters import replaced, slots
from rcai.simulation.simulator import Simulator, prepare
from rcai.simulation.task_settings import TaskSettings


class Leg(NamedTuple):
    rate: float = 1
    days: int = 2


@struct.dataclass
class Book:
    legs: Any = (Leg(), Leg(3.0))
    fees: Any = struct.field(default_factory=lambda: {"stamp-duty": 0.5, "tiers": np.array([1.0, 2.0])})
    fixed: Leg = struct.field(pytree_node=False, default=Leg())
    history: Any = struct.field(default_factory=lambda: [Leg()] * 200)
    max_steps_in_episode: int = 1


def cost(count, book):
    assert type(book.legs[0].rate) is int  # what is not changed stays a Python number, on which a task may branch
    return -book.legs[1].rate * book.legs[1].days - book.fees["stamp-duty"] - book.fees["tiers"][1], False, {}


@pytest.fixture(scope="module")
def task():
    return counter(cost, default_params=Book())


def test_each_number_has_a_name_but_for_those_of_a_long_table(task):
    legs = [f"{leg}.{field}" for leg in ("legs[0]", "legs[1]", "fixed") for field in Leg._fields]
    assert set(task.parameters) == {*legs, "fees.stamp-duty", "fees.tiers[0]", "fees.tiers[1]", "max_steps_in_episode"}
    assert [name for name in legs if task.is_traced(name)] == ["legs[0].rate", "legs[1].rate"]
    with pytest.raises(InputError, match=r"fees is a record.*'fees\.stamp-duty'"):
        prepare(task, {"fees": 1})


def test_they_are_set_by_the_command_line_or_by_nested_tables(task):
    typed = parsing.env_params(["legs[1].rate=10", "legs[1].days=3", "fees.stamp-duty=0.25", "fees.tiers=0,100"])
    assert outcomes(task, typed).cost.tolist() == [130.25]
    assert TaskSettings(env="any", env_params={"fixed": {"days": 4}}).env_params == {"fixed.days": 4}
    assert prepare(task, {"legs[1].rate": 5})[0] == prepare(task, {"legs[1].rate": 6})[0]


def test_one_can_be_randomised(task):
    simulator = Simulator(task, randomize=(("legs[1].rate", 10.0, 20.0),))
    episode = simulator.reset(KEY, {})
    assert simulator.step(KEY, episode, 0, {})[1].cost == pytest.approx(2 * episode.drawn["legs[1].rate"] + 2.5)


@dataclasses.dataclass(frozen=True)
class Pair:
    first: Any
    second: Any


def holders(inner):
    tables = st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
    rows = st.lists(inner, min_size=1, max_size=3)
    kinds = tables, tables.map(FrozenDict), tables.map(OrderedDict), rows, rows.map(tuple)
    return st.one_of(*kinds, st.builds(Pair, inner, inner), st.builds(Leg, inner, inner))


@given(st.recursive(st.floats(0, 1), holders, max_leaves=10), st.data())
def test_replacing_some_numbers_changes_those_alone_and_leaves_the_original(tree, data):
    params = Pair(tree, 0.5)
    before = slots(params, {})
    changed = data.draw(st.dictionaries(st.sampled_from(sorted(before)), st.floats(2, 3)))
    after = replaced(params, {before[name]: value for name, value in changed.items()})
    expected = {name: slot.default for name, slot in before.items()} | changed
    assert {name: slot.default for name, slot in slots(after, {}).items()} == expected
    assert (slots(params, {}), type(after.first)) == (before, type(tree))
