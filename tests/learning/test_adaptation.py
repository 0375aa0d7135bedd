"""Scale adaptation, episodes that are cut short, and the replay of rare states."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, built, trained_state

from rcai.learning.auto.adaptation import EARLY, Adaptation, cut_short
from rcai.learning.auto.normalisation import RunningNormaliser, Scales
from rcai.learning.auto.rare_states import rarest
from rcai.learning.learner import Trainable
from rcai.learning.replay import Replay
from rcai.learning.trainer import Learned
from rcai.policies.networks import MLP, InputMap, first_weights, outputs_of
from rcai.simulation.player import COST, Transition, View

ACTOR = MLP((4,), 2)
NORMALISER = RunningNormaliser(2, 50)


def episode(costs, obs=None):
    costs = jnp.asarray(costs, jnp.float32)
    time = jnp.arange(len(costs))
    obs = jnp.zeros((len(costs), 2)) if obs is None else jnp.asarray(obs, jnp.float32)
    never = jnp.zeros(len(costs), bool)
    return Transition(View(obs, time, costs.cumsum() - costs), None, {COST: costs}, never, View(obs, time + 1), never)


def networks(seed):
    return {"actor": Trainable.of(first_weights(ACTOR, jax.random.key(seed), 2)), "critics": jnp.float32(seed)}


def observed(learned, steps):
    def update(scales):
        return NORMALISER.update(scales, steps)

    return learned._replace(
        normaliser=update(learned.normaliser), adaptation=learned.adaptation.update(steps, False, update)
    )


def reviewed(learned, untrained, maturity):
    kept, scales, adaptation = learned.adaptation.review(learned.networks, learned.normaliser, untrained, maturity)
    return Learned(kept, scales, adaptation=adaptation)


@jax.jit
def after_two_intervals(first, second, ran_away=True):
    learned = Learned(networks(0), NORMALISER.init(), adaptation=Adaptation.first(2))
    learned = reviewed(observed(learned, first), networks(1), 0.05)
    unstable = learned.adaptation._replace(reach=jnp.where(ran_away, 0.15, 1.0))
    before = observed(learned._replace(adaptation=unstable), second)
    return before, reviewed(before, networks(2), 0.1)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans())
def test_a_reset_takes_the_latest_scales_and_new_critics_and_leaves_the_policy_as_it_was(seed, one_is_constant):
    rng = np.random.default_rng(seed)
    obs = 3 + rng.normal(size=(40, 2)) * [1, not one_is_constant]
    costs = rng.exponential(1, 40)
    before, after = after_two_intervals(
        episode(np.linspace(0, 1000, 40), rng.normal(0, 30, (40, 2))), episode(costs, obs)
    )
    assert after.networks["critics"] == 2 and after.normaliser.costs.rows == 40
    assert after.normaliser.units.unit == pytest.approx(costs.std(), rel=1e-4)

    def outputs(learned):
        return outputs_of(ACTOR, learned.actor, NORMALISER.input_map(learned.normaliser)(jnp.float32(obs)))

    np.testing.assert_allclose(outputs(after), outputs(before), atol=1e-5)


@pytest.mark.parametrize("first", [np.linspace(0, 1.5, 40), np.r_[-100, np.linspace(0, 1, 39)]], ids=["same", "luck"])
def test_there_is_none_if_costs_have_not_shrunk_or_if_a_rare_success_would_be_forgotten(first):
    _, after = after_two_intervals(episode(first), episode(np.linspace(0, 1, 40)))
    assert after.networks["critics"] == 0 and after.normaliser.costs.rows == 80


def test_nor_is_there_one_if_episodes_never_ran_away():
    _, after = after_two_intervals(episode(np.linspace(0, 1000, 40)), episode(np.linspace(0, 1, 40)), ran_away=False)
    assert after.networks["critics"] == 0


@pytest.mark.parametrize("constant", [0, -500])
def test_early_in_a_run_growing_costs_end_an_episode_and_a_toll_does_not(constant):
    adaptation, scales = Adaptation.first(2), NORMALISER.init()
    growing = episode(constant + 2.0 ** np.arange(12))
    runs_away = jax.jit(partial(adaptation.runs_away, scales))
    cut = runs_away(growing, 0.1)
    assert cut.argmax() == 7  # 128 − 1, and the 120 before it, are over four times 16 − 1
    assert cut_short(growing, cut, 10).cost[7] == 3 * (constant + 128) and cut_short(growing, cut, 10).terminated[7]
    assert not runs_away(growing, EARLY).any()
    assert not runs_away(episode(constant + np.r_[1, 2, 1, 2, 1, 2, 500, 1, 2]), 0.1).any()


@given(st.integers(1, 300), st.integers(1, 400))
def test_the_replay_draws_from_just_the_latest_steps(added, latest):
    rows = Replay(100, 1, 1).rows(added, np.arange(100, dtype=np.uint32), np.float32(latest))
    assert set(rows.tolist()) == {step % 100 for step in range(added)[-min(latest, 100) :]}


def test_a_rare_state_is_chosen_by_its_observation_in_scaled_units_and_never_by_its_outcome():
    buffer = jnp.array([[10.0, 0, 0, 99, 99, 99, 0], [0, 2, 0, 0, 0, 0, 0], [0, -5, 0, 0, 0, 0, 0]])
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
