"""Run again some of the episodes that `robustness` scored, and keep their steps."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PyTree

from rcai import devices
from rcai.evaluation.costs import rollout_of
from rcai.evaluation.gym_episodes import HostEvaluation, Job
from rcai.evaluation.rollouts import CPU_BLOCK, EpisodeSet, Rollout
from rcai.evaluation.saved import ended_agents
from rcai.limits import COST, SCENARIO, column_of
from rcai.simulation.observations import flatten_observation
from rcai.simulation.simulator import TracedParameters, prepare
from rcai.simulation.task import Task
from rcai.store.batches import BatchStore
from rcai.store.episodes import Evaluation
from rcai.tasks.gym.worker import Steps

_NUMBERS_AT_ONCE = 50_000_000

Play = Callable[[PyTree, EpisodeSet, np.ndarray, int], tuple[np.ndarray, Steps]]
"""From a policy's weights, a set, episodes' numbers and a block's size, to their lengths and all their steps."""


def numbers_in_an_episode(task: Task) -> int:
    """At most: of its observations, actions, costs and signals."""
    return task.horizon * (task.info.obs_size + math.prod(task.actions.shape) + 1 + len(task.info.signals))


def replay(
    store: BatchStore, evaluation: Evaluation, task: Task, eta: float, episodes: Sequence[tuple[int, int]]
) -> Iterator[pd.DataFrame]:
    """The rows of these (seed, episode), which are sorted, a block at a time."""
    simulator, task_params = prepare(task, evaluation.varied)
    signals = tuple(name for name in evaluation.recorded if name != SCENARIO)
    rollout = dataclasses.replace(rollout_of(store, simulator, evaluation.protocol), signals=signals)
    ended = store.ended_agents()
    wanted = {ended.agent_of((eta, seed)) for seed, _ in episodes}
    weights = {agent: arrays for agent, arrays in ended_agents(store) if agent in wanted}

    play = (_on_host if task.is_gym else _in_jax)(rollout, task_params)
    size = min(evaluation.episodes, CPU_BLOCK, _NUMBERS_AT_ONCE // numbers_in_an_episode(simulator.task) or 1)
    for seed, group in itertools.groupby(episodes, lambda pair: pair[0]):
        numbers = np.array([episode for _, episode in group], np.uint32)
        chosen = EpisodeSet(np.uint32(evaluation.protocol.eval_seed), np.uint32(seed))
        for block in np.split(numbers, range(size, len(numbers), size)):
            lengths, steps = play(weights[ended.agent_of((eta, seed))], chosen, block, size)
            columns = {"variant": store.variant.name, "eta": eta, "seed": seed}
            columns |= {
                "episode": block.astype(int).repeat(lengths),
                "step": np.concatenate([*map(np.arange, lengths)]),
            }
            columns |= {COST: steps.costs.astype(np.float64)}
            columns |= {f"obs_{i}": values for i, values in enumerate(steps.obs.T)}
            columns |= {f"action_{i}": values for i, values in enumerate(steps.actions.T)}
            columns |= {column_of(name): values.astype(np.float64) for name, values in sorted(steps.signals.items())}
            yield pd.DataFrame(columns)


def _on_host(rollout: Rollout, task_params: TracedParameters) -> Play:
    def play(weights: PyTree, chosen: EpisodeSet, numbers: np.ndarray, size: int) -> tuple[np.ndarray, Steps]:
        episodes = HostEvaluation(rollout, task_params).steps(Job(None, weights, chosen), numbers.tolist())
        lengths = np.array([len(each.costs) for each in episodes])
        return lengths, jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)

    return play


def _in_jax(rollout: Rollout, task_params: TracedParameters) -> Play:
    """Blocks of the size that `robustness` ran round alike, which matters where a task magnifies small differences."""
    options = devices.compiler_options(devices.lanes()[0])
    program = jax.jit(devices.for_wave(partial(_steps, rollout), 1, 2, 2), compiler_options=options)

    def play(weights: PyTree, chosen: EpisodeSet, numbers: np.ndarray, size: int) -> tuple[np.ndarray, Steps]:
        wave = jax.tree.map(lambda x: np.asarray(x)[None], (weights, chosen))
        found = devices.interruptibly(lambda: jax.device_get(program(*wave, task_params, np.resize(numbers, size))))
        alive, *arrays = jax.tree.map(itemgetter((0, slice(len(numbers)))), found)
        obs, actions, costs = jax.tree.map(itemgetter(alive), arrays)
        return alive.sum(1), Steps(obs, actions, costs.pop(COST), costs)

    return play


def _steps(
    rollout: Rollout, params: PyTree, episodes: EpisodeSet, task_params: TracedParameters, numbers: Array
) -> PyTree:
    """Each has [episodes, horizon] as its first axes."""
    _, steps = rollout.block(params, episodes, task_params, numbers)
    action = steps.action.astype(jnp.float32).reshape(*steps.alive.shape, -1)
    return steps.alive, jax.vmap(jax.vmap(flatten_observation))(steps.obs), action, steps.costs
