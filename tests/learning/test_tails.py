"""The learners that minimise a CVaR."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import PROBES

import rcai
from rcai.learning.learners import dsac
from rcai.learning.objectives import cvar
from rcai.stats import statistics


@pytest.mark.parametrize("algo", ["cvar", "dsac"])
@pytest.mark.slow
def test_with_discrete_actions_they_pay_for_safety_only_where_the_tail_is_worth_it(tmp_path, algo):
    """The fare costs 3. Dodging it costs 10 one time in five: 10 in the worst tenth, and 2.2 in the worst 90%."""
    small = {"hidden": [16], "batch_size": 64, "envs": 16, "steps": 32_000}
    trained = rcai.train(tmp_path, env=f"{PROBES}:Fare", algo=algo, tail=[0.1, 0.9], seeds=1, **small)
    policies = [rcai.load_policy(tmp_path, variant=name) for name in trained.variants]
    assert [policy(np.zeros(1), time=0, spent=0.0).item() for policy in policies] == [0, 1]


@pytest.mark.parametrize("algo", ["cvar", "dsac"])
def test_they_take_no_eta(tmp_path, algo):
    with pytest.raises(rcai.InputError, match="has no η"):
        rcai.train(tmp_path, env="maze", algo=algo, eta=0.1)


def test_the_quantile_loss_is_least_at_the_targets_quantiles():
    """The targets stand for a skewed law, on cells that crowd into its tail."""
    edges = np.asarray(dsac.cell_edges(0.05))
    exact = 10 * stats.expon.ppf((edges[1:] + edges[:-1]) / 2).astype("f4")
    slope = jax.jit(lambda quantiles: jax.grad(dsac.quantile_loss)(quantiles, exact, edges))
    assert (slope(exact + 0.1) > 0).all() and (slope(exact - 0.1) < 0).all()
    # Far below all the targets, the pinball loss falls at the rate of each quantile's level.
    np.testing.assert_allclose(slope(exact - 1000) * len(exact), -stats.expon.cdf(exact / 10), rtol=1e-4)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.floats(0.01, 1))
def test_overdrafts_sum_to_the_episodes_and_the_sampled_cvar_is_the_reports(seed, tail):
    rng = np.random.default_rng(seed)
    costs, budget = rng.normal(1, 3, 40), rng.uniform(0, 60)
    growth = cvar.overdraft_growth(np.cumsum(costs) - costs - budget, costs)
    assert growth.sum() == pytest.approx(max(costs.sum() - budget, 0), abs=1e-3)
    assert cvar.sampled_cvar(jnp.asarray(costs), tail) == pytest.approx(statistics.cvar(costs, tail), abs=1e-4)


@pytest.mark.parametrize("tail", [0.01, 0.05, 0.5, 0.9])
def test_the_quantiles_weights_give_a_normals_cvar(tail):
    edges = np.asarray(dsac.cell_edges(tail))
    found = stats.norm.ppf((edges[1:] + edges[:-1]) / 2) @ dsac.tail_weights(edges, tail)
    assert found == pytest.approx(stats.norm.pdf(stats.norm.isf(tail)) / tail, abs=0.025)
