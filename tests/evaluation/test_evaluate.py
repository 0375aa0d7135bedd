import dataclasses

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from support import TINY, built, table, trained_state

import rcai
from rcai.evaluation.rollouts import jobs_of
from rcai.policies.networks import outputs_of
from rcai.store.batches import Batch, BatchStore
from rcai.store.folder import Folder


def damper(obs, key):
    return -obs[2:]


def test_costs_agree_with_gymnaxs_own_loop():
    env, params = gymnax.make("Pendulum-v1")
    params = params.replace(l=1.5)

    def episode(key):
        def step(carry, _):
            obs, state, reward, *_ = env.step(key, carry[1], damper(carry[0], None), params)
            return (obs, state), reward

        return -jax.lax.scan(step, env.reset(key, params), length=200)[1].sum()

    theirs = jax.vmap(episode)(jax.random.split(jax.random.key(1), 4000))
    ours = rcai.evaluate(damper, env_params={"length": 1.5}, episodes=4000)
    assert ours.shape == (4000,) and ours.mean() == pytest.approx(
        theirs.mean().item(), abs=4 * theirs.std().item() * (2 / 4000) ** 0.5
    )
    assert abs(rcai.evaluate(damper, episodes=4000).mean() - ours.mean()) > 20


def test_an_episode_depends_on_the_seed_and_its_number_alone():
    costs = rcai.evaluate(damper, episodes=300)
    np.testing.assert_allclose(rcai.evaluate(damper, episodes=7), costs[:7], rtol=1e-4)
    assert not np.allclose(rcai.evaluate(damper, episodes=7, seed=1), costs[:7], rtol=1e-4)
    with pytest.raises(rcai.InputError, match="takes actions of shape"):
        rcai.evaluate(lambda obs, key: obs)


def test_copies_of_a_policy_cost_the_same_and_as_evaluate_says(trained):
    rcai.train(trained, eta=[0.01, 0.3], seeds=2, name="copy", **TINY)
    rcai.robustness(trained, lengths=[1.25], episodes=5, eval_seed=3)
    rows = table(trained, "robustness").query("eta == 0.01 and seed == 1")
    copy, original = rows.cost.to_numpy().reshape(2, 5)
    np.testing.assert_array_equal(copy, original)
    policy = rcai.load_policy(trained, eta=0.01, seed=1, variant="tiny")
    costs = rcai.evaluate(policy, "pendulum", {"length": 1.25}, 5, seed=3, training_seed=1)
    np.testing.assert_allclose(costs, original, rtol=1e-3)


def test_a_saved_policy_acts_as_the_learner_did(trained):
    trainer, inputs = built(TINY)
    learned = trained_state(trainer, inputs.of(0, 1)).learned
    obs, policy = jax.random.normal(jax.random.key(0), (5, 3)), rcai.load_policy(trained, eta=0, seed=1)
    inputs_seen = learned.normaliser.inputs.standardiser(obs)
    outputs = outputs_of(trainer.learner.actor, learned.networks["actor"].weights, inputs_seen)
    np.testing.assert_allclose(policy(obs), 2 * jnp.tanh(outputs[:, :1]), atol=1e-5)
    assert policy(obs[0]).shape == (1,)
    assert (policy(obs, jax.random.key(1)) != policy(obs, jax.random.PRNGKey(2))).any()


def test_settings_accumulate_never_shrink_and_ways_stay_apart(trained):
    rcai.robustness(trained, episodes=5)
    (note,) = rcai.robustness(trained, lengths=[1.5, 1.1], episodes=3).notes
    assert note.kind == "more-episodes" and "and not 3" in note
    rcai.robustness(trained, vary={"m": [1, 2]}, episodes=5)
    rcai.robustness(trained, lengths=[1], episodes=5, deterministic=True)
    sizes = table(trained, "robustness").groupby(["deterministic", "length", "m"]).size() // 6
    assert sizes.to_dict() == {
        (False, 1, 1): 5, (False, 1, 2): 5, (False, 1.1, 1): 3, (False, 1.25, 1): 5, (False, 1.5, 1): 5,
        (True, 1, 1): 5,
    }  # fmt: skip
    summary = rcai.report(trained).summary
    assert len(summary) == 12 and set(summary.seeds) == {3}
    assert summary.query("setting == 'length=1, m=1' and eta == 0")["mean"].nunique() == 2


def test_only_new_agents_are_evaluated_and_on_as_many_episodes_as_the_others(trained, monkeypatch):
    rcai.robustness(trained, lengths=[1], episodes=5)
    before, asked = table(trained, "robustness"), []
    rcai.train(trained, like="tiny", eta=0, seeds=4)
    monkeypatch.setattr("rcai.evaluation.scoring.jobs_of", lambda *given: asked.append(given[1]) or jobs_of(*given))
    rcai.robustness(trained, lengths=[1], episodes=2)
    after = table(trained, "robustness")
    assert asked == [[(0, 3)]] and len(after) == 7 * 5
    assert after.query("seed < 3").cost.tolist() == before.cost.tolist()
    rcai.robustness(trained, lengths=[1], episodes=6)
    assert len(asked[1]) == 7 and len(table(trained, "robustness")) == 7 * 6


def test_an_exact_policy_meets_the_episodes_of_every_seed_trained_on_its_task(trained):
    rcai.solve(trained, env="lqg", eta=0)
    rcai.robustness(trained, variant="lqg-exact", episodes=5)
    assert set(table(trained, "robustness").seed) == {0}
    folder = Folder(trained)
    exact = folder.variants()["lqg-exact"]
    folder.register(learned := dataclasses.replace(exact, name="learned", settings=exact.settings | {"algo": "rsac"}))
    BatchStore(folder, learned).save(Batch("learned", ((0.0, 4), (0.1, 7)), 1, 1, "cpu", finished=True))
    rcai.robustness(trained, variant="lqg-exact", episodes=5)
    costs = table(trained, "robustness").groupby("seed").cost.apply(list)
    assert list(costs.index) == [4, 7] and costs[4] != costs[7]
    policy = rcai.load_policy(trained, variant="lqg-exact")
    np.testing.assert_allclose(rcai.evaluate(policy, "lqg", episodes=5, training_seed=7), costs[7], rtol=1e-4)


def test_a_grid_of_perturbations_gives_curves_and_a_heat_map(trained):
    summary = rcai.robustness(trained, vary={"action_delay": [0, 2], "obs_noise": [0, 0.5]}, episodes=5).summary
    assert summary["mean"].nunique() == 8
    names = {path.stem for path in rcai.plot(trained)}
    assert names >= {
        "pendulum-sweep-action_delay",
        "pendulum-sweep-obs_noise",
        "pendulum-heatmap-action_delay-obs_noise",
    }


def test_lengths_leave_out_a_task_that_has_none(trained):
    rcai.solve(trained, env="lqg", eta=[0, 0.3])
    assert rcai.robustness(trained, lengths=[1], episodes=5).notes == [
        "lqg-exact is left out: its task lacks a varied parameter."
    ]
    assert set(rcai.robustness(trained, variant="lqg-exact", episodes=5).summary.setting) == {"nominal"}
    assert table(trained, "robustness").query("variant == 'lqg-exact'").length.isna().all()
    np.testing.assert_allclose(table(trained, "gains").gain, [0.465, 0.514], atol=5e-4)


def test_a_gif_has_moving_frames(trained):
    with Image.open(rcai.animate(trained, env_params={"length": 1.5, "max_steps_in_episode": 20})) as gif:
        first = np.array(gif.convert("L"))
        gif.seek(gif.n_frames - 1)
        assert gif.n_frames > 10 and (np.array(gif.convert("L")) != first).any()


def test_pandas_sees_the_lengths_when_a_task_without_one_is_evaluated_first(trained):
    rcai.solve(trained, env="lqg", eta=0)
    rcai.robustness(trained, variant=["lqg-exact", "tiny"], episodes=5)
    assert set(table(trained, "robustness").query("variant == 'tiny'").length) == {1, 1.25, 1.5}
