"""Hand agents to Slurm as a job array through submitit, follow the jobs with `squeue`, and run one on its node."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING

from rcai.errors import InputError, RunError
from rcai.progress import OnProgress, Progress, counted
from rcai.store import files
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder
from rcai.store.jobs import clear_failure, jobs_folder, read_failure, read_jobs, record_failure, record_job
from rcai.training.request import Request
from rcai.training.slurm import Slurm
from rcai.usercode.trust import trusting

if TYPE_CHECKING:
    import submitit

TERMINATED = 128 + signal.SIGTERM
POLL_SECONDS = 5.0
RETRY_SECONDS = (1.0, 3.0)
"""The pauses between tries of `squeue`."""
OUTAGE_SECONDS = 1800.0
"""How long a wait outlasts a Slurm that does not answer."""
_SQUEUE_TIMEOUT = 60
_USERS_VARIABLES = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SUBMITIT_PREEMPT_SIGNAL")
"""How the names begin of the variables that choose a cluster or a user's defaults, and describe no running job."""


class _NoAnswer(RunError):
    """`squeue` failed, so nothing is known about the jobs."""


def _job_name(folder: Folder) -> str:
    return f"rcai-{files.digest(str(folder.path.resolve()))}"


def make_executor(folder: Folder, slurm: Slurm, default_memory: bool) -> "submitit.SlurmExecutor":
    """Make the executor that writes the job scripts and calls `sbatch`."""
    import submitit

    executor = submitit.SlurmExecutor(jobs_folder(folder), max_num_timeout=1000)
    executor.update_parameters(job_name=_job_name(folder), **slurm.parameters(default_memory))
    return executor


def live_jobs(folder: Folder) -> dict[str, tuple[str, list[Agent]]]:
    """Return the variant and agents of each of the folder's jobs that Slurm still holds."""
    recorded = read_jobs(folder)
    if not recorded or not shutil.which("squeue"):
        return {}
    return {job: recorded[job] for job in _squeue(_job_name(folder)) if job in recorded}


def _squeue(name: str) -> list[str]:
    """List the jobs of this name. A hidden partition, or a filter in the user's SQUEUE_ variables, would hide some."""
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
    folder: Folder, work: Sequence[tuple[BatchStore, Sequence[Agent], Request]], slurm: Slurm
) -> list[list[str]]:
    """Submit those agents that no job holds. For each variant, returns every job that holds any of its agents."""
    with folder.locked("submit"):
        live: dict[str, dict[str, list[Agent]]] = defaultdict(dict)
        for job, (variant, held) in live_jobs(folder).items():
            live[variant][job] = held
        return [_submit(store, agents, request, slurm, live[store.variant.name]) for store, agents, request in work]


def _submit(
    store: BatchStore, agents: Sequence[Agent], request: Request, slurm: Slurm, live: dict[str, list[Agent]]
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
    """Submit one array, with a job for each call's arguments."""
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
    """Wait until the jobs have trained these agents. It is an error if the jobs end before that."""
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


@dataclass(frozen=True)
class Job:
    """A Slurm job that trains some agents. The folder holds its progress, so a requeued job is simply called again."""

    gpus: int = 0

    def __call__(self, path: str, variant: str, agents: list[Agent], request: Request) -> None:
        folder = Folder(path)
        signals = _Signals()
        try:
            signals.watch()
            from rcai.training.worker import train_agents  # imports JAX, which `status` must not

            self._check_gpus()
            with trusting():  # the command that submitted the job checked the code, and a node may have another home
                train_agents(BatchStore(folder, folder.variants()[variant]), agents, request, signals.stop_if_asked)
        except (InputError, RunError) as error:
            record_failure(folder, variant, str(error))
            raise
        except SystemExit:  # training has saved by now
            signals.requeue_if_warned()
            while _is_being_pre_empted():  # Slurm does not requeue a job that ends within its grace time
                time.sleep(POLL_SECONDS)
            raise

    def checkpoint(self, *arguments: object) -> "submitit.helpers.DelayedSubmission":
        """Tell submitit what to requeue when the time limit is near."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)

    def _check_gpus(self) -> None:
        """Without its plugin JAX falls back to the CPU, where a GPU's share of agents would take days."""
        import jax

        if self.gpus and (backend := jax.default_backend()) != "gpu":
            raise RunError(
                f"The job asked for {counted(self.gpus, 'GPU')}, but JAX found only the {backend.upper()}. "
                "Install rcai with its extra `cuda` and leave JAX_PLATFORMS unset, or leave --gpus out."
            )


def _is_being_pre_empted() -> bool:
    try:
        words = ["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]]
        record = subprocess.run(words, capture_output=True, text=True, timeout=60).stdout
    except (KeyError, OSError, subprocess.TimeoutExpired):
        return False
    # An array's last job has the id of the whole array, which shows all of them.
    this_job = next((job for job in record.split("\n\n") if job.startswith(f"JobId={words[-1]} ")), "")
    return "JobState=RUNNING" in this_job and re.search(r"\bPreemptTime=\d", this_job) is not None


class _Signals:
    """Slurm's two signals end in one SystemExit, on which training saves. Neither can interrupt that save.

    SIGTERM is pre-emption or `scancel`, and Slurm decides whether to requeue. SIGUSR2 warns of the time limit, or
    at some sites of pre-emption, and the job requeues itself.
    """

    def __init__(self) -> None:
        self._first: int | None = None
        self._requeue = signal.getsignal(signal.SIGUSR2)  # submitit's handler

    def watch(self) -> None:
        signal.signal(signal.SIGTERM, self._receive)
        signal.signal(signal.SIGUSR2, self._receive)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._first is None:
            self._first = number
            if number == signal.SIGUSR2:  # at once, since a compilation may outlast the warning
                raise SystemExit(TERMINATED)

    def stop_if_asked(self, progress: Progress) -> None:
        if self._first is not None:
            raise SystemExit(TERMINATED)

    def requeue_if_warned(self) -> None:
        """Call this only after saving, since Slurm kills a requeued job within its KillWait, 30 s by default."""
        if self._first == signal.SIGUSR2 and callable(self._requeue):
            with suppress(subprocess.SubprocessError):  # `scontrol` has said why in the job's log
                self._requeue(signal.SIGUSR2, None)
