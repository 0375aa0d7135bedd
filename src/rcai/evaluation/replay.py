"""Run again some of the episodes that `robustness` scored, and keep their steps."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PyTree

from rcai import devices
from rcai.envs.check import raw_obs_size, signals_of
from rcai.envs.simulator import Physics, prepare
from rcai.envs.spaces import flatten_observation
from rcai.envs.task import Task
from rcai.evaluation.costs import rollout_of
from rcai.evaluation.rollouts import EpisodeSet, Rollout
from rcai.evaluation.saved import ended_agents
from rcai.limits import COST, SCENARIO, column_of
from rcai.store.batches import BatchStore
from rcai.store.episodes import Evaluation

_NUMBERS_AT_ONCE = 50_000_000


def numbers_in_an_episode(task: Task) -> int:
    """At most: of its observations, actions, costs and signals."""
    return task.horizon * (raw_obs_size(task) + math.prod(task.actions.shape) + 1 + len(signals_of(task)))


def replay(
    store: BatchStore, evaluation: Evaluation, task: Task, eta: float, episodes: Sequence[tuple[int, int]]
) -> Iterator[pd.DataFrame]:
    """The rows of these (seed, episode), which are sorted, a block at a time."""
    simulator, physics = prepare(task, evaluation.varied)
    signals = tuple(name for name in evaluation.recorded if name != SCENARIO)
    rollout = dataclasses.replace(rollout_of(store, simulator, evaluation.way), signals=signals)
    owners = store.owners()
    wanted = {owners.agent_of((eta, seed)) for seed, _ in episodes}
    weights = {agent: arrays for agent, arrays in ended_agents(store) if agent in wanted}

    # Blocks of the size that `robustness` ran round alike, which matters where a task magnifies small differences.
    size = min(evaluation.episodes, rollout.cpu_block, _NUMBERS_AT_ONCE // numbers_in_an_episode(simulator.task) or 1)
    like = next(iter(weights.values())), EpisodeSet(np.uint32(0), np.uint32(0))
    shared = physics, np.zeros(size, np.uint32)
    compile = partial(devices.compile_for_wave, partial(_steps, rollout), devices.lanes()[0], 1, like, shared)
    program = devices.interruptibly(compile)

    for seed, group in itertools.groupby(episodes, lambda pair: pair[0]):
        numbers = np.array([episode for _, episode in group], np.uint32)
        chosen = EpisodeSet(np.uint32(evaluation.way.eval_seed), np.uint32(seed))
        own = jax.tree.map(lambda x: np.asarray(x)[None], (weights[owners.agent_of((eta, seed))], chosen))
        for block in np.split(numbers, range(size, len(numbers), size)):
            found = program(*own, physics, np.resize(block, size))
            alive, obs, action, costs = jax.tree.map(itemgetter((0, slice(len(block)))), jax.device_get(found))
            place, step = np.nonzero(alive)
            columns = {"variant": store.variant.name, "eta": eta, "seed": seed, "episode": block[place].astype(int)}
            columns |= {"step": step, COST: costs.pop(COST)[alive].astype(np.float64)}
            columns |= {f"obs_{i}": values for i, values in enumerate(obs[alive].T)}
            columns |= {f"action_{i}": values for i, values in enumerate(action[alive].T)}
            columns |= {column_of(name): values[alive].astype(np.float64) for name, values in costs.items()}
            yield pd.DataFrame(columns)


def _steps(rollout: Rollout, params: PyTree, episodes: EpisodeSet, physics: Physics, numbers: Array) -> PyTree:
    """Each has [episodes, horizon] as its first axes."""
    _, steps = rollout.block(params, episodes, physics, numbers)
    action = steps.action.astype(jnp.float32).reshape(*steps.alive.shape, -1)
    return steps.alive, jax.vmap(jax.vmap(flatten_observation))(steps.obs), action, steps.costs
