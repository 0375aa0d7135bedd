import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from rcai.policies.distributions import Categorical, SquashedGaussian

KEY = jax.random.key(0)


def test_the_log_density_is_the_gaussians_over_the_slope_of_tanh():
    action, log_pi = SquashedGaussian(2).sample(jnp.array([0.3, -1.0, -0.5, 0.2]), jnp.array([0.7, 0.4]))
    density = stats.norm.pdf(np.arctanh(action), [0.3, -1.0], np.exp([-0.5, 0.2])) / (1 - action**2)
    assert log_pi == pytest.approx(float(np.log(density).sum()), rel=1e-5)


@pytest.mark.parametrize("mean", [-20.0, 20.0])
def test_a_saturated_action_has_a_finite_log_density_and_gradient(mean):
    log_pi, gradient = jax.value_and_grad(lambda out: SquashedGaussian(1).sample(out, jnp.zeros(1))[1])(
        jnp.array([mean, 0])
    )
    assert log_pi == pytest.approx(40 - np.log(4) + stats.norm.logpdf(0))
    np.testing.assert_allclose(gradient, [np.sign(mean) * 2, -1])


def test_the_score_holds_the_action_fixed():
    outputs, noise = jnp.array([0.3, -0.5]), jnp.array([0.7])
    z = outputs[0] + jnp.exp(outputs[1]) * noise[0]
    expected = jax.grad(lambda out: jax.scipy.stats.norm.logpdf(z, out[0], jnp.exp(out[1])))(outputs)
    np.testing.assert_allclose(jax.grad(SquashedGaussian(1).score)(outputs, noise), expected, rtol=1e-5)


def test_warm_up_actions_are_uniform():
    box = SquashedGaussian(1)
    assert stats.kstest(box.uniform(box.noise(KEY, (5000,)))[:, 0], stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_choices_follow_the_softmax():
    choice, logits = Categorical(3), np.array([0.0, 1.0, -1.0])
    actions, log_pi = choice.sample(jnp.tile(logits, (20_000, 1)), choice.noise(KEY, (20_000,)))
    np.testing.assert_allclose(actions.mean(0), special.softmax(logits), atol=0.01)
    np.testing.assert_allclose(log_pi, special.log_softmax(logits)[actions.argmax(1)], rtol=1e-5)


@pytest.mark.parametrize("distribution", [SquashedGaussian(2), Categorical(4)])
def test_the_log_probability_of_a_given_action_is_that_with_which_it_was_sampled(distribution):
    outputs = 0.5 * jax.random.normal(jax.random.key(1), (50, 4))
    action, log_pi = distribution.sample(outputs, 0.5 * distribution.noise(KEY, (50,)))
    np.testing.assert_allclose(distribution.log_prob(outputs, action), log_pi, atol=1e-3)
    assert np.isfinite(distribution.log_prob(outputs, jnp.sign(action))).all()
