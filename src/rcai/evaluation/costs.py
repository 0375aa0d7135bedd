"""The episode costs of a variant's agents at one setting, spread over the devices."""

import dataclasses
import gc
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTreeDef

from rcai import devices
from rcai.evaluation.actors import running_actor
from rcai.evaluation.controllers import stored_controller
from rcai.evaluation.gym_episodes import HostEvaluation, Job
from rcai.evaluation.rollouts import CPU_BLOCK, EpisodeSet, Rollout, episode_blocks
from rcai.evaluation.saved import ended_agents
from rcai.limits import COST, SCENARIO
from rcai.notices import Notice
from rcai.simulation.records import fit
from rcai.simulation.simulator import Simulator, TracedParameters, prepare
from rcai.simulation.task import Task
from rcai.stats.likeness import is_controller
from rcai.store.batches import Agent, Arrays, BatchStore
from rcai.store.episodes import EvaluationProtocol

_ACCELERATOR_BLOCK = 4096
_WAVES_PER_REPORT = 4

Entry = tuple[Agent, Arrays]
Sums = dict[str, np.ndarray]
"""An agent's cost, signals and any scenario, each [episodes] under its name."""


class _Size(NamedTuple):
    """Of one call of the compiled program."""

    width: int
    """Agents."""
    block: int
    """Episodes of each."""

    def halved(self) -> "_Size":
        if self.width > 1:
            return _Size(math.ceil(self.width / 2), self.block)
        return _Size(1, math.ceil(self.block / 2))


def agent_costs(
    store: BatchStore,
    agents: Sequence[Agent],
    task: Task,
    setting: Mapping[str, float],
    way: EvaluationProtocol,
    episodes: int,
    signals: tuple[str, ...] = (),
    episodes_of: int | None = None,
    notices: list[Notice] | None = None,
    in_turn: bool = False,
) -> Iterator[dict[Agent, Sums]]:
    """The episodes of those `agents` that have a policy, a few agents at a time.

    Each meets the episodes of its own seed, or else all meet those of the seed `episodes_of`.
    A policy that was not trained has no seed, so it stands for every one of `agents` at its η.

    On a Gym task, `notices` gains what is found wrong with it, and an agent may then come a second time, in place of
    the first. With `in_turn`, one copy of that task plays all of an agent's episodes.
    """
    entries = _entries(store, agents)
    first = next(entries, None)
    if first is None:
        return
    entries = itertools.chain([first], entries)
    simulator, task_params = prepare(task, setting)
    rollout = dataclasses.replace(rollout_of(store, simulator, way), signals=signals)
    if task.is_gym:
        seed_of = {agent: agent[1] if episodes_of is None else episodes_of for agent in agents}
        jobs = [Job(agent, arrays, EpisodeSet(way.eval_seed, seed_of[agent])) for agent, arrays in entries]
        yield from HostEvaluation(rollout, task_params, notices).sums(jobs, episodes, in_turn)
        return

    lanes = devices.lanes()
    size = _first_size(first[1], len(agents), episodes, lanes)

    at_once = len(lanes) * (_WAVES_PER_REPORT if size.width == 1 else size.width)
    while group := list(itertools.islice(entries, at_once)):
        while True:
            try:
                costs = _costs(rollout, task_params, group, EpisodeSet(way.eval_seed, episodes_of), episodes, size)
                break
            except Exception as error:
                if not devices.is_out_of_memory(error) or size == (1, 1):
                    raise
                size = size.halved()  # no estimate knows a simulator's needs, or who shares the device
            gc.collect()  # the failed call's arrays are held in a cycle
        yield costs


def _costs(
    rollout: Rollout,
    task_params: TracedParameters,
    entries: list[Entry],
    chosen: EpisodeSet,
    episodes: int,
    size: _Size,
) -> dict[Agent, Sums]:
    lanes = devices.lanes()
    blocks = episode_blocks(episodes, size.block)
    leaves, structure = jax.tree.flatten((entries[0][1], task_params))
    shapes = tuple(jax.ShapeDtypeStruct(np.shape(leaf), leaf.dtype) for leaf in leaves)
    programs = [_program(rollout, structure, shapes, device, size) for device in lanes]
    waves = [entries[i : i + size.width] for i in range(0, len(entries), size.width)]

    def run(number: int) -> list[Sums]:
        lane = number % len(lanes)
        wave = waves[number]
        padded = wave + wave[-1:] * (size.width - len(wave))
        arrays = jax.tree.map(lambda *each: np.stack(each), *(arrays for _, arrays in padded))
        seeds = np.array([seed for (_, seed), _ in padded], np.uint32)
        if chosen.training_seed is not None:
            seeds[:] = chosen.training_seed
        own = jax.device_put((arrays, EpisodeSet(np.full_like(seeds, chosen.eval_seed), seeds)), lanes[lane])
        found = rollout.results([programs[lane](*own, task_params, block) for block in blocks], episodes)
        sums = {COST: found.costs} | found.signals | ({} if found.scenarios is None else {SCENARIO: found.scenarios})
        return [{name: values[i] for name, values in sums.items()} for i in range(len(wave))]

    rows = itertools.chain.from_iterable(devices.in_lanes(run, range(len(waves)), len(lanes)))
    return {agent: row for (agent, _), row in zip(entries, rows, strict=True)}


def rollout_of(store: BatchStore, simulator: Simulator, way: EvaluationProtocol) -> Rollout:
    """How a variant's policies act at one setting; a refusal if they cannot."""
    if is_controller(store.variant):  # it has no mode to take, and nothing else keeps it within the box
        controller = stored_controller(store.folder, store.variant, simulator.task)
        return Rollout(dataclasses.replace(simulator, confined=True), controller, sampled=True)
    actor = running_actor(store.folder, store.variant)
    return Rollout(fit(simulator, actor.actions, actor.obs_size, actor.encoding), actor, not way.deterministic)


def _entries(store: BatchStore, agents: Sequence[Agent]) -> Iterator[Entry]:
    wanted = set(agents)
    for agent, arrays in ended_agents(store):
        if arrays is None:
            continue
        if not store.variant.is_trained:
            yield from ((other, arrays) for other in agents if other[0] == agent[0])
        elif agent in wanted:
            yield agent, arrays


def _first_size(arrays: Arrays, agents: int, episodes: int, lanes: list[jax.Device]) -> _Size:
    """One agent at a time on a CPU core; on an accelerator, as many as half its memory holds."""
    if devices.is_cpu(lanes):
        return _Size(1, min(episodes, CPU_BLOCK))
    block = min(episodes, _ACCELERATOR_BLOCK)
    need = sum(array.nbytes + 8 * block * max(array.shape[-1:], default=1) for array in arrays.values())
    fit = devices.memory(lanes) // 2 // max(need, block)
    return _Size(max(1, min(math.ceil(agents / len(lanes)), fit)), block)


@cache
def _program(
    rollout: Rollout, structure: PyTreeDef, shapes: tuple[jax.ShapeDtypeStruct, ...], device: jax.Device, size: _Size
) -> jax.stages.Compiled:
    arrays, task_params = jax.tree.unflatten(structure, shapes)
    own = arrays, EpisodeSet(np.uint32(0), np.uint32(0))
    shared = task_params, np.zeros(size.block, np.uint32)
    return devices.interruptibly(lambda: devices.compile_for_wave(rollout.endings, device, size.width, own, shared))
