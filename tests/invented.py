"""Folders whose costs are given, for tests that need no training."""

import errno
import itertools
import os
from contextlib import contextmanager

import numpy as np
import pytest

from rcai.store.batches import Batch, BatchStore
from rcai.store.episodes import EvaluationProtocol, save_evaluation
from rcai.store.folder import Folder, Variant

PARAMETERS = {"length": 1.0, "m": 1.0}


def invent(
    path,
    name,
    costs,
    setting=None,
    way=(0, False),
    algo="rsac",
    *,
    first_seed=0,
    own_episodes=True,
    parameters=None,
    chosen=None,
    swept=(),
    log=None,
    recorded=None,
    policy=None,
    **settings,
):
    """Add a variant, by default of the pendulum, whose episode costs are given as {η: [seeds, episodes]}.

    A policy that is not trained is one agent at each η, and its rows are those of each seed's episodes.
    `log` holds further training metrics, each [agents, 2], and `recorded` signals, each [agents, episodes].
    """
    folder = Folder(path)
    folder.create()
    own = {"controller": {"controller": "pid.py:act"}, "exact": {}}.get(algo, {"steps": 100, "warmup": 10})
    settings = {"algo": algo, "env": "pendulum"} | own | settings
    request = {"eta": [float(eta) for eta in costs], "first_seed": first_seed, "seeds": max(map(len, costs.values()))}
    request |= {"swept": list(swept)} if swept else {}
    parameters = PARAMETERS | (parameters or {})
    folder.register(Variant(name, settings, parameters, policy or {}, {}, "cpu", [request], chosen or {}))
    variant = folder.variants()[name]

    agents = tuple((float(eta), first_seed + i) for eta, rows in costs.items() for i in range(len(rows)))
    rows = np.concatenate(list(costs.values()))
    store = BatchStore(folder, variant)
    if variant.is_trained:
        diverged = tuple(50 * int(np.isnan(row).any()) for row in rows)
        quiet = dict.fromkeys(("cap_rate", "cap_bias"), np.zeros((len(rows), 2)))
        metrics = {"step": np.array([50, 100]), "cost": rows[:, [0, -1]]} | quiet | (log or {})
        store.save(Batch(name, agents, 1, 50, "cpu", 100, True, diverged), log=metrics)
    else:
        for eta in costs:
            batch = Batch(name, ((float(eta), 0),), 1, 0, "cpu", finished=True)
            store.save(batch, policy={"gain": np.zeros((1, 1), np.float32)})
    setting = {"length": 1.0} if setting is None else setting
    save_evaluation(
        folder, variant, EvaluationProtocol(*way), setting, agents, rows, own_episodes=own_episodes, recorded=recorded
    )


def costs(level, seeds=12, seed=0, episodes=200):
    """[seeds, episodes]: seeds spread by 2 around `level`, and each episode adds an exponential cost of mean 5."""
    rng = np.random.default_rng(seed)
    return level + rng.normal(0, 2, (seeds, 1)) + rng.exponential(5, (seeds, episodes))


@contextmanager
def full_disk(after):
    """So many files reach the disk, and no more."""
    written = itertools.count()

    def fsync(_):
        if next(written) >= after:
            raise OSError(errno.ENOSPC, "full")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        yield
