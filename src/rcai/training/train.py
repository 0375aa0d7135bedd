"""`train`: bring every requested agent to an end, here or on a cluster."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rcai.learning.users_learner import learner_home
from rcai.progress import OnProgress, silent
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.claims import claiming
from rcai.store.folder import Folder, Variant
from rcai.store.sources import save_source
from rcai.training import account
from rcai.training.account import Trained
from rcai.training.calibration import calibrate
from rcai.training.cluster import Slurm, submit, submitting, wait_for
from rcai.training.plan import Plan, plan_all
from rcai.training.variants import place
from rcai.training.worker import train_variants, trainer_of


class _Work(NamedTuple):
    store: BatchStore
    agents: list[Agent]
    """Those of the request that have not ended."""
    plan: Plan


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

    `options` are those of `rcai train`, with underscores: `steps=5000`, `hidden=[32, 32]`, `name="short"`,
    `env_params={"length": 1.2}`, `sweep={"lr": [0.001, 0.003]}`, and `from_variant` for `--from`.
    """
    folder = Folder(dir)
    with submitting(slurm):
        points = carry_out(folder, plan_all(folder, options | {"eta": eta, "seeds": seeds}), slurm, progress)
    return points[0] if len(points) == 1 else account.of_sweep(points)


def carry_out(folder: Folder, plans: Sequence[Plan], slurm: Slurm | None, progress: OnProgress) -> list[Trained]:
    if slurm is not None:
        slurm.check(folder)
    folder.create()
    with folder.remembering():
        stores = _register(folder, plans)
        with claiming(folder, [store.variant for store in stores], "training"):
            return _carry_out(folder, stores, plans, slurm, progress)


def _carry_out(
    folder: Folder, stores: Sequence[BatchStore], plans: Sequence[Plan], slurm: Slurm | None, progress: OnProgress
) -> list[Trained]:
    pairs = zip(stores, plans, strict=True)
    work = [_Work(store, store.unfinished(plan.request.agents), plan) for store, plan in pairs]
    jobs: list[list[str]] = [[] for _ in work]
    if slurm is None:
        for request in dict.fromkeys(plan.request for plan in plans):
            alike = [(each.store, each.agents) for each in work if each.plan.request == request]
            train_variants(alike, request, progress)
    else:
        submitted = submit(folder, [(each.store, each.agents, each.plan.request) for each in work], slurm)
        if slurm.wait:
            wait_for(folder, [(each.store, each.agents) for each in work], progress)
        else:
            jobs = submitted
    return [account.of_variant(*each, own) for each, own in zip(work, jobs, strict=True)]


def _register(folder: Folder, plans: Sequence[Plan]) -> list[BatchStore]:
    measured = [_measured(folder, plan) for plan in plans]
    stores = []
    with folder.locked():
        for plan, variant in zip(plans, measured, strict=True):
            variant = place(folder, variant, plan.name_is_derived)
            if plan.algorithm.source is not None and folder.get(variant.name) is None:
                save_source(learner_home(folder, variant), plan.algorithm.source)
            variant = folder.register(variant, plan.source)
            stores.append(BatchStore(folder, variant))
            stores[-1].repair()
    return stores


def _measured(folder: Folder, plan: Plan) -> Variant:
    known = folder.get(plan.variant.name)
    if known is not None and known.identity == plan.variant.identity:
        return dataclasses.replace(plan.variant, chosen=known.chosen)
    return dataclasses.replace(plan.variant, chosen=calibrate(*trainer_of(plan.variant, plan.source, plan.algorithm)))
