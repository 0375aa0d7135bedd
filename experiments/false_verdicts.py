"""How often does `report` give a verdict on a mean that is the same for every policy?

Agents at two η, which stake differently, are evaluated again and again with `robustness` and judged by
`report` with its defaults. Their CVaR truly differs. Once that is found, Holm's correction tests the
mean at the full 5%, so this is the hardest case for it.
"""

import tempfile

import numpy as np
from scipy import stats

from experiments import bets
from experiments.measure import save

EVALUATIONS, EPISODES, ETAS = 200, 1000, (0, 2)


def measure(folder, shape, eval_seeds):
    """One row: the shares of these evaluations that ended in each way."""
    reports = [bets.evaluate_afresh(folder, s, EPISODES, shape=[bets.SHAPES.index(shape)]) for s in eval_seeds]
    on_mean, on_cvar = np.array([report.comparisons.verdict for report in reports]).T
    neutral, averse = np.mean([report.summary.cvar for report in reports], axis=0) / bets.true_cvar(shape)
    false = int(np.isin(on_mean, ["better", "worse"]).sum())
    interval = stats.binomtest(false, len(reports)).proportion_ci()
    return {
        "bet": shape,
        "seeds": reports[0].summary.seeds[0],
        "evaluations": len(reports),
        "false": false / len(reports),
        "false_low": interval.low,
        "false_high": interval.high,
        "withheld": np.mean(on_mean == "too few episodes"),
        "cvar_better": np.mean(on_cvar == "better"),
        "neutral_stake": neutral,
        "averse_stake": averse,
    }


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for seeds in (10, 20):
            bets.train(folder, ETAS, seeds)
            for shape in bets.SHAPES[:3]:
                first = EVALUATIONS * len(rows)
                rows.append(measure(folder, shape, range(first, first + EVALUATIONS)))
    save("false-verdicts", rows)


if __name__ == "__main__":
    main()
