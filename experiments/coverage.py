"""How often do `report`'s 95% intervals hold the true mean, CVaR, VaR, EVaR and chance?

The stake is forced to 1, so the truth is known, and no difference between seeds widens the intervals.
"""

import tempfile

import pandas as pd

from experiments import bets
from experiments.measure import save

EVALUATIONS = 300
ROUNDING = 1e-5
"""Of a cost in float32, where an interval has no width."""
JUDGING = {"metric": ["var", "evar", "chance"], "threshold": 2.0}
SIZES = ((10, 1000), (20, 100))
"""Seeds and episodes. Many seeds of few episodes are where the bias of a sampled CVaR tells most."""


def measure(folder, episodes, eval_seeds):
    """A row for each bet and figure. `marked` is the share that the report says rest on too few episodes."""
    shapes = range(len(bets.SHAPES))
    reports = (bets.evaluate_afresh(folder, seed, episodes, JUDGING, shape=shapes, forced=[1]) for seed in eval_seeds)
    summary = pd.concat(report.summary for report in reports)
    for index, rows in summary[summary.eta == 0].groupby("shape"):
        shape = bets.SHAPES[int(index)]
        for metric, truth in bets.truths(shape, JUDGING["threshold"]).items():
            covered = (rows[f"{metric}_low"] <= truth + ROUNDING) & (truth - ROUNDING <= rows[f"{metric}_high"])
            marked = rows[f"{metric}_few_episodes"]
            yield {
                "bet": shape,
                "seeds": rows.seeds.iloc[0],
                "episodes": episodes,
                "metric": metric,
                "evaluations": len(rows),
                "covered": covered.mean(),
                "marked": marked.mean(),
                "missed_unmarked": (~covered & ~marked).mean(),
            }


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for i, (seeds, episodes) in enumerate(SIZES):
            bets.train(folder, [0], seeds)
            rows += measure(folder, episodes, range(i * EVALUATIONS, (i + 1) * EVALUATIONS))
    save("coverage", rows)


if __name__ == "__main__":
    main()
