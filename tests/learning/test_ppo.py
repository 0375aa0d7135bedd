import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import PROBES

import rcai
from rcai.learning.learners.ppo import clipped_surrogate
from rcai.learning.learners.rspg import lambda_returns
from rcai.policies.distributions import Categorical, SquashedGaussian
from rcai.risk import entropic_risk

SMALL = {"algo": "ppo", "hidden": [8], "batch_size": 256, "episodic": True, "seeds": 1}


@pytest.mark.parametrize("eta", [-0.7, 0.8])
@pytest.mark.parametrize("gamma", [1.0, 0.8])
def test_the_true_value_is_the_risk_of_the_mixed_returns_and_not_of_the_linear_ones(eta, gamma):
    """Four steps each cost 0 or 2, in every possible order."""
    costs = np.array(list(itertools.product([0.0, 2.0], repeat=4))).T
    values = entropic_risk([0, 2], eta) * np.array([sum(gamma ** np.arange(left)) for left in (4, 3, 2, 1, 0)])
    ahead = np.repeat(values[1:, None], 16, 1)
    ends = np.repeat(np.arange(4)[:, None] == 3, 16, 1)

    def risk(mixing):
        return entropic_risk(np.asarray(lambda_returns(costs, ahead, ends, ends, gamma, 0.8, mixing)[0]), eta)

    assert risk(eta) == pytest.approx(values[0], rel=1e-5)
    assert risk(0.0) != pytest.approx(values[0], rel=0.01)


@pytest.mark.parametrize("distribution", [SquashedGaussian(2), Categorical(4)])
def test_the_ratio_is_that_of_the_two_densities(distribution):
    old, new = 0.3 * jax.random.normal(jax.random.key(0), (2, 50, 4))
    noise = distribution.noise(jax.random.key(1), (50,))
    action, old_log_pi = distribution.sample(old, noise)
    expected = distribution.log_prob(new, action) - old_log_pi
    np.testing.assert_allclose(distribution.log_ratio(new, old, noise), expected, atol=2e-3)


def test_the_clip_stops_a_gain_and_never_a_loss():
    slopes = jax.vmap(jax.grad(clipped_surrogate))(jnp.log(jnp.array([2, 2, 0.5, 0.5])), jnp.array([-1.0, 1, 1, -1]))
    np.testing.assert_allclose(slopes, [0, 2, 0, -0.5], atol=1e-6)


@pytest.mark.slow
def test_its_stake_is_the_best_one_for_each_eta(tmp_path):
    rcai.train(tmp_path, env=f"{PROBES}:Ledge", eta=[0, 4], steps=230_400, **SMALL)
    for eta in (0, 4):
        assert rcai.load_policy(tmp_path, eta)(np.zeros(1), time=1).item() == pytest.approx(4 / (8 + eta), abs=0.04)
