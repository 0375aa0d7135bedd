"""Gym tasks beside a plain loop, their ports, known answers and SBX. The findings are in docs/host-tasks.md.

python -m experiments.host [PART...]. `lander` needs `pip install box2d pygame-ce`, `speed` the SBX of `make bench`, and
`others` needs `pip install --no-deps gym==0.26.2 or-gym networkx popgym mazelib cython`.
"""

import argparse
import os
import runpy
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
    """Each of three seeds' mean reward, with RSAC, its discount and deterministic actions."""
    rcai.train(scratch, env=env, algo="rsac", episodic=False, seeds=3)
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
    """Yields the seconds, and those of CPU in this process and in those that end within it."""

    def now():
        return np.array([time.perf_counter(), sum(os.times()[:4])])

    seconds = -now()
    yield seconds
    seconds += now()


def _plain_loop(env, layers, episodes):
    """Play so many episodes with a network's deterministic actions in NumPy, and return the steps taken."""
    space = env.action_space
    steps = 0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        is_over = False
        while not is_over:
            x = obs
            for matrix, bias in layers[:-1]:
                x = np.maximum(x @ matrix + bias, 0)
            x = x @ layers[-1][0] + layers[-1][1]
            if isinstance(space, gymnasium.spaces.Discrete):
                action = space.start + x.argmax()
            else:
                action = space.low + (np.tanh(x[: len(x) // 2]) + 1) / 2 * (space.high - space.low)
            obs, _, terminated, truncated, _ = env.step(action)
            is_over = terminated or truncated
            steps += 1
    return steps


def _built(env):
    if env.startswith("gym:"):
        return gymnasium.make(env.removeprefix("gym:"))
    file, _, name = env.rpartition(":")
    return runpy.run_path(file)[name]()


def steps(scratch, given):
    """The CPU time of one agent with the defaults; and of a step of evaluation, beside a plain loop in turns.

    A step's time leaves start-up out, as the difference between a long evaluation and a short one.
    """
    for number, env in enumerate(given.tasks):
        folder, name = scratch / str(number), Path(env).name
        with _clocks() as training:
            rcai_command(
                "train",
                "--env",
                env,
                "--algo",
                "rsac",
                "--no-episodic",
                "--seeds",
                1,
                "--dir",
                folder,
                cache=folder.with_suffix(".cache"),
            )
        yield {"case": f"CPU seconds of an agent on {name}", "seeds": 1, "value": training[1]}

        with np.load(rcai.export(folder)) as saved:
            layers = [(saved[f"w{i}"], saved[f"b{i}"]) for i in range(3)]
        task = _built(env)
        length = _plain_loop(task, layers, 1)
        episodes = 150_000 // length
        turns = []
        for turn in range(3):
            with _clocks() as plain:
                _plain_loop(task, layers, episodes)
            with _clocks() as short:
                rcai.robustness(folder, deterministic=True, eval_seed=2 * turn, episodes=episodes // 2)
            with _clocks() as long:
                rcai.robustness(folder, deterministic=True, eval_seed=2 * turn + 1, episodes=episodes // 2 + episodes)
            turns.append([long[1] - short[1], plain[1]])
        value, reference = 1e6 * np.median(turns, 0) / (episodes * length)
        yield {"case": f"CPU µs a step on {name}", "seeds": 1, "value": value, "reference": reference}


def speed(scratch, given):
    """To a mean cost of 160, as in `make bench`. Seconds mean something only on an idle machine."""
    work = runners.Work(64, given.seeds, batch_size=128)
    for updates in range(1500, 10_001, runners.ROUND):
        folder = scratch / str(updates)
        words = "--env", "gym:Pendulum-v1", "--preset", "quick", "--envs", 4, "--steps", 4 * updates, "--eta", 0.01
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
    parts = {part.__name__: part for part in (pendulum, lander, lake, steps, speed, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=20, help="For pendulum and speed.")
    parser.add_argument("--episodes", type=int, default=200, help="For pendulum.")
    parser.add_argument("--tasks", nargs="+", default=["gym:Pendulum-v1"], help="For steps. Episodes have one length.")
    parser.add_argument("--sbx", default="", help="An interpreter that has SBX, if not that of .venv-sbx.")
    given = parser.parse_args()
    for name in given.parts:
        with tempfile.TemporaryDirectory() as scratch:
            rows = [{"part": name} | row for row in parts[name](Path(scratch), given)]
        save_part("host", rows, "part")


if __name__ == "__main__":
    main()
