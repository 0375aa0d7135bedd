"""What each part of the preset `auto` is worth: train RSAC without it, on a task where it matters.

python -m experiments.ablation [PART ...] renews those rows of the summary. See docs/method.md.
"""

import sys
import tempfile
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np

import rcai
from experiments import reach
from experiments.measure import save_part
from rcai.learning.auto.normalisation import Normaliser, RunningNormaliser
from rcai.learning.learner import Learner

AUTO = "rcai.learning.auto"
CRITICS = "rcai.learning.actor_critic.CriticLearner"
RSAC = "rcai.learning.learners.rsac.RSAC"
SEEDS = {"pendulum": 20, "CartPole-v1": 10, "Acrobot-v1": 20}
"""Any other task has 3."""
ETAS = {task: etas[-1] for task, etas in reach.ETAS.items()} | {"pendulum": -1, "CartPole-v1": 0, "Acrobot-v1": 0}

PARTS = {
    "observation normalisation": ("Drift", patch.object(RunningNormaliser, "input_map", Normaliser.input_map)),
    "cost scaling": ("inventory", patch.object(RunningNormaliser, "units", Normaliser.units)),
    "entropy annealing": ("point-mass", patch(f"{AUTO}.normalisation.FIRST_EPSILON", 0.003)),
    "early termination": ("Drift", patch(f"{AUTO}.adaptation.RUNAWAY", 0)),
    "held exploration": ("inventory", patch(f"{AUTO}.exploration.RANDOM_SHARE", 0)),
    "weighting by noise": ("hedge", patch(f"{RSAC}._weighs_by_noise", False)),
    "cross-entropy": ("CartPole-v1", patch(f"{RSAC}.has_sacs_actor_loss", False)),
    "rare states": ("Battery", patch(f"{CRITICS}.rare_rows", 0)),
    "floor on targets": ("pendulum", patch(f"{RSAC}._floored", lambda self, hyper, values: values)),
    "layer normalisation": ("Acrobot-v1", patch(f"{CRITICS}.critic_network", Learner.mlp)),
    "checkpoint selection": ("CartPole-v1", patch(f"{AUTO}.checkpoints.EPISODES", 0)),
    "SOAP": ("hedge", patch("rcai.learning.settings.LossSettings._with_soap", lambda values: {})),
}


def risk_of(task, policy):
    """ρ_η where the optimum is known, as docs/learners.md measures it, and else the mean cost."""
    if task not in reach.ETAS:
        return rcai.evaluate(policy, task, episodes=200, deterministic=True).mean()
    return [*reach.risks(task, ETAS[task], policy).values()][-1]


def row_of(part, task):
    """It runs in a process of its own, since rcai keeps the programs that it has compiled."""
    if part != "none":
        PARTS[part][1].start()
    eta, seeds = ETAS[task], SEEDS.get(task, 3)
    with tempfile.TemporaryDirectory() as folder:
        env = reach.env_of(task) if task in reach.ETAS else task
        agents = rcai.train(folder, algo="rsac", env=env, eta=eta, seeds=seeds).agents
        done = agents.seed[agents.status == "done"]
        risks = [risk_of(task, rcai.load_policy(folder, eta, seed)) for seed in done] or [np.nan]
    row = {
        "run": f"{task} without {part}",
        "without": part,
        "task": task,
        "eta": eta,
        "seeds": seeds,
        "diverged": seeds - len(done),
    }
    row |= {"optimum": risk_of(task, None) if task in reach.ETAS else np.nan}
    row |= {"risk": np.mean(risks), "best": np.min(risks), "worst": np.max(risks)}
    print(row, flush=True)
    return row


if __name__ == "__main__":
    parts = sys.argv[1:] or PARTS
    cells = [(part, PARTS[part][0]) for part in parts]
    cells += dict.fromkeys(("none", task) for _, task in cells)
    with get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        save_part("ablation", pool.starmap(row_of, cells, chunksize=1), "run")
