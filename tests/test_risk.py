import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from rcai import entropic_risk, renyi_divergence, renyi_entropy
from rcai.risk import exp_transform, linex

samples = st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=8).map(np.array)
etas = st.floats(-50, 50)
P, Q = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.6, 0.3])


def test_positive_eta_is_risk_averse():
    assert entropic_risk([0, 10], 0.1) == pytest.approx(6.201, abs=5e-4)
    assert entropic_risk([0, 10], -0.1) == pytest.approx(3.799, abs=5e-4)
    assert entropic_risk([0, 10], 0.5, weights=[0.9, 0.1]) == pytest.approx(5.51, abs=5e-3)
    assert entropic_risk([0, 10], 0) == 5


@pytest.mark.parametrize("eta", [-3, -0.021, -0.019, 1e-3, 0.019, 0.021, 3])
def test_entropic_risk_is_its_definition_on_both_sides_of_the_series(eta):
    costs = np.array([0.0, 4.0, 9.0])
    assert entropic_risk(costs, eta, P) == pytest.approx(special.logsumexp(eta * costs, b=P) / eta, rel=1e-11)


@given(samples, etas, etas)
def test_risk_rises_with_eta(costs, one, other):
    assert entropic_risk(costs, min(one, other)) <= entropic_risk(costs, max(one, other)) + 1e-9


@given(samples, etas, st.floats(-1e3, 1e3))
def test_risk_shifts_with_a_constant(costs, eta, shift):
    assert entropic_risk(costs + shift, eta) == pytest.approx(entropic_risk(costs, eta) + shift, abs=1e-8)


@given(samples, st.floats(-1e6, 1e6))
def test_risk_stays_within_the_costs_where_exp_would_overflow(costs, eta):
    assert costs.min() - 1e-9 <= entropic_risk(costs, eta) <= costs.max() + 1e-9


def test_an_impossible_outcome_adds_no_risk():
    assert entropic_risk([1.0, 1e9], 5.0, weights=[1, 0]) == 1


def test_gradients_in_a_traced_eta_are_smooth_through_zero():
    costs = np.array([0.0, 4.0, 9.0], np.float32)

    @jax.jit
    def gradients(eta):
        of_transforms = [jax.grad(each, (0, 1))(3.0, eta) for each in (exp_transform, linex)]
        return jax.grad(entropic_risk, (0, 1))(costs, eta), of_transforms

    for eta in (0.0, 1e-8, -1e-8):
        (in_costs, in_eta), of_transforms = gradients(eta)
        assert in_eta == pytest.approx(costs.var() / 2, rel=1e-5)
        np.testing.assert_allclose(in_costs, 1 / 3, rtol=1e-5)
        np.testing.assert_allclose(of_transforms, [(1, 4.5), (3, 4.5)], rtol=1e-5)


@pytest.mark.parametrize("z", [-30, -0.101, -0.099, 1e-3, 0.099, 0.101, 30])
def test_transforms_are_their_definitions(z):
    assert exp_transform(z / 2, 2.0) == pytest.approx(np.expm1(z) / 2, rel=1e-13)
    assert linex(z / 2, 2.0) == pytest.approx((np.expm1(z) - z) / 4, rel=1e-11)


@pytest.mark.parametrize("alpha", [-0.5, 0.3, 2.0])
def test_renyi_entropy_is_the_usual_one_over_alpha(alpha):
    assert renyi_entropy(P, alpha) == pytest.approx(np.log((P**alpha).sum()) / (alpha * (1 - alpha)))


@pytest.mark.parametrize("alpha", [0.3, 2.0])
def test_renyi_divergence_is_its_definition(alpha):
    assert renyi_divergence(P, Q, alpha) == pytest.approx(np.log((P**alpha * Q ** (1 - alpha)).sum()) / (alpha - 1))


def test_order_one_is_shannon_and_kullback_leibler():
    assert renyi_entropy([*P, 0], 1) == pytest.approx(stats.entropy(P))
    assert renyi_divergence(P, Q, 1) == pytest.approx(stats.entropy(P, Q))


def test_divergence_where_supports_differ():
    assert renyi_divergence([0.5, 0.5], [1, 0], 0.5) == pytest.approx(-2 * np.log(0.5**0.5))
    assert renyi_divergence([0.5, 0.5], [1, 0], 1) == np.inf
    assert renyi_divergence([0, 1], [1, 0], 0.5) == np.inf


@pytest.mark.parametrize(("beta", "lam"), [(-2.0, 0.5), (-2.0, -0.5), (0.5, 2.0)])
def test_lemma_5_duality(beta, lam):
    rng = np.random.default_rng(0)
    g = rng.normal(size=4)

    def bound(p):
        return entropic_risk(g, lam, p) - renyi_entropy(p, 1 - lam / (lam - beta)) / (lam - beta)

    least = special.logsumexp(beta * g) / beta
    assert bound(special.softmax(-(lam - beta) * g)) == pytest.approx(least)
    assert (bound(rng.dirichlet(np.ones(4), 500)) > least).all()
