"""rcai's defaults beside published optima. See docs/learners.md.

python -m experiments.published [INSTANCE ...] trains what runs/published lacks, and renews those rows of the summary.
"""

import sys

import numpy as np

import rcai
from experiments import published_tasks
from experiments.measure import ROOT, save_part
from experiments.reach import SEEDS, gaps, rivals

PERIODS, WARM_UP, EPISODES = 1000, 100, 5000
PATHS = 1_000_000
LOST_SALES = {4: (4.04, 4.40, 4.60, 4.73), 19: (6.68, 7.66, 8.36, 8.89)}
"""Zipkin's least mean cost a period, for each penalty and the lead times 1 to 4."""
BERMUDAN = {2: (13.88, 13.91), 5: (26.14, 26.17), 10: (38.30, 38.37)}
"""Becker, Cheridito and Jentzen's interval for the price, for each number of stocks. Gaps are from its middle."""

INSTANCES = {
    **{
        f"lost-sales-{penalty}-{lead}": (least, "LostSales", {"lead": lead}, {"penalty": penalty})
        for lead in (1, 2, 3, 4)
        for penalty, optima in LOST_SALES.items()
        for least in [optima[lead - 1]]
    },
    **{f"bermudan-{d}": (-np.mean(ends), "Bermudan", {"stocks": d}, {}) for d, ends in BERMUDAN.items()},
}


def mean_cost(policy, env, seed):
    """The mean cost and its standard error, on episodes that differ for each training seed."""
    if env.endswith("Bermudan"):
        costs = rcai.evaluate(policy, env, episodes=PATHS, training_seed=seed, deterministic=True)
    else:
        long = {"max_steps_in_episode": WARM_UP + PERIODS, "warm_up": WARM_UP}
        costs = rcai.evaluate(policy, env, long, EPISODES, training_seed=seed, deterministic=True) / PERIODS
    return costs.mean(), costs.std() / len(costs) ** 0.5


def row_of(instance):
    least, task, env_args, env_params = INSTANCES[instance]
    folder, env = ROOT / "runs" / "published" / instance, f"{published_tasks.__file__}:{task}"
    options = {"env_args": env_args, "env_params": env_params, "first_seed": SEEDS.start, "seeds": len(SEEDS)}
    agents = rcai.train(folder, env=env, **options).agents
    done = agents.seed[agents.status == "done"]
    costs, errors = np.array([mean_cost(rcai.load_policy(folder, seed=seed), env, seed) for seed in done]).T
    constant, _ = mean_cost(rivals(folder, 0, done.iloc[0])["constant"], env, 0)
    row = {"instance": instance, "seeds": len(agents), "diverged": len(agents) - len(done), "optimum": least}
    row |= {"cost": costs.mean(), "error": errors.mean() / len(done) ** 0.5} | gaps(costs, least)
    return row | {"constant_percent": gaps(constant, least)["percent"], "winners": " ".join(agents.winner)}


if __name__ == "__main__":
    for instance in sys.argv[1:] or INSTANCES:
        save_part("published", [row_of(instance)], "instance")
