"""A backtest of two rules on a Gym task, with each day played once: 3,650 days beside 365."""

import tempfile
from pathlib import Path

from experiments.measure import rcai_command, save

TASK = """
import gymnasium
import numpy as np


class Days(gymnasium.Env):
    action_space = gymnasium.spaces.Box(0.0, 1.0, (1,))

    def __init__(self, days=365):
        self.prices = np.random.default_rng(0).lognormal(3, 1, (days, 24))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.hour = int(self.np_random.integers(len(self.prices))), 0
        return self.prices[self.day, :1], {}

    def step(self, share):
        earned = (self.prices[self.day, self.hour] - 20) * share[0]
        self.hour += 1
        info = {"scenario": np.datetime64("2010-01-01") + self.day}
        return self.prices[self.day, self.hour % 24, None], earned, self.hour == 24, False, info


def sell(obs, key):
    return np.ones(1)


def careful(obs, key):
    return 1.0 * (obs > 20)
"""


def measure(days):
    with tempfile.TemporaryDirectory() as scratch:
        (code := Path(scratch, "days.py")).write_text(TASK)
        folder = "--dir", Path(scratch, "results")
        for rule in ("sell", "careful"):
            rcai_command("add", f"{code}:{rule}", "--env", f"{code}:Days", "--env-arg", f"days={days}", *folder)
        used = [rcai_command("robustness", "--episodes", days, *folder), rcai_command("report", *folder)]
    return {"days": days, "seconds": sum(each.seconds for each in used), "peak_gb": max(each.peak_gb for each in used)}


if __name__ == "__main__":
    save("many-scenarios", [measure(365), measure(3650)])
