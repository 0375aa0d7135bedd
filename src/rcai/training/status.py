"""`status`: what became of every agent that was asked for, from the folder and `squeue`."""

import pandas as pd

from rcai.store import files
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.training.cluster import live_jobs

STATES = ("done", "running", "queued", "interrupted", "diverged", "missing")


def status(dir: files.StrPath = "results") -> pd.DataFrame:
    """A row per variant and η, with the number of seeds in each of STATES.

    "queued" agents wait in a Slurm job. "interrupted" ones were begun and "missing" ones never were,
    and nothing is working on either: repeating the command that asked for them does.
    """
    folder = Folder.open(dir)
    queued = {(variant, agent) for variant, agents in live_jobs(folder).values() for agent in agents}
    rows = []
    for name, variant in folder.variants().items():
        states = dict.fromkeys(variant.requested_agents, "missing")
        for batch in BatchStore(folder, variant).all():
            is_running = not batch.finished and files.is_held(folder.lock_path(batch.key))
            partial = "running" if is_running else "interrupted"
            states |= {a: partial if s == "partial" else s for a, s in zip(batch.agents, batch.statuses(), strict=True)}
        for agent, state in states.items():
            waiting = state in ("missing", "interrupted") and (name, agent) in queued
            rows.append((name, agent[0], "queued" if waiting else state))
    counts = pd.DataFrame(rows, columns=["variant", "eta", "state"]).value_counts().unstack(fill_value=0)
    return counts.reindex(columns=list(STATES), fill_value=0).rename_axis(columns=None).sort_index().reset_index()
