"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(help: str, metavar: str | None = None, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


def flag(name: str, help: str, panel: str | None = None) -> Any:
    """An option without a value. Typer would show `<bool>` as if it took one."""
    return option(help, "", panel, name)


RESULTS = Path("results")
Dir = Annotated[Path, option("The results folder.", "DIR", None, "--dir")]
Variants = Annotated[list[str] | None, option("Only these variants. By default, all.", "NAME...")]
EnvParams = Annotated[list[str] | None, option("Change a parameter of the task.", "NAME=VALUE...")]
Name = Annotated[str | None, option("The variant's name. By default, derived from its settings.", "TEXT")]
EvalSeed = Annotated[int, option("Sets the starts and noise that all agents share.", "N")]
Deterministic = Annotated[bool, flag("--deterministic", "Take the policy's mode, not a sample.")]
Output = Annotated[Path | None, option("The file to write. By default, one in the results folder.", "FILE")]

_SLURM = "Slurm (any of these submits a job array)"
UseSlurm = Annotated[bool, flag("--slurm", "Train on the cluster.", _SLURM)]
Partition = Annotated[str | None, option("By default, the cluster's.", "NAME", _SLURM)]
TimeLimit = Annotated[int | None, option("A job then saves and requeues. Default 60.", "MINUTES", _SLURM)]
Gpus = Annotated[int | None, option("GPUs per job. Default 0.", "N", _SLURM)]
Cpus = Annotated[int | None, option("CPUs per job. Default 1.", "N", _SLURM)]
Memory = Annotated[int | None, option("Memory per job. By default, the cluster's.", "GB", _SLURM)]
AgentsPerJob = Annotated[int | None, option("Default 200 per GPU, or 10 per CPU.", "N", _SLURM)]
Wait = Annotated[bool, flag("--wait", "Stay until the jobs are done.", _SLURM)]


def slurm_arguments(use: bool, **given: Any) -> dict[str, Any] | None:
    chosen = {name: value for name, value in given.items() if value is not None and value is not False}
    return chosen if use or chosen else None
