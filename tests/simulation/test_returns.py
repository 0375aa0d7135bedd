"""Nothing that a step returns is dropped, or taken for something else, without a word."""

import re
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from counting import KEY, counter, outcomes
from gymnax.environments import spaces

from rcai import InputError
from rcai.simulation.notes import first_non_finite, setting_notes
from rcai.simulation.simulator import prepare
from rcai.simulation.spaces import Box, Discrete, MultiDiscrete, WholeBox
from rcai.tasks.spaces import actions_of


@pytest.mark.parametrize("info", [({},), ()], ids=["with info", "without"])
def test_a_float_before_the_flag_is_a_second_cost_and_ends_nothing(info):
    task = counter(lambda n, p: (-1.0, p.toll * (n > 1), n == 5, *info))
    seen = outcomes(task)
    assert seen.terminated.tolist() == [False] * 4 + [True, False]
    assert seen.signals["info.cost"].tolist() == [0] + [0.5] * 5
    (note,) = setting_notes(task, {})
    assert "(obs, state, reward, cost, done" in note and 'info["cost"], which is not counted' in note


def test_two_flags_without_info_are_terminated_and_truncated():
    seen = outcomes(counter(lambda n, p: (-1.0, n == 4, n == 2)))
    assert (np.flatnonzero(seen.terminated).tolist(), np.flatnonzero(seen.done).tolist()) == ([3], [1, 3, 5])


def test_a_flag_may_be_a_float_of_0_or_1_but_no_other_number_is_a_result():
    task = counter(lambda n, p: (-1.0, 2 * p.toll * (n == 3), {}))
    assert np.flatnonzero(outcomes(task).terminated).tolist() == [2]
    assert "done should be boolean" in setting_notes(task, {})[0]
    assert np.isnan(outcomes(task, {"toll": 0.2}).cost[2])
    assert "an end flag that is neither 0 nor 1, at step 3" in first_non_finite(*prepare(task, {"toll": 0.2}))


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        (lambda n, p: (n == 5, -1.0, {}), "done takes other values than 0 and 1"),
        (lambda n, p: (-1.0, 3.0 * (n > 1), 1.0 * (n == 5), {}), "other values than 0 and 1"),
        (lambda n, p: (-1.0, n == 5, 1.0 * (n > 1), {}), "truncated is no boolean, and is set before the time limit"),
        (lambda n, p: (jnp.ones(2), False, {}), r"one number as reward, not float32 of shape \(2,\)"),
        (lambda n, p: ({"a": 1.0, "b": 2.0}, False, {}), "one number as reward, not a dict"),
        (lambda n, p: (1j, False, {}), "one number as reward"),
        (lambda n, p: (-1.0, jnp.zeros(3, bool), {}), "one number as done"),
        (lambda n, p: (-1.0, False, jnp.zeros(3, bool), {}), "one number as truncated"),
        (lambda n, p: (-1.0, 0.5, False, False, {}), "step must return"),
    ],
)
def test_what_cannot_be_read_is_refused(returns, message):
    with pytest.raises(InputError, match=message):
        prepare(counter(returns), {})


def test_each_single_number_in_info_is_a_signal():
    def returns(n, params):
        info = {"n": n, "late": n > 5, "heat": {"core": jnp.full(1, 2.0)}, "map": jnp.ones(3), "by": "me", "key": KEY}
        return -1.0, False, info

    task = counter(returns)
    assert {name: (value.dtype, value.shape, value.sum()) for name, value in outcomes(task).signals.items()} == {
        "info.n": (jnp.float32, (6,), 21),
        "info.late": (jnp.float32, (6,), 1),
        "info.heat.core": (jnp.float32, (6,), 12),
    }
    assert setting_notes(task, {}) == []


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ({"returns": lambda n, p: (-1.0, False, {"cost": 2.0})}, 'info["cost"], which is not counted'),
        ({"returns": lambda n, p: (-1.0, False, {"costs": jnp.ones(3)})}, 'info["costs"], which is not counted'),
        ({"returns": lambda n, p: (-1.0, jnp.ones(3), False, {})}, 'info["cost"], which is not counted'),
        ({"returns": lambda n, p: (-1.0, False, 2.0)}, "info is a number, which is not counted"),
        ({"returns": lambda n, p: (-1.0, False, {"action_mask": jnp.ones(2)})}, "first action may be any"),
    ],
)
def test_a_cost_that_is_not_counted_and_a_mask_that_comes_late_get_a_note(members, said):
    (note,) = setting_notes(counter(**members), {})
    assert said in note


@pytest.mark.parametrize("size", [(), (2,)])
def test_a_parameter_that_only_feeds_info_is_read(size):
    task = counter(lambda n, p: (-1.0, False, {"wear": jnp.full(size, p.toll)}))
    (note,) = setting_notes(task, {"toll": 2})
    assert "toll changes only a step's info" in note


def lowered_cost(task):
    simulator, task_params = prepare(task, {})

    def cost(key, task_params):
        return simulator.step(key, simulator.reset(key, task_params), 0, task_params)[1].cost

    return jax.jit(cost).lower(KEY, task_params).as_text()


def test_a_signal_that_is_not_used_is_not_computed():
    assert "cosine" in lowered_cost(counter(lambda n, p: (jnp.cos(p.toll), False, {})))
    assert "cosine" not in lowered_cost(counter(lambda n, p: (p.toll, False, {"wave": jnp.cos(p.toll)})))


def test_a_tasks_matrix_products_are_at_full_precision_whatever_the_default():
    square = jax.jit(lambda x: (x @ x).sum())
    task = counter(lambda n, p: (square(jnp.full((2, 2), p.toll)), False, {}))
    with jax.default_matmul_precision("bfloat16"):
        (product,) = re.findall("dot_general.*", lowered_cost(task))
    assert "[HIGHEST, HIGHEST]" in product


def spoilt(value, at, start=0.0, shown=False, ends=True):
    """Its state is a count and a level, which becomes `value` at step `at`. Every reward is finite."""
    return counter(
        lambda state, p: (-1.0, ends & (state[0] == at), {}),
        start=lambda p: (0, start),
        move=lambda key, state, p: (state[0] + 1, jnp.where(state[0] + 1 >= at, value, 1.0)),
        observe=lambda state: jnp.full(1, state[1] if shown else 0.0),
    )


@pytest.mark.parametrize(("value", "how"), [(np.nan, {}), (np.inf, {}), (np.nan, {"shown": True, "ends": False})])
def test_a_blow_up_has_no_cost(value, how):
    assert np.isnan(outcomes(spoilt(value, 3, **how)).cost[:3]).tolist() == [False, False, True]


def test_a_blow_up_is_blamed_on_the_task():
    assert "a state that is NaN or infinite, at step 3" in first_non_finite(*prepare(spoilt(np.nan, 3), {}))


@pytest.mark.parametrize("how", [{"at": 3, "start": np.inf}, {"at": 6, "shown": True}], ids=["marker", "after the end"])
def test_infinity_that_does_no_harm_is_no_blow_up(how):
    assert outcomes(spoilt(np.inf, **how)).cost.tolist() == [1] * 6


def test_a_count_that_starts_as_false_is_not_cut_back_to_a_boolean():
    task = counter(lambda n, p: (-n, False, {}), start=lambda p: False)
    assert outcomes(task).cost.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (SimpleNamespace(low=-1, high=2, shape=(2,), dtype=jnp.float32), Box((2,), (-1, -1), (2, 2))),
        (SimpleNamespace(low=np.zeros(2), high=3.0), Box((2,), (0, 0), (3, 3))),
        (gymnasium.spaces.Box(0, 3, (1,), np.int32), WholeBox((1,), (0,), (3,))),
        (SimpleNamespace(n=3), Discrete(3)),
        (gymnasium.spaces.Discrete(3), Discrete(3)),
        (gymnasium.spaces.Discrete(3, start=-1), MultiDiscrete(3, (3,), (-1,), ())),
        (gymnasium.spaces.MultiDiscrete([2, 3], start=[0, 5]), MultiDiscrete(6, (2, 3), (0, 5), (2,))),
        (gymnasium.spaces.MultiBinary(2), MultiDiscrete(4, (2, 2), (0, 0), (2,))),
    ],
)
def test_a_space_is_known_by_its_fields(space, actions):
    assert actions_of(space) == actions


@pytest.mark.parametrize(
    "space",
    [
        gymnasium.spaces.MultiBinary(11),
        gymnasium.spaces.MultiDiscrete([10] * 30),
        spaces.Tuple([spaces.Discrete(2)]),
    ],
)
def test_another_space_or_one_of_too_many_choices_is_refused(space):
    with pytest.raises(InputError, match="action_space"):
        actions_of(space)


def test_a_task_with_its_own_spaces_runs():
    task = counter(action_space=SimpleNamespace(low=-1, high=1, shape=()), observation_space=SimpleNamespace(n=4))
    assert (outcomes(task).cost.sum(), task.info.encoding.categories) == (6, ((0, 0, 4),))
