"""What a policy remembers of the steps before this one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rcai.deferred import jax, jnp
from rcai.simulation.observations import Encoding
from rcai.simulation.spaces import Actions, Discrete

MAX_HISTORY = 100


@dataclass(frozen=True)
class History:
    """Keeps a policy's history, which is an array with a row for each earlier step, the latest first.

    A row holds the encoded observation and then the action, in the task's units. A discrete action is one-hot.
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
