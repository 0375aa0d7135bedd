"""Agents, the header of a batch of them, and the fingerprints by which rows and certificates know them."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rcai.store import files

Agent = tuple[float, int]
"""(η, seed)"""
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Batch:
    """The header of a batch file: which agents train together, and how far they have come."""

    variant: str
    agents: tuple[Agent, ...]
    width: int
    """How many agents share a vmap."""
    log_every: int
    device: str
    steps: int = 0
    finished: bool = False
    diverged_at: tuple[int, ...] = field(default=())
    """Per agent, the logged step at which it was found non-finite, or 0. Empty before training."""
    identity: str | None = field(default=None, compare=False)
    """The identity of the variant that it was first saved for."""
    fingerprints: tuple[str, ...] = field(default=(), compare=False)
    """The fingerprint of each agent, once the batch is saved as finished."""
    in_file: tuple[Agent, ...] = field(default=(), compare=False)
    """All the agents of its file, if another batch stands for some of them."""
    code: tuple[str, ...] = field(default=(), compare=False)
    """Each distinct "VERSION:DIGEST" of the learner's code that trained it."""
    findings: tuple[dict[str, float | str], ...] = field(default=(), compare=False)
    """Per finished agent, its learner's own columns of agents.parquet, if there are any."""
    can_resume: bool = True
    """False if it is unfinished, and this release cannot read its training state."""

    @property
    def id(self) -> str:
        """The name of its file."""
        return files.digest(self.in_file or self.agents)

    @property
    def key(self) -> str:
        """The name of its lock."""
        return f"{files.slug(self.variant)}-{self.id}"

    def statuses(self) -> list[str]:
        """Whether each agent is "done", "partial" or "diverged"."""
        running = "done" if self.finished else "partial"
        return ["diverged" if step else running for step in self.diverged_at or [0] * len(self.agents)]

    def without(self, others: Collection[Agent]) -> "Batch":
        """This batch without these agents, for which another batch stands."""
        kept = [i for i, agent in enumerate(self.agents) if agent not in others]
        if len(kept) == len(self.agents):
            return self
        return dataclasses.replace(
            self,
            agents=tuple(self.agents[i] for i in kept),
            diverged_at=self.diverged_at and tuple(self.diverged_at[i] for i in kept),
            fingerprints=self.fingerprints and tuple(self.fingerprints[i] for i in kept),
            findings=self.findings and tuple(self.findings[i] for i in kept),
            in_file=self.in_file or self.agents,
        )


def fingerprints(identity: str, agents: tuple[Agent, ...], policy: Arrays) -> tuple[str, ...]:
    """A digest of each agent's settings, η, seed and weights. `policy` has the agents on its first axis."""
    found = []
    for i, (eta, seed) in enumerate(agents):
        digest = hashlib.sha256(f"{identity} {float(eta)} {int(seed)}".encode())
        for name in sorted(policy):
            digest.update(np.asarray(policy[name][i]).tobytes())
        found.append(digest.hexdigest()[:12])
    return tuple(found)


def identify(variant: str, agents: tuple[Agent, ...], rows_each: int) -> dict[str, pa.Array]:
    """The variant, eta and seed columns of a table with `rows_each` rows per agent."""
    return {
        "variant": pa.repeat(variant, len(agents) * rows_each),
        "eta": pa.array(np.repeat([eta for eta, _ in agents], rows_each), pa.float64()),
        "seed": pa.array(np.repeat([seed for _, seed in agents], rows_each), pa.int64()),
    }


@dataclass(frozen=True)
class EndedAgents:
    """A variant's agents that have ended, which tell its valid rows from stale ones.

    A part of evaluation rows lists the fingerprints of the agents that made it. Rows are stale if their agent has
    since been deleted, or replaced by one with other settings or weights.
    """

    fingerprints: Mapping[Agent, str]
    is_trained: bool

    def agent_of(self, row: Agent) -> Agent:
        """The agent behind a row. An untrained policy is stored as seed 0, and has rows for every seed."""
        return row if self.is_trained else (row[0], 0)

    def stamp(self, rows: Iterable[Agent]) -> dict[str, Any]:
        """What a part with rows of these agents records."""
        agents = {self.agent_of(row) for row in rows} & self.fingerprints.keys()
        return {"agents": sorted(self.fingerprints[agent] for agent in agents)}

    def of(self, header: dict[str, Any]) -> frozenset[Agent]:
        """The present agents that made a part."""
        listed = set(header["agents"])
        return frozenset(agent for agent, fingerprint in self.fingerprints.items() if fingerprint in listed)

    def rows_of(self, agents: Iterable[Agent], rows: pa.Table) -> pa.Table:
        """Those of the `rows` that belong to these agents."""
        wanted = set(agents)
        runs, lengths = runs_of(rows)
        kept = np.array([self.agent_of(run) in wanted for run in runs], bool)
        return rows if kept.all() else rows.filter(np.repeat(kept, lengths))


def runs_of(rows: pa.Table) -> tuple[list[Agent], np.ndarray]:
    """The (η, seed) of each run of rows that share one, and the runs' lengths."""
    eta, seed = rows["eta"].to_numpy(), rows["seed"].to_numpy()
    starts = np.flatnonzero((np.diff(eta, prepend=np.nan) != 0) | (np.diff(seed, prepend=-1) != 0))
    return list(zip(eta[starts].tolist(), seed[starts].tolist(), strict=True)), np.diff(starts, append=len(eta))
