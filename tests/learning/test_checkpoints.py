"""With discrete actions in long episodes, RSAC ends with an earlier actor if that is clearly better."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TINY, built, trained_state

from rcai.learning.auto.checkpoints import KEPT

CARTPOLE = TINY | {"env": "CartPole-v1", "steps": 1000, "envs": 1}


def balancing(like):
    """Weights that push the cart the way that the pole falls."""
    zeros = jax.tree.map(jnp.zeros_like, like)
    falling = jnp.array([0.1, 0.5, 10.0, 2.0])
    return zeros | {"w0": zeros["w0"].at[:, 0].set(falling), "w1": zeros["w1"].at[0, 1].set(1.0)}


@pytest.fixture(scope="module")
def agent():
    trainer, inputs = built(CARTPOLE, 500)
    return trainer, inputs, trained_state(trainer, inputs).learned


def test_it_keeps_the_actors_of_its_last_reviews(agent):
    earlier = agent[2].checkpoints
    np.testing.assert_allclose(earlier.maturity, 1 - np.arange(KEPT, 0, -1) / 20, rtol=1e-6)
    assert len(np.unique(earlier.actor["b1"], axis=0)) == KEPT


def test_a_clearly_better_actor_wins_unless_it_is_from_before_eta_was_whole(agent):
    trainer, inputs, learned = agent
    good = balancing(learned.actor)

    @jax.jit
    def policy(place, eta):
        actors = jax.tree.map(lambda every, one: every.at[place].set(one), learned.checkpoints.actor, good)
        planted = learned._replace(checkpoints=learned.checkpoints._replace(actor=actors))
        return trainer.given(inputs.per_agent, inputs.shared, {"eta": eta}).policy(jax.random.key(0), planted)

    wins = [np.array_equal(policy(*case)["w0"], good["w0"]) for case in [(0, 0.0), (KEPT - 1, 0.01), (0, 0.01)]]
    assert wins == [True, True, False]


@pytest.mark.parametrize("other", [{"preset": "fast"}, {"algo": "dsac"}, {"env": "maze"}])
def test_no_other_agent_does_so(other):
    assert not built(CARTPOLE | other, 500)[0].selects_checkpoints
