"""Train and evaluate both learners for a few steps on every gymnax task with vector observations."""

import tempfile

import gymnax
import numpy as np

import rcai
from experiments.measure import save

rows = []
for name in gymnax.registered_envs:
    if name == "MNISTBandit-bsuite":  # its observations are images, which it would download
        continue
    env, params = gymnax.make(name)
    if np.size(env.observation_space(params).shape) > 1:
        continue
    rows.append({"task": name})
    for algo in ("rsac", "rspg"):
        with tempfile.TemporaryDirectory() as folder:
            trained = rcai.train(folder, env=name, algo=algo, eta=0.1, seeds=1, steps=150, hidden=[8], batch_size=2)
            costs = rcai.robustness(folder, episodes=2).summary["mean"]
        rows[-1][algo] = trained.agents.status.item() if np.isfinite(costs).all() else "no finite cost"
    print(rows[-1])
save("gymnax-tasks", rows)
assert all(row[algo] == "done" for row in rows for algo in ("rsac", "rspg"))
