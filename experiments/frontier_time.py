"""`rcai frontier --env inventory` from an empty cache: its time, choice and figure. Run it on an idle machine."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd

from experiments.measure import ROOT, rcai_command, save

folder = ROOT / "runs" / "frontier"
shutil.rmtree(folder, ignore_errors=True)
with tempfile.TemporaryDirectory() as cache:
    usage = rcai_command("frontier", "--env", "inventory", "--dir", folder, cache=Path(cache))
table = pd.read_parquet(folder / "report" / "frontier.parquet")
save("frontier", table.assign(seconds=usage.seconds))
(figure,) = (folder / "figures").glob("inventory-mean-vs-cvar*.png")
shutil.copyfile(figure, ROOT / "docs" / "figures" / "frontier.png")
