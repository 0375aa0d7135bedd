"""Measure one runner on one piece of work, from outside its processes."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.benchmark.yardstick import mean_cost
from experiments.measure import ROOT, peak_gb, rcai_command
from rcai.training.settings import resolve

REPEATS, WARMUP, GOAL, ROUND = 3, 100, 160, 500
MAX_ROUNDS, GOAL_WARMUP = 40, 1000
CORES = sorted(os.sched_getaffinity(0))
LEARNING = resolve({})[0].model_dump(include={"lr", "gamma", "tau", "epsilon"})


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


@contextmanager
def _workers(peer, job, seeds):
    """Yields the rounds, each the slowest process's seconds and the mean cost; and a list for the peak memory."""
    shares = np.array_split(seeds, len(CORES)) if peer.pinned else [seeds]
    processes, peaks = [], []
    for core, share in zip(CORES, filter(len, shares), strict=False):
        words = [ROOT / f".venv-{peer.venv}/bin/python", "-m", "experiments.benchmark.peer"]
        words = ["taskset", "--cpu-list", str(core), *words] if peer.pinned else words
        spec = json.dumps(LEARNING | job | {"peer": peer.venv, "seeds": list(map(int, share))})
        env = os.environ | {"JAX_NUM_CPU_DEVICES": str(peer.devices)}
        processes.append(subprocess.Popen([*words, spec], stdout=subprocess.PIPE, env=env, cwd=ROOT))

    def rounds():
        for _ in range(1 + job["rounds"]):
            lines = [json.loads(process.stdout.readline()) for process in processes]
            yield max(line["seconds"] for line in lines), np.mean([line["cost"] or np.nan for line in lines])

    try:
        yield rounds(), peaks
    finally:
        for process in processes:
            os.kill(process.pid, 9)
            peaks.append(peak_gb(process))


def peer_speed(peer, work, steps, agents):
    job = {"hidden": work.hidden, "batch_size": work.batch_size, "steps": steps, "rounds": REPEATS, "evaluate": False}
    with _workers(peer, job | {"warmup": WARMUP}, range(agents)) as (rounds, peaks):
        seconds = [seconds for seconds, _ in rounds]
    return {"ms": list(1000 * np.diff(seconds) / steps / agents), "start_seconds": seconds[0], "peak_gb": sum(peaks)}


def peer_to_goal(peer, work):
    job = {"hidden": work.hidden, "batch_size": work.batch_size, "steps": ROUND, "rounds": MAX_ROUNDS, "evaluate": True}
    job |= {"warmup": GOAL_WARMUP, "gamma": peer.goal_gamma}
    with _workers(peer, job, range(work.agents)) as (rounds, _):
        for done, (seconds, cost) in enumerate(rounds):
            result = {"steps": GOAL_WARMUP + done * ROUND, "seconds": seconds, "cost": cost}
            if cost <= GOAL:
                break
    return result


def _train(work, steps, folder, cache, *more):
    shape = ("--hidden", work.hidden, work.hidden, "--batch-size", work.batch_size, "--seeds", work.agents)
    return rcai_command("train", "--eta", 0.01, *shape, "--steps", steps, *more, "--dir", folder, cache=cache)


def rcai_speed(work, steps, precision="float32"):
    """The real command with its programs cached, less the same command with one update in all."""
    with tempfile.TemporaryDirectory() as scratch:
        folders, cache = (Path(scratch, str(i)) for i in range(100)), Path(scratch, "cache")

        def run(updates):
            """Random steps replace updates, so that every run has the same buffer and the same program."""
            more = "--precision", precision, "--warmup", WARMUP + steps - updates
            return _train(work, WARMUP + steps, next(folders), cache, *more)

        cold, fixed = run(1), min(run(1).seconds for _ in range(2))
        runs = [run(steps) for _ in range(REPEATS)]
    ms = [1000 * (usage.seconds - fixed) / steps / work.agents for usage in runs]
    peak = max(usage.peak_gb for usage in (cold, *runs))
    return {"ms": ms, "start_seconds": cold.seconds, "start_seconds_cached": fixed, "peak_gb": peak}


def rcai_to_goal(work):
    """The learning rate follows the run's length, so each length is a run of its own, from an empty cache."""
    import jax

    import rcai

    for steps in range(7 * ROUND, MAX_ROUNDS * ROUND + 1, ROUND):
        with tempfile.TemporaryDirectory() as scratch:
            seconds = _train(work, steps, Path(scratch, "results"), Path(scratch, "cache")).seconds
            policies = [rcai.load_policy(Path(scratch, "results"), seed=seed) for seed in range(work.agents)]

        def cost_of(policy):
            keys = iter(jax.random.split(jax.random.key(0), 200))
            sample = jax.jit(policy.__call__)
            return mean_cost(lambda obs: np.asarray(sample(obs, next(keys)))[:, 0])

        if (cost := np.mean([cost_of(policy) for policy in policies])) <= GOAL:
            break
    return {"steps": steps, "seconds": seconds, "cost": cost}
