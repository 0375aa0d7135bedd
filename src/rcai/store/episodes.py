"""robustness.parquet: one part for each variant, way of evaluating and setting. Readers hold one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rcai.store import files, parts
from rcai.store.batches import Agent, BatchStore, identify
from rcai.store.folder import Folder, Variant
from rcai.store.owners import Owners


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
    packages: dict[str, str] = field(default_factory=dict)
    """The versions of what simulated the episodes, where they were recorded."""
    owners: Owners | None = field(default=None, compare=False, repr=False)

    def value(self, name: str) -> float:
        """A parameter's value here: as varied, else nominal, and NaN if the task has no such one."""
        return self.varied.get(name, self.variant.parameters.get(name, np.nan))

    def load(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """η [agents], seed [agents] and cost [agents, episodes], without the rows of agents that are gone."""
        rows = parts.read(self.path, ["eta", "seed", "cost"])
        if self.owners is not None:
            rows = self.owners.rows_of(self.owners.of(parts.header_in(rows.schema)), rows)
        with files.reading(self.path, parts.REEVALUATE):
            eta, seed, cost = (column.to_numpy().reshape(-1, self.episodes) for column in rows.columns)
        return eta[:, 0].copy(), seed[:, 0].copy(), cost


def evaluation_path(folder: Folder, variant: Variant, way: Way, varied: dict[str, float]) -> Path:
    # A parameter at its nominal value is not varied: length=1 and m=1 are the same pendulum.
    departures = {name: value for name, value in varied.items() if value != variant.parameters.get(name)}
    return parts.path_of(folder, parts.EPISODES, variant.name, files.digest([way, departures]))


def list_evaluations(folder: Folder, variants: Sequence[Variant]) -> list[Evaluation]:
    """The parts that hold rows of these variants' present agents."""
    with folder.remembering():
        by_variant = [evaluations_of(BatchStore(folder, variant)) for variant in variants]
        parts.align(folder, parts.EPISODES)
    names = varied_names([evaluation for own in by_variant for evaluation in own])

    def order(evaluation: Evaluation) -> tuple[Way, list[float]]:
        return evaluation.way, [evaluation.value(name) for name in names]

    return [evaluation for own in by_variant for evaluation in sorted(own, key=order)]


def evaluations_of(store: BatchStore) -> list[Evaluation]:
    """The same for one variant, in no order. It never writes."""
    folder, variant, owners = store.folder, store.variant, store.owners()
    found = []
    for path in parts.listing(folder, parts.EPISODES, variant.name):
        header = parts.header(path)
        with files.reading(path, parts.REEVALUATE):
            way, varied, episodes = Way(*header["way"]), header["varied"], header["episodes"]
        if not owners.of(header):
            continue
        if path != evaluation_path(folder, variant, way, varied):
            raise files.stray(path)
        own, packages = header.get("own_episodes", False), header.get("packages", {})
        evaluation = Evaluation(path, variant, way, varied, episodes, own, packages, owners)
        if "agents" in header or len(evaluation.load()[0]):
            found.append(evaluation)
    return found


def varied_names(evaluations: Sequence[Evaluation]) -> list[str]:
    return sorted({name for evaluation in evaluations for name in evaluation.varied})


def with_parameters(rows: pa.Table, values: dict[str, float]) -> pa.Table:
    """Every parameter gets a column, so that folders which varied different ones can be copied together."""
    for name in sorted(values.keys() - set(rows.schema.names)):
        rows = rows.append_column(name, parts.constant(float(values[name]), len(rows)))
    return rows


def save_evaluation(
    folder: Folder,
    variant: Variant,
    way: Way,
    varied: dict[str, float],
    agents: tuple[Agent, ...],
    costs: np.ndarray,
    *,
    own_episodes: bool = True,
    packages: dict[str, str] | None = None,
) -> Evaluation:
    """Store costs [agents, episodes] of agents that have ended, in place of the setting's earlier rows."""
    path, owners = evaluation_path(folder, variant, way, varied), BatchStore(folder, variant).owners()
    part = Evaluation(path, variant, way, varied, costs.shape[1], own_episodes, packages or {}, owners)
    columns = identify(variant.name, agents, part.episodes) | {
        "episode": np.tile(np.arange(part.episodes), len(agents)),
        "cost": costs.astype(np.float64).ravel(),
        "eval_seed": parts.constant(way.eval_seed, costs.size),
        "deterministic": parts.constant(way.deterministic, costs.size),
    }
    rows = with_parameters(pa.table(columns), variant.parameters | varied)
    header = {"way": way, "varied": varied, "episodes": part.episodes, "own_episodes": own_episodes}
    parts.write(folder, path, rows, header | {"packages": part.packages} | owners.stamp(agents))
    return part
