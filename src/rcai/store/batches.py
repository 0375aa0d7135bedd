"""Batches: the agents that train together, saved as one file.

That file is the record. It holds the whole training state while the batch runs, and then just the
networks and the log. Replacing it is the only commit, so a kill at any moment leaves it consistent.
"""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import BaseFileLock
from safetensors import safe_open
from safetensors.numpy import save

from rcai.errors import RunError
from rcai.store import derived, files, migrate, parts
from rcai.store.agents import Agent, Arrays, Batch, fingerprints, identify
from rcai.store.derived import LOG_COLUMNS
from rcai.store.folder import Folder, Variant
from rcai.store.owners import Owners

__all__ = ["LOG_COLUMNS", "Agent", "Arrays", "Batch", "BatchStore", "identify"]

_RETRAIN = "Delete it and repeat the command that made it: only the agents in this file are trained again."


class BatchStore:
    """The batches of one variant."""

    def __init__(self, folder: Folder, variant: Variant) -> None:
        self.folder, self.variant = folder, variant
        self._home = folder.home(variant.name)
        self._record = folder.recorded(self._home)
        self._finished: dict[Path, Batch] = {}

    @property
    def record(self) -> Variant:
        """The variant as the folder records it."""
        self._record = self._record or self.folder.recorded(self._home)
        return self._record or self.variant

    def path(self, batch: Batch) -> Path:
        return self._home / "batches" / f"{batch.id}.safetensors"

    def lock(self, batch: Batch) -> BaseFileLock:
        """Held by the process that trains or repairs the batch."""
        return files.lock_at(self.folder.lock_path(batch.key))

    def stored(self) -> list[Batch]:
        """Every batch file. They overlap where folders were copied together."""
        paths = files.listing(self._home / "batches", ".safetensors")
        return [self._finished.get(path) or self._header(path) for path in paths]

    def all(self) -> list[Batch]:
        """The batches, with each agent in just one: a finished one if there is one, and of those the largest."""
        claimed: set[Agent] = set()
        batches = []
        for whole in sorted(self.stored(), key=lambda batch: (not batch.finished, -len(batch.agents))):
            if (batch := whole.without(claimed)).agents:
                batches.append(batch)
                claimed.update(batch.agents)
        return sorted(batches, key=lambda batch: batch.agents[0][::-1])

    def ended(self) -> tuple[Agent, ...]:
        return tuple(sorted(agent for batch in self.all() if batch.finished for agent in batch.agents))

    def begun(self) -> list[Agent]:
        """The agents that have weights of their own."""
        return [agent for batch in self.all() if batch.steps or batch.finished for agent in batch.agents]

    def unfinished(self, agents: Sequence[Agent]) -> list[Agent]:
        ended = set(self.ended())
        return [agent for agent in agents if agent not in ended]

    def owners(self) -> Owners:
        finished = [batch for batch in self.all() if batch.finished]
        pairs = (pair for batch in finished for pair in zip(batch.agents, batch.fingerprints, strict=True))
        return Owners(dict(pairs), self.variant.is_trained)

    def current(self, batch: Batch) -> Batch:
        """The whole of the batch's file, as it is now."""
        return self._header(self.path(batch))

    def _header(self, path: Path) -> Batch:
        with files.reading(path, _RETRAIN):
            header = migrate.batch_header(path) | {"variant": self.variant.name}
            header["agents"] = tuple((float(eta), int(seed)) for eta, seed in header["agents"])
            header |= {key: tuple(header.get(key, ())) for key in ("diverged_at", "fingerprints", "code", "findings")}
            batch = Batch(**header)
        if path != self.path(batch):
            raise files.stray(path)
        self._check_settings(batch)
        if batch.finished:
            self._finished[path] = batch
        return batch

    def _check_settings(self, batch: Batch) -> None:
        path = self.path(batch)
        record = self._home / "variant.json"
        if batch.identity not in self.record.identities:
            raise RunError(
                f"{path} was trained with other settings than those in {record}, as when two folders are copied "
                "together. Move it out of the folder. To join folders, use `rcai rename` and `rcai merge`."
            )

    def groups(self, batch: Batch) -> dict[str, Arrays]:
        """All of the batch's arrays, as `save` takes them."""
        with files.reading(self.path(batch), _RETRAIN), safe_open(self.path(batch), "numpy") as file:
            names = {name.partition("/")[0] for name in file.keys()}  # noqa: SIM118 - not a dict
        return {group: self.load(batch, group) for group in sorted(names)}

    def load(self, batch: Batch, group: str) -> Arrays:
        """One group of the batch's arrays, such as "state", "policy" or "log"."""
        path, prefix = self.path(batch), f"{group}/"
        with files.reading(path, _RETRAIN), safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
        if batch.in_file:
            place = {agent: i for i, agent in enumerate(batch.in_file)}
            rows = [place[agent] for agent in batch.agents]
            arrays = {name: array if name == "log/step" else array[rows] for name, array in arrays.items()}
        return {name.removeprefix(prefix): array for name, array in arrays.items()}

    def save(self, batch: Batch, **groups: Arrays) -> None:
        """Every array has the agents on its first axis, except the `step` of the group `log`."""
        self.folder.check_present(self.record)
        # Rows and certificates know an agent by its fingerprint, so a batch that is merged keeps its identity.
        identity = batch.identity if batch.identity in self.record.identities else self.record.identity
        agents = tuple((float(eta), int(seed)) for eta, seed in batch.agents)
        each = fingerprints(identity, agents, groups.get("policy", {})) if batch.finished else ()
        batch = dataclasses.replace(
            batch, variant=self.variant.name, agents=agents, identity=identity, fingerprints=each, in_file=()
        )
        arrays = {
            f"{group}/{name}": np.ascontiguousarray(array)
            for group, members in groups.items()
            for name, array in members.items()
        }
        header = {key: value for key, value in dataclasses.asdict(batch).items() if key != "in_file"}
        self._finished.pop(self.path(batch), None)
        files.sweep(self.path(batch))
        files.write_bytes(self.path(batch), save(arrays, {"batch": json.dumps(header)}))
        derived.publish(self.folder, self.variant, batch, groups.get("log", {}))

    def drop(self, batch: Batch) -> None:
        """Free the agents of a batch that has not begun. Hold its lock and the folder's."""
        with files.writing(self.path(batch)):
            self.path(batch).unlink()
        self.republish()

    def repair(self) -> None:
        """Bring all the variant's rows in line with its batch files. Hold the folder's lock."""
        self.republish()
        self.owners().prune(self.folder, self.variant.name)

    def is_published(self) -> bool:
        batches = self.all()
        return not self._surplus(batches) and all(derived.is_published(self.folder, batch) for batch in batches)

    def republish(self) -> None:
        """Rebuild its parts of agents.parquet and training.parquet where needed. Hold the folder's lock."""
        batches = self.all()
        parts.delete(self.folder, self._surplus(batches))
        for batch in batches:
            if not derived.is_published(self.folder, batch) and files.try_lock(lock := self.lock(batch)):
                try:
                    now = self.current(batch).without(set(batch.in_file) - set(batch.agents))
                    derived.publish(self.folder, self.variant, now, self.load(now, "log"))
                finally:
                    lock.release()

    def _surplus(self, batches: list[Batch]) -> set[Path]:
        found = {path for table in parts.DERIVED for path in parts.listing(self.folder, table, self.variant.name)}
        return found - {path for batch in batches for path in derived.paths(self.folder, batch)}
