"""Which agents each cluster job holds. This lies beside the results folder, and is disposable."""

import json
from contextlib import suppress
from pathlib import Path

from rcai.errors import RunError
from rcai.store import files
from rcai.store.batches import Agent
from rcai.store.folder import Folder


def jobs_folder(folder: Folder) -> Path:
    """The folder of the jobs' scripts, logs and records."""
    return Path(f"{folder.path.resolve()}.jobs")


def record_job(folder: Folder, job: str, variant: str, agents: list[Agent]) -> None:
    """Record which agents a job will train."""
    files.write_json(jobs_folder(folder) / f"{job}.json", {"variant": variant, "agents": agents})


def read_jobs(folder: Folder) -> dict[str, tuple[str, list[Agent]]]:
    """The variant and the agents of each job that was submitted."""
    jobs = {}
    for path in files.listing(jobs_folder(folder), ".json"):
        with files.reading(path, "Delete it."):
            record = json.loads(path.read_bytes())
            jobs[path.stem] = record["variant"], [(eta, seed) for eta, seed in record["agents"]]
    return jobs


def _failure_path(folder: Folder, variant: str) -> Path:
    return jobs_folder(folder) / f"{files.slug(variant)}.failure"


def record_failure(folder: Folder, variant: str, message: str) -> None:
    """Leave a job's last words for the command that waits for it."""
    with suppress(RunError):  # the job's log has them too
        files.write_bytes(_failure_path(folder, variant), message.encode())


def read_failure(folder: Folder, variant: str) -> str | None:
    """The message that a failed job of the variant left, if any."""
    with suppress(OSError):
        return _failure_path(folder, variant).read_text(encoding="utf-8")
    return None


def clear_failure(folder: Folder, variant: str) -> None:
    """Forget that message, before new jobs are submitted."""
    with files.writing(path := _failure_path(folder, variant)):
        path.unlink(missing_ok=True)
