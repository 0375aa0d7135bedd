"""Hand agents to Slurm as a job array, through submitit, and ask `squeue` what became of them."""

import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from rcai.errors import RunError
from rcai.progress import OnProgress, Progress, counted
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder
from rcai.store.jobs import clear_failure, jobs_folder, read_failure, read_jobs, record_job
from rcai.training.node import Job
from rcai.training.sbatch import Slurm

if TYPE_CHECKING:
    import submitit

    from rcai.training.layout import Request

__all__ = ["Slurm", "destination", "live_jobs", "submit", "submitting", "wait_for"]

POLL_SECONDS = 5.0
RETRY_SECONDS = (1.0, 3.0)
"""The pauses between tries of `squeue`."""
OUTAGE_SECONDS = 1800.0
"""How long a wait outlasts a Slurm that does not answer."""
_SQUEUE_TIMEOUT = 60
_USERS_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SUBMITIT_PREEMPT_SIGNAL")
"""How the names begin of the variables that choose a cluster or a user's defaults, and describe no running job."""

destination: ContextVar[Slurm | None] = ContextVar("destination", default=None)
"""The cluster that will train what is being planned. None stands for this machine."""


class _NoAnswer(RunError):
    """`squeue` failed, so nothing is known about the jobs."""


@contextmanager
def submitting(slurm: Slurm | None) -> Iterator[None]:
    """Plan work for this cluster, if there is one. This machine's accelerator and memory then play no part."""
    if slurm is not None:
        from rcai.backend import keep_to_cpu  # imports JAX, which `status` must not

        keep_to_cpu()
    token = destination.set(slurm)
    try:
        yield
    finally:
        destination.reset(token)


def _job_name(folder: Folder) -> str:
    return f"rcai-{files.digest(str(folder.path.resolve()))}"


def make_executor(folder: Folder, slurm: Slurm, default_memory: bool) -> "submitit.SlurmExecutor":
    import submitit

    executor = submitit.SlurmExecutor(jobs_folder(folder), max_num_timeout=1000)
    executor.update_parameters(job_name=_job_name(folder), **slurm.parameters(default_memory))
    return executor


def live_jobs(folder: Folder) -> dict[str, tuple[str, list[Agent]]]:
    """The variant and agents of each of the folder's jobs that Slurm still holds."""
    recorded = read_jobs(folder)
    if not recorded or not shutil.which("squeue"):
        return {}
    return {job: recorded[job] for job in _squeue(_job_name(folder)) if job in recorded}


def _squeue(name: str) -> list[str]:
    """The jobs of this name. A hidden partition, or a filter in the user's SQUEUE_ variables, would hide some."""
    arguments = ["squeue", "--all", "--noheader", "--array", "--format=%i", f"--name={name}"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    for pause in (0.0, *RETRY_SECONDS):
        time.sleep(pause)
        try:
            listed = subprocess.run(arguments, capture_output=True, text=True, env=env, timeout=_SQUEUE_TIMEOUT)
        except subprocess.TimeoutExpired:
            reason = f"no answer in {_SQUEUE_TIMEOUT} s"
            continue
        if listed.returncode == 0:
            return listed.stdout.split()
        reason = listed.stderr.strip()
    raise _NoAnswer(f"squeue failed: {reason}. Any jobs go on; try again when Slurm answers.")


def submit(
    folder: Folder, work: Sequence[tuple[BatchStore, Sequence[Agent], "Request"]], slurm: Slurm
) -> list[list[str]]:
    """Submit those agents that no job holds. For each variant, returns every job that holds any of its agents."""
    with folder.locked("submit"):
        live: dict[str, dict[str, list[Agent]]] = defaultdict(dict)
        for job, (variant, held) in live_jobs(folder).items():
            live[variant][job] = held
        return [_submit(store, agents, request, slurm, live[store.variant.name]) for store, agents, request in work]


def _submit(
    store: BatchStore, agents: Sequence[Agent], request: "Request", slurm: Slurm, live: dict[str, list[Agent]]
) -> list[str]:
    folder = store.folder
    name = store.variant.name
    wanted = set(agents)
    holders = [job for job, held in live.items() if wanted.intersection(held)]
    taken = {agent for job in holders for agent in live[job]}
    free = [agent for agent in agents if agent not in taken]
    if not free:
        return holders
    size = slurm.share(len(free))
    shares = [free[i : i + size] for i in range(0, len(free), size)]
    clear_failure(folder, name)
    with files.writing(jobs_folder(folder)), _clean_environment(slurm):
        jobs = _sbatch(folder, slurm, [(str(folder.path.resolve()), name, share, request) for share in shares])
    for job, share in zip(jobs, shares, strict=True):
        record_job(folder, job, name, share)
    return holders + jobs


def _sbatch(
    folder: Folder, slurm: Slurm, calls: Sequence[tuple[object, ...]], default_memory: bool = True
) -> list[str]:
    """One array, with a job for each call's arguments."""
    from submitit.core.utils import FailedJobError

    executor = make_executor(folder, slurm, default_memory)
    try:
        with executor.batch():
            jobs = [executor.submit(Job(slurm.gpus), *arguments) for arguments in calls]
    except FailedJobError as error:
        reason = " ".join(str(error).split())
        if default_memory and slurm.memory is None and "mem" in reason.lower():
            return _sbatch(folder, slurm, calls, default_memory=False)  # some sites hand out memory themselves
        raise RunError(
            f"Slurm refused the jobs: {reason}. Check the partition, account, QOS, time limit, memory and GPUs; "
            "for fewer jobs, raise --agents-per-job."
        ) from error
    return [job.job_id for job in jobs]


@contextmanager
def _clean_environment(slurm: Slurm) -> Iterator[None]:
    """Hide the variables of the job that submits, if any. In the new jobs, `srun` would abort on them."""
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(_USERS_VARIABLES)}
    for name in slurm.overriding_variables():
        kept.pop(name, None)
    with clean_env():
        os.environ.update(kept)
        yield


def wait_for(folder: Folder, work: Sequence[tuple[BatchStore, list[Agent]]], progress: OnProgress) -> None:
    total = sum(len(agents) for _, agents in work)
    answered = time.monotonic()
    while total:
        try:  # first, or a job could finish between the two looks and seem lost
            held = {variant for variant, _ in live_jobs(folder).values()}
            answered = time.monotonic()
        except _NoAnswer:
            if time.monotonic() - answered > OUTAGE_SECONDS:
                raise
            held = {store.variant.name for store, _ in work}
        unfinished = [store.variant.name for store, agents in work for _ in store.unfinished(agents)]
        progress(Progress(f"Waiting for Slurm to train {counted(total, 'agent')}", 1 - len(unfinished) / total))
        if not unfinished:
            return
        if held.isdisjoint(unfinished):
            cause = read_failure(folder, unfinished[0])
            raise RunError(
                f"The Slurm jobs ended with {counted(len(unfinished), 'agent')} unfinished. "
                + (cause or f"Read their logs in {jobs_folder(folder)}, then repeat the command to continue.")
            )
        time.sleep(POLL_SECONDS)
