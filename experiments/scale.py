"""Many seeds, many rows, and what a checkpoint costs. Run it on an idle machine."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import rcai
from experiments.measure import rcai_command, save
from rcai.training import loop

SHORT = ("--preset", "fast", "--steps", 150)  # the default networks and batch: 100 random steps, then 50 updates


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


def checkpoints(scratch):
    """The first checkpoint of as many agents as a batch holds."""
    seconds, checkpoint = [], loop.Run._checkpoint

    def timed(run):
        began = time.perf_counter()
        checkpoint(run)
        seconds.append(time.perf_counter() - began)
        raise StopIteration

    for preset in ("fast", "paper"):
        with mock.patch.object(loop.Run, "_checkpoint", timed), mock.patch.object(loop, "CHECKPOINT_SECONDS", 1):
            try:
                rcai.train(scratch / preset, preset=preset, seeds=64)
            except StopIteration:
                yield f"a checkpoint of a full batch at preset {preset}: seconds", seconds[-1]


with tempfile.TemporaryDirectory() as directory:
    rows = [row for part in (many_seeds, many_rows, checkpoints) for row in part(Path(directory))]
save("scale", [{"figure": figure, "value": value} for figure, value in rows])
