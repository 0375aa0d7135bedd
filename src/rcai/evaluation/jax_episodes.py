"""Evaluate policies on a JAX task, in compiled blocks of episodes that are spread over the devices."""

import gc
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, PyTreeDef

from rcai import devices
from rcai.errors import InputError
from rcai.evaluation.evaluator import (
    CENSUS,
    Controller,
    EpisodeSet,
    Evaluator,
    Job,
    Rollout,
    Sums,
    numbers_in_an_episode,
)
from rcai.limits import COST, SCENARIO
from rcai.notices import Notice
from rcai.simulation.observations import flatten_observation
from rcai.simulation.player import Player, Total
from rcai.simulation.simulator import NO_SCENARIO, TracedParameters
from rcai.simulation.tracing import frozen_chance, without_chance
from rcai.tasks.gym.worker import Steps

_CPU_BLOCK = 250
"""This many episodes at once stay within a core's cache."""
_ACCELERATOR_BLOCK = 4096
_SCAN_BLOCK = 1024
_NUMBERS_AT_ONCE = 50_000_000
_JOBS_A_LANE = 4
"""Where jobs run one at a time, each lane plays so many before their results are delivered."""
# These set evaluation seed s apart from training seed s. New rows pair with stored ones only while they stay.
_COMMON = 0xE7A1
_PER_SEED = 0xE7A2
_OF_THE_CENSUS = 0xE7A3


class Trace(NamedTuple):
    """Episodes step by step. After an episode's end its observation stands still, and `alive` is false."""

    obs: np.ndarray
    """The flat observations [episodes, horizon + 1, size]."""
    actions: np.ndarray
    """The actions [episodes, horizon, ...]. The other arrays have the same first two axes."""
    alive: np.ndarray
    costs: dict[str, np.ndarray]
    """The cost and each signal, by name."""


class Ending(NamedTuple):
    """What is left of an episode at its end."""

    totals: dict[str, Total]
    memory: PyTree
    scenario: PyTree


class _Size(NamedTuple):
    """The size of one call of a compiled program: `block` episodes of each of `width` jobs."""

    width: int
    block: int

    def halved(self) -> "_Size":
        if self.width > 1:
            return _Size(math.ceil(self.width / 2), self.block)
        return _Size(1, math.ceil(self.block / 2))


Episode = Callable[[Rollout, PyTree, TracedParameters, Array], PyTree]
"""A function that plays one episode, given the policy's weights and the episode's key."""


class JaxEvaluator(Evaluator):
    """A JAX task keeps no state between episodes, so they may be played in any order, and `in_turn` changes nothing."""

    def sums(self, jobs: Iterable[Job], count: int, in_turn: bool = False) -> Iterator[dict[Any, Sums]]:
        waiting, lanes = iter(jobs), devices.lanes()
        if (first := next(waiting, None)) is None:
            return
        size = _largest_size(first.params, count, lanes)
        at_once = len(lanes) * (_JOBS_A_LANE if size.width == 1 else size.width)
        group = [first, *itertools.islice(waiting, at_once - 1)]
        size = size._replace(
            width=devices.usual_width(math.ceil(len(group) / len(lanes)), size.width) if size.width > 1 else 1
        )
        while group:
            try:
                endings = self._play(_ending, group, [self.draws(job.episodes, count) for job in group], size)
            except Exception as error:
                if not devices.is_out_of_memory(error) or size == (1, 1):
                    raise
                size = size.halved()  # no estimate knows a simulator's needs, or who shares the device
            else:
                yield {job.name: self._sums(each) for job, each in zip(group, endings, strict=True)}
                group = list(itertools.islice(waiting, at_once))
                continue
            gc.collect()  # the failed call's arrays are held in a cycle

    def steps(self, job: Job, numbers: Sequence[int], count: int) -> list[Steps]:
        # Blocks of the size that `sums` ran round alike, which matters where a task magnifies small differences.
        block = min(count, _CPU_BLOCK, _NUMBERS_AT_ONCE // numbers_in_an_episode(self.rollout.simulator.task) or 1)
        (trace,) = self._play(_trace, [job], [self.draws(job.episodes, count)[list(numbers)]], _Size(1, block))
        actions = trace.actions.astype(np.float32).reshape(*trace.alive.shape, -1)
        found = []
        for i, length in enumerate(trace.alive.sum(1)):
            signals = {name: values[i, :length] for name, values in trace.costs.items()}
            found.append(Steps(trace.obs[i, :length], actions[i, :length], signals.pop(COST), signals))
        return found

    def trace(self, job: Job, count: int) -> Trace:
        """The job's first `count` episodes as whole arrays, which the drawings of built-in tasks take."""
        trace: Trace = self._play(_trace, [job], [np.arange(count)], _Size(1, min(count, _CPU_BLOCK)))[0]
        return trace

    def scan(self, episodes: EpisodeSet, draws: np.ndarray) -> np.ndarray:
        return self._checked(self._play(_scenario, [Job(None, episodes)], [draws], _Size(1, _SCAN_BLOCK))[0])

    def doubts(self, costs: np.ndarray) -> list[Notice]:
        task = self.rollout.simulator.task
        return frozen_chance(task) + without_chance(task, costs)

    def _sums(self, endings: Ending) -> Sums:
        if isinstance(self.rollout.policy, Controller) and endings.memory:
            self.rollout.policy.check(endings.memory)
        costs = endings.totals[COST].in_float64()
        sums = {name: np.where(np.isnan(costs), np.nan, total.in_float64()) for name, total in endings.totals.items()}
        return sums if endings.scenario is None else sums | {SCENARIO: self._checked(endings.scenario)}

    def _checked(self, scenarios: np.ndarray) -> np.ndarray:
        if (scenarios == NO_SCENARIO).any():
            raise InputError(
                f'{self.rollout.simulator.task.name}: info["scenario"] must be a whole number, below 2³¹ in size. '
                "Return it as an integer."
            )
        return scenarios

    def _play(self, episode: Episode, jobs: Sequence[Job], draws: Sequence[np.ndarray], size: _Size) -> list[PyTree]:
        """For each job, the results of `episode` [its draws, ...]. The last wave and the last block are padded."""
        count = len(draws[0])
        shape = math.ceil(count / size.block), size.block
        inputs = [
            (job.params, jax.tree.map(np.uint32, job.episodes), np.resize(its_draws.astype(np.uint32), shape))
            for job, its_draws in zip(jobs, draws, strict=True)
        ]
        inputs += inputs[-1:] * (-len(inputs) % size.width)
        waves = [_stacked(inputs[i : i + size.width]) for i in range(0, len(inputs), size.width)]

        # Where there are fewer waves than lanes, several lanes share a wave's blocks.
        lanes = devices.lanes()
        shares = np.array_split(np.arange(shape[0]), min(shape[0], math.ceil(len(lanes) / len(waves))))
        work = list(zip(itertools.product(waves, shares), itertools.cycle(lanes)))
        *of_a_job, blocks = inputs[0]
        leaves, structure = jax.tree.flatten(((*of_a_job, blocks[0]), self.task_params))
        shapes = tuple(jax.ShapeDtypeStruct(np.shape(leaf), leaf.dtype) for leaf in leaves)
        compiled = _kept_program if self.rollout.is_stored else _program
        programs = {
            device: compiled(episode, self.rollout, structure, shapes, device, size) for device in {*lanes[: len(work)]}
        }

        def run(item: tuple[tuple[PyTree, np.ndarray], jax.Device]) -> PyTree:
            ((*wave, blocks), share), device = item
            wave = jax.device_put(wave, device)
            return _joined([programs[device](*wave, blocks[:, i], self.task_params) for i in share])

        done = devices.in_threads(run, work, len(lanes))
        by_wave = [_joined(done[i : i + len(shares)]) for i in range(0, len(done), len(shares))]
        places = (divmod(i, size.width) for i in range(len(jobs)))
        return [jax.tree.map(itemgetter((row, slice(count))), by_wave[wave]) for wave, row in places]


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _joined(blocks: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *blocks)


def _largest_size(params: PyTree, count: int, lanes: list[jax.Device]) -> _Size:
    """One job at a time on a CPU core; on an accelerator, as many as half its memory holds."""
    if devices.is_cpu(lanes):
        return _Size(1, min(count, _CPU_BLOCK))
    block = min(count, _ACCELERATOR_BLOCK)
    need = sum(array.nbytes + 8 * block * max(array.shape[-1:], default=1) for array in jax.tree.leaves(params))
    return _Size(max(1, devices.memory(lanes) // 2 // max(need, block)), block)


def _program(
    episode: Episode,
    rollout: Rollout,
    structure: PyTreeDef,
    shapes: tuple[jax.ShapeDtypeStruct, ...],
    device: jax.Device,
    size: _Size,
) -> jax.stages.Compiled:
    """Compile `episode` for a block of episodes of a wave of jobs."""

    def block(params: PyTree, episodes: EpisodeSet, draws: Array, task_params: TracedParameters) -> PyTree:
        keys = jax.vmap(partial(key_of, episodes))(draws)
        return jax.vmap(partial(episode, rollout, params, task_params))(keys)

    of_a_job, task_params = jax.tree.unflatten(structure, shapes)
    return devices.interruptibly(lambda: devices.compile_for_wave(block, device, size.width, of_a_job, (task_params,)))


_kept_program = cache(_program)


def key_of(episodes: EpisodeSet, draw: Array) -> Array:
    """The key from which all of an episode's chance follows."""
    root = jax.random.key(episodes.eval_seed)
    if episodes.training_seed is None:
        of_the_set = jax.random.fold_in(root, _COMMON)
    else:
        of_the_set = jax.random.fold_in(jax.random.fold_in(root, _PER_SEED), episodes.training_seed)
    return jax.random.fold_in(jnp.where(draw < np.uint32(CENSUS), of_the_set, jax.random.key(_OF_THE_CENSUS)), draw)


def _scenario(rollout: Rollout, params: PyTree, task_params: TracedParameters, key: Array) -> Array:
    return Player(rollout.simulator, rollout.policy).scenario(params, task_params, key)


def _ending(rollout: Rollout, params: PyTree, task_params: TracedParameters, key: Array) -> Ending:
    player = Player(rollout.simulator, rollout.policy, rollout.signals)
    play, scenario = player.ending(params, task_params, key, rollout.sampled)
    return Ending({COST: play.spent} | {name: play.sums[name] for name in rollout.signals}, play.memory, scenario)


def _trace(rollout: Rollout, params: PyTree, task_params: TracedParameters, key: Array) -> PyTree:
    _, steps = Player(rollout.simulator, rollout.policy).episode(params, task_params, key, rollout.sampled)
    before, after = map(jax.vmap(flatten_observation), (steps.obs, steps.next_obs))
    parts: Any = jnp.concatenate([before[:1], after]), steps.action, steps.alive, steps.costs
    return Trace(*parts)
