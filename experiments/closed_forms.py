"""Do the learners reach the closed forms of the probes? python -m experiments.closed_forms [PROBE ...]"""

import sys

import numpy as np
import pandas as pd

import rcai
from experiments.measure import ROOT, save_part
from experiments.probes import gamble_optimum, lottery_value, wager_optimum
from rcai.store.folder import Folder

PROBES, FOLDER, SEEDS = ROOT / "experiments" / "probes.py", ROOT / "runs" / "closed-forms", 10
ETAS, TAILS = (-1.0, 0.0, 1.0), (0.05, 0.2, 0.5)


def row(task, learner, eta, exact, learned):
    errors = 100 * (np.asarray(learned) / exact - 1)
    figures = {"exact": exact, "learned": np.mean(learned), "error_percent": errors.mean()}
    return {"task": task, "learner": learner, "eta": eta, **figures, "worst_seed_percent": abs(errors).max()}


def lottery(eta=0.5):
    """The critics' mean Q, from the log."""
    rcai.train(FOLDER, env=f"{PROBES}:Lottery", preset="fast", eta=eta, seeds=SEEDS, name="lottery")
    log = pd.read_parquet(FOLDER / "training.parquet").query("variant == 'lottery'")
    learned = log[log.step > 0.9 * log.step.max()].groupby("seed").q.mean()
    yield row("lottery value", "rsac stable", eta, lottery_value(0.1, 10, eta), learned)


def wager(seeds=3):
    for algo in ("cvar", "dsac"):
        trained = rcai.train(FOLDER, env=f"{PROBES}:Wager", algo=algo, tail=TAILS, seeds=seeds, episodic=algo == "cvar")
        for tail, name in zip(TAILS, trained.variants, strict=True):
            policies = [rcai.load_policy(FOLDER, 0, seed, name) for seed in range(seeds)]
            stakes = [policy(np.zeros(1), time=0, spent=0.0).item() for policy in policies]
            yield row("wager stake", f"{algo}, tail {tail}", 0.0, wager_optimum(tail), stakes)


def stakes_of(name, **options):
    rcai.train(FOLDER, env=f"{PROBES}:Gamble", preset="fast", eta=ETAS, seeds=SEEDS, name=name, **options)
    gamma = Folder(FOLDER).variants()[name].settings["gamma"]
    for eta in ETAS:
        stakes = [rcai.load_policy(FOLDER, eta, seed, name)(np.zeros(2)).item() for seed in range(SEEDS)]
        yield row("gamble stake", name, eta, gamble_optimum(eta, gamma), stakes)


def gamble():
    yield from stakes_of("rsac stable, value network", value_network=True)
    # Episodes of two steps: the default of 16 an update suits the pendulum's 200.
    for lr in (0.003, 0.001):
        yield from stakes_of(f"rspg paper, lr {lr}", algo="rspg", loss="paper", batch_size=256, steps=10**6, lr=lr)


CHECKS = {check.__name__: check for check in (lottery, gamble, wager)}
for name in sys.argv[1:] or CHECKS:
    save_part("closed-forms", CHECKS[name](), "task")
