"""Episodes that are cut short, and the replay of rare states."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, built, trained_state

from rcai.learning.auto.adaptation import EARLY, Adaptation, cut_short
from rcai.learning.auto.normalisation import RunningNormaliser, Scales
from rcai.learning.auto.rare_states import rarest
from rcai.learning.replay import Replay
from rcai.policies.networks import InputMap
from rcai.simulation.player import COST, Transition, View

NORMALISER = RunningNormaliser(2, 50)


def episode(costs, obs=None):
    costs = jnp.asarray(costs, jnp.float32)
    time = jnp.arange(len(costs))
    obs = jnp.zeros((len(costs), 2)) if obs is None else jnp.asarray(obs, jnp.float32)
    never = jnp.zeros(len(costs), bool)
    return Transition(View(obs, time, costs.cumsum() - costs), None, {COST: costs}, never, View(obs, time + 1), never)


@pytest.mark.parametrize("constant", [0, -500])
def test_early_in_a_run_growing_costs_end_an_episode_and_a_toll_does_not(constant):
    adaptation, scales = Adaptation.first(), NORMALISER.init()
    growing = episode(constant + 2.0 ** np.arange(12))
    runs_away = jax.jit(partial(adaptation.runs_away, scales))
    cut = runs_away(growing, 0.1)
    assert cut.argmax() == 7  # 128 − 1, and the 120 before it, are over four times 16 − 1
    assert cut_short(growing, cut, 10).cost[7] == 3 * (constant + 128) and cut_short(growing, cut, 10).terminated[7]
    assert not runs_away(growing, EARLY).any()
    assert not runs_away(episode(constant + np.r_[1, 2, 1, 2, 1, 2, 500, 1, 2]), 0.1).any()


@given(st.integers(1, 300))
def test_the_replay_draws_from_just_the_steps_that_it_holds(added):
    assert set(Replay(100, 1, 1).rows(added, np.arange(100, dtype=np.uint32)).tolist()) == set(range(min(added, 100)))


@pytest.mark.parametrize(
    ("added", "kept"), [(60, range(20, 60)), (110, [*range(20, 100), *range(10)]), (300, range(100))]
)
def test_the_replay_can_forget_its_first_steps(added, kept):
    assert set(Replay(100, 1, 1).rows(added, np.arange(100, dtype=np.uint32), forgotten=20).tolist()) == set(kept)


def test_a_rare_state_is_chosen_by_its_observation_in_scaled_units_and_never_by_its_outcome():
    buffer = jnp.array([[10.0, 0, 0, 99, 99, 99, 0], [0, 2, 0, 0, 0, 0, 0], [0, -7, 0, 0, 0, 0, 0]])
    scaled = InputMap(jnp.zeros(2), jnp.array([0.1, 1.0]))
    assert rarest(buffer, jnp.array([[0, 1], [1, 2]]), scaled).tolist() == [0, 2]


def test_a_delayed_actor_takes_every_other_step():
    def steps(**options):
        learned = trained_state(*built(TINY | {"warmup": 100} | options)).learned.networks
        return int(learned["actor"].moments.count), int(learned["critics"].moments.count)

    assert steps() == (150, 300)
    assert steps(preset="fast") == (300, 300)


def test_frozen_scales_keep_a_trained_actors_inputs_as_they_are():
    near, far = jnp.arange(3.0)[:, None], jnp.full((10**6, 1), 2.0)
    update = jax.jit(lambda scales, x: scales.update(x, x[:, 0], x[:, 0] < 0))
    scales = update(Scales.empty(1), near)
    flooded, frozen = (update(each, far) for each in (scales, scales.frozen()))
    np.testing.assert_array_equal(frozen.inputs.standardiser, scales.inputs.standardiser)
    assert flooded.inputs.mean > 1.9 and frozen.costs.mean > 1.9
