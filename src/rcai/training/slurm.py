"""What a job asks of Slurm: the user's choices, checked, and the lines of the job script that they become."""

import importlib.util
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from rcai.backend import keep_to_cpu
from rcai.errors import InputError
from rcai.progress import counted
from rcai.store.folder import Folder
from rcai.store.jobs import jobs_folder

MAX_ARRAY = 1000
"""Slurm's default limit on the jobs in an array."""

_HAS_AN_OPTION = {
    "partition": "--partition",
    "time": "--time-limit",
    "cpus-per-task": "--cpus",
    "mem": "--memory",
    "account": "--account",
    "qos": "--qos",
    "constraint": "--constraint",
}
# rcai finds, signals and requeues a job by these, and a job is one task on one node.
_RESERVED = (
    *("array", "job-name", "output", "error", "open-mode", "signal", "requeue", "no-requeue", "clusters"),
    *("nodes", "ntasks", "ntasks-per-node", "wrap", "wait", "parsable", "quiet", "test-only"),
)


@dataclass(frozen=True)
class Slurm:
    """How to run on a Slurm cluster. Every node must see the results folder and this Python.

    Args:
        partition: The partition to submit to. By default the cluster's.
        time_limit: The minutes after which a job saves its work and requeues. By default 60.
        gpus: The GPUs of each job. By default 0.
        cpus: The CPUs of each job. By default 1.
        memory: The gigabytes of each job. By default 3, plus 1 for each CPU and 16 for each GPU.
        agents_per_job: The agents of each job. By default 200 for each GPU, or else 10 for each CPU.
        wait: Stay until the jobs are done.
        account: The account to charge.
        qos: The quality of service.
        constraint: The features that a node must have.
        sbatch: More of sbatch's long options, without their dashes, such as mail-type=END.
    """

    partition: str | None = None
    time_limit: int = 60
    gpus: int = 0
    cpus: int = 1
    memory: int | None = None
    agents_per_job: int | None = None
    wait: bool = False
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    sbatch: Sequence[str] = ()

    def check(self, folder: Folder) -> None:
        """Refuse bad options, and a machine that cannot submit."""
        for name, least in (("time_limit", 1), ("gpus", 0), ("cpus", 1), ("memory", 1), ("agents_per_job", 1)):
            value = getattr(self, name)
            if value is not None and not (type(value) is int and value >= least):
                raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
        for name in ("partition", "account", "qos", "constraint"):
            value = getattr(self, name)
            if value is not None and not (type(value) in (str, int) and str(value).isprintable()):
                raise InputError(f"{value!r} is not the name of a Slurm {name}. Give one line of text.")
        if _names_gpus(self.extra_options()) and not self.gpus:
            raise InputError("--sbatch asks for GPUs. Give their number with --gpus too.")
        if set(str(jobs_folder(folder))) & set("%\\"):
            raise InputError(f"Slurm reads % and \\ in a path as patterns. Use another --dir than {folder.path}.")
        if importlib.util.find_spec("submitit") is None:
            raise InputError("Submitting to Slurm needs submitit. Install rcai with its extra `slurm`.")
        if not (shutil.which("sbatch") and shutil.which("squeue") and shutil.which("srun")):
            raise InputError("sbatch, srun and squeue are not on the PATH. Run this on a login node, or without Slurm.")

    def extra_options(self) -> dict[str, str | bool]:
        """Return the checked options of `sbatch` by name. One without a value is True."""
        options: dict[str, str | bool] = {}
        for given in self.sbatch if isinstance(self.sbatch, list | tuple) else [self.sbatch]:
            found = re.fullmatch(r"(?:--)?([a-z][a-z-]+)(?:=(.+))?", given) if isinstance(given, str) else None
            if found is None or not found[0].isprintable():
                raise InputError(f"--sbatch takes sbatch's long options, such as mail-type=END, not {given!r}.")
            name = found[1]
            if name in _HAS_AN_OPTION:
                raise InputError(f"Give {_HAS_AN_OPTION[name]}, in place of --sbatch {name}.")
            if name in _RESERVED:
                raise InputError(f"rcai cannot follow a job whose --{name} is changed. Leave it out of --sbatch.")
            options[name] = found[2] or True
        return options

    def device(self) -> str:
        """Describe what is known of the hardware before a job starts. Each batch records its own."""
        each = counted(self.gpus, "GPU") if self.gpus else counted(self.cpus, "CPU")
        return f"Slurm, {each} a job"

    def share(self, agents: int) -> int:
        """Return how many of the `agents` go into one job."""
        wanted = self.agents_per_job or 200 * self.gpus or 10 * self.cpus
        return max(wanted, -(-agents // MAX_ARRAY))

    def parameters(self, default_memory: bool) -> dict[str, object]:
        """Return the job script, as submitit's parameters. None leaves a line out."""
        extra = self.extra_options()
        memory = self.memory
        if memory is None and default_memory and not any(name.startswith("mem-per-") for name in extra):
            memory = 3 + self.cpus + 16 * self.gpus
        return {
            "partition": self.partition,
            "account": self.account,
            "qos": self.qos,
            "constraint": self.constraint,
            "time": self.time_limit,
            "gpus_per_node": None if _names_gpus(extra) else self.gpus or None,
            "cpus_per_task": self.cpus,
            "srun_args": [f"--cpus-per-task={self.cpus}"],  # from Slurm 22.05 to 23.02, srun does not inherit it
            "mem": memory and f"{memory}G",
            "signal_delay_s": min(90, 15 * self.time_limit),
            "array_parallelism": MAX_ARRAY,
            "wckey": None,
            "additional_parameters": {"requeue": True} | extra,
        }

    def overriding_variables(self) -> list[str]:
        """sbatch lets its environment override the script. These variables would undo a choice made here."""
        chosen = {
            "PARTITION": self.partition,
            "ACCOUNT": self.account,
            "QOS": self.qos,
            "CONSTRAINT": self.constraint,
            "MEM_PER_NODE": self.memory,
            "GPUS_PER_NODE": self.gpus,
        }
        extra = [name.upper().replace("-", "_") for name in self.extra_options()]
        names = ["JOB_NAME", "TIMELIMIT", *extra, *(name for name, value in chosen.items() if value)]
        return [f"SBATCH_{name}" for name in names]


destination: ContextVar[Slurm | None] = ContextVar("destination", default=None)
"""The cluster that will train what is being planned. None stands for this machine."""


@contextmanager
def submitting(slurm: Slurm | None) -> Iterator[None]:
    """Plan work for this cluster, if there is one. This machine's accelerator and memory then play no part."""
    if slurm is not None:
        keep_to_cpu()
    token = destination.set(slurm)
    try:
        yield
    finally:
        destination.reset(token)


def _names_gpus(options: dict[str, str | bool]) -> bool:
    return "gpu" in str(options.get("gres", "")) or any(name.startswith("gpus") for name in options)
