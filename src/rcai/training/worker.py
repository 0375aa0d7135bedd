"""Train agents batch by batch, sharing the work with any other process that uses the same folder."""

import dataclasses
import gc
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from rcai import backend, devices, floats
from rcai.errors import RunError
from rcai.learning.trainer import Trainer
from rcai.progress import OnProgress, Progress, counted
from rcai.simulation.records import as_recorded
from rcai.store import files
from rcai.store.batches import Agent, Batch, BatchStore
from rcai.store.folder import Variant
from rcai.store.sources import Source
from rcai.tasks import load_task
from rcai.training import tensorboard
from rcai.training.algorithms import Algorithm
from rcai.training.defaults import recorded
from rcai.training.forecast import Forecast, forecast, lanes_for
from rcai.training.layout import Layout, lay_out
from rcai.training.loop import Member, Run
from rcai.training.program import Inputs, Signature, build
from rcai.training.request import Request
from rcai.training.variants import check_can_train

Roster = Sequence[tuple[BatchStore, Sequence[Agent]]]
"""Agents to train, by variant."""


class _Job(NamedTuple):
    store: BatchStore
    agents: Sequence[Agent]
    inputs: Inputs

    def rest(self) -> "_Job":
        """Return this job, with only the agents that have not ended."""
        return self._replace(agents=self.store.unfinished(self.agents))


def trainer_of(variant: Variant, source: Source | None, algorithm: Algorithm) -> tuple[Trainer, Inputs]:
    """Build the trainer of a variant, which reads observations as its earlier agents did."""
    task = as_recorded(load_task(variant.settings, source), variant.policy)
    trainer, inputs = build(algorithm.learner, recorded(variant.settings, algorithm.model), task)
    if variant.chosen.get("imitates"):
        inputs = inputs._replace(shared=inputs.shared | {"lacks_critic": np.True_})
    return trainer, inputs


def stored_trainer(store: BatchStore) -> tuple[Trainer, Inputs]:
    """Build the trainer of a variant from the copy of its code that the folder keeps."""
    return trainer_of(store.variant, store.folder.source(store.variant), Algorithm.of(store.folder, store.variant))


@floats.in_float32()  # a Slurm job starts here
@backend.caching()
def train_agents(store: BatchStore, agents: Sequence[Agent], request: Request, progress: OnProgress) -> None:
    """Train until all of `agents` have ended. This waits for any batch that another process is training."""
    train_variants([(store, agents)], request, progress)


def train_variants(work: Roster, request: Request, progress: OnProgress) -> None:
    """Train the agents of several variants. Variants that differ only in traced settings train side by side."""
    for trainer, jobs in _side_by_side(work):
        _train_side_by_side(trainer, jobs, request, progress)


def forecast_for(work: Roster) -> Forecast:
    """Forecast the training of these agents."""
    return sum((forecast(trainer, jobs[0].inputs, _total(jobs)) for trainer, jobs in _side_by_side(work)), Forecast())


def share_done(work: Roster) -> float:
    """Return the share of these agents' steps that an interrupted command has taken."""
    done = sum(
        len(set(agents) & set(batch.agents)) * batch.steps / store.variant.config.steps
        for store, agents in work
        for batch in store.all()
    )
    return done / sum(len(agents) for _, agents in work)


def _side_by_side(work: Roster) -> list[tuple[Trainer, list[_Job]]]:
    groups: dict[tuple[Signature, tuple[int, ...]], list[_Job]] = {}
    for store, agents in work:
        if agents:
            rule = Algorithm.of(store.folder, store.variant).model.rule_for(store.variant.settings)
            check_can_train(store, agents, rule)  # a Slurm job may have been queued before an upgrade
            trainer, inputs = stored_trainer(store)
            key = Signature.of(trainer, inputs), tuple(inputs.shared.values())
            groups.setdefault(key, []).append(_Job(store, agents, inputs))
    return [(signature.trainer, jobs) for (signature, _), jobs in groups.items()]


def _train_side_by_side(trainer: Trainer, jobs: list[_Job], request: Request, progress: OnProgress) -> None:
    lanes = lanes_for(trainer)
    device = devices.describe(lanes)
    folder = jobs[0].store.folder
    total = _total(jobs)
    layout = lay_out(trainer, jobs[0].inputs, request, lanes, total)
    whose = jobs[0].store.variant.name if len(jobs) == 1 else counted(len(jobs), "variant")
    title = f"Training {counted(total, 'agent')} of {whose} on {device}"
    seconds = forecast(trainer, jobs[0].inputs, total).running

    def report(before: float, share: float, done: float, cost: float) -> None:
        progress(Progress(title, min(1.0, before + share * done), cost, seconds=seconds))

    while jobs:
        # A round looks only at as many variants as one batch can hold, since a sweep may have a thousand.
        first = [job.rest() for job in jobs[: layout.agents_per_batch]]
        first = [job for job in first if job.agents]
        later = jobs[layout.agents_per_batch :]
        jobs = first + later
        if not first:
            continue
        before = 1 - _total(jobs) / total
        with ExitStack() as held:
            with folder.locked():
                members = _take(first, layout, device, held)
            if not members:
                jobs = later + first
                progress(Progress(f"Waiting for another process that trains {whose}", before))
                time.sleep(1)
                continue
            on_chunk = partial(report, before, min(_count(members) / total, 1 - before))
            on_chunk(members[0].batch.steps / int(members[0].inputs.shared["steps"]), math.nan)
            on_row = tensorboard.writer(members if request.tensorboard else [])
            try:
                Run(members, trainer, lanes).run(on_chunk, on_row)
            except Exception as error:
                if not devices.is_out_of_memory(error):
                    raise
                layout = _halved(layout, members)
            else:
                continue
            gc.collect()  # the failed run and its traceback refer to each other, and hold the device's memory


def _total(jobs: list[_Job]) -> int:
    return sum(len(job.agents) for job in jobs)


def _count(members: list[Member]) -> int:
    return sum(len(member.batch.agents) for member in members)


def _halved(layout: Layout, members: list[Member]) -> Layout:
    """Return a layout of half the size, for batches that did not fit. The estimate misses a task's own memory."""
    store, batch, _ = members[0]
    has_begun = store.current(batch).steps > 0  # such a batch stays whole, and only its waves can narrow
    if batch.width == 1 and (_count(members) == 1 or (has_begun and len(members) == 1)):
        raise RunError(
            f"The device ran out of memory on {counted(_count(members), 'agent')} of {store.variant.name}. "
            "Free some memory, or lower --envs, --hidden, --batch-size or --buffer-size."
        )
    if not has_begun:
        with store.folder.locked():
            for member in members:
                member.store.drop(member.batch)
    width = math.ceil(batch.width / 2)
    return dataclasses.replace(layout, width=width, widest=width, agents_per_batch=math.ceil(_count(members) / 2))


def _take(jobs: list[_Job], layout: Layout, device: str, held: ExitStack) -> list[Member]:
    """Lock batches that can train side by side, until `held` closes: interrupted ones first, and then new ones."""
    members: list[Member] = []

    def room() -> int:
        return max(layout.agents_per_batch - _count(members), 0)

    def join(job: _Job, batch: Batch, is_new: bool) -> None:
        lock = job.store.lock(batch)
        if not files.try_lock(lock):
            return
        with ExitStack() as attempt:
            attempt.callback(lock.release)
            batch = batch if is_new else job.store.current(batch)
            batch = dataclasses.replace(batch, width=min(batch.width, layout.widest or batch.width))
            keeps_pace = not members or _pace(batch) == _pace(members[0].batch)
            if keeps_pace and not batch.finished:
                if is_new:
                    job.store.save(batch)
                members.append(Member(job.store, batch, job.inputs))
                held.push(attempt.pop_all())

    for job in jobs:
        agents = job.agents
        batches = job.store.all()
        for batch in batches:
            fits = not members or len(batch.agents) <= room()
            if fits and not batch.finished and not set(agents).isdisjoint(batch.agents):
                join(job, batch, is_new=False)
        claimed = {agent for batch in batches for agent in batch.agents}
        free = tuple(agent for agent in agents if agent not in claimed)[: room()]
        if free:
            join(job, Batch(job.store.variant.name, free, layout.width, layout.log_every, device), is_new=True)
    return members


def _pace(batch: Batch) -> tuple[int, int, int]:
    """Return what batches must have in common to train side by side."""
    return batch.steps, batch.width, batch.log_every
