"""The default preset, with `--episodic` alone, on tasks that played no part in its tuning. See docs/validation.md."""

import numpy as np

import rcai
from experiments import unseen_tasks
from experiments.measure import ROOT, save

SEEDS = 5
TASKS = {"Execution": (unseen_tasks.execution_risk, 5e-6), "Turbine": (unseen_tasks.turbine_risk, 3e-6)}

rows = []
for name, (risk, telling) in TASKS.items():
    folder = ROOT / "runs" / "unseen" / name
    trained = rcai.train(folder, env=f"{unseen_tasks.__file__}:{name}", episodic=True, eta=[0, telling], seeds=SEEDS)
    print(name, *trained.warnings, sep="\n  ")
    for eta in (0, telling):
        learned, neutral = (
            [risk(eta, rcai.load_policy(folder, own, seed)) for seed in range(SEEDS)] for own in (eta, 0)
        )
        above = 100 * (np.array(learned) / risk(eta) - 1)
        row = {"task": name, "eta": eta, "optimum": risk(eta), "percent": above.mean(), "worst_percent": above.max()}
        rows.append(row | {"neutral_agents_percent": 100 * (np.mean(neutral) / risk(eta) - 1)})
save("unseen", rows)
