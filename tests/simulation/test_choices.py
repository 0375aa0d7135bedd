"""Action masks, MultiDiscrete actions and history, from training to export."""

import itertools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from counting import KEY, counter, outcomes
from exported import documented_act
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, table

import rcai
from rcai.simulation.notes import first_non_finite
from rcai.simulation.records import policy_record
from rcai.simulation.simulator import prepare
from rcai.simulation.spaces import MultiDiscrete

STALLS, CUE = (f"{ROOT / 'tests' / 'choosing_tasks.py'}:{name}" for name in ("Stalls", "Cue"))
SMALL = {"steps": 1500, "hidden": [16], "batch_size": 32, "seeds": 1, "episodic": True}


def exported(folder):
    """The function that docs/python.md gives."""
    return documented_act(rcai.export(folder))


@settings(max_examples=8)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(-2, 2), st.randoms())
def test_combinations_and_their_masks_are_those_of_a_plain_product(counts, first, random):
    actions = MultiDiscrete.of(counts, first)
    every = list(itertools.product(*(range(first, first + count) for count in counts)))
    assert actions.table.tolist() == [list(each) for each in every]
    number = random.randrange(len(every))
    assert actions.number(every[number]) == number
    parts = [[random.random() < 0.7 for _ in range(count)] for count in counts]
    allowed = actions.allowed(np.concatenate(parts))
    assert allowed.tolist() == [all(flags) for flags in itertools.product(*parts)]


@pytest.fixture(scope="module")
def best():
    """The costs of selling all that is allowed."""
    return rcai.evaluate(lambda obs, key, *, mask: jnp.array([mask[1].any(), mask[0].sum() - 1]), STALLS, episodes=50)


@pytest.mark.parametrize(("algo", "more"), [("rsac", {"envs": 4, "action_noise": 0.1}), ("rspg", {"steps": 6000})])
def test_no_learner_takes_a_forbidden_action_and_each_sells_all(tmp_path, best, algo, more):
    rcai.train(tmp_path, env=STALLS, algo=algo, **SMALL | more)
    assert table(tmp_path, "training").cost.max() <= 0
    policy = rcai.load_policy(tmp_path)
    assert set(best) == {0, -1, -2, -3}
    np.testing.assert_array_equal(rcai.evaluate(policy, STALLS, episodes=50, deterministic=True), best)
    assert rcai.evaluate(policy, STALLS, {"action_noise": 1.0}, episodes=50).max() <= 0

    with pytest.raises(rcai.InputError, match="mask="):
        policy([0.0], time=1)
    assert policy([0.0], time=1, mask=([1, 0], [1, 1, 0])).tolist() == [0, 1]
    assert exported(tmp_path)(np.array([0.0, 1.0]), mask=[1, 1, 0, 0, 0, 0]).tolist() == [0, 1]


def test_a_controller_that_breaks_the_mask_is_an_error_and_so_is_a_delay():
    with pytest.raises(rcai.InputError, match=r"returned 1, 2 at step \d .* forbids that"):
        rcai.evaluate(lambda obs, key: jnp.array([1, 2]), STALLS, episodes=5)
    with pytest.raises(rcai.InputError, match="delayed action"):
        rcai.evaluate(lambda obs, key: jnp.array([0, 0]), STALLS, {"action_delay": 1})


ONLY_SECOND = np.array([False, True])


@pytest.mark.parametrize(
    "members",
    [
        {"observe": lambda n: {"mask": ONLY_SECOND}},
        {"observe": lambda n: {"action_masks": ONLY_SECOND}},
        {"action_mask": lambda state: ONLY_SECOND},
        {"get_action_mask": lambda: ONLY_SECOND},
    ],
)
def test_a_mask_under_another_usual_name_is_obeyed(members):
    task = counter(**members)
    simulator, task_params = prepare(task, {})
    assert policy_record(task)["masked"] and simulator.reset(KEY, task_params).mask.tolist() == [False, True]


@pytest.mark.parametrize(
    "members",
    [
        {"observe": lambda n: {"action_mask": jnp.ones(3, bool)}},
        {"observe": lambda n: {"legal_actions": jnp.array([1, -1])}},
        {"observe": lambda n: {"invalid_action_mask": ONLY_SECOND}},
        {"observe": lambda n: {"player": {"mask": ONLY_SECOND}}},
        {"action_masks": lambda: None},
        {"action_masks": lambda: np.eye(2), "action_space": lambda params: gymnasium.spaces.MultiDiscrete([2, 2])},
    ],
)
def test_a_mask_that_cannot_be_read_for_sure_is_refused(members):
    with pytest.raises(rcai.InputError, match="action mask"):
        policy_record(counter(**members))


def test_a_mask_of_something_else_and_two_parts_of_two_flags_are_no_trouble():
    assert "masked" not in policy_record(counter(observe=lambda n: {"mask": jnp.ones(5), "num_valid_actions": 2}))
    pairs = gymnasium.spaces.MultiDiscrete([2, 2])
    simulator, task_params = prepare(
        counter(action_masks=lambda: ([1, 1], [0, 1]), action_space=lambda params: pairs), {}
    )
    assert simulator.reset(KEY, task_params).mask.tolist() == [False, True, False, True]


def test_a_mask_that_allows_nothing_is_the_tasks_fault():
    task = counter(observe=lambda n: {"action_mask": jnp.full(2, n != 2)})
    assert np.isnan(outcomes(task).cost[:3]).tolist() == [False, False, True]
    assert "allows nothing, at step 3" in first_non_finite(*prepare(task, {}))


@pytest.mark.slow
def test_a_cue_from_the_step_before_is_followed_with_history_and_not_by_reading_the_observation(tmp_path):
    rcai.train(tmp_path, env=CUE, history=2, **SMALL)
    policy = rcai.load_policy(tmp_path)
    assert rcai.evaluate(policy, CUE, episodes=200, deterministic=True).mean() == 0
    assert rcai.evaluate(lambda obs, key: (obs[0] > 0).astype(int), CUE, episodes=200).mean() > 0.35

    for cue in (0, 1):
        first = jnp.array([2.0 * cue - 1])
        history = policy.history.after(policy.history.start(first), first, 1)
        assert history.tolist() == [[first[0], 0, 1], [first[0], 0, 0]]
        assert jax.jit(policy)(jnp.zeros(1), time=1, history=history) == cue
        assert exported(tmp_path)(np.concatenate([[0.0], history.ravel(), [1.0]])) == cue
