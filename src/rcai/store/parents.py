"""Which of a parent's agents a variant's agents start from, under `--from`.

Two variants can have one identity, so a child knows its parent by name, which `rename` keeps up to date.
It also keeps the fingerprints of the agents that it starts from, since a name can pass to another variant.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rcai.errors import InputError
from rcai.store.agents import Agent, Batch
from rcai.store.batches import BatchStore
from rcai.store.batches import parent_store as parent_store
from rcai.store.folder import Parent


class Start(NamedTuple):
    """The parent's agent that one agent starts from."""

    batch: Batch
    row: int
    fingerprint: str

    @property
    def eta(self) -> float:
        return self.batch.agents[self.row][0]

    @property
    def has_diverged(self) -> bool:
        return self.batch.statuses()[self.row] == "diverged"


def starts(store: BatchStore, known: Parent, agents: Sequence[Agent]) -> list[Start]:
    """For each agent, the one in `store` of its seed and of the nearest η.

    An η that is `known` keeps its start, so that its seeds stay alike when the parent gains a nearer η.
    """
    held = {agent: (batch, row) for batch in store.all() for row, agent in enumerate(batch.agents)}
    fingerprints = store.ended_agents().fingerprints
    etas = sorted({eta for eta, _ in held}) or [0.0]
    nearest = {eta: min(etas, key=lambda other: abs(other - eta)) for eta in {eta for eta, _ in agents}}
    nearest |= dict(known.etas)
    found = []
    for eta, seed in agents:
        wanted = nearest[eta], seed
        if wanted not in fingerprints:
            raise InputError(
                f"{store.variant.name} has no finished agent with η = {nearest[eta]:g} and seed {seed} to start from. "
                "Train it first, or ask for the seeds that it has."
            )
        found.append(Start(*held[wanted], fingerprints[wanted]))
    return found


def parent_record(name: str, agents: Sequence[Agent], found: Sequence[Start]) -> Parent:
    etas = {(eta, start.eta) for (eta, _), start in zip(agents, found, strict=True)}
    return Parent(name, tuple(sorted(etas)), tuple(sorted({start.fingerprint for start in found})))
