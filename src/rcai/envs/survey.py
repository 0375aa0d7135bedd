"""Run a few episodes with random actions, to see how they end."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

from rcai.deferred import jax, jnp
from rcai.envs.simulator import Episode, Fault, Outcome, Physics, Simulator
from rcai.envs.spaces import flatten_observation

EPISODES = 64


class Survey(NamedTuple):
    """Each is [episodes], and describes an episode's last step. A number that is not finite stops it."""

    steps: Any
    done: Any
    terminated: Any
    bad_cost: Any
    bad_obs: Any
    """A terminal observation is never used, so it is not counted."""
    blew_up: Any
    bad_flag: Any
    clock: Any
    """The state's own `time`, or the steps where it has none."""


def survey(simulator: Simulator, physics: Physics) -> Survey:
    keys = jax.random.split(jax.random.key(0), EPISODES)
    return jax.device_get(_program(simulator)(physics, keys))


@cache
def _program(simulator: Simulator) -> Any:
    return jax.jit(jax.vmap(partial(_random_episode, simulator), (None, 0)))


def _random_episode(simulator: Simulator, physics: Physics, key: jax.Array) -> Survey:
    actions = simulator.task.actions
    reset_key, key = jax.random.split(key)

    def look(episode: Episode, outcome: Outcome, fault: Fault) -> tuple[Episode, Survey]:
        bad_cost = ~jnp.isfinite(outcome.cost)
        bad_obs = ~jnp.isfinite(flatten_observation(episode.obs)).all() & ~outcome.terminated
        own = getattr(episode.state, "time", None)
        clock = own if getattr(own, "shape", None) == () else episode.time
        return episode, Survey(episode.time, outcome.done, outcome.terminated, bad_cost, bad_obs, *fault, clock)

    def goes_on(carry: tuple[Episode, Survey]) -> jax.Array:
        seen = carry[1]
        return ~(seen.done | seen.bad_cost | seen.bad_obs)

    def step(carry: tuple[Episode, Survey]) -> tuple[Episode, Survey]:
        episode = carry[0]
        action_key, step_key = jax.random.split(jax.random.fold_in(key, episode.time))
        action = actions.decode(jax.random.uniform(action_key, (actions.size,), minval=-1.0, maxval=1.0))
        return look(*simulator.inspected_step(step_key, episode, action, physics))

    no = jnp.array(False)
    start = look(simulator.reset(reset_key, physics), Outcome(jnp.float32(0), no, no, {}), Fault(no, no))
    return jax.lax.while_loop(goes_on, step, start)[1]
