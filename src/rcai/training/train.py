"""`train`: bring every requested agent to an end, here or on a cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rcai.analysis.diagnostics import training_warnings
from rcai.errors import unknown
from rcai.progress import OnProgress, silent
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder, Variant
from rcai.store.tables import read_table
from rcai.training.cluster import Slurm, submit, wait_for
from rcai.training.plan import Plan, Request, place, plan_training
from rcai.training.settings import OPTIONS
from rcai.training.worker import train_agents

KEYWORDS = ("name", "like", *Request.model_fields, *OPTIONS)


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
        slurm.check(folder)
    folder.create()
    stores, open_agents = [], []
    for plan in plans:
        with folder.locked():
            variant = place(folder, plan.variant, plan.name_is_derived)
            folder.register(variant, plan.source)
            stores.append(store := BatchStore(folder, variant))
            store.repair()
        open_agents.append(store.unfinished(plan.request.agents))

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
    return Trained(variant.name, agents, len(ended), diverged, training_warnings(variant, training), jobs)
