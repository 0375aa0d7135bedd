"""Make a task of an object that a test defines, as rcai does of one in a user's file."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from rcai import floats
from rcai.simulation.simulator import prepare
from rcai.tasks.gymnax.building import own_task
from rcai.usercode.running import Code

KEY = jax.random.key(0)


class Params(NamedTuple):
    toll: float = 0.5
    max_steps_in_episode: int = 6


class Counter:
    """Counts its steps. `returns(count, params)` gives all that a step returns after the state."""

    default_params = Params()

    def __init__(self, returns=lambda count, params: (-1.0, False, {}), **members):
        self.returns = returns
        vars(self).update(members)

    def observe(self, state):
        return jnp.zeros(1)

    def start(self, params):
        return 0

    def move(self, key, state, params):
        return state + 1

    def reset(self, key, params):
        state = self.start(params)
        return self.observe(state), state

    def step(self, key, state, action, params):
        state = self.move(key, state, params)
        return self.observe(state), state, *self.returns(state, params)

    def action_space(self, params):
        return spaces.Discrete(2)


def counter(*returns, float64=False, **members):
    code = Code("counter.py:task")
    code.namespace = {"task": Counter(*returns, **members)}
    with floats.loading_task(float64):
        return own_task(code, {})


def outcomes(task, setting=None):
    """Those of as many steps as the horizon, whether or not the task ends sooner."""
    simulator, task_params = prepare(task, setting or {})

    def run(task_params):
        def step(episode, _):
            return simulator.step(KEY, episode, 0, task_params)

        return jax.lax.scan(step, simulator.reset(KEY, task_params), length=task.horizon)[1]

    return jax.tree.map(np.asarray, jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})(task_params))
