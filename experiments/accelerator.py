"""All that the docs want to know of an accelerator, offline: python -m experiments.accelerator [--rehearse]

It uses the packages that are there. Each figure is written as it comes, and a part that fails does not stop
the others. See docs/benchmark.md.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd

from experiments import three_commands
from experiments.benchmark.runners import Peer, Work, peer_speed
from experiments.measure import ROOT, SUMMARIES, rcai_command, same_results
from rcai.agents import LEARNERS


def learners(given, scratch):
    import rcai

    for algo in LEARNERS:
        began, folder = time.perf_counter(), scratch / algo
        agents = rcai.train(
            folder, env="inventory", algo=algo, envs=None if algo == "rspg" else 16, seeds=2, steps=16_000
        ).agents
        cost = rcai.robustness(folder, episodes=200).summary["mean"].item()
        if set(agents.status) != {"done"} or not np.isfinite(cost):
            raise RuntimeError(f"{algo} diverged")
        yield f"{algo} trains and is evaluated: seconds", time.perf_counter() - began


def commands(given, scratch):
    for name, value in three_commands.measure("--steps 400" if given.rehearse else "").items():
        yield f"the three commands: {name}", value


def resuming(given, scratch):
    from experiments.kills import EAGER, saved_steps

    words = ["train", "--seeds", "4", "--steps", "64000" if given.rehearse else "640000", "--envs", "16", "--dir"]
    process = subprocess.Popen([sys.executable, "-c", EAGER, *words, scratch / "cut"], stdout=subprocess.DEVNULL)
    while process.poll() is None and not saved_steps(scratch / "cut"):
        time.sleep(0.02)
    process.kill()
    if process.wait() != -signal.SIGKILL:
        raise RuntimeError("training ended before it could be killed")
    for name in ("cut", "whole"):
        rcai_command(*words, scratch / name)
    yield "killed and resumed: identical to a whole run", same_results(scratch / "cut", scratch / "whole")


def updates(given, scratch):
    from experiments.benchmark.limits import update_ms

    work = Work(32, 4) if given.rehearse else Work(256, 100)
    for precision in ("float32", "tensorfloat32", "bfloat16"):
        yield f"rcai, {precision}: ms an agent-update", np.median(update_ms(work, work.agents, 2, precision=precision))
    rejax = peer_speed(Peer("rejax", "rejax", python=given.rejax), work, 2, work.agents)
    yield "rejax: ms an agent-update", np.median(rejax["ms"])


def study(given, scratch):
    words = ["train", "--preset", "paper", "--eta", "-0.02", "-0.01", "0", "0.01", "0.02"]
    size = ("--seeds", 1, "--steps", 150, "--hidden", 8) if given.rehearse else ("--seeds", 20)
    yield "one loss of the paper's study: seconds", rcai_command(*words, *size, "--dir", scratch / "paper").seconds


def main():
    own = ROOT / ".venv-rejax" / "bin" / "python"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="Run the accelerators' loop on a CPU, at small sizes.")
    parser.add_argument("--rejax", default=str(own) if own.exists() else sys.executable, help="A Python with rejax.")
    parser.add_argument("--output", type=Path, help="Default: experiments/summaries/accelerator.csv")
    given = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process shares the GPU with those that it starts
    os.environ |= {"RCAI_LOCKSTEP": "1"} if given.rehearse else {}

    import jax

    if jax.default_backend() == "cpu" and not given.rehearse:
        sys.exit("JAX finds no accelerator. Install rcai with its extra `cuda` or `tpu`, or give --rehearse.")
    output = given.output or (os.devnull if given.rehearse else SUMMARIES / "accelerator.csv")
    rows, failed = [("device", jax.devices()[0].device_kind), ("jax", jax.__version__)], []
    for part in (learners, updates, commands, resuming, study):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                for row in part(given, Path(scratch)):
                    print(*row, sep=" = ", flush=True)
                    rows.append(row)
                    pd.DataFrame(rows, columns=["figure", "value"]).to_csv(output, index=False)
        except Exception:
            traceback.print_exc()
            failed.append(part.__name__)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
