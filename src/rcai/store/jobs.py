"""Which agents each cluster job holds. This lies beside the results folder, and is disposable."""

import json
from pathlib import Path

from rcai.store import files
from rcai.store.batches import Agent
from rcai.store.folder import Folder


def jobs_folder(folder: Folder) -> Path:
    return Path(f"{folder.path.resolve()}.jobs")


def record_job(folder: Folder, job: str, variant: str, agents: list[Agent]) -> None:
    files.write_json(jobs_folder(folder) / f"{job}.json", {"variant": variant, "agents": agents})


def read_jobs(folder: Folder) -> dict[str, tuple[str, list[Agent]]]:
    jobs = {}
    for path in files.listing(jobs_folder(folder), ".json"):
        with files.reading(path, "Delete it."):
            record = json.loads(path.read_bytes())
            jobs[path.stem] = record["variant"], [(eta, seed) for eta, seed in record["agents"]]
    return jobs
