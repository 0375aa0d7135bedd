"""All that the docs want to know of an accelerator, offline: python -m experiments.accelerator [--rehearse]

It uses the packages that are there. Each figure is written as it comes, and a part that fails does not stop
the others. The comparisons with rejax and Playground are skipped where those are not installed.
 This process never starts JAX's backend, since only one process at a time can hold a TPU.
See docs/benchmark.md.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import traceback
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
EXAMPLE = f"{ROOT}/experiments/examples/learner.py:Example"
HAS_REJAX = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('rejax'))"


def check_packages():
    """Before any of them is imported, since an offline machine may have JAX and little else."""
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lacking = [each for each in needed if not find_spec(re.split("[<>=]", each)[0].replace("pillow", "PIL"))]
    if lacking:
        names = " ".join(f"'{each}'" for each in lacking)
        sys.exit(
            f"Packages are missing. Fetch them elsewhere with `pip download --no-deps {names}`, which leaves your JAX "
            "alone, and install them here with `pip install --no-deps`. Then `pip check` names any that they need."
        )


check_packages()

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402

from experiments import three_commands  # noqa: E402
from experiments.benchmark.runners import Peer, Work, update_times  # noqa: E402
from experiments.measure import SUMMARIES, rcai_command, same_results  # noqa: E402
from rcai.learning import LEARNERS  # noqa: E402


def device_of(folder):
    """As the trained agents themselves recorded it."""
    agents = pd.read_parquet(folder / "agents.parquet")
    return ", ".join(sorted(set(agents.device[agents.algo != "exact"])))


def in_a_process(expression):
    script = f"import json, jax; from experiments.benchmark.limits import *; print(json.dumps({expression}))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).splitlines()[-1])


def trained_and_evaluated(name, folder, words, episodes):
    seconds = rcai_command("train", *words, "--dir", folder).seconds
    rcai_command("robustness", "--deterministic", "--episodes", episodes, "--dir", folder)
    cost = pd.read_parquet(folder / "robustness.parquet").cost.mean(skipna=False)
    if not np.isfinite(cost):
        raise RuntimeError(f"{name} has a cost that is not finite")
    yield f"{name}: seconds to train", seconds, device_of(folder)
    yield f"{name}: mean cost", cost, device_of(folder)


def learners(given, scratch):
    for algo in (*LEARNERS, EXAMPLE):
        name = algo.rpartition(":")[2]
        words = "--env", "inventory", "--algo", algo, *(("--seeds", 2, "--steps", 2000) if given.rehearse else ())
        yield from trained_and_evaluated(f"{name} on inventory", scratch / name, words, 2000)


def playground(given, scratch):
    if not find_spec("mujoco_playground"):
        print("Skipped Playground, which is not installed.", flush=True)
        return
    size = ("--seeds", 1, "--steps", 200, "--horizon", 20) if given.rehearse else ("--seeds", 10, "--steps", 320_000)
    words = "--env", "playground:CartpoleSwingup", "--envs", 32, *size
    yield from trained_and_evaluated("CartpoleSwingup", scratch / "cartpole", words, 20)


def commands(given, scratch):
    figures = three_commands.measure("--steps 400" if given.rehearse else "")
    device = figures.pop("device")
    for name, value in figures.items():
        yield f"the three commands: {name}", value, device


def frontier(given, scratch):
    size = ("--seeds", 2, "--steps", 400, "--hidden", 8) if given.rehearse else ()
    usage = rcai_command("frontier", "--env", "inventory", *size, "--dir", scratch / "r", cache=scratch / "cache")
    table = pd.read_parquet(scratch / "r" / "report" / "frontier.parquet")
    device = device_of(scratch / "r")
    yield "frontier on inventory: seconds", usage.seconds, device
    yield "frontier on inventory: the chosen CVaR", table.cvar[table.chosen].item(), device


def resuming(given, scratch):
    from experiments.kills import EAGER, saved_steps

    words = ["train", "--seeds", "4", "--steps", "64000" if given.rehearse else "160000", "--envs", "16", "--dir"]
    process = subprocess.Popen([sys.executable, "-c", EAGER, *words, scratch / "cut"], stdout=subprocess.DEVNULL)
    while process.poll() is None and not saved_steps(scratch / "cut"):
        time.sleep(0.02)
    process.kill()
    if process.wait() != -signal.SIGKILL:
        raise RuntimeError("training ended before it could be killed")
    for name in ("cut", "whole"):
        rcai_command(*words, scratch / name)
    is_same = same_results(scratch / "cut", scratch / "whole")
    yield "killed and resumed: identical to a whole run", is_same, device_of(scratch / "cut")


def updates(given, scratch):
    work = Work(32, 4) if given.rehearse else Work(256, 100)
    precisions = "float32", "tensorfloat32", "bfloat16"
    device, times = in_a_process(f"(jax.devices()[0].device_kind, at_precisions({work}, {precisions}))")
    for precision, ms in zip(precisions, times, strict=True):
        yield f"rcai, {precision}: ms an agent-update", ms, device
    if subprocess.run([given.rejax, "-c", HAS_REJAX], check=False).returncode:
        print(f"Skipped rejax, which {given.rejax} does not have. --rejax names another Python.", flush=True)
        return
    times, devices = update_times([Peer("rejax", "rejax", python=given.rejax)], work, turns=3)
    if devices["rejax"] != device:
        raise RuntimeError(f"rejax ran on {devices['rejax']}, and rcai on {device}. Give it a JAX for this device.")
    yield "rejax: ms an agent-update", times.rejax.median(), device


PARTS = {part.__name__: part for part in (updates, commands, frontier, learners, resuming, playground)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--rehearse", action="store_true", help="Run the accelerators' loop on a CPU, at small sizes.")
    parser.add_argument("--rejax", default=sys.executable, help="A Python with rejax, if not this one.")
    parser.add_argument("--output", type=Path, help="Default: experiments/summaries/accelerator.csv")
    given = parser.parse_args()
    os.environ |= {"RCAI_LOCKSTEP": "1"} if given.rehearse else {}

    backend, version = in_a_process("(jax.default_backend(), jax.__version__)")
    if backend == "cpu" and not given.rehearse:
        sys.exit("JAX finds no accelerator. Install rcai with its extra `cuda` or `tpu`, or give --rehearse.")
    output = given.output or (os.devnull if given.rehearse else SUMMARIES / "accelerator.csv")
    rows = []
    failed = []
    for name in given.parts:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                for figure, value, device in PARTS[name](given, Path(scratch)):
                    print(f"{figure} = {value} on {device}", flush=True)
                    rows.append({"figure": figure, "value": value, "device": device, "jax": version})
                    pd.DataFrame(rows).to_csv(output, index=False)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
