"""rcai beside release 0.1.0 and its peers on a CPU, one after another. See docs/benchmark.md."""

import argparse

import numpy as np
import pandas as pd

from experiments.benchmark import chart, limits, runners
from experiments.benchmark.runners import CORES, Peer, Work
from experiments.measure import ROOT, SUMMARIES, release

# rejax takes a time limit for a real end, and of four settings tried it learns fastest with this γ.
REJAX = Peer("rejax", "rejax", goal_gamma=0.99)
PEERS = [
    REJAX,
    REJAX._replace(name="rejax, a device per core", devices=len(CORES)),
    Peer("SBX", "sbx", pinned=True),
    Peer("Stable-Baselines3", "sb3", pinned=True),
]
CASES = [Work(256, 4), Work(64, 20)]
TO_GOAL = Work(64, 20, batch_size=128)


def case_name(work):
    return f"{work.hidden}×{work.hidden}, {work.agents} agents"


def speed(given):
    for work in CASES:
        with release("0.1.0") as source:
            measured = {
                "rcai": runners.rcai_speed(work, given.seconds),
                "rcai 0.1.0": runners.rcai_speed(work, given.seconds, source),
            }
        for peer in PEERS:
            # The others train one agent at a time in each process, so more agents only take longer.
            agents = len(CORES) if peer.pinned else work.agents
            measured[peer.name] = runners.peer_speed(peer, work, given.seconds / 3, agents)
        for runner, figures in measured.items():
            ms = figures["ms"]
            spread = {"ms": np.median(ms), "ms_low": min(ms), "ms_high": max(ms)}
            ratio = np.median(measured[REJAX.name]["ms"]) / np.median(ms)
            gflops = limits.flops_per_update(work) / np.median(ms) / 1e6
            yield {"case": case_name(work), "runner": runner, **figures, **spread, "ratio": ratio, "gflops": gflops}


def goal(given):
    yield {"runner": "rcai", **runners.rcai_to_goal(TO_GOAL, runners.ROUND, envs=16)}
    with release("0.1.0") as source:
        yield {"runner": "rcai 0.1.0", **runners.rcai_to_goal(TO_GOAL, 4000, envs=1, source=source)}
    for peer in PEERS:
        if peer.name in given.to_goal:
            yield {"runner": peer.name, **runners.peer_to_goal(peer, TO_GOAL, given.patience)}


def bounds(_):
    for work in CASES:
        for name, values in pd.DataFrame(limits.in_turns(work)).items():
            low, median, high = values.quantile([0.25, 0.5, 0.75])
            yield {"case": case_name(work), "figure": name, "value": median, "quartile_1": low, "quartile_3": high}


def main():
    parts = {"speed": speed, "goal": goal, "limits": bounds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--seconds", type=float, default=12, help="About how long each timed run of rcai trains.")
    parser.add_argument("--to-goal", nargs="+", default=["SBX"], choices=[peer.name for peer in PEERS])
    parser.add_argument("--patience", type=float, default=900, help="The seconds that a peer gets to reach the goal.")
    given = parser.parse_args()
    files = {name: SUMMARIES / f"benchmark-cpu-{name}.parquet" for name in parts}
    for name in given.parts:
        frame = pd.DataFrame(parts[name](given))
        frame.to_parquet(files[name])
        print(frame.to_string(index=False, float_format="{:.4g}".format), flush=True)
    figure = ROOT / "docs" / "figures" / "benchmark-cpu.png"
    chart.draw(pd.read_parquet(files["speed"]), pd.read_parquet(files["goal"]), figure)


main()
