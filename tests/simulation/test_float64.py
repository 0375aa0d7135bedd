"""A task may work in float64, while rcai's own programs stay float32."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from counting import KEY, counter, outcomes

import rcai
from rcai.simulation.float64 import Bits, in_float64
from rcai.simulation.simulator import choose


@pytest.fixture
def switched_on():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_mapped_and_looped_in_float32_a_function_gives_the_bits_that_it_gives_in_float64():
    def move(key, state):
        x, turn = state
        noise = jax.random.normal(key, (3,))
        return x + noise[jnp.argmax(noise)] + jax.random.randint(key, (), 0, 5), turn * jnp.exp(0.1j)

    def run(step, key, x):
        def twice(state, key):
            return choose(key == key, step(key, state), state), None

        return jax.lax.scan(twice, step(key, (x, jnp.complex64(1))), jax.random.split(key))[0][0]

    keys = jax.random.split(KEY)
    sealed = jax.jit(jax.vmap(lambda key: run(lambda *both: in_float64(move, *both), key, Bits.of_float(1e9 + 0.1))))
    with jax.enable_x64(True):
        expected = np.asarray(jax.jit(jax.vmap(lambda key: run(move, key, jnp.float64(1e9 + 0.1))))(keys))
    assert np.asarray(sealed(keys).bits).view(np.float64).ravel().tolist() == expected.tolist()


def test_the_state_and_the_parameters_keep_every_digit():
    """The balance starts as a float32, and is a float64 after a step."""
    task = counter(
        lambda balance, p: (1e9 - balance, False, {}),
        start=lambda p: jnp.float32(1e9),
        move=lambda key, balance, p: balance + (p.toll - 1e9) * np.float64(1),
        float64=True,
    )
    seen = outcomes(task, {"toll": 1e9 + 0.25, "obs_noise": 0.1, "action_noise": 0.1})
    assert (seen.cost.dtype, seen.cost.tolist()) == (np.float32, [0.25, 0.5, 0.75, 1, 1.25, 1.5])


def test_so_they_do_in_a_task_that_switches_float64_on_around_its_own_code():
    wide = jax.enable_x64(True)
    task = counter(
        wide(lambda balance, p: (1e9 - balance, False, {})),
        start=wide(lambda p: jnp.float64(1e9)),
        move=wide(lambda key, balance, p: balance + 0.25),
    )
    assert outcomes(task).cost[-1] == 1.5


def pendulum_costs():
    return rcai.evaluate(lambda obs, key: jax.random.normal(key) - obs[2], episodes=2, horizon=5).tolist()


def test_a_built_in_task_is_the_same_whatever_the_process_has_switched_on(switched_on):
    found = pendulum_costs()
    assert jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", False)
    with jax.enable_x64(True):
        assert pendulum_costs() == found
    assert (pendulum_costs(), jax.config.jax_enable_x64) == (found, False)
    assert pickle.loads(pickle.dumps(rcai.evaluate)) is rcai.evaluate
