"""An episode's signals and its scenario."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from counting import counter

from rcai import InputError
from rcai.evaluation.evaluator import EpisodeSet, Job, Rollout
from rcai.evaluation.rollouts import evaluator_of
from rcai.simulation.player import AtRandom
from rcai.simulation.simulator import prepare


def results(task, *signals):
    simulator, task_params = prepare(task, {})
    evaluator = evaluator_of(Rollout(simulator, AtRandom(task.actions), True, signals), task_params)
    return evaluator.sums_of(Job(None, EpisodeSet(0)), 3)


def test_signals_are_summed_to_the_episodes_end_and_keep_small_terms_after_a_large_one():
    def returns(n, params):
        return -1.0, params.toll * (n > 1), n == 4, {"heat": jnp.where(n == 1, 1e9, 0.25), "scenario": 20240131}

    task = counter(returns)
    assert task.info.signals == ("info.cost", "info.heat") and task.info.names_scenario
    found = results(task, "info.heat", "info.cost")
    assert jax.tree.map(np.ndarray.tolist, found) == {
        "cost": [4] * 3,
        "info.cost": [1.5] * 3,
        "info.heat": [1e9 + 0.75] * 3,
        "info.scenario": [20240131] * 3,  # which float32 cannot hold
    }
    with pytest.raises(InputError, match=r"info\.heat"):
        results(task, "info.haet")


def test_a_scenario_must_be_whole():
    assert "info.scenario" not in results(counter())
    with pytest.raises(InputError, match="whole number"):
        results(counter(lambda n, params: (-1.0, False, {"scenario": 0.5 + 0 * n})))
