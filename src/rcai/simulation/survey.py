"""Run a few episodes with random actions, to see how they end."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.simulation.check import encoding_of
from rcai.simulation.observations import flatten_observation
from rcai.simulation.player import AtRandom, Draw, Play, Player
from rcai.simulation.simulator import Fault, Physics, Simulator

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
    stuck: Any
    clock: Any
    """The state's own `time`, or the steps where it has none."""
    stray_obs: Any
    """The latest value of a category that lay outside its declared range, or NaN."""


def survey(simulator: Simulator, physics: Physics) -> Survey:
    if simulator.task.on_host:
        return _of_host(simulator, physics)
    return jax.device_get(_program(simulator)(physics, jax.random.split(jax.random.key(0), EPISODES)))


def _of_host(simulator: Simulator, physics: Physics) -> Survey:
    """A Gym task's trial episodes serve, unless parameters are drawn. There every fault makes the cost NaN."""
    task: Any = simulator.task
    endings = task.findings.endings
    if simulator.randomize:
        endings = task.sample(task.conditions(simulator, physics), len(endings), EPISODES, 0).endings
    steps = np.array([each.steps for each in endings])
    terminated = np.array([each.terminated for each in endings])
    bad_cost = ~np.isfinite([each.cost for each in endings])
    never = np.zeros(len(endings), bool)

    columns, first, values = np.array(encoding_of(task).categories, int).reshape(-1, 3).T
    shown = np.array([now.flat[columns] for episode in task.findings.episodes for now in episode[:-1]])
    stray = shown[(shown != shown.round()) | (shown < first) | (shown >= first + values)]
    return Survey(steps, ~never, terminated, bad_cost, never, never, never, never, steps, stray)


@cache
def _program(simulator: Simulator) -> Any:
    from rcai import devices  # which needs JAX

    options = devices.compiler_options(devices.lanes()[0])
    return jax.jit(jax.vmap(partial(_random_episode, simulator), (None, 0)), compiler_options=options)


def _random_episode(simulator: Simulator, physics: Physics, key: jax.Array) -> Survey:
    """It stops with the episode, whose limit may be far off or unknown."""
    player = Player(simulator, AtRandom(simulator.task.actions))
    columns, first, values = np.array(encoding_of(simulator.task).categories, int).reshape(-1, 3).T
    reset_key, key = jax.random.split(key)

    def look(play: Play, terminated: jax.Array, fault: Fault, stray: jax.Array) -> tuple[Play, Survey]:
        episode = play.episode
        bad_cost = ~jnp.isfinite(play.spent.rounded)
        obs = flatten_observation(episode.obs)
        bad_obs = ~jnp.isfinite(obs).all() & ~terminated
        if columns.size:
            seen = obs[columns]
            is_inside = (seen == jnp.round(seen)) & (seen >= first) & (seen < first + values)
            stray = jnp.where(is_inside.all() | play.over, stray, seen[is_inside.argmin()])
        own = getattr(episode.state, "time", None)
        clock = own if getattr(own, "shape", None) == () else episode.time
        return play, Survey(episode.time, play.over, terminated, bad_cost, bad_obs, *fault, clock, stray)

    def goes_on(carry: tuple[Play, Survey]) -> jax.Array:
        seen = carry[1]
        return ~(seen.done | seen.bad_cost | seen.bad_obs)

    def step(carry: tuple[Play, Survey]) -> tuple[Play, Survey]:
        action_key, step_key = jax.random.split(jax.random.fold_in(key, carry[0].episode.time))
        play, transition = player.step(None, physics, carry[0], Draw(step_key, action_key))
        return look(play, transition.terminated, transition.fault, carry[1].stray_obs)

    no = jnp.array(False)
    start = look(player.start(reset_key, physics), no, Fault(no, no, no), jnp.float32(jnp.nan))
    return jax.lax.while_loop(goes_on, step, start)[1]
