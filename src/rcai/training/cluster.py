"""Hand agents to Slurm as a job array, through submitit, and ask `squeue` what became of them."""

import importlib.util
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rcai.errors import InputError, RunError
from rcai.progress import OnProgress, Progress, counted, silent
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder
from rcai.store.jobs import jobs_folder, read_jobs, record_job

if TYPE_CHECKING:
    from rcai.training.layout import Request

MAX_ARRAY = 1000
"""Slurm's default limit on the jobs in an array."""
POLL_SECONDS = 5.0


@dataclass(frozen=True)
class Slurm:
    """How to run on a Slurm cluster. Every node must see the results folder and this Python."""

    partition: str | None = None
    time_limit: int = 60
    """Minutes. A job that reaches it saves its work and requeues."""
    gpus: int = 0
    cpus: int = 1
    memory: int | None = None
    """GB per job."""
    agents_per_job: int | None = None
    """By default 200 with a GPU, and else 10 per CPU."""
    wait: bool = False

    def check(self, folder: Folder) -> None:
        for name, least in (
            ("time_limit", 1),
            ("gpus", 0),
            ("cpus", 1),
            ("memory", 1),
            ("agents_per_job", 1),
        ):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= least):
                raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
        if self.partition is not None and not str(self.partition).isprintable():
            raise InputError(f"{self.partition!r} is not the name of a partition.")
        if set(str(jobs_folder(folder))) & set("%\\"):
            raise InputError(f"Slurm reads % and \\ in a path as patterns. Use another --dir than {folder.path}.")
        if importlib.util.find_spec("submitit") is None:
            raise InputError("Submitting to Slurm needs submitit. Install rcai with its extra `slurm`.")
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise InputError("sbatch and squeue are not on the PATH. Run this on a login node, or without Slurm.")


class Job:
    """What a node runs. The folder holds all progress, so a requeued job just starts over."""

    def __call__(self, path: str, variant: str, agents: list[Agent], request: "Request") -> None:
        from rcai.training.worker import train_agents  # starts JAX, which `status` must not

        folder = Folder(path)
        train_agents(BatchStore(folder, folder.variants()[variant]), agents, request, silent)

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this before a time limit or pre-emption; its SystemExit then saves the batch."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def _job_name(folder: Folder) -> str:
    return f"rcai-{files.digest(str(folder.path.resolve()))}"


def make_executor(folder: Folder, slurm: Slurm) -> Any:
    import submitit

    executor = submitit.SlurmExecutor(jobs_folder(folder), max_num_timeout=1000)
    executor.update_parameters(
        job_name=_job_name(folder),
        partition=slurm.partition,
        time=slurm.time_limit,
        gpus_per_node=slurm.gpus or None,
        cpus_per_task=slurm.cpus,
        mem=slurm.memory and f"{slurm.memory}G",
        signal_delay_s=min(90, 15 * slurm.time_limit),
        additional_parameters={"requeue": True},
    )
    return executor


def live_jobs(folder: Folder) -> dict[str, tuple[str, list[Agent]]]:
    """The variant and agents of each of the folder's jobs that Slurm still holds."""
    recorded = read_jobs(folder)
    if not recorded or not shutil.which("squeue"):
        return {}
    arguments = ["squeue", "--noheader", "--array", "--format=%i", f"--name={_job_name(folder)}"]
    listed = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if listed.returncode:
        raise RunError(f"squeue failed: {listed.stderr.strip()}. Any jobs go on; try again when Slurm answers.")
    return {job: recorded[job] for job in listed.stdout.split() if job in recorded}


def submit(store: BatchStore, agents: Sequence[Agent], request: "Request", slurm: Slurm) -> list[str]:
    """Submit those of `agents` that no job holds. Returns every job that holds any of them."""
    from submitit.core.utils import FailedJobError

    folder, name, wanted = store.folder, store.variant.name, set(agents)
    with folder.locked("submit"):
        live = {
            job: held for job, (variant, held) in live_jobs(folder).items() if variant == name and wanted & set(held)
        }
        taken = set().union(*live.values())
        free = [agent for agent in agents if agent not in taken]
        size = max(slurm.agents_per_job or (200 * slurm.gpus or 10 * slurm.cpus), -(-len(free) // MAX_ARRAY))
        shares = [free[i : i + size] for i in range(0, len(free), size)]
        if not shares:
            return list(live)
        try:
            with files.writing(jobs_folder(folder)):
                executor = make_executor(folder, slurm)
                with executor.batch():
                    jobs = [
                        executor.submit(Job(), str(folder.path.resolve()), name, share, request) for share in shares
                    ]
        except FailedJobError as error:
            reason = " ".join(str(error).split())
            raise RunError(f"Slurm refused the jobs: {reason}. Check the partition, time limit and GPUs.") from error
        for job, share in zip(jobs, shares, strict=True):
            record_job(folder, job.job_id, name, share)
    return [*live, *(job.job_id for job in jobs)]


def wait_for(folder: Folder, work: Sequence[tuple[BatchStore, list[Agent]]], progress: OnProgress) -> None:
    total = sum(len(agents) for _, agents in work)
    while total:
        live = live_jobs(folder)  # first, or a job could finish between the two looks and seem lost
        left = sum(len(store.unfinished(agents)) for store, agents in work)
        progress(Progress(f"Waiting for Slurm to train {counted(total, 'agent')}", 1 - left / total))
        if not left:
            return
        if not live:
            raise RunError(
                f"The Slurm jobs ended with {counted(left, 'agent')} unfinished. "
                f"Read their logs in {jobs_folder(folder)}, then repeat the command to continue."
            )
        time.sleep(POLL_SECONDS)
