"""`rcai frontier --env inventory` from an empty cache, beside release 0.2.0: its time, choice and figure.

Run it on an idle machine.
"""

import shutil
import tempfile
from pathlib import Path

import pandas as pd

from experiments.measure import ROOT, rcai_command, release, save


def search(name, *words, source=None, figure=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "results")
        words = "frontier", "--env", "inventory", *words, "--dir", folder
        seconds = rcai_command(*words, cache=Path(scratch, "cache"), source=source).seconds
        if figure:
            (drawn,) = (folder / "figures").glob("inventory-mean-vs-cvar*.png")
            shutil.copyfile(drawn, figure)
        return pd.read_parquet(folder / "report" / "frontier.parquet").assign(search=name, seconds=seconds)


with release("0.2.0") as old:
    tables = [
        search("defaults", figure=ROOT / "docs" / "figures" / "frontier.png"),
        search("0.2.0, --algo rsac", "--algo", "rsac", source=old),
        search("--algo rsac", "--algo", "rsac"),
    ]
columns = ["search", "seconds", "algo", "eta", "seeds", "mean", "cvar", "cvar_low", "cvar_high", "chosen", "confirmed"]
save("frontier", pd.concat(tables)[columns])
