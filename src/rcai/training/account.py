"""What `train` tells of a request once its agents have ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from rcai.evaluation.held_out import Arena, task_of
from rcai.hints import command
from rcai.notices import Notice
from rcai.reporting.text import notebook
from rcai.simulation.check import names_scenario
from rcai.simulation.notes import first_non_finite
from rcai.stats.diagnostics import late_costs, training_warnings
from rcai.stats.limited import limit_warnings
from rcai.stats.provenance import mixed_code
from rcai.store.batches import Agent, BatchStore
from rcai.store.files import StrPath
from rcai.store.tables import read_table
from rcai.training.lineage import inherited_divergence
from rcai.training.plan import Plan
from rcai.training.worker import stored_trainer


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
        return [point.variant for point in self.points or [self]]

    def next_command(self, dir: StrPath) -> str:
        """What to run next. A certificate on data should be of held-out data, and every attempt at one counts."""
        if self.jobs:
            return command(dir, "status")
        if "limits" not in self.agents:
            return command(dir, "robustness")
        held_out = ["--test-arg", f"{self.data_argument}=HELD_OUT_DATA"] if self.data_argument else []
        return command(dir, "certify", *held_out)

    def _repr_html_(self) -> str:
        return notebook.html(tables=[notebook.table("Agents", self.agents)], notes=self.warnings)


def of_sweep(points: list[Trained]) -> Trained:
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


def of_variant(store: BatchStore, was_open: Sequence[Agent], plan: Plan, jobs: list[str]) -> Trained:
    """What became of one variant's agents. `was_open` are the requested agents that had not ended before this call."""
    variant = store.variant
    warnings = [*plan.notes, *variant.notices]
    agents = read_table(store.folder, "agents", [variant])
    if agents.empty:
        return Trained(variant.name, agents, 0, [], warnings, jobs)

    wanted = pd.DataFrame(plan.request.agents, columns=["eta", "seed"])
    log = read_table(store.folder, "training", [variant]).merge(wanted)
    late = late_costs(log)[["eta", "seed", "cost", "episodes"]]
    agents = agents.merge(wanted).merge(late, how="left").sort_values(["eta", "seed"], ignore_index=True)
    warnings += [*training_warnings(variant, log), *limit_warnings(variant, agents)]
    if mixed := mixed_code(variant, store.all()):
        warnings.append(mixed)

    status = {(row.eta, row.seed): row.status for row in agents.itertuples()}
    ended = [agent for agent in was_open if status.get(agent) in ("done", "diverged")]
    diverged = [agent for agent in ended if status[agent] == "diverged"]
    cause = (inherited_divergence(store, diverged) or _cause(store)) if diverged else ""
    argument = _data_argument(store) if "limits" in agents else ""
    return Trained(variant.name, agents, len(ended), diverged, warnings, jobs, cause, data_argument=argument)


def _data_argument(store: BatchStore) -> str:
    """For a task that replays data, its one argument that is text, as a file's name is, or else its only one."""
    source = store.folder.source(store.variant)
    task = task_of(store.variant, source)
    if not (names_scenario(task) or Arena(task, source).reads_data):
        return ""
    env_args = store.variant.settings.get("env_args") or {}
    names = [name for name, value in env_args.items() if isinstance(value, str)] or list(env_args)
    return names[0] if len(names) == 1 else "NAME"


def _cause(store: BatchStore) -> str:
    """Why numbers went non-finite: the task's doing if it can be caught at it, and else the learner's."""
    settings = store.variant.settings
    trainer, inputs = stored_trainer(store)
    if fault := first_non_finite(trainer.simulator, inputs.own["physics"]):
        return fault
    if settings.get("algo_hash"):
        return f"The task stayed finite under random actions. Check the losses of {settings['algo']}, or lower --lr."
    if settings.get("loss", "stable") != "stable":
        return f"The loss '{settings['loss']}' overflows unless |η| is small. Try --loss stable, or a smaller |η|."
    cures = "a lower --lr, or a smaller |η|"
    if not settings.get("auto"):
        cures = f"--preset auto, or {cures}"
    return f"Try {cures}. The task stayed finite under random actions; check that it does under any."
