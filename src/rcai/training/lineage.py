"""`--from`: which finished agent a new one starts from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rcai.errors import InputError
from rcai.store.batches import Agent, Arrays, Batch, BatchStore
from rcai.store.folder import Folder, Variant


def parent_networks(store: BatchStore, agents: Sequence[Agent]) -> Arrays:
    """The networks [agents, ...] that these agents of a variant start from."""
    identity = store.variant.settings["started_from"]
    parent = next((v for v in store.folder.variants().values() if v.identity == identity), None)
    if parent is None:
        raise InputError(f"The variant that {store.variant.name} starts from is no longer in {store.folder.path}.")
    parents = BatchStore(store.folder, parent)
    chosen = _parents(parents, agents)
    loaded = {batch: parents.load(batch, "networks") for batch in {batch for batch, _ in chosen}}
    return {name: np.stack([loaded[batch][name][i] for batch, i in chosen]) for name in loaded[chosen[0][0]]}


def check(folder: Folder, parent: Variant, agents: Sequence[Agent], shapes: Mapping[str, Any]) -> None:
    """Refuse to start `agents`, whose networks have these `shapes`, unless each has a parent that fits."""
    parents = BatchStore(folder, parent)
    for batch in {batch for batch, _ in _parents(parents, agents)}:
        held = {name: array.shape[1:] for name, array in parents.load(batch, "networks").items()}
        if not held:
            raise InputError(
                f"{parent.name} was trained by release 0.1.0, which kept no critics. "
                "Train it again under another --name, and go on from that."
            )
        if held != {name: like.shape for name, like in shapes.items()}:
            raise InputError(
                f"These settings need other networks than those of {parent.name}. "
                "Keep its layers, its observations and actions, and whether it is episodic."
            )


def _parents(parents: BatchStore, agents: Sequence[Agent]) -> list[tuple[Batch, int]]:
    """For each agent, where to find the parent's agent of its seed and of the nearest η."""
    held = {agent: (batch, i) for batch in parents.all() for i, agent in enumerate(batch.agents)}
    etas, chosen = sorted({eta for eta, _ in held}) or [0.0], []
    for eta, seed in agents:
        nearest = min(etas, key=lambda other: abs(other - eta))
        batch, i = held.get((nearest, seed), (None, 0))
        if batch is None or not batch.finished:
            raise InputError(
                f"{parents.variant.name} has no finished agent with η = {nearest:g} and seed {seed} to start from. "
                "Train it first, or ask for the seeds that it has."
            )
        chosen.append((batch, i))
    return chosen
