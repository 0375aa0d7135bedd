"""The outer loop over batches that train side by side: run a compiled chunk, then log, report and checkpoint."""

import bisect
import dataclasses
import itertools
import math
import operator
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array, PyTree

from rcai import devices
from rcai.learning import metrics
from rcai.learning.edition import edition
from rcai.learning.trainer import Trainer
from rcai.store.batches import Arrays, Batch, BatchStore
from rcai.training import checkpoint, from_controller, lineage
from rcai.training.program import (
    Carry,
    GymProgram,
    Inputs,
    Numbers,
    Signature,
    WaveProgram,
    agent_shapes,
    compile_program,
)

T = TypeVar("T")

CHUNK_SECONDS = 0.5
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.045
"""Checkpoints come less often if they would take more than this share of the time."""


class Member(NamedTuple):
    """One batch of a run. All members have one program, and stand at the same step."""

    store: BatchStore
    batch: Batch
    inputs: Inputs


class Snapshot(NamedTuple):
    """The run between two chunks. Arrays have a row per agent, member after member."""

    iteration: int
    waves: list[Carry]
    steps: tuple[int, ...]
    """The steps at which the log has a column."""
    log: Arrays
    diverged_at: np.ndarray


OnRow = Callable[[int, Arrays], None]
"""A function that gets the step, and each metric of every agent."""
OnChunk = Callable[[float, float], None]
"""A function that gets the share done, and the latest mean cost."""


@dataclasses.dataclass(frozen=True)
class Waves:
    """This moves arrays between Python, where they have a row for each agent, and the waves on the devices."""

    count: int
    """The number of agents."""
    width: int
    lanes: list[jax.Device]

    def scatter(self, tree: PyTree) -> list[PyTree]:
        """Return a tree for each wave, on its device. Copies of the last agent fill the last wave."""
        places = np.arange(math.ceil(self.count / self.width) * self.width)
        waves = np.minimum(places, self.count - 1).reshape(-1, self.width)
        return [
            jax.device_put(jax.tree.map(operator.itemgetter(rows), tree), lane)
            for rows, lane in zip(waves, itertools.cycle(self.lanes))
        ]

    def gather(self, waves: Sequence[PyTree]) -> PyTree:
        """Undo `scatter`."""

        def join(*parts: Array) -> np.ndarray:
            arrays = [jax.random.key_data(part) if checkpoint.is_key(part) else part for part in parts]
            return np.concatenate(arrays)[: self.count]

        return jax.tree.map(join, *waves)


class Twins(NamedTuple):
    """A seed's episodic agents at η ≥ 0 are identical until η is warmed up. One of them trains that part for all."""

    leaders: tuple[int, ...] = ()
    """For each agent, the first of its twins."""
    parting: int = 0
    """The iteration from which each goes its own way."""

    @classmethod
    def among(cls, agents: Sequence[Numbers], trainer: Trainer, iterations: int, width: int) -> "Twins":
        """Find the twins. There are none where agents share a vmap."""
        if width > 1:
            return cls()
        first: dict[tuple[bytes, ...], int] = {}
        leaders = []
        for number, per_agent in enumerate(agents):
            neutral = per_agent | {"eta": np.minimum(per_agent["eta"], np.float32(0))}
            leaders.append(first.setdefault(tuple(x.tobytes() for x in jax.tree.leaves(neutral)), number))
        # A run's share is a float32, so its last neutral iteration is left to each agent.
        parting = int(trainer.neutral_share * iterations * (1 - 1e-6))
        return cls(tuple(leaders), parting) if len(first) < len(agents) else cls()

    def within(self, start: int, stop: int) -> int:
        """Return `stop`, unless the twins part before it."""
        return min(stop, self.parting) if start < self.parting else stop

    def leading(self, iteration: int) -> list[int]:
        """Return the agents that must train from here, or nothing if all must."""
        return sorted(set(self.leaders)) if iteration < self.parting else []

    def spread(self, trained: list[Carry], iteration: int, lanes: Sequence[jax.Device]) -> list[Carry]:
        """Give every agent its leader's state. Twins that part need copies, since a chunk consumes its state."""
        if iteration > self.parting:
            return trained
        of_leader = dict(zip(self.leading(0), trained, strict=True))
        states = [of_leader[leader] for leader in self.leaders]
        if iteration < self.parting:
            return states
        return [jax.device_put(each, lane, may_alias=False) for each, lane in zip(states, itertools.cycle(lanes))]


class Run:
    """The training of some batches, from their start or from their checkpoints."""

    def __init__(self, members: Sequence[Member], trainer: Trainer, lanes: list[jax.Device]) -> None:
        self.members = members
        self.trainer = trainer
        self.first = members[0].batch
        self.shared = members[0].inputs.shared
        self.iterations = int(self.shared["iterations"])

        per_agent = [member.inputs.of(*agent).per_agent for member in members for agent in member.batch.agents]
        self.etas = np.array([each["eta"] for each in per_agent], np.float64)
        self.waves = Waves(len(per_agent), self.first.width, lanes)
        self.per_agent = self.waves.scatter(jax.tree.map(lambda *each: np.stack(each), *per_agent))
        self.twins = Twins.among(per_agent, trainer, self.iterations, self.first.width)
        self.signature = Signature.of(trainer, members[0].inputs)
        self.programs: list[WaveProgram | GymProgram] = [
            GymProgram(trainer, lane)
            if trainer.simulator.task.is_gym
            else compile_program(self.signature, lane, self.first.width)
            for lane in lanes[: len(self.per_agent)]
        ]
        self.now = self._restored() if self.first.steps else self._started()

        # A chunk consumes the waves that it starts from, so an interrupt must wait for it before it saves.
        self._advancing = threading.Lock()
        self._stopped = False

    def run(self, on_chunk: OnChunk, on_row: OnRow) -> None:
        """Train to the end, and save the policies. An interrupt saves a checkpoint."""
        try:
            self._train(on_chunk, on_row)
            learned = [wave.state.learned for wave in self.now.waves]
            policies = self._each(lambda program, i: program.finish(learned[i], self.per_agent[i], self.shared))
        except (KeyboardInterrupt, SystemExit):
            self._stopped = True
            with self._advancing if self.programs[0].consumes else nullcontext():
                self._checkpoint()
            raise
        kept = self.waves.gather(learned)
        self._save(
            self.now,
            finished=True,
            policy=self.waves.gather(policies),
            networks=checkpoint.networks(kept),
            ranges=self.trainer.acting.saved_ranges(kept.ranges),
        )
        on_chunk(1.0, self._latest_cost())

    def _train(self, on_chunk: OnChunk, on_row: OnRow) -> None:
        log_every = math.ceil(self.first.log_every / self.trainer.stride)
        block = self.programs[0].block or 1
        chunk = 1
        checkpoint_due = time.monotonic() + CHECKPOINT_SECONDS
        while self.now.iteration < self.iterations and not self.now.diverged_at.all():
            start = self.now.iteration
            on_chunk(start / self.iterations, self._latest_cost())
            next_row = min((start // log_every + 1) * log_every, self.iterations)
            stop = self.twins.within(start, min(math.ceil((start + chunk) / block) * block, next_row))

            seconds = _timed(partial(devices.interruptibly, partial(self._advance, stop, logs=stop == next_row)))
            # A chunk grows slowly, because warm-up steps are far quicker than those that follow.
            largest = 2 * (stop - start) + chunk // 2
            chunk = max(1, min(largest, int((stop - start) / seconds * CHUNK_SECONDS)))

            if stop == next_row:
                on_row(self.now.steps[-1], {name: column[:, -1] for name, column in self.now.log.items()})
            if time.monotonic() >= checkpoint_due:
                seconds = _timed(self._checkpoint)
                checkpoint_due = time.monotonic() + max(CHECKPOINT_SECONDS, seconds / CHECKPOINT_SHARE)

    def _each(self, work: Callable[[WaveProgram | GymProgram, int], T], numbers: Sequence[int] = ()) -> list[T]:
        """Call work(program, number) for these waves, or for all."""
        programs = self.programs
        numbers = numbers or range(len(self.per_agent))
        return devices.in_lanes(lambda i: work(programs[i % len(programs)], i), numbers, len(programs))

    def _advance(self, stop: int, logs: bool) -> None:
        now = self.now

        def advanced(program: WaveProgram | GymProgram, i: int) -> Carry:
            if isinstance(program, GymProgram) and now.diverged_at[i]:  # it would reset its task at every step
                return now.waves[i]
            return program.run(now.waves[i], self.per_agent[i], self.shared, now.iteration, stop)

        with self._advancing:
            if not self._stopped:
                waves = self._each(advanced, self.twins.leading(now.iteration))
                after = now._replace(iteration=stop, waves=self.twins.spread(waves, stop, self.waves.lanes))
                self.now = self._logged(after) if logs else after

    def _logged(self, now: Snapshot) -> Snapshot:
        """Turn the tallies into a column of the log, and start them afresh."""
        tally, finite = self.waves.gather([(wave.tally, wave.finite) for wave in now.waves])
        step = self._step(now.iteration)
        diverged_at = np.where((now.diverged_at == 0) & ~finite, step, now.diverged_at)
        unknown = np.full((self.waves.count, len(now.steps)), np.nan)
        log = {
            name: np.column_stack([now.log.get(name, unknown), np.where(diverged_at, np.nan, values)])
            for name, values in metrics.log_row(tally, self.etas).items()
        }
        empty = metrics.empty(self.trainer.metrics, (self.first.width,))
        waves = [wave._replace(tally=empty) for wave in now.waves]
        return Snapshot(now.iteration, waves, (*now.steps, step), log, diverged_at)

    def _started(self) -> Snapshot:
        waves = self._each(lambda program, i: program.start(self.per_agent[i], self.shared))
        if "lacks_critic" in self.shared:
            starts = [from_controller.first_actor(*each, self.trainer) for each in self.members]
            of_agents = [start for start, each in zip(starts, self.members, strict=True) for _ in each.batch.agents]
            for i, start in enumerate(self.waves.scatter(jax.tree.map(lambda *each: np.stack(each), *of_agents))):
                learned = jax.vmap(self.trainer.imitating)(waves[i].state.learned, *start)
                learned = jax.device_put(learned, self.waves.lanes[i % len(self.waves.lanes)], may_alias=False)
                waves[i] = waves[i]._replace(state=waves[i].state._replace(learned=learned))
        elif self.trainer.settings.started_from:
            parents = _joined([lineage.parent_networks(store, batch.agents) for store, batch, _ in self.members])
            for i, given in enumerate(self.waves.scatter(parents)):
                learned = checkpoint.map_named(given.get, waves[i].state.learned)
                waves[i] = waves[i]._replace(state=waves[i].state._replace(learned=learned))
        return Snapshot(0, waves, (), {}, np.zeros(self.waves.count, np.int64))

    def _restored(self) -> Snapshot:
        saved = _joined([store.load(batch, "state") for store, batch, _ in self.members])
        logs = [store.load(batch, "log") for store, batch, _ in self.members]
        waves = self.waves.scatter(checkpoint.restored(agent_shapes(self.signature), saved))
        return Snapshot(
            iteration=bisect.bisect_left(range(self.iterations), self.first.steps, key=self._step),
            waves=waves,
            steps=tuple(logs[0]["step"].tolist()),
            log={name: column for name, column in _joined(logs).items() if name != "step"},
            diverged_at=np.concatenate([batch.diverged_at for _, batch, _ in self.members]),
        )

    def _checkpoint(self) -> None:
        now = self.now
        self._save(now, finished=False, state=checkpoint.named(self.waves.gather(now.waves)))

    def _save(self, now: Snapshot, finished: bool, **groups: Arrays) -> None:
        for (store, batch, _), rows in zip(self.members, self._rows(), strict=True):
            record = dataclasses.replace(
                batch,
                steps=self._step(now.iteration),
                finished=finished,
                diverged_at=tuple(now.diverged_at[rows].tolist()),
                code=tuple(dict.fromkeys([*batch.code, edition(self.trainer.learner_class)])),
            )
            arrays = jax.tree.map(operator.itemgetter(rows), groups | {"log": now.log})
            if finished:
                record = dataclasses.replace(
                    record, findings=self.trainer.findings(arrays["networks"] | arrays["policy"])
                )
            arrays["log"]["step"] = np.array(now.steps, np.int64)
            store.save(record, **arrays)

    def _rows(self) -> Iterator[slice]:
        """Return the rows of each member's agents."""
        ends = itertools.accumulate((len(member.batch.agents) for member in self.members), initial=0)
        return itertools.starmap(slice, itertools.pairwise(ends))

    def _step(self, iteration: int) -> int:
        return self.trainer.steps_at(iteration, int(self.shared["steps"]))

    def _latest_cost(self) -> float:
        """The mean over agents, in the last column that has a cost."""
        costs = self.now.log.get("cost", np.zeros((0, 0)))
        columns = np.flatnonzero(np.isfinite(costs).any(0))
        return float(np.nanmean(costs[:, columns[-1]])) if len(columns) else math.nan


def _timed(work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
