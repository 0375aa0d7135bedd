import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from rcai.learning.auto.critics import noise_weighted_critic
from rcai.learning.losses import LOSSES, cap_at, eta_at, stable_critic

rng = np.random.default_rng(0)
Q, COST, FUTURE = rng.normal(0, 2, (3, 16))
NO_CAP = 1e3


def transform(v, eta):
    return np.expm1(eta * v) / eta


FORMULAS = {
    "paper": lambda q, eta: (transform(q - COST, eta) - transform(FUTURE, eta)) ** 2 / 2,
    "released": lambda q, eta: (transform(q - COST, -eta) - transform(FUTURE, -eta)) ** 2 / 2,
    "stable": lambda q, eta: (np.expm1(eta * (COST + FUTURE - q)) - eta * (COST + FUTURE - q)) / eta**2,
}


def critic_gradient(name, eta, cap=NO_CAP):
    return jax.grad(lambda q: LOSSES[name].critic(q, COST, FUTURE, eta, cap).sum())(jnp.asarray(Q))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("eta", [-0.4, 0.02, 0.4])
def test_a_critic_loss_and_its_gradient_are_its_formula(name, eta):
    with jax.enable_x64(True):
        np.testing.assert_allclose(
            LOSSES[name].critic(jnp.asarray(Q), COST, FUTURE, eta, NO_CAP), FORMULAS[name](Q, eta)
        )
        slope = (FORMULAS[name](Q + 1e-6, eta) - FORMULAS[name](Q - 1e-6, eta)) / 2e-6
        np.testing.assert_allclose(critic_gradient(name, eta), slope, rtol=1e-6)


@pytest.mark.parametrize(("name", "sign"), [("paper", 1), ("released", -1)])
def test_the_papers_value_loss_is_its_formula(name, sign):
    expected = (transform(Q, sign * 0.3) - transform(FUTURE, sign * 0.3)) ** 2 / 2
    np.testing.assert_allclose(LOSSES[name].value(jnp.asarray(Q), FUTURE, 0.3, NO_CAP), expected, rtol=1e-3)


@pytest.mark.parametrize("name", ["paper", "released"])
def test_the_papers_actor_loss_is_its_formula(name):
    value, gradient = jax.vmap(jax.value_and_grad(LOSSES[name].actor), (0, None))(jnp.asarray(Q), 0.3)
    np.testing.assert_allclose(value, transform(Q, 0.3), rtol=1e-5)
    np.testing.assert_allclose(gradient, np.exp(0.3 * Q), rtol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_at_and_beside_zero_eta_in_one_batch_the_gradients_are_sacs(name):
    etas = jnp.array([0, 1e-8, -1e-8])
    critic = jax.jit(jax.vmap(lambda eta: critic_gradient(name, eta, cap=1.0)))(etas)
    np.testing.assert_allclose(critic, np.tile(Q - COST - FUTURE, (3, 1)), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(jax.vmap(jax.grad(LOSSES[name].actor), (None, 0))(150.0, etas), 1, rtol=1e-5)


@pytest.mark.parametrize(("name", "value"), [("stable", 6.201), ("paper", 1.863), ("released", 8.137)])
def test_the_minimiser_for_a_cost_of_0_or_10(name, value):
    def loss(q):
        return float(LOSSES[name].critic(jnp.float32(q), jnp.array([0.0, 10.0]), jnp.zeros(2), 0.1, 5.0).mean())

    assert optimize.minimize_scalar(loss, bounds=(0, 10)).x == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize(("cap", "value"), [(5, 5.51), (2, 2.48)])
def test_a_low_cap_hides_a_rare_cost(cap, value):
    slope = jax.grad(lambda q: jnp.array([0.9, 0.1]) @ stable_critic(q, jnp.array([0.0, 10.0]), 0.0, 0.5, cap))
    assert optimize.brentq(jax.jit(slope), 0.0, 10.0, xtol=1e-4) == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize("eta", [-2.0, 2.0])
def test_above_the_cap_the_loss_follows_its_tangent(eta):
    value, slope = jax.value_and_grad(lambda delta: stable_critic(0.0, delta, 0.0, eta, 3.0))(1e4 * eta)
    assert slope == pytest.approx(np.expm1(3) / eta, rel=1e-5)
    assert value == pytest.approx((np.expm1(3) - 3) / eta**2 + float(slope) * (1e4 * eta - 3 / eta), rel=1e-5)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("eta", [-1.5, 0.8])
def test_every_actor_loss_is_least_at_the_gibbs_policy(name, eta):
    q, epsilon = np.array([0.3, 0.0, 0.5]), 0.5

    def loss(logits):
        log_pi = special.log_softmax(logits)
        return np.exp(log_pi) @ LOSSES[name].actor(q + epsilon * log_pi, eta)

    found = special.softmax(optimize.minimize(loss, np.zeros(3), tol=1e-9).x)
    np.testing.assert_allclose(found, special.softmax(-q / epsilon), atol=1e-4)


def test_the_cap_rises_and_only_a_positive_eta_is_warmed_up():
    progress = jnp.array([0, 0.375, 0.6, 0.75, 0.8, 1])
    np.testing.assert_allclose(cap_at(progress), [1, 3, 4.2, 5, 5, 5], rtol=1e-6)
    np.testing.assert_allclose(eta_at(progress, 2.0), [0, 0, 1, 1.75, 2, 2], rtol=1e-6)
    np.testing.assert_array_equal(eta_at(progress, -2.0), -2)


def test_weighing_by_spread_finds_each_states_spread_and_leaves_its_value_alone():
    costs = jnp.array([[0.0, 0.2], [0.0, 4.0]])  # two states, with two equally likely costs each

    def loss(q, log_spread):
        each = stable_critic(q[:, None], costs, 0.0, 0.5, NO_CAP)
        return noise_weighted_critic(each, jnp.broadcast_to(log_spread[:, None], (2, 2)), 0.0).sum()

    in_value, in_spread = (jax.jit(jax.grad(loss, argument)) for argument in (0, 1))
    risk = jnp.log(jnp.exp(0.5 * costs).mean(1)) / 0.5
    np.testing.assert_allclose(in_value(risk, jnp.array([-1.0, 2.0])), 0, atol=1e-5)
    assert (in_value(risk + 0.1, jnp.array([-1.0, 2.0])) > 0).all()
    spread = jnp.log(jnp.array([0.1, 2.0]))
    assert (in_spread(risk, spread - 0.3) < 0).all() and (in_spread(risk, spread + 0.3) > 0).all()
