"""The options that send training to Slurm, for every command that trains."""

from typing import Annotated, Any

from rcai.cli.options import flag, option

_PANEL = "Slurm (any of these submits a job array)"

OPTIONS = {
    "slurm": Annotated[bool | None, flag("--slurm", "Train on the cluster.", _PANEL)],
    "partition": Annotated[str | None, option("By default, the cluster's.", "NAME", _PANEL)],
    "account": Annotated[str | None, option("The account to charge.", "NAME", _PANEL)],
    "qos": Annotated[str | None, option("The quality of service.", "NAME", _PANEL)],
    "constraint": Annotated[str | None, option("Features that a node must have.", "TEXT", _PANEL)],
    "time_limit": Annotated[int | None, option("A job then saves and requeues. Default 60.", "MINUTES", _PANEL)],
    "gpus": Annotated[int | None, option("GPUs per job. Default 0.", "N", _PANEL)],
    "cpus": Annotated[int | None, option("CPUs per job. Default 1.", "N", _PANEL)],
    "memory": Annotated[int | None, option("Per job. Default 3, + 1 per CPU, + 16 per GPU.", "GB", _PANEL)],
    "agents_per_job": Annotated[int | None, option("Default 200 per GPU, or 10 per CPU.", "N", _PANEL)],
    "sbatch": Annotated[list[str] | None, option("More sbatch options: mail-type=END.", "NAME=VALUE...", _PANEL)],
}
WAIT = {"wait": Annotated[bool | None, flag("--wait", "Stay until the jobs are done.", _PANEL)]}


def arguments(given: dict[str, Any]) -> dict[str, Any] | None:
    """Take these options out of `given`. Returns the arguments of `rcai.Slurm`, or None to train here."""
    taken = {name: given.pop(name, None) for name in OPTIONS | WAIT}
    chosen = {name: value for name, value in taken.items() if value is not False and value not in (None, [])}
    return chosen if chosen.pop("slurm", False) or chosen else None
