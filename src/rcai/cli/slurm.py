"""The options that send training to Slurm, for every command that trains."""

from typing import Annotated, Any

from rcai.cli.options import flag, option

_PANEL = "Slurm (any of these submits a job array)"

OPTIONS = {
    "slurm": Annotated[bool | None, flag("--slurm", "Train on the cluster.", _PANEL)],
    "partition": Annotated[str | None, option("By default, the cluster's.", "NAME", _PANEL)],
    "time_limit": Annotated[int | None, option("A job then saves and requeues. Default 60.", "MINUTES", _PANEL)],
    "gpus": Annotated[int | None, option("GPUs per job. Default 0.", "N", _PANEL)],
    "cpus": Annotated[int | None, option("CPUs per job. Default 1.", "N", _PANEL)],
    "memory": Annotated[int | None, option("Memory per job. By default, the cluster's.", "GB", _PANEL)],
    "agents_per_job": Annotated[int | None, option("Default 200 per GPU, or 10 per CPU.", "N", _PANEL)],
}
WAIT = {"wait": Annotated[bool | None, flag("--wait", "Stay until the jobs are done.", _PANEL)]}


def arguments(given: dict[str, Any]) -> dict[str, Any] | None:
    """Take these options out of `given`. Returns the arguments of `rcai.Slurm`, or None to train here."""
    taken = {name: given.pop(name, None) for name in OPTIONS | WAIT}
    chosen = {name: value for name, value in taken.items() if value is not None and value is not False}
    return chosen if chosen.pop("slurm", False) or chosen else None
