"""A task of one's own, as docs/tasks.md walks through it: land a drone softly in gusty air."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    height: jax.Array
    speed: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    mass: float = 1.0
    gust: float = 0.1
    max_steps_in_episode: int = 50


class Drone(environment.Environment):
    @property
    def default_params(self):
        return Params()

    def reset_env(self, key, params):
        state = State(time=0, height=jax.random.uniform(key, minval=1.0, maxval=3.0), speed=jnp.zeros(()))
        return jnp.stack([state.height, state.speed]), state

    def step_env(self, key, state, action, params):
        speed = state.speed + 0.1 * (action[0] / params.mass - 9.8) + params.gust * jax.random.normal(key)
        height = state.height + 0.1 * speed
        landed = height <= 0
        cost = 0.2 + jnp.where(landed, speed**2, 0.0)  # time costs a little, a hard landing a lot
        return jnp.stack([height, speed]), State(state.time + 1, height, speed), -cost, landed, {}

    def action_space(self, params):
        return spaces.Box(0.0, 16.0, (1,))

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (2,))
