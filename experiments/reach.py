"""How near a learner comes to the optimum, with its defaults. See docs/learners.md.

python -m experiments.reach [ALGO [TASK ...]] trains what runs/reach lacks, and renews those rows of the summary.
"""

import sys
import time
from functools import partial

import numpy as np

import rcai
from experiments import hard_tasks, unseen_tasks
from experiments.measure import ROOT, save_part
from rcai.risk import entropic_risk
from rcai.tasks import built_in

SEEDS = range(20, 25)
EPISODES = 20_000
ETAS = {
    "inventory": (0, 0.005),
    "hedge": (0.02,),
    "put": (20,),
    "point-mass": (0, -0.5),
    "maze": (0, 0.02),
    "Drift": (0, 0.004),
    "Battery": (0.002,),
    "Fund": (2e-5,),
    "PowerGrid": (0.011,),
    "Dam": (0.00125,),
    "Overhaul": (0,),
    "Restock": (0,),
    "Masses": (0.02,),
    "Quotes": (0.1,),
    "Fishery": (0.02,),
}


def module_of(task):
    return hard_tasks if hasattr(hard_tasks, task) else unseen_tasks


def env_of(task):
    return task if built_in(task) else f"{module_of(task).__file__}:{task}"


def risks(task, eta, policy=None):
    """ρ_η of a policy or of the best one: in the exact model, on common episodes, or both."""
    if known := built_in(task):
        if policy is None:
            return {"exact": known.model.optimum(known.task, eta)}
        return {"exact": known.model.score(known.task, lambda obs, t: np.asarray(policy(obs, time=t)), eta)}
    model = getattr(module_of(task), task)
    found = {"exact": model.risk(eta, policy)} if hasattr(model, "risk") else {}
    if hasattr(model, "optimum"):
        costs = rcai.evaluate(policy or model.optimum(eta), env_of(task), episodes=EPISODES, deterministic=True)
        found["sampled"] = entropic_risk(costs, eta)
    return found


def rows_of(algo, task):
    folder = ROOT / "runs" / "reach" / task
    etas = ETAS[task][-1:] if algo == "best" and task != "point-mass" else ETAS[task]  # `best` is slow
    train = partial(rcai.train, folder, name=algo, algo=algo, env=env_of(task), episodic=True, eta=etas)
    began = time.process_time()
    trained = train(first_seed=SEEDS.start, seeds=len(SEEDS))
    seconds = (time.process_time() - began) / trained.trained if trained.trained else np.nan
    print(algo, task, *trained.warnings, sep="\n  ", flush=True)
    for eta, agents in trained.agents.groupby("eta"):
        done = agents[agents.status == "done"]
        scores = [risks(task, eta, rcai.load_policy(folder, eta, seed, algo)) for seed in done.seed]
        row = {"run": f"{algo} {task}", "eta": eta, "seeds": len(agents), "diverged": len(agents) - len(done)}
        for measure, least in risks(task, eta).items():
            each = np.array([score[measure] for score in scores])
            found = {"measure": measure, "optimum": least, "risk": each.mean(), "worst": each.max()}
            above = {"percent": each.mean() - least, "worst_percent": each.max() - least}
            found |= {name: 100 * gap / abs(least) for name, gap in above.items()}
            winners = " ".join(done.winner) if "winner" in done else ""
            yield row | found | {"seconds": seconds, "warnings": len(trained.warnings), "winners": winners}


if __name__ == "__main__":
    for algo in sys.argv[1:2] or ("rsac", "best"):
        for task in sys.argv[2:] or ETAS:
            save_part("reach", rows_of(algo, task), "run")
