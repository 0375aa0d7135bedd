"""Play a few episodes with random actions, to see how they end and how long they are."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError
from rcai.simulation.info import Survey
from rcai.simulation.observations import flatten_observation
from rcai.simulation.player import AtRandom, Draw, Play, Player
from rcai.simulation.simulator import Fault, Simulator, TracedParameters, prepare
from rcai.simulation.task import HORIZON, Task

EPISODES = 64
LONGEST_MEASURED = 10_000


def survey(simulator: Simulator, traced: TracedParameters) -> Survey:
    """Play random episodes, and return how each ended."""
    task: Any = simulator.task
    if task.is_gym:
        return task.survey(simulator.randomize, simulator.redraw_every)
    return jax.device_get(_program(simulator)(traced, jax.random.split(jax.random.key(0), EPISODES)))


@cache
def _program(simulator: Simulator) -> Any:
    from rcai import devices  # which needs JAX

    options = devices.compiler_options(devices.lanes()[0])
    return jax.jit(jax.vmap(partial(_random_episode, simulator), (None, 0)), compiler_options=options)


def _random_episode(simulator: Simulator, traced: TracedParameters, key: jax.Array) -> Survey:
    """Play until the episode ends, which may be long before its time limit."""
    player = Player(simulator, AtRandom(simulator.task.actions))
    columns, first, values = np.array(simulator.task.info.encoding.categories, int).reshape(-1, 3).T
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
        clock = getattr(episode.state, "time", None)
        has_clock = getattr(clock, "shape", None) == ()
        other_clock = (clock != episode.time) & (clock != 0) if has_clock else jnp.array(False)
        return play, Survey(episode.time, terminated, bad_cost, stray, play.over, bad_obs, *fault, other_clock)

    def goes_on(carry: tuple[Play, Survey]) -> jax.Array:
        seen = carry[1]
        return ~(seen.done | seen.bad_cost | seen.bad_obs)

    def step(carry: tuple[Play, Survey]) -> tuple[Play, Survey]:
        action_key, step_key = jax.random.split(jax.random.fold_in(key, carry[0].episode.time))
        play, transition = player.step(None, traced, carry[0], Draw(step_key, action_key))
        return look(play, transition.terminated, transition.fault, carry[1].stray_obs)

    no = jnp.array(False)
    start = look(player.start(reset_key, traced), no, Fault(no, no, no), jnp.float32(jnp.nan))
    return jax.lax.while_loop(goes_on, step, start)[1]


def with_horizon(task: Task, horizon: int | None, env_params: Mapping[str, Any]) -> Task:
    """`task` with the length that its user gave, that it states, or that it is seen to have at `env_params`."""
    given = env_params.get(HORIZON)
    if horizon is not None:
        if given not in (None, horizon):
            raise InputError(f"--horizon is {horizon}, but {HORIZON} is {given}. They are one number: give it once.")
        return task.with_parameters({HORIZON: horizon})
    if task.env.states_length:
        task.check(HORIZON, task.parameters[HORIZON])
        return task
    if length := task.env.own_length:
        return task.with_parameters({HORIZON: length})
    if given is not None:  # the default differs from what is given, so that the variant records the latter
        return task.with_parameters({HORIZON: 2 if given == 1 else 1})
    if length := _measured_length(task, tuple(task.named(env_params).items())):
        return dataclasses.replace(task.with_parameters({HORIZON: length}), horizon_is_measured=True)
    return task


def survey_without_limit(task: Task, setting: Mapping[str, float]) -> Survey:
    """Play random episodes until the task itself ends them, or else for `LONGEST_MEASURED` steps."""
    return survey(*prepare(task, {**setting, HORIZON: LONGEST_MEASURED}))


@cache
def _measured_length(task: Task, setting: tuple[tuple[str, float], ...]) -> int | None:
    """It is None for a task that never ends, and so keeps the limit of one step that it inherits from gymnax."""
    seen = survey_without_limit(task, dict(setting))
    shortest, longest = int(seen.steps.min()), int(seen.steps.max())
    if shortest == longest < LONGEST_MEASURED and np.all(seen.done):
        return longest
    if task.env.inner_limit or (shortest == LONGEST_MEASURED and HORIZON in task.parameters):
        return task.env.inner_limit  # a wrapper lies around it, and may take several steps in one
    most = f"over {longest:,}" if longest == LONGEST_MEASURED else f"{longest:,}"
    lengths = most if shortest == longest else f"from {shortest:,} to {most}"
    raise InputError(
        f"{task.name} has no time limit, and its random episodes ran {lengths} steps. "
        "Give the most that an episode may have, as --horizon N."
    )
