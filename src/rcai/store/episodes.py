"""robustness.parquet: one part for each variant, evaluation protocol and setting. Readers hold one at a time."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rcai.limits import COST, SCENARIO, column_of
from rcai.notices import Notice, from_records
from rcai.store import files, parts
from rcai.store.agents import EndedAgents
from rcai.store.batches import Agent, BatchStore, identify
from rcai.store.folder import Folder, Variant

RESET_SEED = "reset_seed"
"""On a Gym task, the seed with which `reset` began an episode. It is below 2**53, so a float64 holds it exactly."""
WEIGHT = "scenario_weight"
"""An episode's weight, which makes up for playing its scenario more or less often than the task would."""
HASH_SHOWN = 10
"""A protocol holds this many characters of the hash of its files."""
_EXACT_IN_A_FLOAT = 2**53
_ABOUT = (
    "own_episodes",
    "packages",
    "recorded",
    "repeats",
    "nominal",
    "episode_rule",
    "has_reset_seeds",
    "has_text_scenarios",
    "has_weights",
    "notices",
)
"""The fields of an `Evaluation` that its part's header may hold."""


def episode_rule_of(variant: Variant, names_scenario: bool) -> int:
    """The number of the rule by which this release deals out the episodes of the variant's task.

    Raise it by hand when an evaluation seed comes to stand for other episodes. Rows of two rules are never paired.
    """
    return 2 if variant.config.host or names_scenario else 1


class EvaluationProtocol(NamedTuple):
    """How agents were evaluated: the seed, the kind of actions and the data. Rows of two protocols are never pooled."""

    eval_seed: int
    deterministic: bool
    env_args: str = ""
    """On held-out data: the arguments that the task was given in place of the variant's own, as JSON."""
    env_hash: str = ""
    """On held-out data: the start of the hash of the code and files that the task then needed."""

    @classmethod
    def of(cls, row: Any) -> "EvaluationProtocol":
        """The protocol by which a row of a summary was evaluated."""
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
        """The protocol as a header holds it. Without held-out data it has two items."""
        return list(self if self.env_args else self[:2])

    def __str__(self) -> str:
        words = f"{'deterministic' if self.deterministic else 'sampled'} actions, evaluation seed {self.eval_seed}"
        return f"{words}, on {self.data}" if self.env_args else words


@dataclass(frozen=True)
class Evaluation:
    """One variant's episodes at one setting and by one protocol. It is the header of a part, and can load its rows."""

    path: Path
    variant: Variant
    protocol: EvaluationProtocol
    varied: dict[str, float]
    episodes: int
    own_episodes: bool = True
    """Whether each training seed met episodes of its own. If all shared one set, the rows get no verdict."""
    packages: dict[str, str] = field(default_factory=dict)
    """The versions of what simulated the episodes, where they were recorded."""
    ended: EndedAgents | None = field(default=None, compare=False, repr=False)
    recorded: tuple[str, ...] = ()
    """The names info.KEY that it has a column for."""
    repeats: bool = False
    """Whether the task reads a data file and names no scenario, so that its episodes may repeat unseen."""
    nominal: dict[str, float] = field(default_factory=dict)
    """The task's own value of each parameter that held-out data changed, or that the variant does not list."""

    episode_rule: int = 1
    """What `episode_rule_of` gave when the episodes were played."""
    has_reset_seeds: bool = False
    has_text_scenarios: bool = False
    """Whether its scenarios are named by text, and not by numbers."""
    has_weights: bool = False
    notices: tuple[Notice, ...] = ()
    """What was found about these episodes, such as that their data is unlike the training data."""

    def has(self, signal: str) -> bool:
        """Whether `load` can give this signal."""
        others = {COST: True, RESET_SEED: self.has_reset_seeds, WEIGHT: self.has_weights}
        return others.get(signal, signal in self.recorded)

    @property
    def is_repeatable(self) -> bool:
        """Whether this release would play the same episodes again. Only rule 1 ever gave all seeds one set."""
        is_of_this_rule = self.episode_rule == episode_rule_of(self.variant, self.has(SCENARIO))
        return is_of_this_rule and (self.own_episodes or self.episode_rule > 1)

    @property
    def departures(self) -> dict[str, float]:
        """What was varied, and is not at the task's own value. A perturbation's own value is 0."""
        nominal = self.variant.parameters | self.nominal
        return {name: value for name, value in self.varied.items() if value != nominal.get(name, 0)}

    def value(self, name: str) -> float:
        """A parameter's value here: as varied, else nominal, and NaN if the task has no such one."""
        return (self.variant.parameters | self.nominal | self.varied).get(name, np.nan)

    def load(self, signal: str = COST) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """η [agents], seed [agents] and a signal [agents, episodes], without the rows of agents that are gone.

        A signal is float64, and NaN for an agent that diverged. So are `RESET_SEED` and scenarios that are numbers.
        Scenarios that are text come as objects, with None for an agent that diverged.
        """
        rows = parts.read(self.path, ["eta", "seed", column_of(signal)])
        if self.ended is not None:
            rows = self.ended.rows_of(self.ended.of(parts.header_in(self.path, rows.schema)), rows)
        with files.reading(self.path, parts.REEVALUATE):
            # Numbered scenarios are stored as text once another variant of the table has named its own by text.
            kind = pa.string() if signal == SCENARIO and self.has_text_scenarios else pa.float64()
            columns = (rows["eta"], rows["seed"], rows[column_of(signal)].cast(kind))
            eta, seed, values = (column.to_numpy().reshape(-1, self.episodes) for column in columns)
        return eta[:, 0].copy(), seed[:, 0].copy(), values

    def weights(self) -> np.ndarray:
        """The weights [agents, episodes] that give the scenarios the task's own shares. Each row has a mean of 1."""
        return self.load(WEIGHT)[2] if self.has_weights else np.ones_like(self.load()[2])

    def by_seed(self, eta: float, signal: str = COST) -> dict[int, np.ndarray]:
        """A signal [episodes] of each agent at one η, by its seed."""
        etas, seeds, values = self.load(signal)
        return dict(zip(seeds[etas == eta].tolist(), values[etas == eta], strict=True))

    def scenario_codes(self) -> np.ndarray:
        """A whole number [agents, episodes] for each episode's scenario, as float64, and NaN where it has none.

        A scenario has the same code in every evaluation. One that is a number is its own code.
        """
        scenarios = self.load(SCENARIO)[2]
        if not self.has_text_scenarios:
            return scenarios
        places, names = pd.factorize(scenarios.ravel())
        codes = [int(files.digest(name), 16) for name in names]
        return np.array([*codes, np.nan])[places].reshape(scenarios.shape)  # the place of None is -1


def evaluation_path(folder: Folder, variant: Variant, protocol: EvaluationProtocol, varied: dict[str, float]) -> Path:
    """The file of the part for this variant, protocol and setting."""
    # A parameter at its nominal value is not varied: length=1 and m=1 are the same pendulum.
    nominal = {} if protocol.env_args else variant.parameters
    departures = {name: value for name, value in varied.items() if value != nominal.get(name)}
    return parts.path_of(folder, parts.EPISODES, variant.name, files.digest([protocol.record(), departures]))


def list_evaluations(folder: Folder, variants: Sequence[Variant]) -> list[Evaluation]:
    """The parts that hold rows of these variants' present agents."""
    by_variant = [evaluations_of(BatchStore(folder, variant)) for variant in variants]
    parts.align(folder, parts.EPISODES)
    names = varied_names([evaluation for found in by_variant for evaluation in found])

    def order(evaluation: Evaluation) -> tuple[EvaluationProtocol, list[float]]:
        return evaluation.protocol, [evaluation.value(name) for name in names]

    return [evaluation for found in by_variant for evaluation in sorted(found, key=order)]


def evaluations_of(store: BatchStore) -> list[Evaluation]:
    """The parts that hold rows of one variant's present agents, in no order. This never writes."""
    folder, variant, ended = store.folder, store.variant, store.ended_agents()
    found = []
    for path in parts.listing(folder, parts.EPISODES, variant.name):
        header = parts.header(path)
        with files.reading(path, parts.REEVALUATE):
            protocol, varied, episodes = EvaluationProtocol(*header["way"]), header["varied"], header["episodes"]
        if not ended.of(header):
            continue
        if path != evaluation_path(folder, variant, protocol, varied):
            raise files.stray(path)
        about = {name: header[name] for name in _ABOUT if name in header}
        about |= {"recorded": tuple(about["recorded"]), "notices": from_records(about.get("notices", ()))}
        found.append(Evaluation(path, variant, protocol, varied, episodes, ended=ended, **about))
    return found


def varied_names(evaluations: Sequence[Evaluation]) -> list[str]:
    """The names of the parameters that any of these evaluations varied."""
    return sorted({name for evaluation in evaluations for name in evaluation.varied})


def with_parameters(rows: pa.Table, values: dict[str, float]) -> pa.Table:
    """Every parameter gets a column, so that folders which varied different ones can be copied together."""
    for name in sorted(values.keys() - set(rows.schema.names)):
        rows = rows.append_column(name, parts.constant(float(values[name]), len(rows)))
    return rows


def save_evaluation(
    folder: Folder,
    variant: Variant,
    protocol: EvaluationProtocol,
    varied: dict[str, float],
    agents: tuple[Agent, ...],
    costs: np.ndarray,
    *,
    own_episodes: bool = True,
    packages: dict[str, str] | None = None,
    recorded: Mapping[str, np.ndarray] | None = None,
    repeats: bool = False,
    nominal: dict[str, float] | None = None,
    notices: Sequence[Notice] = (),
) -> Evaluation:
    """Store costs [agents, episodes] of agents that have ended, in place of the setting's earlier rows.

    `recorded` holds more arrays of that shape: the signals info.KEY, `WEIGHT`, `SCENARIO` and `RESET_SEED`.
    The last two may hold None or NaN for an agent that diverged. A scenario is a whole number or text.
    """
    ended = BatchStore(folder, variant).ended_agents()
    measured = {name: _column(name, values) for name, values in sorted((recorded or {}).items())}
    part = Evaluation(
        path=evaluation_path(folder, variant, protocol, varied),
        variant=variant,
        protocol=protocol,
        varied=varied,
        episodes=costs.shape[1],
        own_episodes=own_episodes,
        packages=packages or {},
        ended=ended,
        recorded=tuple(name for name in measured if name not in (RESET_SEED, WEIGHT)),
        repeats=repeats,
        nominal=nominal or {},
        episode_rule=episode_rule_of(variant, SCENARIO in measured),
        has_reset_seeds=RESET_SEED in measured,
        has_text_scenarios=SCENARIO in measured and measured[SCENARIO].type == pa.string(),
        has_weights=WEIGHT in measured,
        notices=tuple(notices),
    )
    columns = identify(variant.name, agents, part.episodes)
    columns["episode"] = np.tile(np.arange(part.episodes), len(agents))
    columns[COST] = _column(COST, costs)
    columns |= {column_of(name): column for name, column in measured.items()}
    rows = with_parameters(with_protocol(pa.table(columns), protocol), variant.parameters | part.nominal | varied)

    header = {"way": protocol.record()} | {name: getattr(part, name) for name in ("varied", "episodes", *_ABOUT)}
    header["notices"] = [notice.record() for notice in notices]
    parts.write(folder, part.path, rows, header | ended.stamp(agents))
    return part


def with_protocol(rows: pa.Table, protocol: EvaluationProtocol) -> pa.Table:
    """The rows, with a column for each field of `protocol`. None is null, since pandas' `groupby` drops such rows."""
    rows = rows.drop_columns([name for name in EvaluationProtocol._fields if name in rows.schema.names])
    for name, value in protocol._asdict().items():
        rows = rows.append_column(name, parts.constant(value, len(rows)))
    return rows


def _column(name: str, values: np.ndarray) -> pa.Array:
    values = np.asarray(values).ravel()
    if name == SCENARIO:
        return scenario_column(values)
    if name == RESET_SEED:
        return pa.array(values, from_pandas=True).cast(pa.int64())
    return pa.array(values.astype(np.float64))


def scenario_column(scenarios: np.ndarray) -> pa.Array:
    """Scenarios as a table holds them: as float64 if that holds each of them exactly, and otherwise as text."""
    places, distinct = pd.factorize(scenarios)  # the place of None and NaN is -1
    names = distinct.tolist()
    if all(not isinstance(name, str) and abs(name) <= _EXACT_IN_A_FLOAT for name in names):
        return pa.array(np.array([*names, np.nan], np.float64)[places])
    texts = pa.array([name if isinstance(name, str) else str(int(name)) for name in names], pa.string())
    return texts.take(pa.array(places, mask=places < 0))
