"""Which rows belong to a variant's present agents.

A part of evaluation rows lists the fingerprints of the agents that made it. Rows whose agent was since
deleted, or replaced by one with other settings or weights, belong to nobody.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rcai.store import parts
from rcai.store.agents import Agent
from rcai.store.folder import Folder


@dataclass(frozen=True)
class Owners:
    fingerprints: Mapping[Agent, str]
    """Of the agents that have ended."""
    is_trained: bool

    def agent_of(self, row: Agent) -> Agent:
        """A policy that was not trained is stored as seed 0, and has rows for every seed's episodes."""
        return row if self.is_trained else (row[0], 0)

    def stamp(self, rows: Iterable[Agent]) -> parts.Header:
        """What a part with rows of these agents records."""
        agents = {self.agent_of(row) for row in rows} & self.fingerprints.keys()
        return {"agents": sorted(self.fingerprints[agent] for agent in agents)}

    def of(self, header: parts.Header) -> frozenset[Agent]:
        """The present agents that made a part."""
        listed = set(header["agents"])
        return frozenset(agent for agent, fingerprint in self.fingerprints.items() if fingerprint in listed)

    def rows_of(self, agents: Iterable[Agent], rows: pa.Table) -> pa.Table:
        wanted = set(agents)
        runs, lengths = runs_of(rows)
        kept = np.array([self.agent_of(run) in wanted for run in runs], bool)
        return rows if kept.all() else rows.filter(np.repeat(kept, lengths))

    def prune(self, folder: Folder, variant: str) -> None:
        """Delete the variant's rows that belong to nobody. A damaged part is left for its reader to name."""
        for table in parts.evaluated_tables(folder):
            for path in parts.listing(folder, table, variant):
                if (schema := parts.schema_of(path)) is None:
                    continue
                header = parts.header_in(path, schema)
                agents = self.of(header)
                if not agents:
                    parts.delete(folder, [path])
                elif len(agents) < len(header["agents"]):
                    parts.write(folder, path, self.rows_of(agents, parts.read(path)), header | self.stamp(agents))


def runs_of(rows: pa.Table) -> tuple[list[Agent], np.ndarray]:
    """The (η, seed) of each run of rows that share one, and the runs' lengths."""
    eta, seed = rows["eta"].to_numpy(), rows["seed"].to_numpy()
    starts = np.flatnonzero((np.diff(eta, prepend=np.nan) != 0) | (np.diff(seed, prepend=-1) != 0))
    return list(zip(eta[starts].tolist(), seed[starts].tolist(), strict=True)), np.diff(starts, append=len(eta))
