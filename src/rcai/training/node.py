"""What a Slurm job runs on its node, and how it stops."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING

from rcai.errors import InputError, RunError
from rcai.progress import Progress, counted
from rcai.store.batches import Agent, BatchStore
from rcai.store.folder import Folder
from rcai.store.jobs import record_failure
from rcai.usercode.trust import trusting

if TYPE_CHECKING:
    from submitit.helpers import DelayedSubmission

    from rcai.training.plan import Request

TERMINATED = 128 + signal.SIGTERM
GRACE_POLL_SECONDS = 5.0


@dataclass(frozen=True)
class Job:
    """A Slurm job that trains some agents. The folder holds its progress, so a requeued job is simply called again."""

    gpus: int = 0

    def __call__(self, path: str, variant: str, agents: list[Agent], request: "Request") -> None:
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
                time.sleep(GRACE_POLL_SECONDS)
            raise

    def checkpoint(self, *arguments: object) -> "DelayedSubmission":
        """What submitit requeues when the time limit is near."""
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
    own = next((job for job in record.split("\n\n") if job.startswith(f"JobId={words[-1]} ")), "")
    return "JobState=RUNNING" in own and re.search(r"\bPreemptTime=\d", own) is not None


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
