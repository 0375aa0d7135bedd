"""`rcai frontier --env inventory` from an empty cache, beside release 0.3.0: its time, choice and figure.

Run it on an idle machine.
"""

import shutil
import tempfile
from pathlib import Path

import pandas as pd

from experiments.measure import ROOT, rcai_command, release, save
from rcai.stats.statistics import mean_interval

FIRST_FRESH_SEED = 8


def search(name, *words, source=None, figure=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "results")
        words = "frontier", "--env", "inventory", *words, "--dir", folder
        seconds = rcai_command(*words, cache=Path(scratch, "cache"), source=source).seconds
        if figure:
            (drawn,) = (folder / "figures").glob("inventory-mean-vs-cvar*.png")
            shutil.copyfile(drawn, figure)
        chosen = pd.read_parquet(folder / "report" / "frontier.parquet").query("chosen").iloc[0]
        rows = pd.read_parquet(folder / "robustness.parquet")
    fresh = rows[(rows.variant == chosen.variant) & (rows.eta == chosen.eta) & (rows.seed >= FIRST_FRESH_SEED)]
    cvars = fresh.groupby("seed").cost.agg(lambda costs: costs.nlargest(len(costs) // 20).mean())
    cvar, half = map(float, mean_interval(cvars.to_numpy()))
    figures = {"fresh_seeds": len(cvars), "mean": fresh.cost.mean(), "cvar": cvar, "cvar_95": half}
    return {"search": name, "seconds": seconds, **chosen[["algo", "eta", "confirmed"]], **figures}


with release("0.3.0") as old:
    searches = [
        search("defaults", figure=ROOT / "docs" / "figures" / "frontier.png"),
        search("release 0.3.0", source=old),
    ]
save("frontier", searches)
