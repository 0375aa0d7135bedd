"""Measure one runner on one piece of work, from outside its processes."""

import itertools
import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.benchmark.yardstick import mean_cost
from experiments.measure import ROOT, peak_gb, rcai_command
from rcai.training.defaults import resolve

REPEATS, WARMUP, GOAL, ROUND = 3, 100, 160, 500
MAX_ROUNDS, GOAL_WARMUP, BUFFER = 40, 1000, 1000
CORES = sorted(os.sched_getaffinity(0))
LEARNING = resolve({"preset": "fast"})[0].model_dump(include={"lr", "gamma", "tau", "epsilon"})


class Work(NamedTuple):
    hidden: int
    agents: int
    batch_size: int = 256


class Peer(NamedTuple):
    name: str
    venv: str
    devices: int = 1
    pinned: bool = False
    """Whether to run a process on each core."""
    goal_gamma: float = LEARNING["gamma"]
    """The discount on the way to the goal."""
    python: str = ""
    """Its interpreter, if not that of .venv-{venv}."""


@contextmanager
def _workers(peer, job, seeds):
    """Yields the rounds, each a table with a row per process; and a list for the peak memory."""
    shares = np.array_split(seeds, len(CORES)) if peer.pinned else [seeds]
    processes, peaks = [], []
    for core, share in zip(CORES, filter(len, shares), strict=False):
        words = [peer.python or ROOT / f".venv-{peer.venv}/bin/python", "-m", "experiments.benchmark.peer"]
        words = ["taskset", "--cpu-list", str(core), *words] if peer.pinned else words
        spec = json.dumps(LEARNING | job | {"peer": peer.venv, "seeds": list(map(int, share))})
        env = os.environ | {"JAX_NUM_CPU_DEVICES": str(peer.devices)}
        processes.append(subprocess.Popen([*words, spec], stdout=subprocess.PIPE, env=env, cwd=ROOT))

    def rounds():
        for _ in range(1 + job["rounds"]):
            yield pd.DataFrame([json.loads(process.stdout.readline()) for process in processes])

    try:
        yield rounds(), peaks
    finally:
        for process in processes:
            os.kill(process.pid, 9)
            peaks.append(peak_gb(process))


def peer_speed(peer, work, seconds, agents):
    """Each process sizes its rounds to last about so many seconds."""
    job = {"hidden": work.hidden, "batch_size": work.batch_size, "rounds": REPEATS, "evaluate": False}
    job |= {"warmup": WARMUP, "steps": None, "seconds": seconds, "buffer_size": 10_000}
    with _workers(peer, job, range(agents)) as (rounds, peaks):
        rounds = list(rounds)
    ms = [1000 / (now.updates / (now.seconds - before.seconds)).sum() for before, now in itertools.pairwise(rounds)]
    return {"ms": ms, "start_seconds": rounds[0].seconds.max(), "peak_gb": sum(peaks), "device": rounds[0].device[0]}


def peer_to_goal(peer, work, patience):
    """Train until the goal, or for `patience` seconds."""
    job = {"hidden": work.hidden, "batch_size": work.batch_size, "steps": ROUND, "rounds": MAX_ROUNDS, "evaluate": True}
    job |= {"warmup": GOAL_WARMUP, "gamma": peer.goal_gamma, "buffer_size": 2 * GOAL_WARMUP + MAX_ROUNDS * ROUND}
    with _workers(peer, job, range(work.agents)) as (rounds, _):
        for done, now in enumerate(rounds):
            result = {"updates": done * ROUND, "seconds": now.seconds.max(), "cost": now.cost.astype(float).mean()}
            if result["cost"] <= GOAL or result["seconds"] > patience:
                break
    return result


def _train(work, steps, scratch, source, *more):
    shape = ("--hidden", work.hidden, work.hidden, "--batch-size", work.batch_size, "--seeds", work.agents)
    words = "train", "--eta", 0.01, *shape, "--steps", steps, *more, "--dir", tempfile.mkdtemp(dir=scratch)
    return rcai_command(*words, cache=Path(scratch, "cache"), source=source)


def rcai_speed(work, seconds, source=None):
    """The real command with its programs cached, less the same command with one update in all."""
    with tempfile.TemporaryDirectory() as scratch:

        def run(updates):
            """The steps wrap a buffer of one size, so that every run has the same program."""
            more = "--preset", "fast", "--warmup", BUFFER, "--buffer-size", BUFFER
            return _train(work, BUFFER + updates, scratch, source, *more)

        cold, fixed = run(1), min(run(1).seconds for _ in range(2))
        trial = max(50, int(3e8 / work.hidden**2 / work.agents))
        updates = max(trial, int(trial * seconds / max(run(trial).seconds - fixed, 1)))
        runs = [run(updates) for _ in range(REPEATS)]
    ms = [1000 * (usage.seconds - fixed) / updates / work.agents for usage in runs]
    peak = max(usage.peak_gb for usage in (cold, *runs))
    return {"ms": ms, "start_seconds": cold.seconds, "start_seconds_cached": fixed, "peak_gb": peak}


def rcai_to_goal(work, first_updates, envs, source=None):
    """With the pendulum's defaults, which have so many `envs`.

    The learning rate follows the run's length, so each length is a run of its own, from an empty cache.
    """
    import jax

    import rcai

    def cost_of(policy):
        keys = iter(jax.random.split(jax.random.key(0), 200))
        return mean_cost(lambda obs: np.asarray(policy(obs, next(keys)))[:, 0])

    for updates in range(first_updates, MAX_ROUNDS * ROUND + 1, ROUND):
        with tempfile.TemporaryDirectory() as scratch:
            seconds = _train(work, updates * envs, scratch, source, *(("--envs", envs) if envs > 1 else ())).seconds
            (folder,) = Path(scratch).glob("tmp*")
            policies = [rcai.load_policy(folder, seed=seed) for seed in range(work.agents)]
        if (cost := np.mean([cost_of(policy) for policy in policies])) <= GOAL:
            break
    return {"updates": updates, "seconds": seconds, "cost": cost}
