"""The episode costs of a variant's agents at one setting, spread over the devices."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from rcai import devices
from rcai.analysis.likeness import is_controller
from rcai.envs.records import fit
from rcai.envs.simulator import Simulator, prepare
from rcai.envs.task import Task
from rcai.evaluation.actors import running_actor
from rcai.evaluation.controllers import stored_controller
from rcai.evaluation.rollouts import CPU_BLOCK, EpisodeSet, Rollout, episode_blocks
from rcai.evaluation.saved import ended_agents
from rcai.store.batches import Agent, Arrays, BatchStore
from rcai.store.episodes import Way

_ACCELERATOR_BLOCK = 4096
_WAVES_PER_REPORT = 4

Entry = tuple[Agent, Arrays]


def agent_costs(
    store: BatchStore, agents: Sequence[Agent], task: Task, setting: Mapping[str, float], way: Way, episodes: int
) -> Iterator[dict[Agent, np.ndarray]]:
    """The costs of those `agents` that have a policy, a few at a time. Each meets its seed's episodes.

    A policy that was not trained has no seed, so it stands for every one of `agents` at its η.
    """
    entries = _entries(store, agents)
    if (first := next(entries, None)) is None:
        return
    entries = itertools.chain([first], entries)
    simulator, physics = prepare(task, setting)
    rollout = rollout_of(store, simulator, way)
    lanes = devices.lanes()
    blocks = episode_blocks(episodes, CPU_BLOCK if devices.is_cpu(lanes) else _ACCELERATOR_BLOCK)
    width = _width(first[1], blocks.shape[1], len(agents), lanes)
    shapes = tuple((name, array.shape, array.dtype) for name, array in first[1].items())
    numbers, structure = jax.tree.flatten(physics)
    traced = structure, tuple(map(jax.typeof, numbers))
    programs = [_program(rollout, shapes, traced, device, width, blocks.shape[1]) for device in lanes]

    def run(numbered: tuple[int, list[Entry]]) -> dict[Agent, np.ndarray]:
        lane, wave = numbered[0] % len(lanes), numbered[1]
        padded = wave + wave[-1:] * (width - len(wave))
        arrays = jax.tree.map(lambda *each: np.stack(each), *(arrays for _, arrays in padded))
        sets = EpisodeSet(np.full(width, way.eval_seed, np.uint32), np.array([a[1] for a, _ in padded], np.uint32))
        own = jax.device_put((arrays, sets), lanes[lane])
        costs = rollout.costs([programs[lane](*own, physics, block) for block in blocks], episodes)
        return {agent: costs[i] for i, (agent, _) in enumerate(wave)}

    waves = iter(lambda: list(itertools.islice(entries, width)), [])
    while group := list(itertools.islice(waves, len(lanes) * (_WAVES_PER_REPORT if width == 1 else 1))):
        yield {
            agent: row for wave in devices.in_lanes(run, enumerate(group), len(lanes)) for agent, row in wave.items()
        }


def rollout_of(store: BatchStore, simulator: Simulator, way: Way) -> Rollout:
    """How a variant's policies act at one setting; a refusal if they cannot."""
    if is_controller(store.variant):  # it has no mode to take, and nothing else keeps it within the box
        controller = stored_controller(store.folder, store.variant, simulator.task)
        return Rollout(dataclasses.replace(simulator, confined=True), controller, sampled=True)
    actor = running_actor(store.folder, store.variant)
    return Rollout(fit(simulator, actor.actions, actor.obs_size, actor.categories), actor, not way.deterministic)


def _entries(store: BatchStore, agents: Sequence[Agent]) -> Iterator[Entry]:
    wanted = set(agents)
    for agent, arrays in ended_agents(store):
        if arrays is None:
            continue
        if not store.variant.is_trained:
            yield from ((other, arrays) for other in agents if other[0] == agent[0])
        elif agent in wanted:
            yield agent, arrays


def _width(arrays: Arrays, block: int, agents: int, lanes: list[jax.Device]) -> int:
    """One agent at a time on a CPU core; on an accelerator, as many as half its memory holds."""
    if devices.is_cpu(lanes):
        return 1
    need = sum(array.nbytes + 8 * block * max(array.shape[-1:], default=1) for array in arrays.values())
    return max(1, min(math.ceil(agents / len(lanes)), devices.memory(lanes) // 2 // max(need, block)))


@cache
def _program(
    rollout: Rollout, shapes: tuple[Any, ...], physics: tuple[Any, Any], device: jax.Device, width: int, block: int
) -> Any:
    arrays = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape, dtype in shapes}
    own = arrays, EpisodeSet(np.uint32(0), np.uint32(0))
    structure, numbers = physics
    shared = structure.unflatten(np.zeros(each.shape, each.dtype) for each in numbers), np.zeros(block, np.uint32)
    return devices.interruptibly(lambda: devices.compile_for_wave(rollout.endings, device, width, own, shared))
