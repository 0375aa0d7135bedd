"""`--from`: check that new agents have a parent to start from, and fetch its networks."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rcai.errors import InputError
from rcai.store.batches import Agent, Arrays, BatchStore
from rcai.store.folder import Folder, Parent, Variant
from rcai.store.parents import Start, parent_record, parent_store, starts

_IN_DOUBT = "it is not known which variant it started from"


def parent_networks(store: BatchStore, agents: Sequence[Agent]) -> Arrays:
    """The networks [agents, ...] that these agents of a variant start from."""
    parents, found = _starts(store.folder, store.variant, agents)
    loaded = {batch: parents.load(batch, "networks") for batch in {start.batch for start in found}}
    names = loaded[found[0].batch]
    return {name: np.stack([loaded[start.batch][name][start.row] for start in found]) for name in names}


def with_starts(folder: Folder, child: Variant, agents: Sequence[Agent], shapes: Arrays) -> tuple[Variant, list[str]]:
    """`child`, which has its place in the folder, with a record of where `agents` start; and notes.

    It is refused unless each agent that has not begun has a parent whose networks have these `shapes`.
    """
    if (known := folder.get(child.name)) is not None:
        child = dataclasses.replace(child, parent=known.parent)
        begun = set(BatchStore(folder, known).begun())
        agents = [agent for agent in agents if agent not in begun]
    if not agents:
        return child, []
    parents, found = _starts(folder, child, agents)
    _check_networks(parents, found, shapes)
    name = parents.variant.name
    if all(start.has_diverged for start in found):
        raise InputError(f"{_diverged(name, found)} Start from other seeds or another variant.")
    notes = [_diverged(name, found)] if any(start.has_diverged for start in found) else []

    record = parent_record(name, agents, found)
    held = {eta for eta, _ in parents.ended()}
    notes += [
        f"At η = {eta:g}, the new agents of {child.name} start from η = {start:g} of {name}, as its earlier ones did. "
        "To start from a nearer η, train under a new --name."
        for eta, start in record.etas
        if any(abs(other - eta) < abs(start - eta) for other in held)
    ]
    return dataclasses.replace(child, parent=record.joined(child.parent)), notes


def difference(folder: Folder, known: Variant, new: Variant) -> str | None:
    """Why two variants of the same settings have different starts, if they do."""
    if known.parent is None or new.parent is None or known.parent == new.parent:
        return None
    if known.parent.name is None:
        return _IN_DOUBT
    if known.parent.name != new.parent.name:
        return f"it starts from {known.parent.name}, not {new.parent.name}"
    if parent_store(folder, known) is None:
        return f"{known.parent.name} no longer has the agents that it started from"
    return None


def inherited_divergence(store: BatchStore, diverged: Sequence[Agent]) -> str | None:
    """The cause, if some of these agents of a variant started from agents that had diverged."""
    if parent_store(store.folder, store.variant) is None:
        return None
    parents, found = _starts(store.folder, store.variant, diverged)
    return _diverged(parents.variant.name, found) if any(start.has_diverged for start in found) else None


def _starts(folder: Folder, child: Variant, agents: Sequence[Agent]) -> tuple[BatchStore, list[Start]]:
    record = child.parent or Parent(None)
    if (parents := parent_store(folder, child)) is not None:
        return parents, starts(parents, record, agents)
    if record.name is None:
        reason = _IN_DOUBT
    elif folder.get(record.name) is None:
        reason = f"{record.name}, which it starts from, is no longer in {folder.path}"
    else:
        reason = f"{record.name} no longer has the agents that it started from"
    raise InputError(f"{child.name} cannot have new agents: {reason}. Train with --from, under a new --name.")


def _check_networks(parents: BatchStore, found: Sequence[Start], shapes: Arrays) -> None:
    for batch in {start.batch for start in found}:
        held = {name: array.shape[1:] for name, array in parents.load(batch, "networks").items()}
        if not held:
            raise InputError(
                f"{parents.variant.name} has kept no critics to go on from. "
                "Train it again under another --name, and go on from that."
            )
        if held != {name: like.shape for name, like in shapes.items()}:
            raise InputError(
                f"These settings need other networks than those of {parents.variant.name}. "
                "Keep its layers, its observations and actions, and whether it is episodic. "
                "If an earlier release trained it, train it again under another --name, and go on from that."
            )


def _diverged(name: str, found: Sequence[Start]) -> str:
    agents = sorted({start.batch.agents[start.row] for start in found if start.has_diverged})
    eta, seed = agents[0]
    more = f" and {len(agents) - 1:,} more" * (len(agents) > 1)
    return f"{name} diverged at η = {eta:g}, seed {seed}{more}, and left no sound networks to start from there."
