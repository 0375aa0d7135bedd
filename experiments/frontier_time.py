"""`rcai frontier --env inventory` from an empty cache, beside release 0.2.0. Run it on an idle machine.

python -m experiments.frontier_time [RUN ...] renews those rows. The run `defaults` also gives the README's figure.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from experiments.measure import ROOT, rcai_command, release, save_part


def measure(name, *words, source=None):
    folder = ROOT / "runs" / "frontier" / name
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as cache:
        words = "frontier", "--env", "inventory", *words, "--dir", folder
        seconds = rcai_command(*words, cache=Path(cache), source=source).seconds
    if name == "defaults":
        (figure,) = (folder / "figures").glob("inventory-mean-vs-cvar*.png")
        shutil.copyfile(figure, ROOT / "docs" / "figures" / "frontier.png")
    chosen = pd.read_parquet(folder / "report" / "frontier.parquet").query("chosen")
    columns = ["algo", "eta", "seeds", "mean", "cvar", "cvar_low", "cvar_high", "confirmed"]
    return chosen[columns].assign(run=name, seconds=seconds)


with release("0.2.0") as old:
    runs = {"rsac": (["--algo", "rsac"], None), "0.2.0": ([], old), "defaults": ([], None)}
    for name in sys.argv[1:] or runs:
        words, source = runs[name]
        save_part("frontier-time", measure(name, *words, source=source), "run")
