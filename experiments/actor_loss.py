"""Should `stable` train its actor on SAC's loss, or on T_η(a − b(x))? The preset `fast`, 10 seeds each."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import pandas as pd

import rcai
from experiments.measure import save
from rcai.agents import LEARNERS
from rcai.agents.losses import capped
from rcai.agents.rsac import RSAC
from rcai.analysis.statistics import mean_interval
from rcai.risk import exp_transform


class ExponentialActor(RSAC):
    def actor_loss(self, actor, hyper, critics, obs, noise, value, loss):
        """b(x) is a at a second sample. The loss follows its tangent above the critic's last cap."""
        a, log_pi = super().actor_loss(actor, hyper, critics, obs, noise, value)[1]
        baseline = super().actor_loss(actor, hyper, critics, obs, jnp.roll(noise, 1, 0), value)[1][0]
        slope = 1 + hyper.eta * exp_transform(capped(a - baseline, hyper.eta, 5.0), hyper.eta)
        return (jax.lax.stop_gradient(slope) * a).mean(), (a, log_pi)


rows = []
for env, eta, table, column in (("pendulum", 1, "robustness", "cost"), ("lqg", 0.6, "gains", "gain")):
    for name, learner in (("SAC's", LEARNERS["rsac"]), ("exponential", f"{__name__}:ExponentialActor")):
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(LEARNERS, rsac=learner):
            began = time.perf_counter()
            rcai.train(folder, env=env, preset="fast", eta=eta, seeds=10)
            seconds = time.perf_counter() - began
            rcai.robustness(folder, lengths=[1.0] if env == "pendulum" else None, episodes=10_000)
            seeds = pd.read_parquet(Path(folder, f"{table}.parquet")).groupby("seed")[column].mean()
        mean, half = map(float, mean_interval(seeds.to_numpy()))
        figures = {"figure": column, "mean": mean, "mean_95": half, "diverged": seeds.isna().sum(), "seconds": seconds}
        rows.append({"task": env, "eta": eta, "actor": name} | figures)
save("actor-loss", rows)
