"""The parts of `best`: the rules of its race, the constant action, groups of episodes and SOAP."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from rcai import devices
from rcai.learning import constant, groups
from rcai.learning.constant import Constants
from rcai.learning.race import Lead, Standings
from rcai.learning.soap import Preconditioned, PreconditionedTwins
from rcai.policies.distributions import Categorical, SquashedGaussian
from rcai.policies.networks import MLP, InputMap, first_weights, outputs_of
from rcai.risk import entropic_risk

EPISODES = 400
LUCK, NOISE = np.random.default_rng(0).normal(size=(2, EPISODES)).astype(np.float32)
NOISE = (NOISE - NOISE.mean()) / NOISE.std()
RSAC, CONSTANT, RUNNER = range(3)


@jax.jit
def entered(race, stage, costs):
    return race.after(stage, costs, jnp.float32(0), CONSTANT, np.inf)[0]


def after(*of_runner, rsac=100.0, noise=0.0):
    """RSAC leads, and the constant costs 200. A runner's legs then have these mean costs, and all share their luck."""
    race = entered(entered(Standings.first(3, EPISODES), RSAC, rsac + 30 * LUCK), CONSTANT, 200 + 30 * LUCK)
    race = race._replace(latest=jnp.full(EPISODES, jnp.nan))
    for mean in of_runner:
        race = entered(race, RUNNER, mean + 30 * LUCK + noise * NOISE)
    return race


@pytest.mark.parametrize(
    ("legs", "winner", "is_gaining"),
    [
        ([150], RSAC, True),  # a fresh runner has nothing to be compared with yet
        ([150, 120], RSAC, True),
        ([150, 130], RSAC, False),  # another 20 would leave it behind
        ([150, 99], RUNNER, True),
        ([99, 98.9], RUNNER, False),  # a tenth of a percent
        ([90, 95], RUNNER, False),
        ([np.nan], RSAC, False),
    ],
)
def test_a_runner_gets_another_leg_only_while_it_gains_on_the_leader(legs, winner, is_gaining):
    race = after(*legs)
    assert (race.winner, race.is_gaining) == (winner, is_gaining)
    assert race.leading.mean() == pytest.approx(np.nanmin([100, *legs]) + 30 * LUCK.mean(), abs=1e-3)


def test_a_lead_within_a_standard_error_takes_nothing():
    assert after(99.6, noise=10).winner == RSAC and after(99.4, noise=10).winner == RUNNER


def test_the_constant_wins_where_rsac_is_worse_or_has_diverged():
    assert after(rsac=201).winner == CONSTANT and after(rsac=np.nan).winner == CONSTANT


@pytest.mark.parametrize("eta", [0.0, 0.4, -0.4])
def test_the_error_of_a_lead_is_its_spread_over_new_samples(eta):
    luck, own = np.random.default_rng(1).normal(size=(2, 500, 2000)).astype(np.float32)
    leads = jax.jit(jax.vmap(Lead.of, (0, 0, None)))(luck, 1.2 * luck + 0.5 * own, eta)
    np.testing.assert_allclose(
        leads.size, entropic_risk(1.2 * luck + 0.5 * own, eta) - entropic_risk(luck, eta), atol=1e-4
    )
    assert np.mean(leads.error(2000)) == pytest.approx(float(leads.size.std()), rel=0.1)


def an_actor(distribution):
    return first_weights(MLP((4,), distribution.outputs), jax.random.key(0), 3)


@pytest.mark.parametrize("share", constant.PULLS)
def test_a_pull_moves_the_means_by_the_share_that_held_back_scenarios_favour_and_leaves_the_spread(share):
    distribution, x = SquashedGaussian(1), LUCK[:30].reshape(-1, 3)
    actor, network = an_actor(distribution), MLP((4,), 2)
    before = outputs_of(network, actor, x)
    wanted = (1 - share) * before[:, 0] + share * np.arctanh(0.9)

    def risk(actor, episodes, held_back):
        return ((outputs_of(network, actor, x)[:, 0] - wanted) ** 2).sum() * held_back

    after = outputs_of(network, Constants(distribution, 100, False).pulled(risk, actor, jnp.array([0.9])), x)
    np.testing.assert_allclose(after, np.column_stack([wanted, before[:, 1]]), atol=1e-6)


@pytest.mark.parametrize("best", [[0.37], [-1.0], [0.5, -0.2]])
def test_the_search_finds_the_best_constant_in_a_box(best):
    distribution = SquashedGaussian(len(best))
    found = Constants(distribution, 100, False).best(
        lambda actor, *_: ((jnp.tanh(actor["b1"][: len(best)]) - np.array(best)) ** 2).sum(), an_actor(distribution)
    )
    np.testing.assert_allclose(found, best, atol=0.01 if len(best) == 1 else 0.1)


@pytest.mark.parametrize("size", [2, 8, 9, 23])
def test_the_search_tries_every_discrete_action_and_a_network_then_takes_it(size):
    distribution, network = Categorical(size), MLP((4,), size)
    constants, like = Constants(distribution, 100, False), an_actor(distribution)
    search = jax.jit(lambda costs: constants.best(lambda actor, *_: actor["b1"] @ costs, like))
    assert [search(-row).argmax() for row in np.eye(size, dtype=np.float32)] == list(range(size))
    actor = constant.as_actor(jnp.eye(size)[-1], distribution, first_weights(network, jax.random.key(0), 3))
    assert (outputs_of(network, actor, 100 * LUCK[:30].reshape(-1, 3)).argmax(-1) == size - 1).all()


@pytest.mark.parametrize("luck", [0.0, 1.0, 10.0])
def test_groups_take_the_luck_out_of_a_policy_gradient_and_leave_its_mean(luck):
    """An episode costs 2u plus its group's luck, with u ∼ N(0, 1). So the gradient E[u · cost] is 2."""
    random = np.random.default_rng(2)
    actions = random.normal(size=(1, 80_002))
    costs = 2 * actions + luck * random.normal(size=20_001).repeat(groups.SIZE)[None, :-2]
    actions, costs, alive = map(groups.grouped, (actions, costs, np.ones(costs.shape, bool)))
    share = groups.shared_luck(costs, alive)
    terms = (actions * groups.less_luck(costs, alive, share))[alive]
    assert share == pytest.approx(luck**2 / (luck**2 + 4 / 3), abs=0.02)
    assert terms.mean() == pytest.approx(2, abs=0.05) and terms.std() < 3.2


def test_soap_fits_a_small_difference_of_inputs_that_adam_misses_and_keeps_the_spread_constant():
    level, change = np.random.default_rng(3).normal(size=(2, 256, 1)).astype(np.float32)
    inputs, network = np.hstack([level, level + 0.01 * change]), MLP((8,), 2)
    first = first_weights(network, jax.random.key(0), 2)

    def loss(weights):
        outputs = outputs_of(network, weights, inputs)
        return ((outputs[:, :1] - 0.1 * change) ** 2).mean() / 0.01 + (outputs[:, 1].mean() + 1) ** 2 / 100

    def by_soap(step, state):
        return state.descend(jax.grad(loss)(state.weights), 0.02 * (1 - step / 1000)).refreshed()

    def by_adam(step, state):
        updates, moments = optax.adam(0.02 * (1 - step / 1000)).update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    with_soap = jax.lax.fori_loop(0, 1000, by_soap, Preconditioned.of(first, 1)).weights
    with_adam, _ = jax.lax.fori_loop(0, 1000, by_adam, (first, optax.adam(1.0).init(first)))
    assert loss(with_soap) < 0.01 and loss(with_soap) < loss(with_adam) / 10
    assert (with_soap["w1"][:, 1] == first["w1"][:, 1]).all() and with_soap["b1"][1] != first["b1"][1]


def test_no_batch_of_matrices_reaches_lapack():
    """jaxlib shares a batch out among XLA's threads and waits for them, so two agents at once would wait for ever."""
    critics = jax.vmap(lambda key: first_weights(MLP((8,), 1), key, 5))(jax.random.split(jax.random.key(0)))
    twins = PreconditionedTwins.of(critics, 1)
    lowered = devices.lower_for_wave(PreconditionedTwins.refreshed, jax.devices()[0], 3, (twins,), ())
    calls = [line for line in lowered.as_text().splitlines() if "geqrf" in line]
    assert calls and all('num_batch_dims = "0"' in line for line in calls)


def test_an_input_map_can_be_taken_out_of_an_actor_again():
    network, inputs = MLP((4,), 2), np.c_[LUCK[:9], 50 + NOISE[:9], np.full(9, 7)].astype(np.float32)
    weights = first_weights(network, jax.random.key(0), 3)
    input_map = InputMap(jnp.array([0.3, 50, 7]), jnp.array([2, 0.5, 0]))
    behind = outputs_of(network, input_map.taken_out_of(weights), input_map(inputs))
    np.testing.assert_allclose(behind, outputs_of(network, weights, inputs), atol=1e-4)
