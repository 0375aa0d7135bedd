"""Keep what the docs quote of a study: python -m experiments.summarise NAME reads runs/NAME."""

import shutil
import sys

import pandas as pd

from experiments.measure import ROOT, save
from rcai.analysis.statistics import mean_interval

FIGURES = {
    "lqg": "lqg-gains.png",
    "cliff": "cliff-paths.png",
    "paper-fast": "pendulum-cost-vs-eta.png",
}


def costs(folder):
    """The report's figures, and the median and the worst of the seeds that did not diverge."""
    summary = pd.read_parquet(folder / "report" / "summary.parquet")
    episodes = pd.read_parquet(folder / "robustness.parquet")
    keys = ["variant", *(["length"] if "length" in summary else []), "eta"]
    seeds = episodes.groupby([*keys, "seed"], observed=True).cost.mean().groupby(keys, observed=True)
    summary = summary.assign(mean_95=summary.mean_high - summary["mean"], cvar_95=summary.cvar_high - summary.cvar)
    summary = summary[[*keys, "seeds", "diverged", "mean", "mean_95", "cvar", "cvar_95"]]
    return summary.merge(seeds.agg(best="min", median="median", worst="max").reset_index()).sort_values(keys)


def gains(folder):
    for (variant, eta), seeds in pd.read_parquet(folder / "gains.parquet").groupby(["variant", "eta"], observed=True):
        (mean, half), exact = map(float, mean_interval(seeds.gain.to_numpy())), seeds.exact_gain.iloc[0]
        row = {"variant": variant, "eta": eta, "seeds": len(seeds), "diverged": seeds.gain.isna().sum()}
        yield row | {"exact": exact, "gain": mean, "gain_95": half, "error_percent": 100 * (mean / exact - 1)}


name = sys.argv[1]
folder = ROOT / "runs" / name
if name == "lqg":
    save(name, gains(folder))
else:
    save(name, costs(folder))
    verdicts = pd.read_parquet(folder / "report" / "comparisons.parquet")
    verdicts = verdicts[verdicts.verdict != "too few seeds"]
    if len(verdicts):
        columns = ["variant", "setting", "eta", "metric", "verdict", "difference", "low", "high"]
        save(f"{name}-verdicts", verdicts[columns])
if name in FIGURES:
    shutil.copyfile(folder / "figures" / FIGURES[name], ROOT / "docs" / "figures" / f"{name}.png")
