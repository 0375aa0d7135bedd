"""The tables of steps.

steps.parquet is the latest recording, with one part for its policy and one for any baseline.
worst.parquet has each policy's worst scenarios, in a part that is named as their evaluation's is.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from rcai.limits import SCENARIO, column_of
from rcai.store import files, parts
from rcai.store.batches import BatchStore
from rcai.store.episodes import (
    Evaluation,
    EvaluationProtocol,
    evaluations_of,
    scenario_column,
    with_parameters,
    with_protocol,
)
from rcai.store.folder import Folder, Variant


@dataclass(frozen=True)
class Selection:
    """Which episodes a recording holds. Each is [seed, episode]."""

    seeds: list[int]
    """The seeds whose evaluation it draws on."""
    has_given_seeds: bool
    diverged: int
    """How many more were left out, since one of the policies has no finite cost there."""
    usual: list[list[int]]
    """The episodes that were taken without a look at their cost."""
    worst: list[list[int]]
    """The baseline's costliest, the worst first. Without a baseline they are the policy's own."""
    among: int
    """How many episodes those are the worst of."""
    named: list[list[int]]
    """The episodes that were asked for."""

    @property
    def episodes(self) -> list[tuple[int, int]]:
        return sorted({(seed, episode) for seed, episode in (*self.usual, *self.worst, *self.named)})


class Track(NamedTuple):
    """One policy's steps."""

    evaluation: Evaluation
    eta: float
    rows: pd.DataFrame
    """A row for each step. Its columns info_KEY are all signals, which can be summed."""

    def with_scenarios(self) -> pd.DataFrame:
        """The rows, with the scenario of each one's episode, if the task names them."""
        if not self.evaluation.has(SCENARIO):
            return self.rows
        by_seed = self.evaluation.by_seed(self.eta, SCENARIO)
        scenarios = [by_seed[seed][episode] for seed, episode in zip(self.rows.seed, self.rows.episode, strict=True)]
        return self.rows.assign(**{column_of(SCENARIO): scenarios})


@dataclass(frozen=True)
class Recording:
    """The steps of a policy and of any baseline, on the same episodes."""

    tracks: list[Track]
    """The policy's steps, and then any baseline's."""
    selection: Selection
    names: dict[str, str]
    """The task's name for each column of observations and actions."""
    astray: int
    """How many episodes did not come to the cost that `robustness` found."""


def save_recording(folder: Folder, recording: Recording) -> None:
    """Replace the earlier recording. A kill midway leaves parts that `load_recording` does not take for a whole."""
    shared = {
        "selection": dataclasses.asdict(recording.selection),
        "names": recording.names,
        "astray": recording.astray,
        "tracks": len(recording.tracks),
    }
    with folder.locked("recording"):
        parts.delete(folder, files.listing(folder.table(f"{parts.STEPS}.parquet"), ".parquet"))
        for place, track in enumerate(recording.tracks):
            evaluation, eta, _ = track
            variant, protocol = evaluation.variant, evaluation.protocol
            rows = with_protocol(_table_of(track.with_scenarios()), protocol)
            header = {"place": place, "eta": eta, "way": protocol.record(), "varied": evaluation.departures}
            header |= (
                BatchStore(folder, variant).ended_agents().stamp((eta, seed) for seed in recording.selection.seeds)
            )
            path = parts.path_of(folder, parts.STEPS, variant.name, files.digest(eta))
            parts.write(folder, path, with_parameters(rows, evaluation.varied), shared | header)


def _table_of(frame: pd.DataFrame) -> pa.Table:
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    if (name := column_of(SCENARIO)) in frame:
        return rows.set_column(rows.schema.names.index(name), name, scenario_column(frame[name].to_numpy()))
    return rows


def load_recording(folder: Folder, variants: list[Variant]) -> Recording | None:
    """The recording, if its policy is among `variants`, and all its agents and their evaluations are still there."""
    if not any(parts.listing(folder, parts.STEPS, variant.name) for variant in variants):
        return None
    tracks, header = {}, {}
    for variant in folder.variants().values():
        for path in parts.listing(folder, parts.STEPS, variant.name):
            store, header = BatchStore(folder, variant), parts.header(path)
            scored = (EvaluationProtocol(*header["way"]), header["varied"])
            evaluations = [each for each in evaluations_of(store) if (each.protocol, each.departures) == scored]
            agents = {store.ended_agents().agent_of((header["eta"], seed)) for seed in header["selection"]["seeds"]}
            if evaluations and store.ended_agents().of(header) == agents:
                rows = parts.read(path).to_pandas().drop(columns=column_of(SCENARIO), errors="ignore")
                tracks[header["place"]] = Track(evaluations[0], header["eta"], rows)
    if len(tracks) != header.get("tracks") or tracks[0].evaluation.variant not in variants:
        return None
    ordered = [tracks[place] for place in sorted(tracks)]
    return Recording(ordered, Selection(**header["selection"]), header["names"], header["astray"])


class WorstSteps(NamedTuple):
    """An episode of each of the worst scenarios, for every η of an evaluation."""

    rows: pd.DataFrame
    """The columns are those of steps.parquet."""
    names: dict[str, str]
    """The task's name for each column of observations and actions."""


def _worst_path(evaluation: Evaluation) -> Path:
    return evaluation.path.parent.with_stem(parts.WORST) / evaluation.path.name


def save_worst_steps(store: BatchStore, evaluation: Evaluation, rows: pd.DataFrame, names: dict[str, str]) -> None:
    """Replace the steps that are kept for this evaluation."""
    header = {"names": names, "episodes": evaluation.episodes}
    header |= store.ended_agents().stamp(zip(rows.eta, rows.seed, strict=True))
    parts.write(store.folder, _worst_path(evaluation), with_protocol(_table_of(rows), evaluation.protocol), header)


def worst_steps(evaluation: Evaluation) -> WorstSteps | None:
    """None if `robustness` recorded none, as where the task names no scenarios or a parameter was varied."""
    if evaluation.ended is None or not (path := _worst_path(evaluation)).exists():
        return None
    header = parts.header(path)
    rows = evaluation.ended.rows_of(evaluation.ended.of(header), parts.read(path)).to_pandas()
    if rows.empty or header["episodes"] != evaluation.episodes:
        return None
    if not evaluation.has_text_scenarios:  # another variant may have turned the column into text
        rows[column_of(SCENARIO)] = rows[column_of(SCENARIO)].astype(float)
    return WorstSteps(rows.dropna(axis="columns", how="all"), header["names"])
