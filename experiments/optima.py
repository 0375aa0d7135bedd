"""Every learner beside the exact optima, on the built-in tasks that have one for a whole episode.

python -m experiments.optima [TASK ...] trains what runs/optima lacks, and renews those tasks' summaries.
See docs/validation.md and docs/learners.md.
"""

import sys
import time

import numpy as np
import pandas as pd

import rcai
from experiments import optima_chart
from experiments.measure import ROOT, SUMMARIES, save_part
from rcai.analysis.statistics import cvar, mean_interval
from rcai.errors import InputError
from rcai.tasks import built_in

TASKS = ("inventory", "hedge", "put", "point-mass", "maze", "cliff")
FOLDER, SEEDS, TAIL, EPISODES = ROOT / "runs" / "optima", 10, 0.05, 10_000
AUTO = {"preset": "auto", "episodic": True}
VARIANTS = {
    "rsac": AUTO,
    "cvar": AUTO | {"algo": "cvar", "tail": TAIL},
    "dsac": AUTO | {"algo": "dsac", "tail": TAIL},
    "first release": {"preset": "fast", "episodic": False},
}


def seeds_of(task):
    """A row for each agent: its sampled mean and CVaR, its exact ρ_η, and what it took to train."""
    folder, known, rows = FOLDER / task, built_in(task), []
    for name, options in VARIANTS.items():
        etas = [0.0] if "tail" in options else [0.0, known.telling_eta]
        began = time.process_time()
        trained = rcai.train(folder, env=task, name=name, eta=etas, seeds=SEEDS, **options)
        seconds = (time.process_time() - began) / trained.trained if trained.trained else np.nan
        print(task, name, f"{seconds:.1f} s an agent", *trained.warnings, sep="\n  ", flush=True)
        rcai.robustness(folder, variant=name, episodes=EPISODES, deterministic=True)
        episodes = pd.read_parquet(folder / "robustness.parquet", filters=[("variant", "==", name)])
        for (eta, seed), own in episodes.groupby(["eta", "seed"]):
            costs = own.cost.to_numpy(float)
            row = {"variant": name, "eta": eta, "seed": seed, "mean": costs.mean(), "cvar": float(cvar(costs, TAIL))}
            if "tail" not in options and np.isfinite(costs).all():
                policy = rcai.load_policy(folder, eta, seed, name)
                row["risk"] = known.score(known.task, lambda obs, t, act=policy: np.asarray(act(obs, time=t)), eta)
            rows.append(row | {"seconds": seconds})
    return pd.DataFrame(rows)


def exact_rows(task):
    """The exact policies' mean and CVaR on the same episodes."""
    folder, eta = FOLDER / task, built_in(task).telling_eta
    rcai.solve(folder, env=task, eta=[0, eta], gamma=1, name="exact")
    names = ["exact"]
    try:
        names.append(rcai.solve(folder, env=task, tail=TAIL, name="exact cvar").variant)
    except InputError as refusal:
        print(refusal)
    rcai.robustness(folder, variant=names, episodes=EPISODES, deterministic=True)
    episodes = pd.read_parquet(folder / "robustness.parquet", filters=[("variant", "in", names)])
    for (name, eta, seed), own in episodes.groupby(["variant", "eta", "seed"], observed=True):
        costs = own.cost.to_numpy(float)
        yield {"variant": name, "eta": eta, "seed": seed, "mean": costs.mean(), "cvar": float(cvar(costs, TAIL))}


def gaps(task, seeds):
    """ρ_η above the optimum: as a percentage of it, and of the way from there to a random policy."""
    known = built_in(task)
    for (name, eta), own in seeds[seeds.variant.isin(["rsac", "first release"])].groupby(["variant", "eta"]):
        least, at_random = known.optimum(known.task, eta), known.random_score(known.task, eta)
        row = {"task": task, "variant": name, "eta": eta, "seeds": len(own), "diverged": own.risk.isna().sum()}
        mean, half = map(float, mean_interval(own.risk.to_numpy()))
        mean, worst = (np.inf if np.isinf(own.risk).any() else mean), own.risk.max()
        row |= {"optimum": least, "random": at_random, "risk": mean, "risk_95": half, "worst": worst}
        for column, unit in (("percent", abs(least)), ("way_percent", at_random - least)):
            if unit > 1e-4 * (at_random - least):
                row |= {column: 100 * (mean - least) / unit, f"worst_{column}": 100 * (worst - least) / unit}
        yield row | {"seconds": own.seconds.mean()}


def comparison(task, seeds):
    for (name, eta), own in seeds[seeds.variant != "first release"].groupby(["variant", "eta"]):
        row = {"task": task, "variant": name, "eta": eta, "seeds": len(own), "diverged": own["mean"].isna().sum()}
        for metric in ("mean", "cvar"):
            row[metric], row[f"{metric}_95"] = map(float, mean_interval(own[metric].to_numpy()))
        yield row | {"seconds": own.seconds.mean()}


def main():
    for task in sys.argv[1:] or TASKS:
        if not (scores := FOLDER / f"{task}.parquet").exists():
            pd.concat([seeds_of(task), pd.DataFrame(exact_rows(task))]).to_parquet(scores)
        seeds = pd.read_parquet(scores)
        save_part("optima", gaps(task, seeds), "task")
        save_part("learners", comparison(task, seeds), "task")
    optima_chart.draw(pd.read_csv(SUMMARIES / "learners.csv"), ROOT / "docs" / "figures" / "learners.png")


if __name__ == "__main__":
    main()
