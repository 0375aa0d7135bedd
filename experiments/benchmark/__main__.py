"""rcai beside its peers, one after another: python -m experiments.benchmark cpu|gpu. See docs/benchmark.md."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark import chart, limits, runners
from experiments.benchmark.runners import CORES, Peer, Work
from experiments.measure import ROOT, SUMMARIES, rcai_command

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process shares the GPU with those that it times
KIND = sys.argv[1]
ON_CPU = KIND == "cpu"
PRECISIONS = ("float32",) if ON_CPU else ("float32", "tensorfloat32", "bfloat16")
# rejax takes a time limit for a real end, and of four settings tried it learns fastest with this γ.
REJAX = Peer("rejax", "rejax", goal_gamma=0.99)
PEERS = [
    REJAX,
    *([REJAX._replace(name="rejax, a device per core", devices=len(CORES))] if ON_CPU else []),
    Peer("SBX", "sbx", pinned=ON_CPU),
    Peer("Stable-Baselines3", "sb3", pinned=ON_CPU),
]
# Work, and steps for rcai and for a peer. Keep rcai's runs over 30 s, so that each holds a checkpoint.
CASES = [(Work(256, 4), 1600, 240), (Work(64, 20), 3000, 360)] if ON_CPU else [(Work(256, 100), 40_000, 2000)]
TO_GOAL = Work(64, 20, batch_size=128)


def case_name(work):
    return f"{work.hidden}×{work.hidden}, {work.agents} agents"


def rcai_name(precision):
    return "rcai" if ON_CPU else f"rcai, {precision}"


def speeds():
    for work, steps, peer_steps in CASES:
        measured = {rcai_name(precision): runners.rcai_speed(work, steps, precision) for precision in PRECISIONS}
        for peer in PEERS:
            # The others train one agent at a time in each process, so more agents only take longer.
            agents = work.agents if peer.venv == "rejax" else len(CORES) if peer.pinned else 1
            measured[peer.name] = runners.peer_speed(peer, work, peer_steps, agents)
        for runner, figures in measured.items():
            ms = figures["ms"]
            spread = {"ms": np.median(ms), "ms_low": min(ms), "ms_high": max(ms)}
            ratio = np.median(measured[REJAX.name]["ms"]) / np.median(ms)
            gflops = limits.flops_per_update(work) / np.median(ms) / 1e6
            yield {"case": case_name(work), "runner": runner, **figures, **spread, "ratio": ratio, "gflops": gflops}


def times_to_goal():
    yield {"runner": "rcai", **runners.rcai_to_goal(TO_GOAL)}
    for peer in PEERS:
        yield {"runner": peer.name, **runners.peer_to_goal(peer, TO_GOAL)}


def bounds():
    for precision in PRECISIONS:
        yield f"GFLOP/s of a 2048×2048 multiply in {precision}", limits.multiply_rate(2048, 2048, 1, precision) / 1e9
    for work, _, steps in CASES:
        width = 1 if ON_CPU else work.agents
        rate = limits.multiply_rate(work.batch_size, work.hidden, width)
        yield f"{case_name(work)}: GFLOP/s of its own multiply", rate / 1e9
        ratios = limits.stable_over_plain(work, width, steps // 6)
        for name, share in (("lower quartile", 0.25), ("median", 0.5), ("upper quartile", 0.75)):
            yield f"{case_name(work)}: stable over plain SAC, {name}", np.quantile(ratios, share)
    for precision in () if ON_CPU else PRECISIONS:
        with tempfile.TemporaryDirectory() as scratch:
            study = f"train --preset paper --eta -0.02 -0.01 0 0.01 0.02 --seeds 20 --precision {precision}"
            usage = rcai_command(*study.split(), "--dir", Path(scratch, "results"), cache=Path(scratch, "cache"))
        yield f"seconds for one loss of the paper's study in {precision}", usage.seconds


def keep(part, rows):
    frame = pd.DataFrame(rows)
    frame.to_parquet(SUMMARIES / f"benchmark-{KIND}-{part}.parquet")
    print(frame.to_string(index=False, float_format="{:.4g}".format), flush=True)
    return frame


speed = keep("speed", speeds())
keep("limits", ({"figure": figure, "value": value} for figure, value in bounds()))
chart.draw(speed, keep("goal", times_to_goal()), ROOT / "docs" / "figures" / f"benchmark-{KIND}.png")
