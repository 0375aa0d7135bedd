"""How many seeds does `report` need to find that risk aversion lowers the cliff's CVaR?

Seeds are added one at a time, as a user would add them, and `report` judges each folder with its defaults.
That is only one order of the seeds, so its test is also given every other set of as many seeds.
"""

import itertools
import tempfile

import numpy as np

import rcai
from experiments.measure import save
from rcai.analysis.comparisons import Pair, judge
from rcai.analysis.significance import MIN_SEEDS
from rcai.analysis.summary import cells_of
from rcai.store.episodes import list_evaluations
from rcai.store.folder import Folder

SEEDS, ETAS = 10, (0, 0.2)


def measure(folder, most_seeds, **settings):
    """A row for each number of seeds. `resolved` is the share of all `sets` of so many that call the CVaR better."""
    rows = []
    for seeds in range(MIN_SEEDS, most_seeds + 1):
        rcai.train(folder, env="cliff", preset="fast", eta=ETAS, seeds=seeds, **settings)
        rcai.robustness(folder)
        found = rcai.report(folder, figures=False).comparisons.set_index("metric").loc["cvar"]
        rows.append({"seeds": seeds, **found[["verdict", "difference", "low", "high", "p_value"]]})

    neutral, averse = cells_of(list_evaluations(Folder(folder), Folder(folder).select(None)))
    for row in rows:
        sets = itertools.combinations(range(most_seeds), row["seeds"])
        verdicts = [judge([Pair(averse.on(own), neutral.on(own))], ["mean", "cvar"]).verdict[1] for own in sets]
        row |= {"sets": len(verdicts), "resolved": np.mean(np.array(verdicts) == "better")}
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save("cliff-seeds", measure(folder, SEEDS))
