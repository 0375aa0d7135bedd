"""A gymnax environment as an `Environment`. This is where reward becomes cost."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces

from rcai.envs.protocol import Step
from rcai.envs.spaces import Actions, Box, Discrete
from rcai.errors import InputError


@dataclass(frozen=True)
class Gymnax:
    inner: Any

    @property
    def default_params(self) -> Any:
        return self.inner.default_params

    def reset(self, key: jax.Array, params: Any, training: bool) -> tuple[Any, Any]:
        reset = getattr(self.inner, "reset_for_training", self.inner.reset_env) if training else self.inner.reset_env
        return reset(key, params)

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        obs, state, reward, terminated, _ = self.inner.step_env(key, state, action, params)
        has_own_limit = type(self.inner).is_truncated is not environment.Environment.is_truncated
        truncated = has_own_limit and self.inner.is_truncated(state, params)
        return Step(obs, state, -jnp.asarray(reward, jnp.float32), terminated, truncated)

    def actions(self, params: Any) -> Actions:
        space = self.inner.action_space(params)
        if isinstance(space, spaces.Discrete):
            return Discrete(int(space.n))
        if not isinstance(space, spaces.Box):
            raise InputError(f"action_space returned {type(space).__name__}. Return a gymnax Box or Discrete.")
        return Box.between(space.low, space.high, tuple(int(n) for n in np.atleast_1d(space.shape)))
