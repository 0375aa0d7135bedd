"""robustness.parquet: one part for each variant, way of evaluating and setting. Readers hold one at a time."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rcai.limits import COST, column_of
from rcai.store import files, parts
from rcai.store.batches import Agent, BatchStore, identify
from rcai.store.folder import Folder, Variant
from rcai.store.owners import Owners


class Way(NamedTuple):
    """How agents were evaluated. Rows of different ways are never pooled."""

    eval_seed: int
    deterministic: bool
    env_args: str = ""
    """On held-out data: the arguments that the task was given in place of the variant's own, as JSON."""
    env_hash: str = ""
    """And the start of the hash of the code and files that it then needed."""

    @classmethod
    def of(cls, row: Any) -> "Way":
        """That of a row of a summary."""
        return cls(*(row[name] for name in cls._fields))

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(json.loads(self.env_args or "{}"))

    @property
    def data(self) -> str:
        """Such as "prices=2024.csv (files 5d41402abc)", or nothing."""
        given = ", ".join(f"{name}={value}" for name, value in self.arguments.items())
        return f"{given} (files {self.env_hash})" if self.env_hash else given

    def record(self) -> list[Any]:
        """Without held-out data it has two items, as in earlier formats."""
        return list(self if self.env_args else self[:2])

    def __str__(self) -> str:
        words = f"{'deterministic' if self.deterministic else 'sampled'} actions, evaluation seed {self.eval_seed}"
        return f"{words}, on {self.data}" if self.env_args else words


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
    recorded: tuple[str, ...] = ()
    """The names info.KEY that it has a column for."""
    repeats: bool = False
    """Whether the task reads a data file and was seen to repeat its episodes, though it names no scenario."""
    nominal: dict[str, float] = field(default_factory=dict)
    """The parameters whose own values the held-out data changed."""

    def has(self, signal: str) -> bool:
        return signal == COST or signal in self.recorded

    @property
    def departures(self) -> dict[str, float]:
        """What was varied, and is not at the task's own value. A perturbation's own value is 0."""
        own = self.variant.parameters | self.nominal
        return {name: value for name, value in self.varied.items() if value != own.get(name, 0)}

    def value(self, name: str) -> float:
        """A parameter's value here: as varied, else nominal, and NaN if the task has no such one."""
        return (self.variant.parameters | self.nominal | self.varied).get(name, np.nan)

    def load(self, signal: str = COST) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """η [agents], seed [agents] and a signal [agents, episodes], without the rows of agents that are gone."""
        rows = parts.read(self.path, ["eta", "seed", column_of(signal)])
        if self.owners is not None:
            rows = self.owners.rows_of(self.owners.of(parts.header_in(rows.schema)), rows)
        with files.reading(self.path, parts.REEVALUATE):
            eta, seed, cost = (column.to_numpy().reshape(-1, self.episodes) for column in rows.columns)
        return eta[:, 0].copy(), seed[:, 0].copy(), cost


def evaluation_path(folder: Folder, variant: Variant, way: Way, varied: dict[str, float]) -> Path:
    # A parameter at its nominal value is not varied: length=1 and m=1 are the same pendulum.
    nominal = {} if way.env_args else variant.parameters
    departures = {name: value for name, value in varied.items() if value != nominal.get(name)}
    return parts.path_of(folder, parts.EPISODES, variant.name, files.digest([way.record(), departures]))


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
        later = tuple(header.get("recorded", ())), header.get("repeats", False), header.get("nominal", {})
        evaluation = Evaluation(path, variant, way, varied, episodes, own, packages, owners, *later)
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
    recorded: Mapping[str, np.ndarray] | None = None,
    repeats: bool = False,
    nominal: dict[str, float] | None = None,
) -> Evaluation:
    """Store costs [agents, episodes] of agents that have ended, in place of the setting's earlier rows.

    `recorded` holds more arrays of that shape, each under its name info.KEY.
    """
    path, owners = evaluation_path(folder, variant, way, varied), BatchStore(folder, variant).owners()
    values = {COST: costs, **dict(sorted((recorded or {}).items()))}
    names = tuple(values)[1:]
    part = Evaluation(
        path, variant, way, varied, costs.shape[1], own_episodes, packages or {}, owners, names, repeats, nominal or {}
    )
    columns = identify(variant.name, agents, part.episodes)
    columns["episode"] = np.tile(np.arange(part.episodes), len(agents))
    columns |= {column_of(name): own.astype(np.float64).ravel() for name, own in values.items()}
    columns |= {name: parts.constant(value, costs.size) for name, value in zip(Way._fields, way.record(), strict=False)}
    rows = with_parameters(pa.table(columns), variant.parameters | part.nominal | varied)

    header = {"way": way.record(), "varied": varied, "episodes": part.episodes, "own_episodes": own_episodes}
    header["packages"] = part.packages
    header |= {name: getattr(part, name) for name in ("recorded", "repeats", "nominal") if getattr(part, name)}
    parts.write(folder, path, rows, header | owners.stamp(agents))
    return part
