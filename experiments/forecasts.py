"""The forecast of `train` beside the time that it then takes, from an empty cache. See docs/benchmark.md.

Run it on an idle machine.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import gymnasium

from experiments.measure import ROOT, save

EXAMPLES = ROOT / "experiments" / "examples"
CASES = {
    "a JAX task, with best": {"env": "inventory"},
    "a quick Gym task": {"env": "battery.py:Battery", "algo": "rsac"},
    "a Gym task of 2 ms a step": {"env": f"{__file__}:slow", "steps": 8000},
}


class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


def slow():
    return Slow(gymnasium.make("Pendulum-v1"))


def row_of(case):
    """The clock starts at the first line of output."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/cache"
        os.chdir(EXAMPLES)
        import rcai

        lines = []
        rcai.train(
            scratch + "/results", seeds=2, progress=lambda step: lines.append((step, time.monotonic())), **CASES[case]
        )
    first, began = lines[0]
    return {"case": case, "forecast": first.seconds, "seconds": time.monotonic() - began}


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        save("forecasts", pool.map(row_of, CASES))
