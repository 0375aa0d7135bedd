"""Keep what the docs quote of a study: python -m experiments.summarise NAME reads runs/NAME."""

import shutil
import sys

import numpy as np
import pandas as pd

from experiments.measure import ROOT, SUMMARIES, save
from rcai.stats.statistics import mean_interval
from rcai.stats.summary import cells_of
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder

FIGURES = {
    "lqg": "lqg-gains.png",
    "cliff": "cliff-paths.png",
    "paper-fast": "pendulum-cost-vs-eta.png",
}


def costs(folder):
    """The report's figures, each with the longer side of its interval; and the best, median and worst seed.

    All are over the seeds that did not diverge.
    """
    cells = cells_of(list_evaluations(Folder(folder), Folder(folder).select(None)))
    seeds = []
    for cell in cells:
        means = pd.Series(cell.metrics["mean"])
        seeds.append(cell.identity() | {"best": means.min(), "median": means.median(), "worst": means.max()})
    rows = pd.read_parquet(folder / "report" / "summary.parquet").merge(pd.DataFrame(seeds), validate="1:1")
    for name in ("mean", "cvar"):
        rows[f"{name}_95"] = np.maximum(rows[f"{name}_high"] - rows[name], rows[name] - rows[f"{name}_low"])
    varied = sorted({name for cell in cells for name in cell.setting} & set(rows))
    ways = [name for name in ("eval_seed", "deterministic") if rows[name].nunique() > 1]
    keys = ["variant", *ways, *varied, "eta"]
    figures = ["seeds", "diverged", "episodes", "mean", "mean_95", "cvar", "cvar_95", "best", "median", "worst"]
    return rows[[*keys, *figures]].sort_values(keys)


def verdicts(folder):
    rows = pd.read_parquet(folder / "report" / "comparisons.parquet")
    columns = ["variant", "setting", "eta", "baseline", "metric", "verdict", "difference", "low", "high", "test"]
    return rows.loc[rows.verdict != "too few seeds", columns]


def gains(folder):
    for (variant, eta), seeds in pd.read_parquet(folder / "gains.parquet").groupby(["variant", "eta"], observed=True):
        (mean, half), exact = map(float, mean_interval(seeds.gain.to_numpy())), seeds.exact_gain.iloc[0]
        row = {"variant": variant, "eta": eta, "seeds": len(seeds), "diverged": seeds.gain.isna().sum()}
        yield row | {"exact": exact, "gain": mean, "gain_95": half, "error_percent": 100 * (mean / exact - 1)}


def main(name):
    folder = ROOT / "runs" / name
    if name == "lqg":
        save(name, gains(folder))
    else:
        save(name, costs(folder))
        if len(judged := verdicts(folder)):
            save(f"{name}-verdicts", judged)
        else:
            (SUMMARIES / f"{name}-verdicts.csv").unlink(missing_ok=True)
    if name in FIGURES:
        shutil.copyfile(folder / "figures" / FIGURES[name], ROOT / "docs" / "figures" / f"{name}.png")


if __name__ == "__main__":
    main(sys.argv[1])
