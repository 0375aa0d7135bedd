"""Short runs on tasks whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import PROBES, built, table, trained_state

import rcai
from rcai.learning import losses
from rcai.learning.learner import Hyper, Trainable
from rcai.simulation.player import Draw

SMALL = {"preset": "fast", "hidden": [16], "steps": 4000, "buffer_size": 4000}


def learn(env, eta=0.0, **options):
    trainer, inputs = built({"env": env} | SMALL | options)
    inputs = inputs.of(eta, 0)
    return trainer.given(*inputs), trained_state(trainer, inputs)


def stored(trainer, state, rows=4000):
    return trainer.replay.sample(state.experience.buffer, np.arange(rows, dtype=np.uint32))


def learned_q(env, eta=0.0, **options):
    """The critics' mean over the replay buffer."""
    trainer, state = learn(env, eta, **options)
    batch = stored(trainer, state)
    critics = state.learned.networks["critics"].weights
    return np.mean(jax.device_get(jax.jit(trainer.learner.critique)(critics, batch.obs, batch.action)))


@pytest.mark.parametrize(("loss", "value"), [("stable", 6.2), ("paper", 1.9), ("released", 8.1)])
def test_a_cost_of_0_or_10_is_learned_with_the_right_sign_of_risk(loss, value):
    assert learned_q(f"{PROBES}:Lottery", 0.1, loss=loss, env_params={"chance": 0.5}) == pytest.approx(value, abs=0.25)


def test_stable_sees_a_rare_cost_and_the_other_sign_is_risk_seeking():
    assert learned_q(f"{PROBES}:Lottery", 0.5) == pytest.approx(5.51, rel=0.05)
    assert learned_q(f"{PROBES}:Lottery", -0.1, env_params={"chance": 0.5}) == pytest.approx(3.8, abs=0.25)


@pytest.mark.parametrize("value_network", [False, True])
def test_a_time_limit_is_not_a_terminal_state(value_network):
    q = learned_q(f"{PROBES}:Treadmill", gamma=0.9, epsilon=1e-6, value_network=value_network)
    assert q == pytest.approx(10, abs=0.1)


def test_the_last_transition_holds_the_physical_successor_and_a_full_buffer_wraps():
    kept = stored(*learn(f"{PROBES}:Lottery", steps=6000, warmup=6000))
    assert (kept.obs == 0).all() and (kept.next_obs == 1).all() and kept.terminated.all()


@pytest.mark.slow
def test_with_the_papers_loss_rspg_stakes_what_the_closed_form_says(tmp_path):
    options = {"algo": "rspg", "loss": "paper", "steps": 600_000, "batch_size": 256, "lr": 1e-3, "hidden": [32, 32]}
    rcai.train(tmp_path, env=f"{PROBES}:Gamble", preset="fast", eta=[-0.8, 1], seeds=1, **options)
    stakes = [rcai.load_policy(tmp_path, eta)(np.zeros(2)).item() for eta in (-0.8, 1)]
    np.testing.assert_allclose(stakes, [4 / 3.2, 4 / 5], rtol=0.12)


def test_by_default_rspg_stakes_less_as_eta_rises(tmp_path):
    rcai.train(tmp_path, env=f"{PROBES}:Wager", algo="rspg", eta=[-1, 0, 2], seeds=1, steps=100_000, hidden=[16])
    seeking, neutral, averse = (rcai.load_policy(tmp_path, eta)(np.zeros(1), time=0).item() for eta in (-1, 0, 2))
    assert seeking > neutral + 0.1 > averse + 0.2 and neutral == pytest.approx(1, abs=0.1)


def test_the_recent_weight_follows_the_capped_weights_and_calms_the_critics_step():
    trainer, state = learn(f"{PROBES}:Lottery", 0.5, steps=150)
    batch = stored(trainer, state, 4)._replace(costs={"cost": jnp.full(4, 100.0)})
    hyper, draw = Hyper(eta=0.5, epsilon=0.1, gamma=0.98, rate=0.0, maturity=1.0), Draw(None, jnp.zeros((2, 4, 1)))
    fresh = state.learned.networks | {"critics": Trainable.of(state.learned.networks["critics"].weights)}

    @jax.jit
    def update(recent):
        return trainer.learner.update(hyper, fresh | {"recent_weight": recent}, batch, draw)[0]

    # Every residual is past the cap, so whatever the rate, the running mean has that capped weight as its fixed point.
    capped = float(np.exp(losses.cap_at(hyper.maturity)))
    assert update(capped)["recent_weight"] == pytest.approx(capped, rel=1e-5)
    after = {recent: update(recent) for recent in (0.5, 1.0, 8.0)}
    assert all(recent < each["recent_weight"] < capped / 2 for recent, each in after.items())
    gradients = [each["critics"].moments.mu["b1"] for each in after.values()]
    np.testing.assert_allclose(gradients, np.multiply.outer([1, 1, 1 / 8], gradients[1]), rtol=1e-5)


@pytest.mark.parametrize(("algo", "steps"), [("rsac", 4000), ("rspg", 50_000), ("ppo", 50_000)])
@pytest.mark.slow
def test_with_discrete_actions_a_learner_pays_for_safety_only_where_eta_makes_it_worth_it(tmp_path, algo, steps):
    """The fare costs 3. Dodging it costs 10 one time in five, a risk of 1 at η = −0.2 and of 5.2 at η = 0.3."""
    small = {"steps": steps, "hidden": [16]} | ({"batch_size": 64} if algo == "ppo" else {})
    rcai.train(tmp_path, env=f"{PROBES}:Fare", algo=algo, eta=[-0.2, 0.3], seeds=1, **small)
    assert [rcai.load_policy(tmp_path, eta)(np.zeros(1), time=0).item() for eta in (-0.2, 0.3)] == [1, 0]


@pytest.mark.slow
def test_rspg_balances_a_pole_with_discrete_actions(tmp_path):
    short = {"max_steps_in_episode": 100}
    rcai.train(tmp_path, env="CartPole-v1", env_params=short, algo="rspg", seeds=1, steps=400_000, hidden=[32, 32])
    assert rcai.evaluate(rcai.load_policy(tmp_path), "CartPole-v1", episodes=50).mean() < -75


def test_a_cap_that_hides_a_rare_cost_is_logged_and_warned_of(tmp_path):
    options = {"env": f"{PROBES}:Lottery", "env_params": {"chance": 0.003, "loss": 20}, "seeds": 1}
    warnings = rcai.train(tmp_path, eta=[0.05, 1], **SMALL, **options).warnings
    (warning,) = [words for words in warnings if "the cap" in words]
    assert "η = 1:" in warning
    last = table(tmp_path, "training").groupby("eta").last()
    assert last.cap_rate[0.05] == 0 and last.cap_rate[1] == pytest.approx(0.003, abs=0.002) and last.cap_bias[1] > 5
