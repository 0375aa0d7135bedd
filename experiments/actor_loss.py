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
    def update(self, hyper, learned, batch, draw):
        """b(x) is a at a second sample, before this update."""
        action, log_pi = self.sample(learned["actor"].weights, batch.obs, jnp.roll(draw.noise[1], 1, 0))
        q = self.q_of(hyper, self.critique(learned["critics"].weights, batch.obs, action))
        self.baseline = q + hyper.epsilon * log_pi
        return super().update(hyper, learned, batch, draw)

    def actor_loss(self, hyper, soft_q):
        """It follows its tangent above the critic's last cap."""
        slope = 1 + hyper.eta * exp_transform(capped(soft_q - self.baseline, hyper.eta, 5.0), hyper.eta)
        return jax.lax.stop_gradient(slope) * soft_q


EXPONENTIAL = LEARNERS["rsac"]._replace(where=f"{__name__}:ExponentialActor")
rows = []
for env, eta, table, column in (("pendulum", 1, "robustness", "cost"), ("lqg", 0.6, "gains", "gain")):
    for name, learner in (("SAC's", LEARNERS["rsac"]), ("exponential", EXPONENTIAL)):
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
