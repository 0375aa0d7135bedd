"""How near the default learner comes to the optimum, beside its own first stage and the best constant action.

python -m experiments.reach [TASK ...] trains what runs/reach lacks, and renews those rows of the summary. See
docs/learners.md.
"""

import sys
import time
from dataclasses import replace

import numpy as np

import rcai
from experiments import hard_tasks, unseen_tasks
from experiments.measure import ROOT, save_part
from rcai.learning.auto.normalisation import Moments
from rcai.learning.constant import as_actor
from rcai.policies.distributions import distribution_for
from rcai.risk import entropic_risk
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.tasks import built_in

SEEDS = range(40, 45)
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
    "Backlog": (0,),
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


def rivals(folder, eta, seed):
    """The policies of an agent's first stages, from the arrays that it keeps."""
    policy = rcai.load_policy(folder, eta, seed)
    (variant,) = Folder(folder).variants().values()
    ((_, kept),) = BatchStore(Folder(folder), variant).arrays("networks", [(eta, seed)])
    scales = Moments(*(kept[f"rsac.scales.inputs.{name}"] for name in Moments._fields))
    actor = scales.standardiser.folded_into({name: kept[f"rsac.actor.weights.{name}"] for name in policy.weights})
    constant = as_actor(kept["constant"], distribution_for(policy.actor.actions), actor)
    return {"rsac": replace(policy, weights=actor), "constant": replace(policy, weights=constant)}


def gaps(values, least):
    """How far above the `least` the mean of these values is, and the worst, in percent."""
    return {name: 100 * (of(values) - least) / abs(least) for name, of in (("percent", np.mean), ("worst", np.max))}


def rows_of(task, eta):
    """RSAC's stage is the first half of a run's progress, so the processor's time at that point is its own."""
    folder = ROOT / "runs" / "reach" / f"{task}-{eta:g}"
    clock = {0.0: np.nan, 1.0: np.nan}

    def note(progress):
        clock[progress.done] = time.process_time()

    trained = rcai.train(folder, env=env_of(task), eta=eta, first_seed=SEEDS.start, seeds=len(SEEDS), progress=note)
    print(task, *trained.warnings, sep="\n  ", flush=True)
    began, half, ended = np.interp([0, 0.5, 1], *zip(*sorted(clock.items()), strict=True))
    done = trained.agents[trained.agents.status == "done"]
    row = {"run": f"{task} {eta:g}", "seeds": len(SEEDS), "diverged": len(SEEDS) - len(done)}
    row |= {"seconds": (ended - began) / len(SEEDS), "rsac_seconds": (half - began) / len(SEEDS)}

    policies = [{"best": rcai.load_policy(folder, eta, seed), **rivals(folder, eta, seed)} for seed in done.seed]
    scores = {name: [risks(task, eta, each[name]) for each in policies] for name in policies[0]}
    for measure, least in risks(task, eta).items():
        found = {"measure": measure, "optimum": least}
        for name, of_seeds in scores.items():
            above = gaps([each[measure] for each in of_seeds], least)
            found |= {f"{name}_{figure}": value for figure, value in above.items()}
        yield row | found | {"warnings": len(trained.warnings), "winners": " ".join(done.winner)}


if __name__ == "__main__":
    for task in sys.argv[1:] or ETAS:
        for eta in ETAS[task]:
            save_part("reach", rows_of(task, eta), "run")
