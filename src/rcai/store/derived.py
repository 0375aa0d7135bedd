"""A batch's parts of agents.parquet and training.parquet. They are copies for pandas: rcai reads the batch."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa

from rcai.store import files, parts
from rcai.store.agents import Arrays, Batch, identify
from rcai.store.folder import Folder, Variant

LOG_COLUMNS = ("cost", "cap_rate", "cap_bias")
"""training.parquet has these whatever was logged."""


def agents_rows(variant: Variant, batch: Batch) -> pa.Table:
    count = len(batch.agents)
    constant = {"algo": variant.settings["algo"], "env": variant.env, "width": batch.width, "device": batch.device}
    steps = [step or batch.steps for step in batch.diverged_at or [0] * count]
    columns = identify(variant.name, batch.agents, 1) | {"steps": steps, "status": batch.statuses()}
    columns |= {name: [value] * count for name, value in constant.items()}
    return pa.table(
        columns | {name: [each[name] for each in batch.findings] for name in next(iter(batch.findings), ())}
    )


def training_rows(variant: Variant, batch: Batch, log: Arrays) -> pa.Table:
    """`log` holds step [rows] and any metrics [agents, rows]."""
    steps = np.tile(log.get("step", np.zeros(0)).astype(np.int64), len(batch.agents))
    columns = identify(variant.name, batch.agents, len(steps) // len(batch.agents)) | {"step": steps}
    columns |= {name: np.full(len(steps), np.nan) for name in LOG_COLUMNS}
    columns |= {name: log[name].astype(np.float64).ravel() for name in sorted(log) if name != "step"}
    return pa.table(columns)


def paths(folder: Folder, batch: Batch) -> list[Path]:
    return [parts.path_of(folder, table, batch.variant, batch.id) for table in parts.DERIVED]


def publish(folder: Folder, variant: Variant, batch: Batch, log: Arrays) -> None:
    agents, training = paths(folder, batch)
    parts.write(folder, training, training_rows(variant, batch, log), _header(batch))
    parts.write(folder, agents, agents_rows(variant, batch), _header(batch))


def is_published(folder: Folder, batch: Batch) -> bool:
    return all(
        (schema := parts.schema_of(path)) is not None and parts.header_in(path, schema) == _header(batch)
        for path in paths(folder, batch)
    )


def _header(batch: Batch) -> parts.Header:
    return {"batch": files.digest(dataclasses.asdict(batch))}
