"""Short runs on tasks whose answers are known."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import PROBES, TINY, table, task_named

import rcai
from rcai.agents import losses
from rcai.training import program
from rcai.training.settings import resolve


@cache
def runner(learner):
    def run(eta, hyper):
        carry = program.start_agent(learner, jnp.uint32(0), eta, hyper)
        return program.advance_agent(learner, carry, hyper, jnp.int32(0), hyper.iterations).state

    return jax.jit(run)


def learn(env, eta=0.0, **options):
    task = task_named(env)
    learner, hyper = program.build(resolve({"env": task.name, "hidden": [16], "steps": 4000} | options)[0], task)
    return learner, runner(learner)(np.float32(eta), hyper)


def learned_q(env, eta=0.0, **options):
    """The critics' mean over the replay buffer."""
    learner, state = learn(env, eta, **options)
    batch = learner.replay.sample(state.experience.buffer, 4000, jnp.arange(4000, dtype=jnp.uint32))
    return float(learner.q_values(state.learned.critics.weights, batch.obs, batch.action).mean())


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
    learner, state = learn(f"{PROBES}:Lottery", steps=150, buffer_size=100, batch_size=4)
    stored = learner.replay.sample(state.experience.buffer, 150, jnp.arange(100, dtype=jnp.uint32))
    assert (stored.obs == 0).all() and (stored.next_obs == 1).all() and stored.terminated.all()


def gains(folder):
    rcai.train(folder, env="lqg", eta=[-1, 0, 0.6], seeds=4, steps=15_000, hidden=[32, 32], batch_size=32)
    rcai.robustness(folder, episodes=2)
    return table(folder, "gains").groupby("eta").gain.mean().to_numpy()


def test_the_learned_gain_rises_with_eta_and_falls_if_the_sign_is_flipped(tmp_path, monkeypatch):
    assert (np.diff(gains(tmp_path / "right")) > 0.03).all()
    assert "lqg-gains.png" in {path.name for path in rcai.plot(tmp_path / "right")}

    def flipped(prediction, cost, future, eta, cap):
        return losses.stable_critic(prediction, cost, future, -eta, cap)

    monkeypatch.setitem(losses.LOSSES, "flipped", losses.LOSSES["stable"]._replace(critic=flipped))
    monkeypatch.setattr(rcai, "train", partial(rcai.train, loss="flipped"))
    assert (np.diff(gains(tmp_path / "flipped")) < 0).all()


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "rspg", "loss": "paper", "steps": 600_000, "batch_size": 256, "lr": 1e-3},
        {"value_network": True, "gamma": 1.0, "steps": 8000},
    ],
    ids=["rspg", "value network"],
)
def test_the_stake_falls_with_eta_as_the_closed_form_says(tmp_path, options):
    rcai.train(tmp_path, env=f"{PROBES}:Gamble", eta=[-0.8, 1], seeds=1, hidden=[32, 32], **options)
    stakes = [rcai.load_policy(tmp_path, eta)(np.zeros(2)).item() for eta in (-0.8, 1)]
    np.testing.assert_allclose(stakes, [4 / 3.2, 4 / 5], rtol=0.12)


@pytest.mark.parametrize(("algo", "steps"), [("rsac", 6000), ("rspg", 400_000)])
def test_both_learners_take_discrete_actions(tmp_path, algo, steps):
    short = {"max_steps_in_episode": 100}
    rcai.train(tmp_path, env="CartPole-v1", env_params=short, algo=algo, seeds=1, steps=steps, hidden=[32, 32])
    assert rcai.evaluate(rcai.load_policy(tmp_path), "CartPole-v1", short, episodes=50).mean() < -75  # at random, −22


def test_a_cap_that_hides_a_rare_cost_is_logged_and_warned_of(tmp_path):
    options = {"env": f"{PROBES}:Lottery", "env_params": {"chance": 0.003, "loss": 20}, "seeds": 1, "hidden": [16]}
    (warning,) = rcai.train(tmp_path, eta=[0.05, 1], steps=4000, **options).warnings
    assert "η = 1:" in warning
    last = table(tmp_path, "training").groupby("eta").last()
    assert last.cap_rate[0.05] == 0 and last.cap_rate[1] == pytest.approx(0.003, abs=0.002) and last.cap_bias[1] > 5


def test_reduced_precision_is_another_variant_with_nearly_the_same_costs(trained):
    rcai.train(trained, like="tiny", precision="bfloat16", hidden=[8, 8], seeds=1, name="half")
    rcai.train(trained, seeds=1, name="full", **TINY | {"hidden": [8, 8]})
    half, full = (rcai.load_policy(trained, variant=name)(np.ones((1, 3))) for name in ("half", "full"))
    assert half != full and half.dtype == np.float32
    np.testing.assert_allclose(half, full, atol=0.2)
