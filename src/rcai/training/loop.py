"""The host's loop over one batch: run a compiled chunk, then log, report and checkpoint."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from rcai.agents.learner import Hyper, Learner, Tally
from rcai.devices import in_lanes
from rcai.store.batches import LOG_COLUMNS, Arrays, Batch, BatchStore
from rcai.training.program import Carry, agent_shapes, compile_program

CHUNK_SECONDS = 0.5
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.045
"""Checkpoints come less often if they would take more than this share of the time."""


class Snapshot(NamedTuple):
    """A batch between two chunks. It is replaced whole, so an interrupt always finds one to save."""

    iteration: int
    waves: tuple[Carry, ...]
    log: Arrays
    diverged_at: np.ndarray


class BatchRun:
    def __init__(
        self, store: BatchStore, batch: Batch, learner: Learner, hyper: Hyper, devices: list[jax.Device]
    ) -> None:
        self.store, self.batch, self.learner = store, batch, learner
        self.count, self.iterations = len(batch.agents), int(hyper.iterations)
        self.lanes, self.hyper = devices, hyper
        self.programs = [compile_program(learner, tuple(hyper.physics), device, batch.width) for device in devices]
        self.shapes = agent_shapes(learner, tuple(hyper.physics))
        self.empty_tally = jax.tree.map(lambda _: np.zeros(batch.width, np.float32), Tally())
        self.etas = np.array([eta for eta, _ in batch.agents])

    def run(self, report: Callable[[float, float], None]) -> None:
        """Train to the end. `report` gets the share done and the latest mean cost."""
        now = self._restore() if self.batch.steps else self._start()
        log_every = math.ceil(self.batch.log_every / self.learner.stride)
        chunk, checkpoint_due = 1, time.monotonic() + CHECKPOINT_SECONDS
        try:
            while now.iteration < self.iterations and not now.diverged_at.all():
                report(now.iteration / self.iterations, _latest_cost(now.log))
                next_row = min((now.iteration // log_every + 1) * log_every, self.iterations)
                stop, began = min(now.iteration + chunk, next_row), time.monotonic()
                span = np.int32(now.iteration), np.int32(stop)
                waves = in_lanes(
                    lambda w: self.programs[w[0] % len(self.lanes)].advance(w[1], self.hyper, *span),
                    enumerate(now.waves),
                    len(self.lanes),
                )
                pace = (stop - now.iteration) / (time.monotonic() - began)
                # Growth is limited because warm-up steps are far quicker than those that follow.
                chunk = max(1, min(2 * (stop - now.iteration) + chunk // 2, int(pace * CHUNK_SECONDS)))
                after = now._replace(iteration=stop, waves=tuple(waves))
                now = self._logged(after) if stop == next_row else after
                if (began := time.monotonic()) >= checkpoint_due:
                    self._checkpoint(now)
                    ended = time.monotonic()
                    checkpoint_due = ended + max(CHECKPOINT_SECONDS, (ended - began) / CHECKPOINT_SHARE)
        except (KeyboardInterrupt, SystemExit):
            self._checkpoint(now)
            raise
        policy = self._gather([wave.state.learned.actor.weights for wave in now.waves])
        self.store.save(self._record(now, finished=True), policy=policy, log=now.log)
        report(1.0, _latest_cost(now.log))

    def _start(self) -> Snapshot:
        seeds = np.array([seed for _, seed in self.batch.agents], np.uint32)
        inputs = self._scatter((seeds, self.etas.astype(np.float32)))
        log = {"step": np.zeros(0, np.int64)} | {name: np.zeros((self.count, 0)) for name in LOG_COLUMNS}
        waves = tuple(self.programs[i % len(self.lanes)].start(*wave, self.hyper) for i, wave in enumerate(inputs))
        return Snapshot(0, waves, log, np.zeros(self.count, np.int64))

    def _restore(self) -> Snapshot:
        saved = self.store.load(self.batch, "state")

        def leaf(path: Any, shape: Any) -> Any:
            array: Any = saved[_name(path)]
            return jax.random.wrap_key_data(array) if _is_key(shape) else array

        waves = self._scatter(jax.tree.map_with_path(leaf, self.shapes))
        iteration = math.ceil(self.batch.steps / self.learner.stride)
        return Snapshot(iteration, waves, self.store.load(self.batch, "log"), np.array(self.batch.diverged_at))

    def _checkpoint(self, now: Snapshot) -> None:
        state = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(self._gather(now.waves))}
        self.store.save(self._record(now, finished=False), state=state, log=now.log)

    def _logged(self, now: Snapshot) -> Snapshot:
        """Turn the tallies into a row of the log, and start them afresh."""
        tally, finite = self._gather([(wave.tally, wave.finite) for wave in now.waves])
        step = self._steps(now)
        diverged_at = np.where((now.diverged_at == 0) & ~finite, step, now.diverged_at)
        with np.errstate(invalid="ignore", divide="ignore"):
            # At the capped fixed point the capped weights average 1, so ρ_η(δ) = log(1 + excess)/η.
            bias = np.log1p(tally.excess / tally.updates) / np.where(self.etas == 0, 1, np.abs(self.etas))
            row = {
                "cost": tally.cost / tally.episodes,
                "cap_rate": tally.capped / tally.updates,
                "cap_bias": bias,
            }
        log = {name: np.c_[now.log[name], np.where(diverged_at, np.nan, row[name])] for name in LOG_COLUMNS}
        log["step"] = np.append(now.log["step"], step)
        waves = tuple(wave._replace(tally=self.empty_tally) for wave in now.waves)
        return Snapshot(now.iteration, waves, log, diverged_at)

    def _steps(self, now: Snapshot) -> int:
        return min(now.iteration * self.learner.stride, int(self.store.variant.settings["steps"]))

    def _record(self, now: Snapshot, finished: bool) -> Batch:
        diverged_at = tuple(now.diverged_at.tolist())
        return dataclasses.replace(self.batch, steps=self._steps(now), finished=finished, diverged_at=diverged_at)

    def _scatter(self, tree: Any) -> tuple[Any, ...]:
        """Arrays with a row per agent → one tree per wave. Copies of the last agent fill the last wave."""
        size = self.batch.width
        rows = np.minimum(np.arange(math.ceil(self.count / size) * size), self.count - 1).reshape(-1, size)
        waves = [jax.tree.map(lambda x, wave=wave: x[wave], tree) for wave in rows]
        return tuple(jax.device_put(w, self.lanes[i % len(self.lanes)]) for i, w in enumerate(waves))

    def _gather(self, waves: Any) -> Any:
        def join(*parts: Any) -> np.ndarray:
            return np.concatenate([jax.random.key_data(p) if _is_key(p) else p for p in parts])[: self.count]

        return jax.tree.map(join, *waves)


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _latest_cost(log: Arrays) -> float:
    costs = log["cost"][:, -1:]
    return float(costs[np.isfinite(costs)].mean()) if np.isfinite(costs).any() else math.nan
