"""The README's three commands from an empty compilation cache, beside release 0.1.0: time, memory and final cost."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd

from experiments.measure import ROOT, first_release, rcai_command, save

COMMANDS = ("train --eta 0.01 --seeds 20", "robustness --lengths 1.0 1.25 1.5", "plot")


def measure(more="", source=None, figure=None):
    """`more` are further options of `train`. The figure of cost against η is kept as `figure`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "results")

        def run(command, source=source):
            return rcai_command(*command.split(), "--dir", folder, cache=Path(scratch, "cache"), source=source)

        usage = {command.split()[0]: run(command) for command in (f"{COMMANDS[0]} {more}", *COMMANDS[1:])}
        figures = {f"{name}_seconds": own.seconds for name, own in usage.items()}
        figures |= {"seconds": sum(figures.values()), "peak_gb": max(own.peak_gb for own in usage.values())}
        if figure:
            shutil.copyfile(folder / "figures" / "pendulum-cost-vs-eta.png", figure)
        run("robustness --lengths 1 --episodes 10000", None)  # one evaluator, so that all runners meet like episodes
        costs = pd.read_parquet(folder / "robustness.parquet").query("length == 1").groupby("seed").cost.mean()
    return figures | {"cost": costs.mean(), "worst_seed": costs.max()}


if __name__ == "__main__":
    with first_release() as old:
        runs = {
            "rcai": measure(figure=ROOT / "docs" / "figures" / "three-commands.png"),
            "rcai 0.1.0": measure(source=old),
            "rcai --preset fast": measure("--preset fast"),
        }
    save("three-commands", [{"runner": name} | figures for name, figures in runs.items()])
