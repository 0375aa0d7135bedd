"""An update at 64×64 beside release 0.3.0's, and without each trick of policies/arithmetic.py, in turns."""

import os
import subprocess
import sys

import pandas as pd

from experiments.measure import ROOT, release, save

TURNS = 60
UPDATES = 400
CASES = {"fast, batch 256": "Work(64, 1, 256), 1", "auto, batch 128": "Work(64, 1, 128), 1, preset='auto'"}
WITHOUT = {
    "rcai": "",
    "without the written-out gradient": "arithmetic.multiply_in_training = arithmetic.multiply",
    "without the reshaped relu": "arithmetic.relu = jax.nn.relu",
}
RUNNER = """
import sys
from experiments.benchmark.limits import jax, updater
from experiments.benchmark.runners import Work
{change}
run = updater({case})
for _ in sys.stdin:
    print(run({updates}), flush=True)
"""


def runner(source, case, change=""):
    """A process that times some updates whenever it reads a line."""
    script = RUNNER.format(change=change, case=case, updates=UPDATES)
    env = os.environ | {"PYTHONPATH": str(source)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script], cwd=source.parent, env=env, **pipes)


def turn(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def measure(old):
    for name, case in CASES.items():
        runners = {"rcai 0.3.0": runner(old, case)}
        for label, change in WITHOUT.items():
            runners[label] = runner(ROOT / "src", case, f"from rcai.policies import arithmetic\n{change}")
        turns = pd.DataFrame([{label: turn(each) for label, each in runners.items()} for _ in range(1 + TURNS)])[1:]
        for label, process in runners.items():
            process.communicate()
            low, ratio, high = (turns[label] / turns["rcai"]).quantile([0.25, 0.5, 0.75])
            yield {"case": name, "runner": label, "ms": turns[label].median(), "ratio": ratio, "low": low, "high": high}


if __name__ == "__main__":
    with release("0.3.0") as old:
        save("update-time", measure(old))
