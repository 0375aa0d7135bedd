"""The README's three commands from an empty compilation cache, beside release 0.3.0: time, memory and final cost."""

import compileall
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from experiments.measure import ROOT, rcai_command, release, save

COMMANDS = ("train --eta 0.01 --seeds 20", "robustness --lengths 1.0 1.25 1.5", "plot")
ROUNDS = 3
"""The runners take turns, since a shared machine's speed drifts."""

UNTIL_TRAINING = """
import gc, os
gc.set_threshold(1_000_000)
from rcai.cli.main import main
from rcai.training.loop import Run
Run.run = lambda *_, **__: os._exit(0)
main()
"""


def warm_start(train, scratch, source):
    """The seconds until the first update of a `train` whose programs are in the cache."""
    words = *train.split(), "--dir", scratch / "again"
    return rcai_command(*words, cache=scratch / "cache", source=source, script=UNTIL_TRAINING).seconds


def measure(more="", source=None, figure=None, scored=True):
    """`more` are further options of `train`. The figure of cost against η is kept as `figure`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, train = Path(scratch, "results"), f"{COMMANDS[0]} {more}"

        def run(command, source=source):
            return rcai_command(*command.split(), "--dir", folder, cache=Path(scratch, "cache"), source=source)

        usage = {command.split()[0]: run(command) for command in (train, *COMMANDS[1:])}
        figures = {f"{name}_seconds": own.seconds for name, own in usage.items()}
        figures |= {"seconds": sum(figures.values()), "peak_gb": max(own.peak_gb for own in usage.values())}
        figures["warm_start_seconds"] = warm_start(train, Path(scratch), source)
        if figure:
            shutil.copyfile(folder / "figures" / "pendulum-cost-vs-eta.png", figure)
        if not scored:
            return figures
        run("robustness --lengths 1 --episodes 10000", None)  # one evaluator, so that all runners meet like episodes
        costs = pd.read_parquet(folder / "robustness.parquet").query("length == 1").groupby("seed").cost.mean()
        device = pd.read_parquet(folder / "agents.parquet").device[0]
    return figures | {"cost": costs.mean(), "worst_seed": costs.max(), "device": device}


if __name__ == "__main__":
    compileall.compile_dir(ROOT / "src", quiet=1)  # as the release's source is
    with release("0.3.0") as old:
        runners = {
            "rcai": {"figure": ROOT / "docs" / "figures" / "three-commands.png"},
            "rcai 0.3.0": {"source": old},
        }
        runs = [
            {"runner": name} | measure(**how, scored=turn == 0)
            for turn in range(ROUNDS)
            for name, how in runners.items()
        ]
    each = pd.DataFrame(runs).groupby("runner", sort=False)
    spread = {"seconds_low": each.seconds.min(), "seconds_high": each.seconds.max()}
    save("three-commands", each.median(numeric_only=True).assign(**spread).reset_index())
