import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import PROBES, task_named

import rcai
from rcai.simulation.simulator import Simulator, prepare
from rcai.tasks.builtin import cliff

KEY = jax.random.key(0)
PENDULUM = task_named("pendulum")


def at_rest(simulator, task_params, theta=np.pi / 2):
    episode = simulator.reset(KEY, task_params)
    return episode._replace(state=episode.state.replace(theta=jnp.float32(theta), theta_dot=jnp.float32(0)))


def test_the_length_is_traced_so_it_can_change_after_compiling():
    simulator, task_params = prepare(PENDULUM, {})
    step = jax.jit(simulator.step)
    for length, speed in ((1.0, 0.75), (1.5, 0.5)):
        after, outcome = step(KEY, at_rest(simulator, task_params), 0.0, task_params | {"length": np.float32(length)})
        assert after.obs[2] == pytest.approx(speed)
        assert outcome.cost == pytest.approx(np.pi**2 / 4)
    assert step._cache_size() == 1


def test_a_time_limit_ends_the_episode_but_is_not_terminal():
    simulator, task_params = prepare(PENDULUM, {"max_steps_in_episode": 2})
    episode, first = simulator.step(KEY, simulator.reset(KEY, task_params), 0.0, task_params)
    _, second = simulator.step(KEY, episode, 0.0, task_params)
    assert (bool(first.done), bool(second.done), bool(second.terminated)) == (False, True, False)


def test_a_delayed_action_arrives_late():
    simulator, task_params = prepare(PENDULUM, {"action_delay": 2})
    episode, torques = simulator.reset(KEY, task_params), []
    for action in (1.0, -1.0, 0.5, 0.5):
        episode, _ = simulator.step(KEY, episode, action, task_params)
        torques.append(float(episode.state.last_u))
    assert torques == [0, 0, 1, -1]


def test_noise_has_the_stated_size_and_observation_noise_leaves_the_state_alone():
    simulator, task_params = prepare(PENDULUM, {"action_noise": 0.3, "obs_noise": 0.2})
    episode = at_rest(simulator, task_params)
    after, _ = jax.vmap(lambda key: simulator.step(key, episode, 0.0, task_params))(jax.random.split(KEY, 4000))
    assert after.state.last_u.std() == pytest.approx(0.3, rel=0.05)
    assert (after.obs[:, 2] - after.state.theta_dot).std() == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize(("every", "distinct"), [(0, 1), (3, 3), (1, 9)])
def test_randomised_parameters_are_redrawn_on_schedule_and_drive_the_physics(every, distinct):
    task_params = prepare(PENDULUM, {})[1]
    simulator = Simulator(PENDULUM, randomize=(("length", 0.5, 0.8),), redraw_every=every)
    step, episode, lengths = jax.jit(simulator.step), at_rest(simulator, task_params), []
    for key in jax.random.split(KEY, 9):
        after, _ = step(key, episode, 0.0, task_params)
        lengths.append(0.75 / float(after.obs[2]))
        episode = after._replace(state=episode.state)
    assert len(set(lengths)) == distinct and 0.5 <= min(lengths) <= max(lengths) <= 0.8


def test_an_episode_stops_costing_once_it_terminates():
    env = f"{PROBES}:Lottery"
    costs = rcai.evaluate(lambda obs, key: 0.0, env, {"chance": 1, "max_steps_in_episode": 5}, episodes=3)
    assert costs.tolist() == [10, 10, 10]


def test_the_cliff_starts_anywhere_in_training_only_and_freezes_in_the_goal():
    task = task_named("cliff")
    simulator, task_params = prepare(task, {"noise": 0})
    episode = simulator.reset(KEY, task_params)
    assert cliff.locate(episode.obs).tolist() == [0, 1]
    assert cliff.locate(Simulator(task, training=True).reset(KEY, task_params).obs).tolist() != [0, 1]
    for start, end, cost in (((3, 0.5), (3, -0.5), 11), ((3, 2), (3, 1), 1), ((7.5, 0.5), (7.5, 0.5), 0)):
        placed = episode._replace(state=jnp.array(start, jnp.float32))
        after, outcome = simulator.step(KEY, placed, jnp.array([0, -1.0]), task_params)
        assert (tuple(cliff.locate(after.obs).tolist()), outcome.cost, outcome.done) == (end, cost, False)


def test_lqg_costs_what_its_closed_form_says():
    gain, variance, expected = 0.5, 1.0, 0.0
    for _ in range(20):
        expected += (1 + 2 * gain**2) * variance / 2
        variance = (1 - gain) ** 2 * variance + 0.25
    assert rcai.evaluate(lambda x, key: -gain * x, "lqg", episodes=20_000).mean() == pytest.approx(expected, rel=0.015)
