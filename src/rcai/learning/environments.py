"""The environments of one agent, side by side: start them, and start again those whose episodes are over."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, Bool, Scalar

from rcai.simulation.player import Play, Player
from rcai.simulation.simulator import Episode, TracedParameters, choose

T = TypeVar("T")
_CHEAP_OPERATIONS = 400


class Spares(NamedTuple):
    """A start for each environment, drawn ahead of its need."""

    episodes: Episode
    used: Bool[Array, " count"]


@dataclass(frozen=True)
class Environments:
    """A reset can cost as much as hundreds of steps, so none is drawn until it is needed.

    Several environments each hold a spare start, and all spares are drawn afresh when a used one is needed again.
    """

    player: Player
    count: int
    lockstep: bool = False
    """Whether to draw a cheap reset at every step all the same, and so avoid a branch."""

    def keys(self, key: Array) -> Array:
        return key[None] if self.count == 1 else jax.random.split(key, self.count)

    def start(self, key: Array, task_params: TracedParameters) -> tuple[Play, Spares | None]:
        plays = jax.vmap(self.player.start, (0, None))(self.keys(key), task_params)
        return plays, Spares(plays.episode, jnp.ones(self.count, bool)) if self.count > 1 else None

    def restart(
        self, key: Array, task_params: TracedParameters, plays: Play, spares: Spares | None
    ) -> tuple[Play, Spares | None]:
        def fresh(key: Array) -> Episode:
            return jax.vmap(self.player.simulator.reset, (0, None))(self.keys(key), task_params)

        def fresh_spares(key: Array) -> Spares:
            return Spares(fresh(key), jnp.zeros(self.count, bool))

        if spares is None:
            starts = self._drawn_if(plays.over.any(), fresh, key, plays.episode)
        else:
            spares = self._drawn_if((plays.over & spares.used).any(), fresh_spares, key, spares)
            starts = spares.episodes
            spares = spares._replace(used=spares.used | plays.over)
        return jax.vmap(choose)(plays.over, jax.vmap(self.player.start_from)(starts), plays), spares

    def _drawn_if(self, needed: Scalar, draw: Callable[[Array], T], key: Array, otherwise: T) -> T:
        if self.lockstep and _operations(jax.make_jaxpr(draw)(key).jaxpr) <= _CHEAP_OPERATIONS:
            return choose(needed, draw(key), otherwise)

        def once(carry: tuple[Scalar, Array, T]) -> tuple[Scalar, Array, T]:
            # The key must change in the loop, or XLA moves the reset out of it, and so runs it at every step.
            return jnp.array(False), jax.random.fold_in(carry[1], 0), draw(carry[1])

        # This loop runs once or not at all. Unlike a branch, it is skipped under a vmap too.
        return jax.lax.while_loop(lambda carry: carry[0], once, (needed, key, otherwise))[2]


def _operations(program: core.Jaxpr) -> float:
    """How many it runs, with those inside its calls and loops. A loop of unknown length may run any number."""
    total = 0.0
    for equation in program.eqns:
        if equation.primitive is core.primitives.while_p:
            return float("inf")
        repeats = equation.params["length"] if equation.primitive is core.primitives.scan_p else 1
        total += 1 + repeats * sum(map(_operations, core.jaxprs_in_params(equation.params)))
    return total
