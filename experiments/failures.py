"""How many of 100 seeds fail to learn the pendulum, at each η. See docs/validation.md.

python -m experiments.failures [ETA ...]
"""

import sys

import pandas as pd

import rcai
from experiments.measure import ROOT, save_part

FOLDER, SEEDS, FAILED = ROOT / "runs" / "failures", 100, 200

for eta in map(float, sys.argv[1:] or (-1, -0.5, 0.01, 1)):
    folder = FOLDER / f"{eta:g}"
    rcai.train(folder, eta=eta, seeds=SEEDS, first_seed=4000 if eta == 1 else 2000)  # there, those served to tune
    rcai.robustness(folder, lengths=[1.0], episodes=500)
    costs = pd.read_parquet(folder / "robustness.parquet").groupby("seed").cost.mean()
    row = {"eta": eta, "seeds": SEEDS, "failed": SEEDS - (costs <= FAILED).sum()}
    save_part("failures", [row | {"median": costs.median(), "worst": costs.max()}], "eta")
