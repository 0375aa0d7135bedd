"""`train`: bring every requested agent to an end, here or on a cluster."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rcai.agents.own import learner_home
from rcai.analysis.diagnostics import late_costs, training_warnings
from rcai.analysis.provenance import mixed_code
from rcai.compat.upgrade import upgrade
from rcai.envs.notes import first_non_finite, task_notes
from rcai.evaluation.robustness import task_of
from rcai.progress import OnProgress, silent
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.claims import claiming
from rcai.store.folder import Folder, Variant
from rcai.store.sources import save_source
from rcai.store.tables import read_table
from rcai.training.calibration import calibrate
from rcai.training.cluster import Slurm, submit, submitting, wait_for
from rcai.training.lineage import inherited_divergence
from rcai.training.plan import Plan, plan_all
from rcai.training.variants import place
from rcai.training.worker import stored_trainer, train_variants, trainer_of


@dataclass(frozen=True)
class Trained:
    """What `train` did. For a sweep, the fields cover all its points."""

    variant: str
    """For a sweep, the first point's."""
    agents: pd.DataFrame
    """The requested agents' rows of agents.parquet, with the mean `cost` of their last training `episodes`."""
    trained: int
    """How many of them this call brought to an end."""
    diverged: list[Agent]
    """Those that diverged during this call."""
    warnings: list[str]
    jobs: list[str] = field(default_factory=list)
    """Slurm jobs that hold the rest."""
    cause: str = ""
    """If any diverged, the likely cause and its cure."""
    points: list["Trained"] = field(default_factory=list)
    """For a sweep, each point on its own."""

    @property
    def variants(self) -> list[str]:
        return [point.variant for point in self.points or [self]]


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
    if len(points) == 1:
        return points[0]
    return Trained(
        points[0].variant,
        pd.concat([point.agents for point in points], ignore_index=True),
        sum(point.trained for point in points),
        [agent for point in points for agent in point.diverged],
        list(dict.fromkeys(warning for point in points for warning in point.warnings)),
        [job for point in points for job in point.jobs],
        next((point.cause for point in points if point.cause), ""),
        points,
    )


def carry_out(folder: Folder, plans: Sequence[Plan], slurm: Slurm | None, progress: OnProgress) -> list[Trained]:
    if slurm is not None:
        slurm.check(folder)
    upgrade(folder)
    with folder.remembering():
        stores = _register(folder, plans)
        with claiming(folder, [store.variant for store in stores], "training"):
            return _carry_out(folder, stores, plans, slurm, progress)


def _carry_out(
    folder: Folder, stores: Sequence[BatchStore], plans: Sequence[Plan], slurm: Slurm | None, progress: OnProgress
) -> list[Trained]:
    work = [
        (store, store.unfinished(plan.request.agents), plan.request) for store, plan in zip(stores, plans, strict=True)
    ]
    jobs: list[list[str]] = [[] for _ in plans]
    if slurm is None:
        for request in dict.fromkeys(plan.request for plan in plans):
            train_variants([(store, agents) for store, agents, own in work if own == request], request, progress)
    else:
        jobs = [submit(store, agents, request, slurm) for store, agents, request in work]
        if slurm.wait:
            wait_for(folder, [(store, agents) for store, agents, _ in work], progress)
            jobs = [[] for _ in plans]
    return [_summary(store, agents, plan, ids) for (store, agents, _), plan, ids in zip(work, plans, jobs, strict=True)]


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


def _summary(store: BatchStore, was_open: Sequence[Agent], plan: Plan, jobs: list[str]) -> Trained:
    variant = store.variant
    notes = [*plan.notes, *task_notes(task_of(variant, store.folder.source(variant)), variant.settings)]
    agents, training = (read_table(store.folder, name, [variant]) for name in ("agents", "training"))
    if agents.empty:
        return Trained(variant.name, agents, 0, [], notes, jobs)
    wanted = pd.DataFrame(plan.request.agents, columns=["eta", "seed"])
    training = training.merge(wanted)
    late = late_costs(training)[["eta", "seed", "cost", "episodes"]]
    agents = agents.merge(wanted).merge(late, how="left").sort_values(["eta", "seed"], ignore_index=True)
    status = dict(zip(zip(agents.eta, agents.seed, strict=True), agents.status, strict=True))
    ended = [agent for agent in was_open if status.get(agent) in ("done", "diverged")]
    diverged = [agent for agent in ended if status[agent] == "diverged"]
    warnings = notes + training_warnings(variant, training)
    if mixed := mixed_code(variant, store.all()):
        warnings.append(mixed)
    cause = (inherited_divergence(store, diverged) or _cause(store)) if diverged else ""
    return Trained(variant.name, agents, len(ended), diverged, warnings, jobs, cause)


def _cause(store: BatchStore) -> str:
    """Why numbers went non-finite: the task's doing if it can be caught at it, and else the learner's."""
    settings = store.variant.settings
    trainer, inputs = stored_trainer(store)
    if fault := first_non_finite(trainer.simulator, inputs.own["physics"]):
        return fault
    if "algo_hash" in settings:
        return f"The task stayed finite under random actions. Check the losses of {settings['algo']}, or lower --lr."
    if settings.get("loss", "stable") != "stable":
        return f"The loss '{settings['loss']}' overflows unless |η| is small. Try --loss stable, or a smaller |η|."
    cures = ["--preset auto"] * (not settings.get("auto")) + ["a lower --lr", "a smaller |η|"]
    return f"Try {', or '.join(cures)}. The task stayed finite under random actions; check that it does under any."
