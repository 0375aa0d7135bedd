"""The host's loop over batches that train side by side: run a compiled chunk, then log, report and checkpoint."""

import dataclasses
import itertools
import math
import operator
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from rcai import devices
from rcai.agents import metrics
from rcai.agents.edition import edition
from rcai.agents.trainer import Trainer
from rcai.store.batches import Arrays, Batch, BatchStore
from rcai.training import checkpoint, lineage
from rcai.training.program import Carry, Inputs, Program, Signature, agent_shapes, compile_program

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
    """Those at which the log has a column."""
    log: Arrays
    diverged_at: np.ndarray


OnRow = Callable[[int, Arrays], None]
"""Gets the step, and each metric of every agent."""


class Run:
    def __init__(self, members: Sequence[Member], trainer: Trainer, lanes: list[jax.Device]) -> None:
        self.members, self.trainer, self.lanes = members, trainer, lanes
        self.first, self.shared = members[0].batch, members[0].inputs.shared
        self.iterations = int(self.shared["iterations"])
        own = [member.inputs.of(*agent).own for member in members for agent in member.batch.agents]
        self.count, self.etas = len(own), np.array([each["eta"] for each in own], np.float64)
        self.own = self._scatter(jax.tree.map(lambda *each: np.stack(each), *own))
        signature = Signature.of(trainer, members[0].inputs)
        self.shapes = agent_shapes(signature)
        self.programs = [compile_program(signature, lane, self.first.width) for lane in lanes[: len(self.own)]]
        self.now = self._restored() if self.first.steps else self._started()
        # A chunk consumes the waves that it starts from, so an interrupt must wait for it before it saves.
        self._advancing, self._stopped = threading.Lock(), False

    def run(self, report: Callable[[float, float], None], on_row: OnRow) -> None:
        """Train to the end. `report` gets the share done and the latest mean cost."""
        log_every = math.ceil(self.first.log_every / self.trainer.stride)
        block = self.programs[0].block or 1
        chunk, checkpoint_due = 1, time.monotonic() + CHECKPOINT_SECONDS
        try:
            while (start := self.now.iteration) < self.iterations and not self.now.diverged_at.all():
                report(start / self.iterations, self._latest_cost())
                next_row = min((start // log_every + 1) * log_every, self.iterations)
                stop, began = min(math.ceil((start + chunk) / block) * block, next_row), time.monotonic()
                devices.interruptibly(partial(self._advance, stop, logs=stop == next_row))
                pace = (stop - start) / (time.monotonic() - began)
                # Growth is limited because warm-up steps are far quicker than those that follow.
                chunk = max(1, min(2 * (stop - start) + chunk // 2, int(pace * CHUNK_SECONDS)))
                if stop == next_row:
                    on_row(self.now.steps[-1], {name: column[:, -1] for name, column in self.now.log.items()})
                if (began := time.monotonic()) >= checkpoint_due:
                    self._checkpoint()
                    ended = time.monotonic()
                    checkpoint_due = ended + max(CHECKPOINT_SECONDS, (ended - began) / CHECKPOINT_SHARE)
            learned = [wave.state.learned for wave in self.now.waves]
            policy = self._gather(self._each(lambda program, i: program.finish(learned[i], self.own[i], self.shared)))
        except (KeyboardInterrupt, SystemExit):
            self._stopped = True
            with self._advancing:
                self._checkpoint()
            raise
        self._save(finished=True, policy=policy, networks=checkpoint.networks(self._gather(learned)))
        report(1.0, self._latest_cost())

    def _each(self, work: Callable[[Program, int], Any]) -> list[Any]:
        """work(program, number) of every wave."""
        programs = self.programs
        return devices.in_lanes(lambda i: work(programs[i % len(programs)], i), range(len(self.own)), len(programs))

    def _advance(self, stop: int, logs: bool) -> None:
        with self._advancing:
            if not self._stopped:
                now, span = self.now, (self.now.iteration, stop)
                waves = self._each(lambda program, i: program.run(now.waves[i], self.own[i], self.shared, *span))
                after = now._replace(iteration=stop, waves=waves)
                self.now = self._logged(after) if logs else after

    def _logged(self, now: Snapshot) -> Snapshot:
        """Turn the tallies into a column of the log, and start them afresh."""
        tally, finite = self._gather([(wave.tally, wave.finite) for wave in now.waves])
        step = self._step(now.iteration)
        diverged_at = np.where((now.diverged_at == 0) & ~finite, step, now.diverged_at)
        unknown = np.full((self.count, len(now.steps)), np.nan)
        log = {
            name: np.c_[now.log.get(name, unknown), np.where(diverged_at, np.nan, values)]
            for name, values in metrics.log_row(tally, self.etas).items()
        }
        empty = metrics.empty(self.trainer.metrics, (self.first.width,))
        waves = [wave._replace(tally=empty) for wave in now.waves]
        return Snapshot(now.iteration, waves, (*now.steps, step), log, diverged_at)

    def _started(self) -> Snapshot:
        waves = self._each(lambda program, i: program.start(self.own[i], self.shared))
        if self.trainer.learner.settings.started_from:
            parents = _joined([lineage.parent_networks(store, batch.agents) for store, batch, _ in self.members])
            for i, given in enumerate(self._scatter(parents)):
                learned = checkpoint.map_named(given.get, waves[i].state.learned)
                waves[i] = waves[i]._replace(state=waves[i].state._replace(learned=learned))
        return Snapshot(0, waves, (), {}, np.zeros(self.count, np.int64))

    def _restored(self) -> Snapshot:
        saved = _joined([store.load(batch, "state") for store, batch, _ in self.members])
        logs = [store.load(batch, "log") for store, batch, _ in self.members]
        steps = [log.pop("step") for log in logs][0]  # noqa: RUF015 - every log must lose it
        return Snapshot(
            math.ceil(self.first.steps / self.trainer.stride),
            self._scatter(checkpoint.restored(self.shapes, saved)),
            tuple(steps.tolist()),
            _joined(logs),
            np.concatenate([batch.diverged_at for _, batch, _ in self.members]),
        )

    def _checkpoint(self) -> None:
        self._save(finished=False, state=checkpoint.named(self._gather(self.now.waves)))

    def _save(self, finished: bool, **groups: Arrays) -> None:
        now = self.now
        for (store, batch, _), rows in zip(self.members, self._rows(), strict=True):
            diverged_at = tuple(now.diverged_at[rows].tolist())
            record = dataclasses.replace(
                batch,
                steps=self._step(now.iteration),
                finished=finished,
                diverged_at=diverged_at,
                code=tuple(dict.fromkeys([*batch.code, edition(self.trainer.learner_class)])),
            )
            own = jax.tree.map(operator.itemgetter(rows), groups | {"log": now.log})
            own["log"]["step"] = np.array(now.steps, np.int64)
            store.save(record, **own)

    def _rows(self) -> Iterator[slice]:
        ends = itertools.accumulate((len(member.batch.agents) for member in self.members), initial=0)
        return itertools.starmap(slice, itertools.pairwise(ends))

    def _step(self, iteration: int) -> int:
        return min(iteration * self.trainer.stride, int(self.shared["steps"]))

    def _latest_cost(self) -> float:
        """The mean over agents, in the last column that has a cost."""
        known = np.isfinite(costs := self.now.log.get("cost", np.zeros((0, 0))))
        columns = np.flatnonzero(known.any(0))
        return float(np.nanmean(costs[:, columns[-1]])) if len(columns) else math.nan

    def _scatter(self, tree: Any) -> list[Any]:
        """Arrays with a row per agent → a tree per wave, on its device. Copies of the last agent fill the last."""
        width = self.first.width
        rows = np.minimum(np.arange(math.ceil(self.count / width) * width), self.count - 1).reshape(-1, width)
        lanes = itertools.cycle(self.lanes)
        return [jax.device_put(jax.tree.map(operator.itemgetter(wave), tree), next(lanes)) for wave in rows]

    def _gather(self, waves: Any) -> Any:
        def join(*parts: Any) -> np.ndarray:
            return np.concatenate([jax.random.key_data(p) if checkpoint.is_key(p) else p for p in parts])[: self.count]

        return jax.tree.map(join, *waves)


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
