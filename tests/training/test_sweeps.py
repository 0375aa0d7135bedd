"""Sweeps, going on from a variant, and the live log."""

import numpy as np
import pytest
from support import TINY, TINY_FLAGS, assert_same_agents, batches, invoke, table, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rcai
from rcai.learning.losses import ETA_RAMP
from rcai.store.folder import Folder
from rcai.training import program
from rcai.training.plan import plan_all


def test_traced_points_share_a_program_and_each_agent_is_the_one_trained_alone(tmp_path):
    rcai.train(tmp_path / "alone", seeds=2, lr=0.003, epsilon=0.03, **TINY)
    compiled = program.compile_program.cache_info().misses
    swept = rcai.train(tmp_path / "swept", seeds=2, sweep={"lr": [0.001, 0.003], "epsilon": [0.03, 0.1]}, **TINY)
    assert program.compile_program.cache_info().misses == compiled and swept.trained == 8
    found = [weights(tmp_path / "swept", name) for name in swept.variants]
    np.testing.assert_equal(found[2], weights(tmp_path / "alone"))
    assert len({each[0, 0].tobytes() for each in found}) == 4


def test_a_point_gets_the_defaults_of_its_own_episode_length(tmp_path):
    def settings(**options):
        return [plan.variant.settings for plan in plan_all(Folder(tmp_path), {"preset": "auto"} | options)]

    (alone,) = settings(env_params={"max_steps_in_episode": 1000})
    short, long = settings(sweep={"max_steps_in_episode": [100, 1000]})
    assert long == alone and long["steps"] == 4 * short["steps"]


EPISODIC = TINY | {"episodic": True}


@pytest.mark.parametrize("interrupted_at", [None, 0.1])
def test_twins_train_their_neutral_part_once_and_each_is_the_one_trained_alone(tmp_path, monkeypatch, interrupted_at):
    etas, iterations = [-0.5, 0, 0.5, 2], []
    for eta in etas:
        rcai.train(tmp_path / "alone", eta=eta, seeds=2, **EPISODIC)

    def counting(self, wave, per_agent, shared, start, stop, run=program.WaveProgram.run):
        iterations.append(stop - start)
        return run(self, wave, per_agent, shared, start, stop)

    def interrupt(progress):
        if progress.done > interrupted_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(program.WaveProgram, "run", counting)
    if interrupted_at:
        with pytest.raises(KeyboardInterrupt):
            rcai.train(tmp_path / "twins", eta=etas, seeds=2, progress=interrupt, **EPISODIC)
    rcai.train(tmp_path / "twins", eta=etas, seeds=2, **EPISODIC)
    assert_same_agents(tmp_path / "twins", tmp_path / "alone")
    assert len({each.tobytes() for each in weights(tmp_path / "twins").values()}) == 8
    assert sum(iterations) == pytest.approx(2 * TINY["steps"] * (4 - 2 * ETA_RAMP[0]), abs=8)


def test_points_share_a_vmap(tmp_path):
    swept = rcai.train(tmp_path / "wide", seeds=2, width=4, sweep={"lr": [0.001, 0.003]}, **TINY)
    rcai.train(tmp_path / "alone", seeds=2, lr=0.003, **TINY)
    assert set(swept.agents.width) == {4}
    wide = weights(tmp_path / "wide", swept.variants[1])
    np.testing.assert_allclose(wide[0, 1], weights(tmp_path / "alone")[0, 1], atol=1e-4)


def test_a_repeated_sweep_trains_nothing_and_a_swept_setting_cannot_also_be_set(tmp_path):
    words = ["train", "--seeds", 2, *TINY_FLAGS, "--sweep", "lr=0.001,0.003", "--dir", tmp_path]
    assert invoke(*words).exit_code == 0 and "had finished before" in invoke(*words).output
    assert "both set and swept" in invoke(*words, "--lr", 0.1).output


def test_a_variant_goes_on_from_anothers_networks_critics_included(trained):
    child = rcai.train(trained, from_variant="tiny", eta=0.02, seeds=2, lr=1e-9, tau=1e-9).variant

    def networks(variant, agent):
        store, found = batches(trained, variant)
        batch = next(batch for batch in found if agent in batch.agents)
        return {name: held[batch.agents.index(agent)] for name, held in store.load(batch, "networks").items()}

    ours, parents, strangers = networks(child, (0.02, 1)), networks("tiny", (0.01, 1)), networks("tiny", (0.01, 0))
    for name in ("actor.weights.w0", "critics.weights.w1", "target.w1"):
        np.testing.assert_allclose(ours[name], parents[name], atol=1e-5)
        assert np.abs(ours[name] - strangers[name]).max() > 0.01
    with pytest.raises(rcai.InputError, match="no finished agent with η = 0 and seed 3"):
        rcai.train(trained, from_variant="tiny", seeds=4)
    with pytest.raises(rcai.InputError, match="other networks"):
        rcai.train(trained, from_variant="tiny", seeds=1, hidden=[9])


def test_tensorboards_own_reader_finds_the_log(tmp_path):
    rcai.train(tmp_path, eta=0.5, seeds=2, name="live", tensorboard=True, **TINY)
    events = EventAccumulator(str(tmp_path / "variants/live/tensorboard/eta0.5-seed1")).Reload()
    log = table(tmp_path, "training").query("seed == 1")
    for name in ("cost", "critic_loss", "q", "entropy", "at_bound"):
        assert [event.step for event in events.Scalars(name)] == log.step.tolist() == [200, 400]
        np.testing.assert_allclose([event.value for event in events.Scalars(name)], log[name], rtol=1e-6)
