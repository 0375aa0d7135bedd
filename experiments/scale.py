"""Many seeds, many rows, many devices, and what a checkpoint costs. Run it on an idle machine."""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import rcai
from experiments.measure import rcai_command, save
from rcai.training import loop

SHORT = ("--steps", 150)  # the default networks and batch: 100 random steps, then 50 updates


def many_seeds(scratch):
    fixed = min(rcai_command("train", "--seeds", 2, *SHORT, "--dir", scratch / name).seconds for name in "ab")
    yield "start-up, seconds", fixed
    for seeds in (200, 2_000, 10_000):
        usage = rcai_command("train", "--seeds", seeds, *SHORT, "--dir", scratch / str(seeds))
        yield f"{seeds} seeds: ms an agent, with start-up", 1000 * usage.seconds / seeds
        yield f"{seeds} seeds: ms an agent, without", 1000 * (usage.seconds - fixed) / (seeds - 2)
        yield f"{seeds} seeds: peak GB", usage.peak_gb


def many_rows(scratch):
    folder = ("--dir", scratch / "rows")
    rcai_command("train", "--eta", -0.02, -0.01, 0, 0.01, 0.02, "--seeds", 200, *SHORT, "--log-every", 3, *folder)
    for words in (("robustness", "--episodes", 2000), ("report",), ("plot",)):
        usage = rcai_command(*words, *folder)
        yield f"{words[0]} of 6,000,000 rows: seconds", usage.seconds
        yield f"{words[0]} of 6,000,000 rows: peak GB", usage.peak_gb


def many_devices(scratch):
    def weights(count, updates):
        folder, steps = scratch / f"{updates}-on-{count}", ("--steps", 400, "--warmup", 400 - updates)
        with mock.patch.dict(os.environ, JAX_NUM_CPU_DEVICES=str(count)):
            rcai_command("train", "--eta", 0.1, "--seeds", 7, *steps, "--dir", folder)
        policies = [rcai.load_policy(folder, seed=seed) for seed in range(7)]
        return np.concatenate([w.ravel() for policy in policies for w in policy.weights.values()])

    for updates in (10, 300):
        one = weights(1, updates)
        for count in (2, 4):
            difference = abs(weights(count, updates) - one).max()
            yield f"7 agents on {count} devices after {updates} updates: largest difference from 1", difference


def checkpoints(scratch):
    """The first checkpoint of as many agents as a batch holds."""
    seconds, checkpoint = [], loop.BatchRun._checkpoint

    def timed(run, snapshot):
        began = time.perf_counter()
        checkpoint(run, snapshot)
        seconds.append(time.perf_counter() - began)
        raise StopIteration

    for preset in ("fast", "paper"):
        with mock.patch.object(loop.BatchRun, "_checkpoint", timed), mock.patch.object(loop, "CHECKPOINT_SECONDS", 1):
            try:
                rcai.train(scratch / preset, preset=preset, seeds=64)
            except StopIteration:
                yield f"a checkpoint of a full batch at preset {preset}: seconds", seconds[-1]


with tempfile.TemporaryDirectory() as directory:
    rows = [row for part in (many_seeds, many_rows, many_devices, checkpoints) for row in part(Path(directory))]
save("scale", [{"figure": figure, "value": value} for figure, value in rows])
