"""The least EVaR of two problems of Hau, Petrik and Ghavamzadeh (AISTATS 2023, Table 2), as rewards.

    python -m experiments.published_evar FOLDER

FOLDER holds machine.csv and ruin.csv, from github.com/MonkieDein/DRA-Q-LA. `followed` checks each answer without the
solver: it takes the policy through the file's rows, and finds the EVaR of that policy alone.
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize

import rcai
from experiments.measure import save

TAIL = 0.1
PROBLEMS = {"machine": (0.8, 100, 1, -6.73), "ruin": (0.95, 200, 8, 5.34)}
"""γ, horizon, first state, and the paper's figure, which is sampled."""


def followed(file, policy, gamma, start):
    rows = pd.read_csv(file).merge(policy, left_on=["idstatefrom", "idaction"], right_on=["state", "action"])
    steps = [step for _, step in rows.groupby("t")]

    def bound(eta):
        """The weight of a state is E[exp(η · cost so far); being there]."""
        weights = 1.0 * (np.arange(rows.idstateto.max() + 1) == start)
        for t, step in enumerate(steps):
            moved = weights[step.idstatefrom] * step.probability * np.exp(-eta * gamma**t * step.reward)
            weights = np.bincount(step.idstateto, moved, len(weights))
        return math.log(weights.sum() / TAIL) / eta

    return optimize.minimize_scalar(bound, bounds=(0.01, 5)).fun


def main(folder):
    rows = []
    for name, (gamma, horizon, start, published) in PROBLEMS.items():
        file = Path(folder) / f"{name}.csv"
        with tempfile.TemporaryDirectory() as results:
            tables = rcai.solve_file(file, results, gamma=gamma, horizon=horizon, evar=TAIL, start=start).tables
        found = tables["values"].iloc[0]
        again = followed(file, tables["policy"], gamma, start)
        rows.append({"problem": name, "evar": -found.evar, "eta": found.eta, "followed": -again, "paper": published})
    save("published-evar", rows)


if __name__ == "__main__":
    main(sys.argv[1])
