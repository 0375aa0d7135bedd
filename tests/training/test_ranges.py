"""Each agent keeps the least and the greatest value of every input that it met in training."""

import numpy as np
import pytest
from support import TINY, batches, built, trained_state

import rcai

STAIRS = """
from typing import NamedTuple

import gymnasium
import jax.numpy as jnp
from gymnasium import spaces


class Params(NamedTuple):
    max_steps_in_episode: int = 6


class Stairs:
    '''It climbs from floor 3 to floor 6 of nine, 2.5 m at a time, and ends there. A step costs 10 and wears by -1.'''

    default_params = Params()

    def reset(self, key, params):
        return {"floor": jnp.int32(3), "height": jnp.float32([7.5])}, jnp.int32(3)

    def step(self, key, floor, action, params):
        floor += 1
        return {"floor": floor, "height": 2.5 * floor[None]}, floor, -10.0, floor == 6, {"wear": -1.0}

    def action_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,))

    def observation_space(self, params):
        return spaces.Dict({"floor": spaces.Discrete(9, start=1), "height": spaces.Box(0.0, 30.0, (1,))})
"""
ON_STAIRS = {"obs": ([3, 7.5], [5, 12.5]), "time": (0, 2)}
LIMITS = ["chance(cost > 50) <= 0.5", "chance(info.wear > 0) <= 0.5"]


@pytest.mark.parametrize(
    ("options", "more"),
    [
        (TINY | {"limit": LIMITS, "history": 1}, {"spent": (0, 20), "signals": ([-2], [0])}),
        ({"algo": "rspg", "preset": "fast", "episodic": True, "hidden": [4], "steps": 100}, {}),
    ],
    ids=["a buffer", "whole episodes"],
)
def test_they_are_in_the_tasks_units_and_of_the_steps_at_which_it_acted(tmp_path, options, more):
    (tmp_path / "stairs.py").write_text(STAIRS)
    rcai.train(tmp_path / "results", env=f"{tmp_path}/stairs.py:Stairs", seeds=1, **options)
    ((_, ranges),) = batches(tmp_path / "results")[0].arrays("ranges")
    expected = ON_STAIRS | more
    assert len(ranges) == 2 * len(expected)
    assert {name: (ranges[f"{name}_low"].tolist(), ranges[f"{name}_high"].tolist()) for name in expected} == expected


def test_they_are_the_extremes_of_all_the_steps_that_it_stored():
    state = trained_state(*built(TINY | {"steps": 300}))
    observations = np.asarray(state.experience.buffer)[:, :3]
    np.testing.assert_array_equal(state.learned.ranges, [observations.min(0), observations.max(0)])
