"""Host tasks beside their ports, their known answers and SBX. The findings are in docs/host-tasks.md.

python -m experiments.host [PART...]. `lander` needs `pip install box2d pygame-ce`, `speed` the SBX of `make bench`, and
`others` needs `pip install --no-deps gym==0.26.2 or-gym networkx popgym mazelib cython`.
"""

import argparse
import math
import resource
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
from scipy import stats

import rcai
from experiments.benchmark import runners
from experiments.measure import rcai_command, save_part

LENGTHS = (1.0, 1.25, 1.5)


def rows_of(folder):
    return pd.read_parquet(Path(folder) / "robustness.parquet")


def pendulum(scratch, given):
    """The paper's three commands on both pendulums, at equal settings. Welch's interval is over training seeds."""
    means = {}
    for env, length in (("pendulum", "length"), ("gym:Pendulum-v1", "l")):
        folder = scratch / length
        equal = "--preset", "quick", "--envs", 16, "--steps", 64_000
        rcai_command("train", "--env", env, "--eta", 0.01, "--seeds", given.seeds, *equal, "--dir", folder)
        grid = f"{length}={','.join(map(str, LENGTHS))}"
        rcai_command("robustness", "--vary", grid, "--episodes", given.episodes, "--dir", folder)
        rcai_command("plot", "--dir", folder)
        means[env] = rows_of(folder).groupby([length, "seed"]).cost.mean()
    for length in LENGTHS:
        port, host = (each[length] for each in means.values())
        low, high = stats.ttest_ind(host, port, equal_var=False).confidence_interval()
        figures = {"value": host.mean(), "reference": port.mean(), "difference_low": low, "difference_high": high}
        yield {"case": f"mean cost at l = {length:g}", "seeds": given.seeds, **figures}


def _rewards(scratch, env, episodes=None):
    """Each of three seeds' mean reward, with the defaults and deterministic actions."""
    rcai.train(scratch, env=env, seeds=3)
    rcai.robustness(scratch, deterministic=True, episodes=episodes)
    return -rows_of(scratch).groupby("seed").cost.mean()


def _spread(case, values, reference):
    figures = {"value": np.median(values), "least": min(values), "most": max(values)}
    return {"case": case, "seeds": len(values), **figures, "reference": reference}


def lander(scratch, given):
    threshold = gymnasium.spec("LunarLander-v3").reward_threshold
    yield _spread("mean reward", _rewards(scratch, "gym:LunarLander-v3"), threshold)


def lake(scratch, given):
    """Also each policy's exact chance of reaching the goal in time, from the task's own table of transitions."""
    env = gymnasium.make("FrozenLake-v1")
    yield _spread("mean reward", _rewards(scratch, "gym:FrozenLake-v1"), env.spec.reward_threshold)

    def chance(choose):
        values = np.zeros(16)
        for _ in range(env.spec.max_episode_steps):
            moves = env.unwrapped.P.values()
            q = [
                [sum(p * (r + values[to] * (not end)) for p, to, r, end in each) for each in own.values()]
                for own in moves
            ]
            values = choose(np.array(q))
        return values[0]

    tables = [np.asarray(rcai.load_policy(scratch, seed=seed)(np.arange(16))) for seed in range(3)]
    chances = [chance(lambda q, table=table: q[np.arange(16), table]) for table in tables]
    yield _spread("exact chance", chances, chance(lambda q: q.max(1)))


@contextmanager
def _clocks():
    """Yields the seconds, and those of CPU in the processes that end within it."""

    def now():
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    seconds = -now()
    yield seconds
    seconds += now()


def speed(scratch, given):
    """To a mean cost of 160, as in `make bench`. Seconds mean something only on an idle machine."""
    work = runners.Work(64, given.seeds, batch_size=128)
    for updates in range(1500, 10_001, runners.ROUND):
        folder = scratch / str(updates)
        words = "--env", "gym:Pendulum-v1", "--preset", "quick", "--envs", 8, "--steps", 8 * updates, "--eta", 0.01
        words += "--width", math.ceil(work.agents / len(runners.CORES))
        with _clocks() as own:
            rcai_command("train", *words, "--seeds", work.agents, "--dir", folder, cache=folder.with_suffix(".cache"))
        if (cost := runners.rcai_cost(folder, work.agents)) <= runners.GOAL:
            break
    with _clocks() as peers:
        peer = runners.peer_to_goal(runners.Peer("SBX", "sbx", pinned=True, python=given.sbx), work, patience=3600)
    figures = {"updates": (updates, peer["updates"]), "cost": (cost, peer["cost"])}
    figures |= {"seconds": (own[0], peer["seconds"]), "CPU seconds": (own[1], peers[1])}
    for case, (value, reference) in figures.items():
        yield {"case": case, "seeds": work.agents, "value": value, "reference": reference}


def others(scratch, given):
    """Two tasks of other people's packages go through `frontier`. So short a search shows only that they run."""
    short = {"algo": "rsac", "seeds": 4, "steps": 2000, "envs": 8, "episodes": 64, "tail": 0.2}
    for number, env in enumerate(("gym:or_gym:PortfolioOpt-v0", "gym:popgym:popgym-HigherLowerEasy-v0")):
        found = rcai.frontier(scratch / str(number), env=env, **short)
        print(found.conclusion, *found.notes, sep="\n")
        yield {"case": f"settings tried on {env}", "seeds": 4, "value": len(found.table)}


def main():
    parts = {part.__name__: part for part in (pendulum, lander, lake, speed, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=20, help="For pendulum and speed.")
    parser.add_argument("--episodes", type=int, default=200, help="For pendulum.")
    parser.add_argument("--sbx", default="", help="An interpreter that has SBX, if not that of .venv-sbx.")
    given = parser.parse_args()
    for name in given.parts:
        with tempfile.TemporaryDirectory() as scratch:
            rows = [{"part": name} | row for row in parts[name](Path(scratch), given)]
        save_part("host", rows, "part")


if __name__ == "__main__":
    main()
