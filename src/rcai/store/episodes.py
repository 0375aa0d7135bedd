"""robustness.parquet: one part for each variant, way of evaluating and setting.

A repeated setting replaces its part, and readers hold one part at a time.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rcai.store import files
from rcai.store.batches import Agent, identify
from rcai.store.folder import Folder, Variant

_CURE = "Delete it and repeat `rcai robustness`; the trained agents are intact."


class Way(NamedTuple):
    """How agents were evaluated. Rows of different ways are never pooled."""

    eval_seed: int
    deterministic: bool

    def __str__(self) -> str:
        return f"{'deterministic' if self.deterministic else 'sampled'} actions, evaluation seed {self.eval_seed}"


@dataclass(frozen=True)
class Evaluation:
    """The header of one part."""

    path: Path
    variant: Variant
    way: Way
    varied: dict[str, float]
    episodes: int
    own_episodes: bool = True
    """Whether each training seed met episodes of its own. In format 1 all shared one set."""

    def value(self, name: str) -> float:
        """A parameter's value here: as varied, else nominal, and NaN if the task has no such one."""
        return self.varied.get(name, self.variant.parameters.get(name, np.nan))

    def load(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """η [agents], seed [agents] and cost [agents, episodes]."""
        with files.reading(self.path, _CURE):
            table = pq.ParquetFile(self.path).read(["eta", "seed", "cost"])
            eta, seed, cost = (column.to_numpy().reshape(-1, self.episodes) for column in table.columns)
        return eta[:, 0].copy(), seed[:, 0].copy(), cost


def list_evaluations(folder: Folder, variants: Sequence[Variant]) -> list[Evaluation]:
    found = []
    for variant in variants:
        for path in folder.table("robustness.parquet").glob(f"{files.slug(variant.name)}.*.parquet"):
            with files.reading(path, _CURE):
                header = json.loads(pq.read_schema(path).metadata[b"rcai"])
                way, own = Way(*header["way"]), header.get("own_episodes", False)
                found.append(Evaluation(path, variant, way, header["varied"], header["episodes"], own))
    names = varied_names(found)
    return sorted(found, key=lambda e: (variants.index(e.variant), e.way, [e.value(name) for name in names]))


def varied_names(evaluations: Sequence[Evaluation]) -> list[str]:
    return sorted({name for evaluation in evaluations for name in evaluation.varied})


def save_evaluation(
    folder: Folder,
    variant: Variant,
    way: Way,
    varied: dict[str, float],
    agents: tuple[Agent, ...],
    costs: np.ndarray,
    *,
    own_episodes: bool = True,
) -> Evaluation:
    """Store costs [agents, episodes]."""
    # A parameter at its nominal value is not varied: length=1 and m=1 are the same pendulum.
    departures = {name: value for name, value in varied.items() if value != variant.parameters[name]}
    name = f"{files.slug(variant.name)}.{files.digest([way, departures])}.parquet"
    part = Evaluation(folder.table("robustness.parquet") / name, variant, way, varied, costs.shape[1], own_episodes)
    columns = identify(variant.name, agents, part.episodes) | {
        "episode": np.tile(np.arange(part.episodes), len(agents)),
        "cost": costs.astype(np.float64).ravel(),
        "eval_seed": pa.repeat(way.eval_seed, costs.size),
        "deterministic": pa.repeat(way.deterministic, costs.size),
    }
    header = {
        "rcai": json.dumps({"way": way, "varied": varied, "episodes": part.episodes, "own_episodes": own_episodes})
    }
    with folder.locked("robustness"):
        first = files.listing(part.path.parent, ".parquet")[:1]
        shared = _parameter_columns(first[0]) if first else []
        if not set(varied) <= set(shared):
            _add_columns(folder, [*shared, *varied])
        _write(part, pa.table(columns, metadata=header), [*shared, *varied])
    return part


def _add_columns(folder: Folder, names: list[str]) -> None:
    """Give every part these parameter columns, since pandas takes a folder's columns from its first part.

    That part goes last, so an interrupted call is made again.
    """
    parts = list_evaluations(folder, list(folder.variants().values()))
    for part in sorted(parts, key=lambda part: part.path, reverse=True):
        has = _parameter_columns(part.path)
        with files.reading(part.path, _CURE):
            table = pq.ParquetFile(part.path).read()
        _write(part, table.drop_columns(has), names)


def _parameter_columns(path: Path) -> list[str]:
    with files.reading(path, _CURE):
        names = pq.read_schema(path).names
        return list(names[names.index("deterministic") + 1 :])


def _write(part: Evaluation, table: pa.Table, parameters: list[str]) -> None:
    for name in sorted(set(parameters)):
        table = table.append_column(name, pa.repeat(float(part.value(name)), table.num_rows))
    files.sweep(part.path)
    files.write_table(part.path, table)
