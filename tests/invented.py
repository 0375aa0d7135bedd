"""Folders whose costs are given, for tests that need no training."""

import numpy as np

from rcai.store.batches import Batch, BatchStore
from rcai.store.episodes import Way, save_evaluation
from rcai.store.folder import Folder, Variant


def invent(path, name, costs, setting=None, way=(0, False), algo="rsac"):
    """Add a pendulum variant whose episode costs are given as {η: [seeds, episodes]}, without training."""
    folder = Folder(path)
    folder.create()
    settings = {"algo": algo, "env": "pendulum", "steps": 100, "warmup": 10}
    variant = Variant(name, settings, {"length": 1.0, "m": 1.0}, {}, {}, "cpu")
    folder.register(variant)
    agents = tuple((float(eta), seed) for eta, rows in costs.items() for seed in range(len(rows)))
    rows = np.concatenate(list(costs.values()))
    diverged = tuple(50 * int(np.isnan(row).any()) for row in rows)
    log = {"step": np.array([50, 100])} | dict.fromkeys(("cap_rate", "cap_bias"), np.zeros((len(rows), 2)))
    batch = Batch(name, agents, 1, 50, "cpu", 100, True, diverged)
    BatchStore(folder, variant).save(batch, log=log | {"cost": rows[:, :2]})
    setting = setting or {"length": 1.0}
    save_evaluation(folder, variant, Way(*way), setting, agents, rows)
