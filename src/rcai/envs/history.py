"""What a policy remembers of the steps before this one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rcai.deferred import jax, jnp
from rcai.envs.observations import Encoding
from rcai.envs.spaces import Actions, Discrete

MAX_HISTORY = 100


@dataclass(frozen=True)
class History:
    """An array with a row for each earlier step, the latest first: its flat observation, and then its action.

    Both are in the task's units, and one-hot if they are discrete.
    """

    steps: int
    actions: Actions
    encoding: Encoding

    def start(self, obs: Any) -> jax.Array:
        """Before the first step, every row has the first observation, and zeros for an action."""
        row = jnp.concatenate([self.encoding.encode(obs), jnp.zeros(self.actions.size, jnp.float32)])
        return jnp.tile(row, (self.steps, 1))

    def after(self, history: jax.Array, obs: Any, action: Any) -> jax.Array:
        """`history` once `action` has been taken at `obs`."""
        actions = self.actions
        taken = jax.nn.one_hot(actions.number(action), actions.size) if isinstance(actions, Discrete) else action
        row = jnp.concatenate([self.encoding.encode(obs), jnp.asarray(taken, jnp.float32).ravel()])
        return jnp.concatenate([row[None], jnp.asarray(history)[:-1]])
