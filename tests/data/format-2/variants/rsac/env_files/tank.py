# tank.py
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    level: jax.Array


@struct.dataclass
class Params:
    leak: float = 0.1
    max_steps_in_episode: int = 20


class Tank(environment.Environment):
    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        return jnp.zeros(1), State(time=0, level=jnp.zeros(1))

    def step_env(self, key, state, action, params):
        level = (1 - params.leak) * state.level + action + 0.1 * jax.random.normal(key)
        state = State(state.time + 1, level)
        return level, state, -((level[0] - 1) ** 2), self.is_terminal(state, params), {}

    def is_terminal(self, state, params):
        return state.time >= params.max_steps_in_episode

    def action_space(self, params):
        return spaces.Box(0.0, 0.5, (1,))
