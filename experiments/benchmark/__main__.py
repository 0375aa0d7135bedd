"""rcai beside release 0.3.0 and its peers on a CPU, in turns. See docs/benchmark.md."""

import argparse
import sys

import pandas as pd

from experiments.benchmark import chart, runners
from experiments.benchmark.runners import CORES, Peer, Work
from experiments.measure import ROOT, SUMMARIES, release, save

QUICK = (("envs", 16), ("warmup", 128), ("lr", 6e-3), ("tau", 0.03), ("actor_every", 2))
"""rcai's own settings on the pendulum, as far as RLtools has them."""
PEERS = [
    Peer("RLtools", "rltools", pinned=True, for_goal=QUICK),
    # rejax takes a time limit for a real end, and of four settings tried it learns fastest with this γ.
    Peer("rejax", "rejax", for_goal=(("gamma", 0.99),)),
    Peer("SBX", "sbx", pinned=True),
]
CASES = {"64×64 on one core": Work(64, 1), "256×256 on every core": Work(256, len(CORES))}
TO_GOAL = [Work(64, 1, batch_size=128), Work(64, 20, batch_size=128)]
TURNS, REPEATS = 9, 3


def speed(given, sources):
    own = [Peer(name, "rcai", python=sys.executable, source=source) for name, source in sources.items()]
    for case, work in CASES.items():
        times, _ = runners.update_times([*own, *PEERS], work, TURNS)
        for runner, ms in times.items():
            spread = {"ms": ms.median(), "ms_low": ms.min(), "ms_high": ms.max()}
            yield {"case": case, "runner": runner, **spread, "ratio": (ms / times["rcai"]).median()}


def goal(given, sources):
    for work in TO_GOAL:
        lengths = {name: runners.rcai_updates_to_goal(work, source) for name, source in sources.items()}
        for _ in range(REPEATS):
            for name, source in sources.items():
                yield {"seeds": work.agents, "runner": name, **runners.rcai_trained(work, lengths[name], source)}
            for peer in (each for each in PEERS if each.name in given.to_goal):
                yield {
                    "seeds": work.agents,
                    "runner": peer.name,
                    **runners.peer_to_goal(peer, work, given.patience),
                }


def main():
    parts = {"speed": speed, "goal": goal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--to-goal", nargs="+", default=["RLtools"], choices=[peer.name for peer in PEERS])
    parser.add_argument("--patience", type=float, default=900, help="The seconds that a peer gets to reach the goal.")
    given = parser.parse_args()
    with release("0.3.0") as old:
        for name in given.parts:
            save(f"benchmark-{name}", parts[name](given, {"rcai": ROOT / "src", "rcai 0.3.0": old}))
    tables = [SUMMARIES / f"benchmark-{name}.csv" for name in ("speed", "goal")]
    if all(table.exists() for table in tables):
        chart.draw(*map(pd.read_csv, tables), ROOT / "docs" / "figures" / "benchmark-cpu.png")


main()
