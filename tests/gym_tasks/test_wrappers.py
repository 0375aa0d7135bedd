"""A Gym task within wrappers gives what a plain loop gives."""

import gym_stacks
import gymnasium
import numpy as np
import pytest
from gym_stacks import Repeat, Ticks, Wander, cost_of, homeward, outline_of, stacked, stepper_of, steps_of
from gymnasium import wrappers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rcai import InputError

STACKS = st.lists(st.tuples(st.sampled_from(sorted(gym_stacks.WRAPPERS)), st.integers(1, 4)), max_size=5)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(Wander.SEEDINGS),
    STACKS,
    st.lists(st.integers(0, 2**30), min_size=3, max_size=3),
    st.integers(1, 20),
)
@example("np_random", [("clip", 1), ("sticky", 1)], [0, 1, 2], 5)
def test_any_stack_and_any_seeding_give_the_steps_of_a_plain_loop(seeding, stack, seeds, horizon):
    def make():
        return stacked(seeding, stack)

    length = outline_of(make).length
    stepper = stepper_of(make)
    plain = make()
    for seed, steps in zip(seeds, (length or 50, min(horizon, length or 50), length or 50), strict=True):
        expected = gym_stacks.plain_loop(plain, seed, steps)
        assert gym_stacks.rows_of(steps_of(stepper, seed, steps, act=homeward)) == expected
    if length:  # no episode outlasts the length that the task states
        assert len(gym_stacks.plain_loop(make(), seeds[0], 1000)) <= length


@pytest.mark.parametrize(
    ("make", "limits", "horizon", "cost"),
    [
        (lambda: Repeat(wrappers.TimeLimit(Ticks(), 200), 4), (None, 200), 50, 200),
        (lambda: Repeat(wrappers.TimeLimit(Ticks(), 200), 4), (None, 200), 300, 200),
        (lambda: wrappers.TimeLimit(Repeat(wrappers.TimeLimit(Ticks(), 200), 4), 40), (40, 200), 40, 160),
        (lambda: gym_stacks.TimeLimit(Ticks(), 10), (None, 10), 10, 110),
        (lambda: wrappers.FlattenObservation(wrappers.TimeLimit(Ticks(), 10)), (10, None), 25, 25),
    ],
)
def test_a_limit_is_a_length_and_is_lifted_only_if_it_counts_decisions(make, limits, horizon, cost):
    outline = outline_of(make)
    assert (outline.length, outline.inner_limit) == limits
    assert cost_of(stepper_of(make), horizon=horizon) == cost


def test_a_longer_horizon_lengthens_a_registered_task_for_that_episode_alone():
    stepper = stepper_of("gym:Pendulum-v1")
    for horizon in (230, 200):
        expected = gym_stacks.plain_loop(gymnasium.make("Pendulum-v1", max_episode_steps=horizon), 3, 1000)
        assert gym_stacks.rows_of(steps_of(stepper, 3, horizon, act=homeward)) == expected


class FourValues(Ticks):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs, reward, False, {}


class SixValues(Ticks):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward, 0.5, *rest


@pytest.mark.parametrize(("kind", "info"), [(FourValues, {}), (SixValues, {"cost": 0.5})])
def test_a_step_of_four_or_six_values_runs_under_make(kind, info):
    spec = gymnasium.envs.registration.EnvSpec("Odd-v0", kind, max_episode_steps=7)
    found = steps_of(stepper_of(lambda: gymnasium.make(spec)), horizon=7)
    assert (len(found), found[-1].truncated, found[-1].info) == (8, True, info)


def test_the_normalisers_are_removed_at_any_depth():
    def make(normalised=True):
        env = wrappers.ClipAction(Wander("np_random"))
        env = wrappers.NormalizeReward(env) if normalised else env
        env = wrappers.TransformObservation(env, lambda obs: obs + 1, None)
        env = wrappers.NormalizeObservation(env) if normalised else env
        return wrappers.TimeLimit(wrappers.FrameStackObservation(env, 2), 9)

    outline = outline_of(make)
    assert outline.removed == ("NormalizeObservation", "NormalizeReward")
    assert (outline.actions.low, outline.actions.high) == ((-1,), (1,))
    found = steps_of(stepper_of(make), 5, 9, act=homeward)[1:]
    costs, *_, observations = zip(*gym_stacks.plain_loop(make(False), 5, 9), strict=True)
    assert tuple(now.cost for now in found) == costs
    np.testing.assert_array_equal([now.flat for now in found], np.float32(observations))


class Holder(Ticks):
    def __init__(self):
        self.simulator = wrappers.NormalizeReward(Ticks())


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.ClipReward(wrappers.NormalizeReward(Ticks()), -10, 10),
        lambda: wrappers.TransformObservation(wrappers.NormalizeObservation(Ticks()), np.tanh, None),
        lambda: gym_stacks.TimeLimit(wrappers.NormalizeReward(Ticks()), 5),
        Holder,
    ],
)
def test_a_normaliser_on_which_other_code_may_rely_is_refused(make):
    with pytest.raises(InputError, match="cannot remove the wrapper Normalize"):
        stepper_of(make)


def test_names_are_read_from_any_layer():
    def make():
        named = wrappers.FlattenObservation(Ticks())
        named.observation_names = ["ticks"]
        return Repeat(named, 2)

    assert outline_of(make).names == (["ticks"], None)
