"""Batches: the agents that train together, saved as one file.

That file is the record. It holds the whole training state while the batch runs, and then just the
policies and the log. Replacing it is the only commit, so a kill at any moment leaves it consistent.
The batch's parts of agents.parquet and training.parquet are derived from it, and can be rebuilt.
"""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import BaseFileLock
from safetensors import safe_open
from safetensors.numpy import save

from rcai.store import files, parts
from rcai.store.folder import Folder, Variant

Agent = tuple[float, int]
"""(η, seed)"""
Arrays = dict[str, np.ndarray]

LOG_COLUMNS = ("cost", "cap_rate", "cap_bias")
_RETRAIN = "Delete it and repeat the command that made it: only the agents in this file are trained again."


@dataclass(frozen=True)
class Batch:
    variant: str
    agents: tuple[Agent, ...]
    width: int
    """How many agents share a vmap. Other widths round differently, so a batch keeps its own."""
    log_every: int
    device: str
    steps: int = 0
    finished: bool = False
    diverged_at: tuple[int, ...] = field(default=())
    """Per agent, the logged step at which it was found non-finite, or 0. Empty before training."""

    @property
    def key(self) -> str:
        return f"{files.slug(self.variant)}-{files.digest(self.agents)}"

    def statuses(self) -> list[str]:
        running = "done" if self.finished else "partial"
        return ["diverged" if step else running for step in self.diverged_at or [0] * len(self.agents)]


class BatchStore:
    """The batches of one variant."""

    def __init__(self, folder: Folder, variant: Variant) -> None:
        self.folder, self.variant = folder, variant
        self._directory = folder.home(variant.name) / "batches"
        self._finished: dict[Path, Batch] = {}

    def path(self, batch: Batch) -> Path:
        return self._directory / f"{files.digest(batch.agents)}.safetensors"

    def lock(self, batch: Batch) -> BaseFileLock:
        """Held by the process that trains or repairs the batch."""
        return files.lock_at(self.folder.lock_path(batch.key))

    def all(self) -> list[Batch]:
        paths = files.listing(self._directory, ".safetensors")
        batches = [self._finished.get(path) or self._header(path) for path in paths]
        return sorted(batches, key=lambda batch: batch.agents[0][::-1])

    def unfinished(self, agents: Sequence[Agent]) -> list[Agent]:
        ended = {agent for batch in self.all() if batch.finished for agent in batch.agents}
        return [agent for agent in agents if agent not in ended]

    def current(self, batch: Batch) -> Batch:
        return self._header(self.path(batch))

    def _header(self, path: Path) -> Batch:
        with files.reading(path, _RETRAIN), safe_open(path, "numpy") as file:
            record = json.loads(file.metadata()["batch"])
            record["agents"] = tuple((float(eta), int(seed)) for eta, seed in record["agents"])
            batch = Batch(**record | {"diverged_at": tuple(record["diverged_at"])})
        if batch.finished:
            self._finished[path] = batch
        return batch

    def load(self, batch: Batch, group: str) -> Arrays:
        """One group of the batch's arrays: "state", "policy" or "log"."""
        path, prefix = self.path(batch), f"{group}/"
        with files.reading(path, _RETRAIN), safe_open(path, "numpy") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 - not a dict
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

    def save(self, batch: Batch, **groups: Arrays) -> None:
        arrays = {
            f"{group}/{name}": np.ascontiguousarray(array)
            for group, members in groups.items()
            for name, array in members.items()
        }
        files.sweep(self.path(batch))
        files.write_bytes(self.path(batch), save(arrays, {"batch": json.dumps(dataclasses.asdict(batch))}))
        self._publish(batch, groups.get("log", {}))

    def repair(self) -> None:
        """Bring the variant's parts of the tables in line with its batch files. Hold the folder's lock."""
        batches = self.all()
        kept = {path for batch in batches for path in self._parts(batch)}
        pattern = f"{files.slug(self.variant.name)}.{'?' * len(files.digest(0))}.parquet"
        for table in ("agents.parquet", "training.parquet"):
            for path in set(self.folder.table(table).glob(pattern)) - kept:
                with files.writing(path):
                    path.unlink()
        for batch in batches:
            if not self._is_published(batch) and files.try_lock(lock := self.lock(batch)):
                try:
                    self._publish(self.current(batch), self.load(batch, "log"))
                finally:
                    lock.release()

    def _parts(self, batch: Batch) -> tuple[Path, Path]:
        name = f"{files.slug(batch.variant)}.{files.digest(batch.agents)}.parquet"
        return self.folder.table("agents.parquet") / name, self.folder.table("training.parquet") / name

    def _is_published(self, batch: Batch) -> bool:
        agents, training = self._parts(batch)
        try:
            pq.read_metadata(training)
            return bool(pq.ParquetFile(agents).read().equals(self._agents_table(batch)))
        except (OSError, ValueError):
            return False

    def _publish(self, batch: Batch, log: Arrays) -> None:
        agents, training = self._parts(batch)
        steps = log.get("step", np.zeros(0, np.int64))
        table = identify(batch.variant, batch.agents, len(steps)) | {"step": np.tile(steps, len(batch.agents))}
        table |= {name: np.full(len(table["step"]), np.nan) for name in LOG_COLUMNS}
        table |= {name: log[name].astype(np.float64).ravel() for name in sorted(log) if name != "step"}
        parts.write(self.folder, training, pa.table(table), {})
        parts.write(self.folder, agents, self._agents_table(batch), {})  # last, since `_is_published` trusts it

    def _agents_table(self, batch: Batch) -> pa.Table:
        count = len(batch.agents)
        constant = {
            "algo": self.variant.settings["algo"],
            "env": self.variant.env,
            "width": batch.width,
            "device": batch.device,
        }
        steps = [step or batch.steps for step in batch.diverged_at or [0] * count]
        columns = identify(batch.variant, batch.agents, 1) | {"steps": steps, "status": batch.statuses()}
        return pa.table(columns | {name: [value] * count for name, value in constant.items()})


def identify(variant: str, agents: tuple[Agent, ...], rows_each: int) -> dict[str, pa.Array]:
    """The variant, eta and seed columns of a table with `rows_each` rows per agent."""
    return {
        "variant": pa.repeat(variant, len(agents) * rows_each),
        "eta": pa.array(np.repeat([eta for eta, _ in agents], rows_each), pa.float64()),
        "seed": pa.array(np.repeat([seed for _, seed in agents], rows_each), pa.int64()),
    }
