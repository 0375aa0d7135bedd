"""Batches: the agents that train together, saved as one file.

That file is the record. It holds the whole training state while the batch runs, and then just the
networks and the log. Replacing it is the only commit, so a kill at any moment leaves it consistent.
The tables agents.parquet and training.parquet are copies for pandas, which are rebuilt from it.
"""

import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from filelock import BaseFileLock
from safetensors import safe_open
from safetensors.numpy import save

from rcai.errors import RunError
from rcai.store import files, migrate, parts
from rcai.store.agents import Agent, Arrays, Batch, EndedAgents, fingerprints, identify, runs_of
from rcai.store.folder import Folder, Variant

__all__ = ["Agent", "Arrays", "Batch", "BatchStore", "identify", "parent_store", "read_table", "write_variant_part"]

LOG_COLUMNS = ("cost", "cap_rate", "cap_bias")
"""training.parquet has these whatever was logged."""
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
        """The batch's file."""
        return self._home / "batches" / f"{batch.id}.safetensors"

    def lock(self, batch: Batch) -> BaseFileLock:
        """The lock that a process holds while it trains or repairs the batch."""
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
        """The agents that are done or have diverged."""
        return tuple(sorted(agent for batch in self.all() if batch.finished for agent in batch.agents))

    def begun(self) -> list[Agent]:
        """The agents that have weights of their own."""
        return [agent for batch in self.all() if batch.steps or batch.finished for agent in batch.agents]

    def unfinished(self, agents: Sequence[Agent]) -> list[Agent]:
        """Those of `agents` that have not ended."""
        ended = set(self.ended())
        return [agent for agent in agents if agent not in ended]

    def ended_agents(self) -> EndedAgents:
        """The agents that have ended, with their fingerprints."""
        finished = [batch for batch in self.all() if batch.finished]
        pairs = (pair for batch in finished for pair in zip(batch.agents, batch.fingerprints, strict=True))
        return EndedAgents(dict(pairs), self.variant.is_trained)

    def arrays(self, group: str, wanted: Collection[Agent] | None = None) -> Iterator[tuple[Agent, Arrays]]:
        """Each agent that has ended, or each `wanted` one, with its arrays of a group. It holds one batch at a time."""
        for batch in self.all():
            rows = {agent: i for i, agent in enumerate(batch.agents) if wanted is None or agent in wanted}
            if batch.finished and rows:
                stacked = self.load(batch, group)
                for agent, i in rows.items():
                    yield agent, {name: array[i] for name, array in stacked.items()}

    def policies(self, wanted: Collection[Agent] | None = None) -> Iterator[tuple[Agent, Arrays | None]]:
        """As `arrays`, with the weights of each agent's policy, or None if it diverged."""
        statuses = self.statuses()
        for agent, weights in self.arrays("policy", wanted):
            yield agent, weights if statuses.get(agent) == "done" else None

    def statuses(self) -> dict[Agent, str]:
        """Whether each agent that a batch holds is "done", "partial" or "diverged"."""
        return dict(pair for batch in self.all() for pair in zip(batch.agents, batch.statuses(), strict=True))

    def current(self, batch: Batch) -> Batch:
        """The whole of the batch's file, as it is now."""
        return self._header(self.path(batch))

    def _header(self, path: Path) -> Batch:
        with files.reading(path, _RETRAIN):
            header: dict[str, Any] = migrate.batch_header(path) | {"variant": self.variant.name}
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
        """Replace the batch's file. Every array has the agents on its first axis, except `step` of the group `log`."""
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
        self._publish(batch, groups.get("log", {}))

    def drop(self, batch: Batch) -> None:
        """Free the agents of a batch that has not begun. Hold its lock and the folder's."""
        with files.writing(self.path(batch)):
            self.path(batch).unlink()
        self.republish()

    def repair(self) -> None:
        """Rebuild the variant's copied tables, and delete its stale rows. Hold the folder's lock."""
        self.republish()
        ended = self.ended_agents()
        for table in parts.evaluated_tables(self.folder):
            for path in parts.listing(self.folder, table, self.variant.name):
                if (schema := parts.schema_of(path)) is None:
                    continue  # a damaged part is left for its reader to name
                header = parts.header_in(path, schema)
                if not (agents := ended.of(header)):
                    parts.delete(self.folder, [path])
                elif len(agents) < len(header["agents"]):
                    rows = ended.rows_of(agents, parts.read(path))
                    parts.write(self.folder, path, rows, header | ended.stamp(agents))

    def is_published(self) -> bool:
        """Whether its parts of agents.parquet and training.parquet agree with its batch files."""
        batches = self.all()
        return not self._surplus(batches) and all(self._is_published(batch) for batch in batches)

    def republish(self) -> None:
        """Rebuild its parts of agents.parquet and training.parquet where needed. Hold the folder's lock."""
        batches = self.all()
        parts.delete(self.folder, self._surplus(batches))
        for batch in batches:
            if not self._is_published(batch) and files.try_lock(lock := self.lock(batch)):
                try:
                    now = self.current(batch).without(set(batch.in_file) - set(batch.agents))
                    self._publish(now, self.load(now, "log"))
                finally:
                    lock.release()

    def _surplus(self, batches: list[Batch]) -> set[Path]:
        found = {path for table in parts.DERIVED for path in parts.listing(self.folder, table, self.variant.name)}
        return found - {path for batch in batches for path in self._parts(batch)}

    def _parts(self, batch: Batch) -> list[Path]:
        return [parts.path_of(self.folder, table, batch.variant, batch.id) for table in parts.DERIVED]

    def _publish(self, batch: Batch, log: Arrays) -> None:
        agents, training = self._parts(batch)
        parts.write(self.folder, training, _training_rows(self.variant, batch, log), _part_header(batch))
        parts.write(self.folder, agents, _agents_rows(self.variant, batch), _part_header(batch))

    def _is_published(self, batch: Batch) -> bool:
        return all(
            (schema := parts.schema_of(path)) is not None and parts.header_in(path, schema) == _part_header(batch)
            for path in self._parts(batch)
        )


def parent_store(folder: Folder, child: Variant) -> BatchStore | None:
    """The batches of the variant that `child` starts from. None if it is gone, or no longer has those agents."""
    if child.parent is None or child.parent.name is None:
        return None
    variant = folder.get(child.parent.name)
    if variant is None or child.settings["started_from"] not in variant.identities:
        return None
    store = BatchStore(folder, variant)
    return store if set(child.parent.agents) <= set(store.ended_agents().fingerprints.values()) else None


# The tables


def _part_header(batch: Batch) -> parts.Header:
    return {"batch": files.digest(dataclasses.asdict(batch))}


def _agents_rows(variant: Variant, batch: Batch) -> pa.Table:
    count = len(batch.agents)
    constant = {"algo": variant.settings["algo"], "env": variant.env, "width": batch.width, "device": batch.device}
    steps = [step or batch.steps for step in batch.diverged_at or [0] * count]
    columns = identify(variant.name, batch.agents, 1) | {"steps": steps, "status": batch.statuses()}
    columns |= {name: [value] * count for name, value in constant.items()}
    return pa.table(
        columns | {name: [each[name] for each in batch.findings] for name in next(iter(batch.findings), ())}
    )


def _training_rows(variant: Variant, batch: Batch, log: Arrays) -> pa.Table:
    """`log` holds step [rows] and any metrics [agents, rows]."""
    steps = np.tile(log.get("step", np.zeros(0)).astype(np.int64), len(batch.agents))
    columns = identify(variant.name, batch.agents, len(steps) // len(batch.agents)) | {"step": steps}
    columns |= {name: np.full(len(steps), np.nan) for name in LOG_COLUMNS}
    columns |= {name: log[name].astype(np.float64).ravel() for name in sorted(log) if name != "step"}
    return pa.table(columns)


def read_table(folder: Folder, name: str, variants: Sequence[Variant]) -> pd.DataFrame:
    """The rows of these variants' present agents in `<name>.parquet`; a frame without columns if there are none."""
    stores = [BatchStore(folder, variant) for variant in variants]
    found = [rows for store in stores for rows in _rows(store, name)]
    may_republish = name in parts.DERIVED and folder.is_migrated
    if may_republish and (stale := [store for store in stores if not store.is_published()]):
        with suppress(RunError):  # a read-only folder stays as it is
            _republish(folder, stale)
    parts.align(folder, name)
    return parts.join(found).to_pandas() if found else pd.DataFrame()


def _rows(store: BatchStore, name: str) -> Iterator[pa.Table]:
    if name == "agents":
        yield from (_agents_rows(store.variant, batch) for batch in store.all())
    elif name == "training":
        yield from (_training_rows(store.variant, batch, store.load(batch, "log")) for batch in store.all())
    else:
        for path in parts.listing(store.folder, name, store.variant.name):
            if path != parts.path_of(store.folder, name, store.variant.name):
                raise files.stray(path)
            ended, rows = store.ended_agents(), parts.read(path)
            if len(rows := ended.rows_of(ended.of(parts.header_in(path, rows.schema)), rows)):
                # A column of nothing but nulls is another variant's.
                yield rows.select([column for column in rows.schema.names if rows[column].null_count < len(rows)])


def _republish(folder: Folder, stores: Sequence[BatchStore]) -> None:
    """A reader waits for no writer."""
    if files.try_lock(lock := files.lock_at(folder.lock_path("folder"))):
        try:
            for store in stores:
                store.republish()
        finally:
            lock.release()


def write_variant_part(folder: Folder, name: str, variant: Variant, columns: Mapping[str, object]) -> None:
    """Replace all of a variant's rows in `<name>.parquet`. They need the columns variant, eta and seed."""
    rows = pa.table(dict(columns))
    header = BatchStore(folder, variant).ended_agents().stamp(runs_of(rows)[0])
    parts.write(folder, parts.path_of(folder, name, variant.name), rows, header)
