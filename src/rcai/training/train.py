"""`train`: bring every requested agent to an end, here or on a cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from warnings import warn

import pandas as pd

from rcai.evaluation.held_out import task_of
from rcai.hints import command
from rcai.learning.users_learner import learner_home
from rcai.notices import Notice
from rcai.progress import Countdown, OnProgress, Progress, counted, duration, silent
from rcai.reporting.commands import data_argument
from rcai.reporting.text import notebook
from rcai.simulation.notes import first_non_finite
from rcai.stats.diagnostics import Diagnosis, late_costs, limit_warnings, mixed_code
from rcai.stats.formatting import PLAIN, Words
from rcai.stats.races import race_warnings
from rcai.store import files
from rcai.store.batches import Agent, BatchStore, parent_store, read_table
from rcai.store.claims import claiming
from rcai.store.folder import Folder, Variant
from rcai.store.sources import save_source
from rcai.training.calibration import calibrate
from rcai.training.cluster import submit, wait_for
from rcai.training.from_controller import not_ahead
from rcai.training.lineage import inherited_divergence
from rcai.training.plan import Plan, plan_all
from rcai.training.slurm import Slurm, submitting
from rcai.training.variants import place
from rcai.training.worker import Roster, forecast_for, share_done, stored_trainer, train_variants, trainer_of


@dataclass(frozen=True)
class Trained:
    """What `train` did. For a sweep, the fields cover all its points."""

    variant: str
    """The variant's name. For a sweep it is that of the first point."""
    agents: pd.DataFrame
    """The requested agents' rows of agents.parquet, with the mean `cost` of their last training `episodes`."""
    trained: int
    """How many of them this call brought to an end."""
    diverged: list[Agent]
    """The agents that diverged during this call."""
    warnings: list[Notice]
    jobs: list[str] = field(default_factory=list)
    """Slurm jobs that hold the rest."""
    cause: str = ""
    """If any diverged, the likely cause and its cure."""
    points: list["Trained"] = field(default_factory=list)
    """For a sweep, each point on its own."""
    data_argument: str = ""
    """If the task replays data, the argument that seems to choose that data, or else "NAME"."""

    @property
    def variants(self) -> list[str]:
        """The name of each point's variant."""
        return [point.variant for point in self.points or [self]]

    def next_command(self, dir: files.StrPath) -> str:
        """Say what to run next. A certificate on data should be of held-out data, and every attempt at one counts."""
        if self.jobs:
            return command(dir, "status")
        if "limits" not in self.agents:
            return command(dir, "robustness")
        held_out = ["--test-arg", f"{self.data_argument}=HELD_OUT_DATA"] if self.data_argument else []
        return command(dir, "certify", *held_out)

    def _repr_html_(self) -> str:
        return notebook.html(tables=[notebook.table("Agents", self.agents)], notes=self.warnings)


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
    return points[0] if len(points) == 1 else _of_sweep(points)


def carry_out(
    folder: Folder, plans: Sequence[Plan], slurm: Slurm | None, progress: OnProgress, words: Words = PLAIN
) -> list[Trained]:
    """Register the planned variants, train the agents that they lack, and tell in these `words` what became of each."""
    if slurm is not None:
        slurm.check(folder)
    for notice in dict.fromkeys(notice for plan in plans for notice in plan.variant.notices):
        warn(notice, stacklevel=1)  # now, since what is wrong with a task may be worth mending before any training
    folder.create()
    stores = _register(folder, plans)
    with claiming(folder, [store.variant for store in stores], "training"):
        requests = [plan.request for plan in plans]
        lacking = [store.unfinished(request.agents) for store, request in zip(stores, requests, strict=True)]
        work = list(zip(stores, lacking, requests, strict=True))
        jobs: list[list[str]] = [[] for _ in work]
        if slurm is None:
            progress = _with_forecast([(store, agents) for store, agents, _ in work if agents], progress)
            for request in dict.fromkeys(requests):
                train_variants([(store, agents) for store, agents, each in work if each == request], request, progress)
        elif slurm.wait:
            submit(folder, work, slurm)
            wait_for(folder, [(store, agents) for store, agents, _ in work], progress)
        else:
            jobs = submit(folder, work, slurm)
        return [_outcome(*each, words) for each in zip(stores, lacking, plans, jobs, strict=True)]


def _with_forecast(work: Roster, progress: OnProgress) -> OnProgress:
    """Tell how long the work will take, and count that time down. A search has done both for all its stages."""
    if not work or isinstance(progress, Countdown):
        return progress
    foretold, done = forecast_for(work), share_done(work)
    running = foretold.running * (1 - done)
    agents = counted(sum(len(agents) for _, agents in work), "agent")
    learners = " and ".join(dict.fromkeys(store.variant.config.algo for store, _ in work))
    seconds = foretold.compiling + running
    progress(Progress(f"Training {agents} with {learners} will take {duration(seconds)}", done, seconds=seconds))
    return Countdown(progress, running)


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
    """Return the planned variant with the scales that a random policy measures on its task."""
    known = folder.get(plan.variant.name)
    if known is not None and known.identity == plan.variant.identity:
        return replace(plan.variant, chosen=known.chosen)
    measured = calibrate(*trainer_of(plan.variant, plan.source, plan.algorithm))
    return replace(plan.variant, chosen=plan.variant.chosen | measured)


def _of_sweep(points: list[Trained]) -> Trained:
    return Trained(
        variant=points[0].variant,
        agents=pd.concat([point.agents for point in points], ignore_index=True),
        trained=sum(point.trained for point in points),
        diverged=[agent for point in points for agent in point.diverged],
        warnings=list(dict.fromkeys(warning for point in points for warning in point.warnings)),
        jobs=[job for point in points for job in point.jobs],
        cause=next((point.cause for point in points if point.cause), ""),
        points=points,
        data_argument=points[0].data_argument,
    )


def _outcome(store: BatchStore, was_open: Sequence[Agent], plan: Plan, jobs: list[str], words: Words) -> Trained:
    """Tell what became of a variant's agents. Those in `was_open` had not ended before this call."""
    variant = store.variant
    warnings = [*plan.notes, *variant.notices]
    agents = read_table(store.folder, "agents", [variant])
    if agents.empty:
        return Trained(variant.name, agents, 0, [], warnings, jobs)

    wanted = pd.DataFrame(plan.request.agents, columns=["eta", "seed"])
    log = read_table(store.folder, "training", [variant]).merge(wanted)
    late = late_costs(log)[["eta", "seed", "cost", "episodes"]]
    agents = agents.merge(wanted).merge(late, how="left").sort_values(["eta", "seed"], ignore_index=True)
    warnings += [*Diagnosis(variant, log, words).warnings(), *limit_warnings(variant, agents, words)]
    warnings += race_warnings(variant, agents, words)
    if mixed := mixed_code(variant, store.all()):
        warnings.append(mixed)

    status = {(row.eta, row.seed): row.status for row in agents.itertuples()}
    ended = [agent for agent in was_open if status.get(agent) in ("done", "diverged")]
    diverged = [agent for agent in ended if status[agent] == "diverged"]
    if ended and variant.chosen.get("imitates") and (parent := parent_store(store.folder, variant)):
        warnings += not_ahead(store, parent.variant, *stored_trainer(store), ended, words)
    cause = (inherited_divergence(store, diverged) or _cause(store)) if diverged else ""
    argument = _data_argument(store) if "limits" in agents else ""
    return Trained(variant.name, agents, len(ended), diverged, warnings, jobs, cause, data_argument=argument)


def _data_argument(store: BatchStore) -> str:
    """The argument that seems to choose the task's data, if it replays data."""
    task = task_of(store.variant, store.folder.source(store.variant))
    return data_argument(store.variant) if task.info.names_scenario or task.data_read() else ""


def _cause(store: BatchStore) -> str:
    """Say why numbers went non-finite. It is the task if random actions show that, and else the learner."""
    config = store.variant.config
    trainer, inputs = stored_trainer(store)
    if fault := first_non_finite(trainer.simulator, inputs.per_agent["task_params"]):
        return fault
    if config.algo_hash:
        return f"The task stayed finite under random actions. Check the losses of {config.algo}, or lower --lr."
    if config.loss not in (None, "stable"):
        return f"The loss '{config.loss}' overflows unless |η| is small. Try --loss stable, or a smaller |η|."
    cures = "a lower --lr, or a smaller |η|"
    if not config.auto:
        cures = f"--preset auto, or {cures}"
    return f"Try {cures}. The task stayed finite under random actions; check that it does under any."
