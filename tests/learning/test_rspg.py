import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from rcai.learning.learners.rspg import TRACE_DECAY, lambda_returns, stable_coefficients, transformed
from rcai.learning.paper import policy_gradient_coefficients

S, A, T, EPSILON = 2, 2, 3, 0.5
rng = np.random.default_rng(0)
P, COSTS, LOGITS, BASELINE = rng.dirichlet(np.ones(S), (S, A)), *rng.normal(size=(2, S, A)), rng.normal(size=S)
PATHS = np.array([p for p in itertools.product(range(S), range(A), repeat=T) if p[0] == 0])
X, U = PATHS[:, 0::2].T, PATHS[:, 1::2].T  # [time, trajectory]


def enumerated(logits, eta):
    """Each trajectory's log π and probability, and the objective."""
    log_pi = jax.nn.log_softmax(logits)[X, U]
    probability = jnp.exp(log_pi.sum(0)) * P[X[:-1], U[:-1], X[1:]].prod(0)
    total = (COSTS[X, U] + EPSILON * log_pi).sum(0)
    return log_pi, probability, jnp.log(probability @ jnp.exp(eta * total)) / eta if eta else probability @ total


@pytest.mark.parametrize("eta", [-1.2, 0.0, 0.7])
@pytest.mark.parametrize("baseline", [np.zeros(S), 3 * BASELINE], ids=["no baseline", "any baseline"])
def test_proposition_7_the_expected_estimate_is_the_gradient_of_the_enumerated_objective(eta, baseline):
    with jax.enable_x64(True):
        log_pi, probability, risk = enumerated(LOGITS, eta)

        def expected_estimate(eta_used):
            coefficients = policy_gradient_coefficients(
                COSTS[X, U] + EPSILON * log_pi, baseline[X], eta_used, EPSILON, risk
            )
            return jax.grad(lambda logits: (coefficients * enumerated(logits, eta)[0]).sum(0) @ probability)(LOGITS)

        exact = jax.grad(lambda logits: enumerated(logits, eta)[2])(LOGITS)
        np.testing.assert_allclose(expected_estimate(eta), exact, atol=1e-10)
        assert not np.allclose(expected_estimate(eta + 0.3), exact, atol=1e-3)


def test_the_papers_estimate_stays_finite_where_exp_of_the_cost_overflows():
    g = jnp.array([[500.0, 900.0], [500.0, 100.0]])
    assert jnp.isfinite(policy_gradient_coefficients(g, jnp.zeros((2, 2)), 1.0, 0.1, 1000.0)).all()


def test_returns_bootstrap_at_a_time_limit_and_not_at_a_terminal_state():
    done = jnp.array([[False, False], [True, True]])
    returns = lambda_returns(jnp.ones((2, 2)), jnp.full((2, 2), 10.0), done & jnp.array([[True, False]]), done, 0.5)
    last = np.array([1, 1 + 0.5 * 10])
    np.testing.assert_allclose(returns, [1 + 0.5 * (TRACE_DECAY * last + (1 - TRACE_DECAY) * 10), last], rtol=1e-6)


@pytest.mark.parametrize("eta", [-0.5, 0.0, 0.5])
def test_stable_coefficients_are_the_standardised_transform_of_the_capped_advantages_of_live_steps(eta):
    advantage, alive = np.float32([[-9, -1, 0.5], [2, 9, 1000]]), np.array([[True] * 3, [True, True, False]])
    expected = np.expm1(np.minimum(eta * advantage[alive], 2)) / eta if eta else advantage[alive]
    found = stable_coefficients(transformed(jnp.asarray(advantage), eta, 2.0), alive, in_groups=False)
    np.testing.assert_allclose(found[alive], stats.zscore(expected), atol=1e-5)
