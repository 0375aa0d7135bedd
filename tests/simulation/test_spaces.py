"""Parameters that move the action or observation space."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import task_named

from rcai import InputError, parsing
from rcai.simulation.notes import setting_notes, task_notes
from rcai.simulation.observations import Encoding
from rcai.simulation.protocol import Environment, Step
from rcai.simulation.records import fit
from rcai.simulation.simulator import Simulator, prepare
from rcai.simulation.spaces import Box, Discrete
from rcai.simulation.task import Task

KEY = jax.random.key(0)


@dataclass(frozen=True)
class Params:
    reach: float = 2.0
    price: float = 1.0
    idle: float = 0.0
    sensors: int = 1
    spare: int = 0
    goal: tuple = (0.0, 0.0)
    max_steps_in_episode: int = 3


class Push(Environment):
    """A step costs its action, which the task does not clip, and the goal's second coordinate."""

    default_params = Params()

    def reset(self, key, params, training):
        return jnp.zeros(params.sensors), 0.0

    def step(self, key, state, action, params):
        return Step(jnp.zeros(params.sensors), state, params.price * action[0] + params.goal[1])

    def actions(self, params):
        return Box.between(-params.reach, params.reach, (1,))

    def clip(self, action, params):
        return jnp.clip(action, -params.reach, params.reach)


PUSH = Task("push", Push())


def cost_of(action, simulator, task_params):
    return float(simulator.step(KEY, simulator.reset(KEY, task_params), action, task_params)[1].cost)


@pytest.mark.parametrize(("name", "parameter", "bound"), [("pendulum", "max_torque", 4), ("lqg", "limit", 3)])
def test_a_learner_acts_on_the_scale_of_its_setting(name, parameter, bound):
    simulator, _ = prepare(task_named(name), {parameter: bound})
    assert simulator.task.actions.decode(jnp.ones(1)).item() == bound


def test_only_a_parameter_that_moves_the_box_compiles_again():
    assert prepare(PUSH, {"price": 3})[0] == prepare(PUSH, {})[0]
    assert prepare(PUSH, {"price": 3, "reach": 1})[0] == prepare(PUSH, {"reach": 1})[0] != prepare(PUSH, {})[0]


def test_a_policy_keeps_its_scale_within_the_box_of_the_setting():
    assert cost_of(2.0, *prepare(PUSH, {"reach": 1})) == 1
    assert cost_of(2.0, *prepare(PUSH, {"reach": 4})) == 2
    simulator, task_params = prepare(PUSH, {})
    assert cost_of(4.0, simulator, task_params) == 4
    assert cost_of(4.0, fit(simulator, Box.between(-4, 4, (1,)), 1, Encoding()), task_params) == 2


def test_actions_stay_within_a_randomised_box():
    simulator, task_params = Simulator(PUSH, randomize=(("reach", 0.5, 1.0),)), prepare(PUSH, {})[1]
    assert cost_of(2.0, simulator, task_params) == simulator.reset(KEY, task_params).drawn["reach"] <= 1


def test_a_setting_with_other_spaces_than_the_policy_is_refused():
    with pytest.raises(InputError, match=r"observations of 1 numbers, but .* of 3 numbers"):
        fit(prepare(PUSH, {"sensors": 3})[0], PUSH.actions, 1, Encoding())
    with pytest.raises(InputError, match="3 discrete actions"):
        fit(prepare(PUSH, {})[0], Discrete(3), 1, Encoding())


def test_an_array_is_set_whole_or_by_element():
    assert cost_of(0.0, *prepare(PUSH, {"goal": [5, 7]})) == cost_of(0.0, *prepare(PUSH, {"goal[1]": 7})) == 7
    assert prepare(PUSH, {"goal[1]": 7})[0] == prepare(PUSH, {"goal[1]": 8})[0]
    assert PUSH.with_parameters(parsing.env_params(["goal=5,7"])).params().goal == (5, 7)
    for setting, message in (({"goal": 1}, "takes 2 numbers"), ({"price": np.array([1, 5])}, "a point for decimals")):
        with pytest.raises(InputError, match=message):
            prepare(PUSH, setting)


def test_a_parameter_that_nothing_reads_is_named():
    changed = {"reach": 1, "price": 2, "idle": 1, "sensors": 2, "spare": 1, "goal": [1, 1], "obs_noise": 0.1}
    assert [note.split()[3] for note in setting_notes(PUSH, changed)] == ["idle,", "spare,", "goal[0],"]
    settings = {"env_params": {"spare": 1}, "randomize": {"idle": (0, 1), "price": (1, 2)}}
    assert len(task_notes(PUSH, settings)) == len(task_notes(PUSH.with_parameters({"spare": 1}), settings)) == 2


LADDER = """
import jax.numpy as jnp
from gymnax.environments import environment, spaces

class Ladder(environment.Environment):
    default_params = environment.EnvParams(max_steps_in_episode=3)

    def reset_env(self, key, params):
        return jnp.int32(0), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        return state.time + 1, environment.EnvState(state.time + 1), 0.0, False, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Discrete(RUNGS)
"""


@pytest.mark.parametrize(("rungs", "count"), [(2, 1), (3, 0)])
def test_a_discrete_observation_outside_its_space_is_not_clipped_in_silence(tmp_path, rungs, count):
    (tmp_path / "ladder.py").write_text(LADDER.replace("RUNGS", str(rungs)))
    notes = task_notes(task_named(f"{tmp_path}/ladder.py:Ladder"), {"env_hash": "own"})
    assert sum(note.kind == "stray-observation" for note in notes) == count
