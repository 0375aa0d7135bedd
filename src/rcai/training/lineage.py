"""`--from`: check that new agents have a parent to start from, and fetch its networks.

Two variants can have the same settings, so a child knows its parent by name, which `rename` keeps up to date.
It also keeps the fingerprints of the agents that it starts from, since a name can pass to another variant.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from rcai.errors import InputError
from rcai.notices import Notice
from rcai.simulation.observations import Encoding
from rcai.store.batches import Agent, Arrays, BatchStore, parent_store
from rcai.store.folder import Folder, Parent, Variant

_TRAIN_AGAIN = "Train the parent again under another --name, and start from that."


def parent_networks(store: BatchStore, agents: Sequence[Agent]) -> Arrays:
    """The networks [agents, ...] that these agents of a variant start from."""
    parent, starts = _starts(store.folder, store.variant, agents)
    networks = dict(_handed_on(parent, starts))
    return {name: np.stack([networks[start][name] for start in starts]) for name in networks[starts[0]]}


def _handed_on(parent: BatchStore, starts: Sequence[Agent]) -> Iterator[tuple[Agent, Arrays]]:
    """The arrays of these agents of a parent. A child of `best` runs a race of its own, so it gets no standings."""
    for agent, arrays in parent.arrays("networks", set(starts)):
        yield agent, {name: array for name, array in arrays.items() if not name.startswith(("race.", "leg_steps"))}


def parent_of(store: BatchStore, agents: Sequence[Agent]) -> Variant:
    """The variant that these agents start from. It is refused if that is gone."""
    return _starts(store.folder, store.variant, agents)[0].variant


def with_starts(
    folder: Folder, child: Variant, agents: Sequence[Agent], shapes: Arrays
) -> tuple[Variant, list[Notice]]:
    """`child`, which has its place in the folder, with a record of where `agents` start; and notices.

    It is refused unless each agent that has not begun has a parent whose networks fit, and have these `shapes`.
    """
    if (known := folder.get(child.name)) is not None:
        child = dataclasses.replace(child, parent=known.parent)
        begun = set(BatchStore(folder, known).begun())
        agents = [agent for agent in agents if agent not in begun]
    if not agents:
        return child, []
    parent, starts = _starts(folder, child, agents)
    if parent.variant.is_trained:
        _check_fit(parent, child, starts, shapes)
    else:
        child = dataclasses.replace(child, chosen={"imitates": True})

    notices = []
    if diverged := _diverged(parent, starts):
        if "done" not in map(parent.statuses().get, starts):
            raise InputError(f"{diverged} Start from other seeds or another variant.")
        notices.append(Notice("parent-diverged", diverged))
    name, fingerprints = parent.variant.name, parent.ended_agents().fingerprints
    etas = sorted({(eta, start) for (eta, _), (start, _) in zip(agents, starts, strict=True)})
    for eta, start in etas:
        if any(abs(other - eta) < abs(start - eta) for other, _ in fingerprints):
            fact = f"At η = {eta:g}, new agents of {child.name} start from η = {start:g} of {name}, as the others did."
            notices.append(Notice("same-start", fact, "To start from a nearer η, train under a new --name."))
    record = Parent(name, tuple(etas), tuple(sorted({fingerprints[start] for start in starts})))
    return dataclasses.replace(child, parent=record.joined(child.parent)), notices


def difference(folder: Folder, known: Variant, new: Variant) -> str | None:
    """Why two variants of the same settings have different starts, if they do."""
    if known.parent is None or new.parent is None or known.parent == new.parent:
        return None
    if known.parent.name not in (None, new.parent.name):
        return f"it starts from {known.parent.name}, not {new.parent.name}"
    return None if parent_store(folder, known) else _why_orphaned(folder, known)


def inherited_divergence(store: BatchStore, diverged: Sequence[Agent]) -> str | None:
    """The cause, if some of these agents of a variant started from agents that had diverged."""
    if parent_store(store.folder, store.variant) is None:
        return None
    return _diverged(*_starts(store.folder, store.variant, diverged))


def _starts(folder: Folder, child: Variant, agents: Sequence[Agent]) -> tuple[BatchStore, list[Agent]]:
    """The parent, and for each of `agents` the parent's agent of the same seed and the nearest η.

    An η that the child already has keeps its start, so that its seeds stay alike when the parent gains a nearer η.
    A controller has the one seed 0.
    """
    parent = parent_store(folder, child)
    if parent is None or child.parent is None:
        reason = _why_orphaned(folder, child)
        raise InputError(f"{child.name} cannot have new agents: {reason}. Train with --from, under a new --name.")
    etas = sorted({eta for eta, _ in parent.statuses()}) or [0.0]
    nearest = {eta: min(etas, key=lambda other: abs(other - eta)) for eta in {eta for eta, _ in agents}}
    nearest |= dict(child.parent.etas)
    starts = [(nearest[eta], seed * parent.variant.is_trained) for eta, seed in agents]
    for eta, seed in parent.unfinished(starts):
        raise InputError(
            f"{parent.variant.name} has no finished agent with η = {eta:g} and seed {seed} to start from. "
            "Train it first, or ask for the seeds that it has."
        )
    return parent, starts


def _why_orphaned(folder: Folder, child: Variant) -> str:
    if child.parent is None or child.parent.name is None:
        return "it is not known which variant it started from"
    if folder.get(child.parent.name) is None:
        return f"{child.parent.name}, which it starts from, is no longer in {folder.path}"
    return f"{child.parent.name} no longer has the agents that it started from"


def _check_fit(parent: BatchStore, child: Variant, starts: Sequence[Agent], shapes: Arrays) -> None:
    """Refuse networks of other shapes, and those of the same shapes whose weights would mean something else."""
    name = parent.variant.name
    theirs, ours = Encoding.of(parent.variant.policy), Encoding.of(child.policy)
    is_in_another_order = bool(ours.entries) and not theirs.sorts_keys
    if is_in_another_order or theirs.categories != ours.categories or theirs.entries not in ((), ours.entries):
        raise InputError(
            f"The networks of {name} read the observation otherwise than new ones would: its entries, their order or "
            f"its categories may differ. {_TRAIN_AGAIN}"
        )
    is_alike = all(parent.variant.policy.get(key) == child.policy.get(key) for key in ("activation", "obs_size"))
    for _, networks in _handed_on(parent, starts):
        if not networks:
            raise InputError(f"{name} has kept no critics to go on from. {_TRAIN_AGAIN}")
        if not is_alike or not _have_one_form(networks, shapes):
            raise InputError(
                f"These settings need other networks than those of {name}. Keep its layers and their activation, its "
                "observations and actions, and whether it is episodic. "
                "If you did, train the parent again under another --name."
            )


def _have_one_form(theirs: Arrays, ours: Arrays) -> bool:
    """Both must have the same networks. Any other array that the parent lacks starts afresh."""
    names = {name for name in theirs | ours if ".weights." in name or (name in theirs and name in ours)}
    return all(name in theirs and name in ours and theirs[name].shape == ours[name].shape for name in names)


def _diverged(parent: BatchStore, starts: Sequence[Agent]) -> str | None:
    """A sentence on those of `starts` that diverged, if any did."""
    statuses = parent.statuses()
    if not (agents := sorted({start for start in starts if statuses[start] == "diverged"})):
        return None
    eta, seed = agents[0]
    more = f" and {len(agents) - 1:,} more" * (len(agents) > 1)
    return f"{parent.variant.name} diverged at η = {eta:g}, seed {seed}{more}, and left no sound networks there."
