"""`train`: bring every requested agent to an end, sharing the work with any other process."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import pandas as pd
from filelock import BaseFileLock

from rcai.envs.registry import load_task
from rcai.errors import unknown
from rcai.results import files
from rcai.results.batches import Agent, Batch, BatchStore
from rcai.results.diagnostics import cap_warnings
from rcai.results.folder import Folder, Variant
from rcai.results.tables import read_table
from rcai.runner import devices
from rcai.runner.cluster import Slurm, submit, wait_for
from rcai.runner.loop import BatchRun
from rcai.runner.plan import Layout, Plan, Request, lay_out, place, plan_training
from rcai.runner.program import build
from rcai.runner.progress import OnProgress, Progress, counted, silent
from rcai.runner.settings import OPTIONS, Settings

KEYWORDS = ("name", *Request.model_fields, *OPTIONS)


@dataclass(frozen=True)
class Trained:
    """What `train` did."""

    variant: str
    agents: pd.DataFrame
    """The requested agents' rows of agents.parquet, with `cost` from their last row of training.parquet."""
    trained: int
    """How many of them this call brought to an end."""
    diverged: list[Agent]
    """Those that diverged during this call."""
    warnings: list[str]
    jobs: list[str] = field(default_factory=list)
    """Slurm jobs that hold the rest."""


def train(
    dir: files.StrPath = "results",
    *,
    eta: float | Iterable[float] = 0.0,
    seeds: int = 10,
    slurm: Slurm | None = None,
    progress: OnProgress = silent,
    **options: Any,
) -> Trained:
    """Train every η × seed that the folder lacks, and continue those that were interrupted.

    `options` are those of `rcai train`, with underscores: `steps=5000`, `hidden=[32, 32]`,
    `env_params={"length": 1.2}`, `randomize={"m": (0.8, 1.2)}`, `name="short"`.
    """
    for key in options.keys() - set(KEYWORDS):
        raise unknown("setting", key, KEYWORDS)
    folder = Folder(dir)
    plan = plan_training(folder, options | {"eta": eta, "seeds": seeds})
    return carry_out(folder, [plan], slurm, progress)[0]


def carry_out(folder: Folder, plans: Sequence[Plan], slurm: Slurm | None, progress: OnProgress) -> list[Trained]:
    if slurm is not None:
        slurm.check()
    folder.create()
    stores, open_agents = [], []
    for plan in plans:
        with folder.locked():
            variant = place(folder, plan.variant, plan.name_is_derived)
            folder.register(variant, plan.source)
            stores.append(store := BatchStore(folder, variant))
            store.repair()
        open_agents.append(unfinished(store, plan.request.agents))

    work = list(zip(stores, open_agents, (plan.request for plan in plans), strict=True))
    jobs: list[list[str]] = [[] for _ in plans]
    if slurm is None:
        for store, agents, request in work:
            train_agents(store, agents, request, progress)
    else:
        jobs = [submit(store, agents, request, slurm) for store, agents, request in work]
        if slurm.wait:
            wait_for(folder, [(store, agents) for store, agents, _ in work], progress)
            jobs = [[] for _ in plans]
    return [_summary(*item, ids) for item, ids in zip(work, jobs, strict=True)]


def unfinished(store: BatchStore, agents: Sequence[Agent]) -> list[Agent]:
    ended = {agent for batch in store.all() if batch.finished for agent in batch.agents}
    return [agent for agent in agents if agent not in ended]


def train_agents(store: BatchStore, agents: Sequence[Agent], request: Request, progress: OnProgress) -> None:
    """Take batches until all of `agents` have ended. One that another process holds is waited for."""
    if not agents:
        return
    machine = jax.local_devices()
    task = load_task(store.variant.env, store.folder.source(store.variant))
    learner, hyper = build(Settings(**store.variant.settings), task)
    layout, device = lay_out(learner, hyper, request, machine), devices.describe(machine)
    title = f"Training {counted(len(agents), 'agent')} of {store.variant.name} on {device}"

    while left := unfinished(store, agents):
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


def _take(
    store: BatchStore, agents: Sequence[Agent], layout: Layout, device: str
) -> tuple[Batch, BaseFileLock] | None:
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


def _summary(store: BatchStore, was_open: Sequence[Agent], request: Request, jobs: list[str]) -> Trained:
    variant: Variant = store.variant
    agents, training = (read_table(store.folder, name, [variant]) for name in ("agents", "training"))
    if agents.empty:
        return Trained(variant.name, agents, 0, [], [], jobs)
    wanted = pd.DataFrame(request.agents, columns=["eta", "seed"])
    training = training.merge(wanted)
    last = training.drop_duplicates(["eta", "seed"], keep="last")[["eta", "seed", "cost"]]
    agents = agents.merge(wanted).merge(last, how="left").sort_values(["eta", "seed"], ignore_index=True)
    status = dict(zip(zip(agents.eta, agents.seed, strict=True), agents.status, strict=True))
    ended = [agent for agent in was_open if status.get(agent) in ("done", "diverged")]
    diverged = [agent for agent in ended if status[agent] == "diverged"]
    return Trained(variant.name, agents, len(ended), diverged, cap_warnings(variant, training), jobs)
