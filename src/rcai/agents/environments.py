"""The environments of one agent, side by side: start them, and start again those that have ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rcai.deferred import jax, jnp
from rcai.envs.simulator import Episode, Physics, Simulator, choose

if TYPE_CHECKING:
    from jaxtyping import Array, Bool

_CHEAP_OPERATIONS = 200


@dataclass(frozen=True)
class Environments:
    """Their state is a dictionary: `episode` and `episode_cost`, each with a first axis of `count`.

    A reset can cost as much as hundreds of steps, so none is drawn until it is needed. Several environments
    each hold a `spare` start, and all spares are drawn afresh when one that is `spent` is needed again.
    """

    simulator: Simulator
    count: int
    lockstep: bool = False
    """Whether to draw a cheap reset at every step all the same, and so avoid a branch."""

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
        if self.count == 1 and self.lockstep:
            return state | {"episode": choose(ended[0], self._fresh(key, physics), state["episode"])}
        if self.count == 1:
            episode = jax.lax.cond(ended[0], lambda: self._fresh(key, physics), lambda: state["episode"])
            return state | {"episode": episode}
        held = state["spare"], state["spare_spent"], key

        def is_needed(held: Any) -> jax.Array:
            return (ended & held[1]).any()

        def drawn(held: Any) -> Any:
            # The key must change in the loop, or XLA moves the reset out of it, and so runs it at every step.
            return self._fresh(held[2], physics), jnp.zeros_like(held[1]), jax.random.fold_in(held[2], 0)

        if self.lockstep and self._reset_is_cheap(key, physics):
            spare, spent = choose(is_needed(held), drawn(held)[:2], held[:2])
        else:  # This loop runs once or not at all. Unlike a branch, it is skipped under a vmap too.
            spare, spent, _ = jax.lax.while_loop(is_needed, drawn, held)
        episodes = jax.vmap(choose)(ended, spare, state["episode"])
        return state | {"episode": episodes, "spare": spare, "spare_spent": spent | ended}

    def _reset_is_cheap(self, key: jax.Array, physics: Physics) -> bool:
        return len(jax.make_jaxpr(self.simulator.reset)(key, physics).eqns) <= _CHEAP_OPERATIONS

    def _fresh(self, key: jax.Array, physics: Physics) -> Episode:
        return jax.vmap(self.simulator.reset, (0, None))(self.keys(key), physics)
