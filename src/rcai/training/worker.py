"""Take batches and train them, sharing the work with any other process on the same folder."""

import time
from collections.abc import Sequence

from filelock import BaseFileLock

from rcai import devices
from rcai.progress import OnProgress, Progress, counted
from rcai.store import files
from rcai.store.batches import Agent, Batch, BatchStore
from rcai.tasks import load_task
from rcai.training.loop import BatchRun
from rcai.training.plan import Layout, Request, lay_out
from rcai.training.program import build
from rcai.training.settings import Settings


def train_agents(store: BatchStore, agents: Sequence[Agent], request: Request, progress: OnProgress) -> None:
    """Take batches until all of `agents` have ended. One that another process holds is waited for."""
    if not agents:
        return
    machine = devices.lanes()
    task = load_task(store.variant.settings, store.folder.source(store.variant))
    learner, hyper = build(Settings(**store.variant.settings), task)
    layout, device = lay_out(learner, hyper, request, machine, len(agents)), devices.describe(machine)
    title = f"Training {counted(len(agents), 'agent')} of {store.variant.name} on {device}"

    while left := store.unfinished(agents):
        before = 1 - len(left) / len(agents)
        with store.folder.locked():
            taken = _take(store, left, layout, device)
        if taken is None:
            progress(Progress(f"Waiting for another process that trains {store.variant.name}", before))
            time.sleep(1)
            continue
        batch, lock = taken
        share = len(set(batch.agents) & set(left)) / len(agents)

        def report(done: float, cost: float, before: float = before, share: float = share) -> None:
            progress(Progress(title, min(1.0, before + share * done), cost))

        try:
            if not batch.finished:
                report(batch.steps / store.variant.settings["steps"], float("nan"))
                BatchRun(store, batch, learner, hyper, machine).run(report)
        finally:
            lock.release()


def _take(store: BatchStore, agents: Sequence[Agent], layout: Layout, device: str) -> tuple[Batch, BaseFileLock] | None:
    """Lock an interrupted batch that holds any of `agents`, or else claim a new one."""
    batches, wanted = store.all(), set(agents)
    for batch in batches:
        if not batch.finished and wanted.intersection(batch.agents) and files.try_lock(lock := store.lock(batch)):
            return store.current(batch), lock
    claimed = {agent for batch in batches for agent in batch.agents}
    free = tuple(agent for agent in agents if agent not in claimed)[: layout.agents_per_batch]
    batch = Batch(store.variant.name, free, layout.width, layout.log_every, device)
    if not free or not files.try_lock(lock := store.lock(batch)):
        return None
    store.save(batch)
    return batch, lock
