"""Measure one runner on one piece of work, from outside its processes."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.benchmark.yardstick import mean_cost
from experiments.measure import ROOT, rcai_command
from rcai.training.defaults import resolve

WARMUP, GOAL, ROUND = 100, 160, 500
MAX_ROUNDS, GOAL_WARMUP, ENVS = 40, 1000, 16
CORES = sorted(os.sched_getaffinity(0))
LEARNING = resolve({"preset": "fast"})[0].model_dump(include={"lr", "gamma", "tau", "epsilon"})


class Work(NamedTuple):
    hidden: int
    agents: int
    batch_size: int = 256


class Peer(NamedTuple):
    name: str
    kind: str
    """A key of `peer.AGENTS`."""
    pinned: bool = False
    """Whether to run a process on each core. The others have a device on each."""
    for_goal: tuple[tuple[str, float], ...] = ()
    """Its own settings on the way to the goal."""
    python: str = ""
    """Its interpreter, if not that of .venv-{kind}."""
    source: Path | None = None
    """Of an rcai."""


@contextmanager
def _rounds(peer, job, seeds, cores):
    """Yields an iterator of rounds, each a table with a row per process. The processes rest between two."""
    shares = zip([[core] for core in cores], np.array_split(seeds, len(cores)), strict=True)
    processes = []

    def rounds():
        while True:
            yield pd.DataFrame([json.loads(process.stdout.readline()) for process in processes])
            for process in processes:
                print(file=process.stdin, flush=True)

    with ExitStack() as stack:
        for own_cores, share in shares if peer.pinned and len(seeds) > 1 else [(cores, seeds)]:
            spec = LEARNING | {"envs": 1, "actor_every": 1} | job | {"peer": peer.kind, "seeds": list(map(int, share))}
            words = ["taskset", "--cpu-list", ",".join(map(str, own_cores))]
            words += [peer.python or ROOT / f".venv-{peer.kind}/bin/python", "-P", Path(__file__).with_name("peer.py")]
            paths = [peer.source, peer.source.parent] if peer.source else [ROOT, os.getenv("PYTHONPATH", "")]
            env = {"JAX_NUM_CPU_DEVICES": str(len(own_cores))}
            env |= {"PYTHONPATH": os.pathsep.join(map(str, paths))}
            env |= {"TMPDIR": stack.enter_context(tempfile.TemporaryDirectory())}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen([*words, json.dumps(spec)], env=os.environ | env, **pipes))
            stack.callback(process.kill)
            processes.append(process)
        yield rounds()


def update_times(peers, work, turns):
    """Milliseconds per agent-update, with a row for each turn of about a second; and each peer's device."""
    job = {"hidden": work.hidden, "batch_size": work.batch_size, "evaluate": False}
    job |= {"warmup": work.batch_size, "steps": None, "seconds": 1, "buffer_size": 10_000}
    cores = CORES[: work.agents]
    with ExitStack() as stack:
        rounds, devices = {}, {}
        for peer in peers:
            rounds[peer.name] = stack.enter_context(_rounds(peer, job, range(work.agents), cores))
            devices[peer.name] = next(rounds[peer.name]).device[0]
        rows = [{name: _ms(next(each)) for name, each in rounds.items()} for _ in range(turns)]
    return pd.DataFrame(rows), devices


def _ms(processes):
    return 1000 / (processes.updates / processes.seconds).sum()


def peer_to_goal(peer, work, patience):
    """Train until the goal, or for `patience` seconds."""
    job = {"hidden": work.hidden, "batch_size": work.batch_size, "steps": ROUND, "evaluate": True}
    job |= {"warmup": GOAL_WARMUP, "buffer_size": 2 * GOAL_WARMUP + MAX_ROUNDS * ROUND} | dict(peer.for_goal)
    with _rounds(peer, job, range(work.agents), CORES) as rounds:
        seconds = next(rounds).seconds
        start_up = seconds.max()
        for done, now in zip(range(1, MAX_ROUNDS + 1), rounds, strict=False):
            seconds = seconds + now.seconds
            result = {"updates": done * ROUND, "seconds": seconds.max(), "cost": now.cost.mean(), "start_up": start_up}
            if result["cost"] <= GOAL or result["seconds"] > patience:
                break
    return result


def rcai_cost(folder, seeds):
    """The yardstick's mean cost of a folder's policies."""
    import jax

    import rcai

    def cost_of(policy):
        keys = iter(jax.random.split(jax.random.key(0), 200))
        return mean_cost(lambda obs: np.asarray(policy(obs, next(keys)))[:, 0])

    return np.mean([cost_of(rcai.load_policy(folder, seed=seed)) for seed in range(seeds)])


def rcai_trained(work, updates, source, cache=None):
    """The real command with the pendulum's defaults, from an empty cache unless one is given."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "results")
        words = "--eta", 0.01, "--seeds", work.agents, "--envs", ENVS, "--steps", ENVS * updates, "--dir", folder
        seconds = rcai_command("train", *words, cache=cache or Path(scratch, "cache"), source=source).seconds
        return {"updates": updates, "seconds": seconds, "cost": rcai_cost(folder, work.agents)}


def rcai_updates_to_goal(work, source):
    """Its learning rate follows the run's length, so each length is a run of its own."""
    with tempfile.TemporaryDirectory() as cache:
        for updates in range(2 * ROUND, MAX_ROUNDS * ROUND + 1, ROUND):
            if rcai_trained(work, updates, source, Path(cache))["cost"] <= GOAL:
                break
    return updates
