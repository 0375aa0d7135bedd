"""The README's three commands from an empty compilation cache: their time, memory and final cost."""

import tempfile
from pathlib import Path

import pandas as pd

from experiments.measure import rcai_command, save

COMMANDS = ("train --eta 0.01 --seeds 20", "robustness --lengths 1.0 1.25 1.5", "plot")

with tempfile.TemporaryDirectory() as scratch:
    folder, cache = Path(scratch, "results"), Path(scratch, "cache")
    usage = [rcai_command(*command.split(), "--dir", folder, cache=cache) for command in COMMANDS]
    figures = {f"seconds, {command.split()[0]}": u.seconds for command, u in zip(COMMANDS, usage, strict=True)}
    figures |= {"seconds, all three": sum(u.seconds for u in usage), "peak GB": max(u.peak_gb for u in usage)}

    compiled = set(cache.glob("*-cache"))
    rcai_command("train", "--eta", -0.3, "--seeds", 2, "--dir", Path(scratch, "again"), cache=cache)
    figures |= {"programs cached": len(compiled), "more for another η": len(set(cache.glob("*-cache")) - compiled)}
    figures["seconds, --help (median of 9)"] = sorted(rcai_command("--help").seconds for _ in range(9))[4]

    rcai_command("robustness", "--lengths", 1, "--episodes", 10_000, "--dir", folder, cache=cache)
    costs = pd.read_parquet(folder / "robustness.parquet").query("length == 1").groupby("seed").cost.mean()
    figures |= {"cost, mean of seeds": costs.mean(), "cost, worst seed": costs.max()}
save("three-commands", {"figure": list(figures), "value": list(figures.values())})
