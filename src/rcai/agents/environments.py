"""The environments of one agent, side by side: start them, and start again those that have ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rcai.deferred import jax, jnp
from rcai.envs.simulator import Episode, Physics, Simulator, choose

if TYPE_CHECKING:
    from jaxtyping import Array, Bool


@dataclass(frozen=True)
class Environments:
    """Their state is a dictionary: `episode` and `episode_cost`, each with a first axis of `count`.

    A reset can cost as much as hundreds of steps, so none is drawn until it is needed. Several environments
    each hold a `spare` start, and all spares are drawn afresh when one that is `spent` is needed again.
    """

    simulator: Simulator
    count: int

    def keys(self, key: jax.Array) -> jax.Array:
        return key[None] if self.count == 1 else jax.random.split(key, self.count)

    def start(self, key: jax.Array, physics: Physics) -> dict[str, Any]:
        episodes = self._fresh(key, physics)
        state = {"episode": episodes, "episode_cost": jnp.zeros(self.count, jnp.float32)}
        return state if self.count == 1 else state | {"spare": episodes, "spare_spent": jnp.ones(self.count, bool)}

    def restart(
        self, key: jax.Array, physics: Physics, state: dict[str, Any], ended: Bool[Array, " count"]
    ) -> dict[str, Any]:
        state = state | {"episode_cost": jnp.where(ended, 0.0, state["episode_cost"])}
        if self.count == 1:
            episode = jax.lax.cond(ended[0], lambda: self._fresh(key, physics), lambda: state["episode"])
            return state | {"episode": episode}
        # This loop runs once or not at all. Unlike a branch, it is skipped under a vmap too.
        spare, spent = jax.lax.while_loop(
            lambda held: (ended & held[1]).any(),
            lambda held: (self._fresh(key, physics), jnp.zeros_like(held[1])),
            (state["spare"], state["spare_spent"]),
        )
        episodes = jax.vmap(choose)(ended, spare, state["episode"])
        return state | {"episode": episodes, "spare": spare, "spare_spent": spent | ended}

    def _fresh(self, key: jax.Array, physics: Physics) -> Episode:
        return jax.vmap(self.simulator.reset, (0, None))(self.keys(key), physics)
