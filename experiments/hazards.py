"""Do risk-averse agents keep out of a hazard, and do as well as an oracle? See docs/playground.md.

Noise of size σ is worth a sure cost of ησ²/2 a step, so the oracle is a neutral agent that pays that cost.
A policy never sees the cost, so on the same episodes a sure cost of 1 adds the steps spent in the hazard.
"""

import argparse

import pandas as pd

import rcai
from experiments.measure import ROOT, save
from rcai.analysis.statistics import mean_interval

ENV = "playground:CartpoleSwingup"
ETA = 0.5
# A step pays at most 1. Balancing outside the region gives up about 0.04 of that, and the noise is worth 0.25.
NOISE = 1.0
SURE_COST = ETA * NOISE**2 / 2
# The penalty is worth 0.1 a step at η = 0, which a quick swing repays, and 1.8 at η = 0.5, which it does not.
PENALTY = {"hazard_penalty": 10.0, "hazard_chance": 0.01}
VARIANTS = {
    "region": ("region", [0, ETA], {"hazard_noise": NOISE}),
    "oracle": ("region", [0], {"hazard_noise": 0.0, "hazard_cost": SURE_COST}),
    "speed": ("speed", [0, ETA], PENALTY),
}


def measure(folder, name, episodes):
    """For each η, the mean over seeds of the steps in the hazard and of the cost, with the sure cost for the noise."""
    in_region = VARIANTS[name][0] == "region"
    vary = {"hazard_cost": [0, 1]} | ({"hazard_noise": [0]} if in_region else {})
    rcai.robustness(folder, variant=name, vary=vary, episodes=episodes, deterministic=True)
    rows = pd.read_parquet(f"{folder}/robustness.parquet", filters=[("variant", "==", name)])
    for eta, own in rows.groupby("eta"):
        costs = own.groupby(["seed", "hazard_cost"]).cost.mean().unstack()
        inside = costs[1] - costs[0]
        row = {"variant": name, "eta": eta, "seeds": len(costs), "diverged": int(inside.isna().sum())}
        for column, values in (("steps_in_hazard", inside), ("cost", costs[0] + in_region * SURE_COST * inside)):
            row[column], row[f"{column}_half_width"] = map(float, mean_interval(values.to_numpy(float)))
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default=ROOT / "runs" / "hazards")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--episodes", type=int, default=50)
    given = parser.parse_args()

    rows = []
    for name, (hazard, etas, sizes) in VARIANTS.items():
        options = {"env": ENV, "hazard": hazard, "env_params": sizes, "steps": given.steps}
        if hazard == "speed":  # half of the default run is enough where there is no oracle to match
            options |= {"steps": given.steps or 1_280_000, "buffer_size": 2**19}
        rcai.train(given.dir, name=name, eta=etas, seeds=given.seeds, **options)
        rows += measure(given.dir, name, given.episodes)
    oracle = next(row["cost"] for row in rows if row["variant"] == "oracle")
    for row in rows:
        if row["variant"] == "region":
            row["gap_to_oracle"] = (row["cost"] - oracle) / abs(oracle)
    save("hazards", rows)


if __name__ == "__main__":
    main()
