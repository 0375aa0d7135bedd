"""What one step of a Gym task takes and gives: actions, masks and observations."""

import datetime
from collections import OrderedDict
from fractions import Fraction

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gym_stacks import Repeat, Ticks, stepper_of, steps_of
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rcai import InputError
from rcai.tasks.gym.returns import scenario_name


def giving(where, name, value):
    """A task with three actions that gives this from its second step on."""

    class Task(Ticks):
        def reset(self, seed=None, options=None):
            super().reset(seed)
            return self.step(0)[0], {}

        def step(self, action):
            obs, *rest, info = super().step(action)
            if where == "obs":
                obs = {name: np.array(value)}
            elif self.ticks > 2 and where == "info":
                info = {name: value}
            elif self.ticks > 2:
                setattr(self, name, value if where == "attribute" else lambda: value)
            return obs, *rest, info

    return stepper_of(lambda: gymnasium.wrappers.TimeLimit(Repeat(Task(), 1), 9))


@pytest.mark.parametrize(
    ("where", "name", "value", "mask"),
    [
        ("obs", "mask", [1, 0, 1], [1, 0, 1]),
        ("obs", "mask", [1, 0, 1, 1], None),
        ("info", "action_mask", np.int8([0, 1, 1]), [0, 1, 1]),
        ("info", "legal_actions", [2], [0, 0, 1]),
        ("info", "legal_actions", [0, 1, 2], [1, 1, 1]),
        ("info", "valid_actions", 2, None),
        ("method", "action_mask", [True, False, False], [1, 0, 0]),
        ("method", "action_masks", [True, True, False], [1, 1, 0]),
        ("method", "get_avail_actions", [0, 1, 1], [0, 1, 1]),
        ("attribute", "legal_moves", {0, 2}, [1, 0, 1]),
        ("attribute", "valid_actions", ["buy", "hold", "sell"], None),
    ],
)
def test_a_mask_is_read_under_any_usual_name_whenever_it_comes(where, name, value, mask):
    _, early, late = steps_of(giving(where, name, value), horizon=2)
    assert (late.mask if mask is None else late.mask.tolist()) == mask
    assert where == "obs" or early.mask is None


@pytest.mark.parametrize(
    ("name", "value"), [("action_mask", [1, 0]), ("legal_actions", [0, 7]), ("invalid_action_mask", [1, 0, 0])]
)
def test_a_mask_that_has_no_one_meaning_is_refused(name, value):
    with pytest.raises(InputError, match=f"step 2 .*{name}"):
        steps_of(giving("info", name, value), horizon=2)


def test_zero_and_one_list_both_of_two_actions_unless_the_task_also_gives_flags():
    class Task(Ticks):
        action_space = spaces.Discrete(2)

        def legal_actions(self):
            return [[0, 1], [1], [1, 1]][self.ticks]

    assert [now.mask.tolist() for now in steps_of(stepper_of(Task), horizon=1)] == [[1, 1], [0, 1]]
    with pytest.raises(InputError, match="no one meaning"):
        steps_of(stepper_of(Task), horizon=2)


class Changing(Ticks):
    """It takes on another action space after its first step, and keeps the last action."""

    def __init__(self, first, then):
        self.action_space = first
        self.then = then

    def step(self, action):
        self.action = action
        if isinstance(self.then, int):
            self.action_space.n = self.then
        else:
            self.action_space = self.then
        return super().step(action)


@pytest.mark.parametrize(
    ("first", "then", "mask"),
    [
        (spaces.Discrete(3), spaces.Discrete(2, start=1), [0, 1, 1]),
        (spaces.Discrete(3), 1, [1, 0, 0]),
        (spaces.MultiDiscrete([2, 2]), spaces.MultiDiscrete([2, 1]), [1, 0, 1, 0]),
    ],
)
def test_a_discrete_space_that_shrinks_is_a_mask(first, then, mask):
    start, now = steps_of(
        stepper_of(Changing, first=first, then=then), horizon=1, act=lambda obs: np.zeros(first.shape)
    )
    assert start.mask is None
    assert now.mask.tolist() == mask


def test_a_tuple_holds_the_flags_of_each_part_of_an_action():
    class Task(Ticks):
        action_space = spaces.MultiDiscrete([2, 2])
        action_mask = (np.int8([1, 0]), np.int8([1, 1]))

    assert stepper_of(Task).reset(0, 1).mask.tolist() == [1, 1, 0, 0]
    Task.action_mask = ((1, 0), (1, 1))  # this may as well be a table of the combinations
    with pytest.raises(InputError, match="cannot tell"):
        stepper_of(Task).reset(0, 1)


def test_actions_are_clipped_to_a_box_that_shrinks():
    stepper = stepper_of(Changing, first=spaces.Box(-1, 1), then=spaces.Box(-1, 0.5))
    steps_of(stepper, horizon=2, act=lambda obs: 0.75)
    assert stepper.stack.layers[0].action == 0.5


@pytest.mark.parametrize(("first", "then"), [(spaces.Discrete(3), 4), (spaces.Box(-1, 1), spaces.Box(0, 2))])
def test_a_space_that_grows_is_refused(first, then):
    with pytest.raises(InputError, match="action_space has become"):
        steps_of(stepper_of(Changing, first=first, then=then), horizon=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_action_is_rounded_only_to_the_type_of_its_space(dtype):
    space = spaces.Box(-1, 1, (1, 2), dtype)
    stepper = stepper_of(Changing, first=space, then=space)
    steps_of(stepper, horizon=1, act=lambda obs: [0.1, 1 + 1e-9])
    assert stepper.stack.layers[0].action.tolist() == [[float(dtype(0.1)), 1]]
    assert space.contains(stepper.stack.layers[0].action)


class Shows(Ticks):
    def __init__(self, first, then):
        self.first = first
        self.then = then

    def reset(self, seed=None, options=None):
        return self.first, {}

    def step(self, action):
        return self.then, 0, False, False, {}


def test_an_observation_keeps_its_wide_numbers_and_its_text():
    obs = OrderedDict(t=1_699_999_981, mission="go north", p=np.float64(0.1))
    for now in steps_of(stepper_of(Shows, first=obs, then=dict(reversed(obs.items()))), horizon=1):
        assert now.obs == obs
        np.testing.assert_array_equal(now.flat, np.float32([0.1, 1_699_999_981]), strict=True)


@pytest.mark.parametrize(
    ("first", "then"),
    [([1, 2], [1, 2, 3]), ({"a": 1}, {"b": 1}), ({"a": [1], "b": [1, 2]}, {"a": [1, 2], "b": [1]})],
)
def test_an_observation_whose_keys_or_sizes_change_is_refused(first, then):
    with pytest.raises(InputError, match="same keys and sizes"):
        steps_of(stepper_of(Shows, first=first, then=then), horizon=1)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("2017-02-08", ["2017-02-08", np.str_("2017-02-08"), b"2017-02-08", datetime.date(2017, 2, 8)]),
        (
            "2017-02-08",
            [datetime.datetime(2017, 2, 8), pd.Timestamp("2017-02-08", tz="+09:30"), pd.Period("2017-02-08")],
        ),
        ("2017-02-08", [np.datetime64("2017-02-08", unit) for unit in ("D", "h", "s", "ns")]),
        ("2017-02-08", [pd.Timestamp("2017-02-08"), np.array(["2017-02-08"], "datetime64[ns]")]),
        ("2017-02-08 10:30:00", [pd.Timestamp("2017-02-08 10:30"), np.datetime64("2017-02-08T10:30", "ns")]),
        ("(2017-02-08, SA, 3)", [(pd.Timestamp("2017-02-08"), np.str_("SA"), np.int64(3))]),
        ("(2017, 3)", [[2017, 3.0], np.array([2017, 3])]),
        (3, [3, 3.0, np.int8(3), np.float32(3), np.array(3), np.array([[3.0]]), (3,), Fraction(3)]),
        ("0.1", [0.1, np.float32(0.1), np.float32([0.1])]),
        ("9007199254740993", [2**53 + 1, np.int64(2**53 + 1), np.array([2**53 + 1])]),
        (None, [None, np.nan, pd.NaT, np.datetime64("NaT", "ns")]),
    ],
)
def test_a_scenario_is_named_by_its_value_whatever_its_type(name, values):
    assert {(type(found), found) for found in map(scenario_name, values)} == {(type(name), name)}


@given(st.integers(0, 2**62), st.sampled_from([0, 10**30]))
def test_scenarios_that_differ_in_their_last_digit_have_different_names(number, offset):
    for make in (
        lambda n: n + offset,
        lambda n: 1 + Fraction(n, 2**64),
        lambda n: np.datetime64(n, "ns"),
        lambda n: pd.Timestamp(n),
        lambda n: np.array([0, 1 + (n % 2**52) / 2**52]),
    ):
        assert scenario_name(make(number)) != scenario_name(make(number + 1))
