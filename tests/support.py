"""Helpers that tests share."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import filelock
import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from rcai.cli.main import app
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.tasks import load_task, locate
from rcai.training import cluster, program
from rcai.training.algorithms import Algorithm
from rcai.training.defaults import resolve

ROOT = Path(__file__).parent.parent
PROBES = ROOT / "experiments" / "probes.py"
RCAI = str(Path(sys.executable).with_name("rcai"))

# One compiled program serves every test that uses these, whatever its steps, η or seeds.
TINY = {"steps": 400, "hidden": [8], "batch_size": 8, "buffer_size": 300}
TINY_FLAGS = ["--steps", "400", "--hidden", "8", "--batch-size", "8", "--buffer-size", "300"]


def invoke(*words, input=None):
    """Run a command in this process."""
    return CliRunner().invoke(app, [str(word) for word in words], input=input)


def installed(*words, **options):
    """Run a command through the installed program."""
    return subprocess.run([RCAI, *map(str, words)], capture_output=True, text=True, check=False, **options)


def leave_figures_blank(patch):
    patch.setattr("matplotlib.figure.Figure.draw", lambda figure, renderer: None)
    patch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda engine, figure: None)


def table(folder, name):
    rows = pd.read_parquet(Path(folder) / f"{name}.parquet")
    keys = [key for key in ("variant", "eta", "seed", "length", "step", "episode") if key in rows]
    return rows.sort_values(keys, ignore_index=True)


def batches(folder, variant=None):
    store = BatchStore(Folder(folder), Folder(folder).select(variant)[0])
    return store, store.all()


def weights(folder, variant=None):
    """Each finished agent's policy, as one vector."""
    store, found = batches(folder, variant)
    return {
        agent: np.concatenate([array[i].ravel() for _, array in sorted(store.load(batch, "policy").items())])
        for batch in found
        if batch.finished
        for i, agent in enumerate(batch.agents)
    }


def assert_same_agents(one, other):
    np.testing.assert_equal(weights(one), weights(other))
    for name in ("agents", "training"):
        pd.testing.assert_frame_equal(table(one, name), table(other, name), check_exact=True)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextmanager
def crashing(survives, steps=("replace", "rename")):
    """Let so many files be committed. Then nothing can be written or cleaned up, as if the process were killed.

    `steps` may also name "unlink" and "rmtree", so that deleting counts too.
    """
    commits, is_dead = itertools.count(), False

    def mortal(action, commits_a_file):
        def act(*arguments, **options):
            nonlocal is_dead
            is_dead = is_dead or (commits_a_file and next(commits) >= survives)
            if is_dead:
                raise OSError(errno.ENOSPC, "full")
            return action(*arguments, **options)

        return act

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((Path, "replace"), (Path, "rename"), (Path, "unlink"), (shutil, "rmtree")):
            patch.setattr(owner, name, mortal(getattr(owner, name), name in steps))
        yield


@contextmanager
def read_only():
    """No folder can be made or written to. Permissions would not stop a test that runs as root."""

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "read-only")

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((Path, "mkdir"), (Path, "replace"), (Path, "unlink"), (filelock.FileLock, "acquire")):
            patch.setattr(owner, name, refuse)
        yield


def stand_in_for_slurm(tmp_path, monkeypatch):
    """An sbatch that accepts any script as array 7, and an squeue that prints the file `queue`."""
    bin = tmp_path / "bin"
    bin.mkdir()
    scripts = {
        "sbatch": f'cp "$1" {bin}/script; env >{bin}/env; . {bin}/sbatch-first; echo Submitted batch job 7',
        "squeue": f'echo "$@" $SQUEUE_PARTITION >>{bin}/asked; . {bin}/squeue-first; cat {bin}/queue',
        "srun": "",
    }
    for name, body in scripts.items():
        (bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (bin / name).chmod(0o755)
    for name in ("queue", "sbatch-first", "squeue-first"):
        (bin / name).write_text("")
    monkeypatch.setattr(cluster, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0)
    monkeypatch.setenv("PATH", f"{bin}{os.pathsep}{os.environ['PATH']}")
    return bin


def built(options, horizon=1):
    """The trainer and inputs of a built-in learner, on any task."""
    task = task_named(options.get("env", "pendulum"))
    settings, _ = resolve(options | {"env": task.name}, horizon)
    return program.build(Algorithm(settings.algo).learner, settings, task)


def trained_state(trainer, inputs):
    """One agent's state at the end of its run, with its critics and its buffer."""
    compiled = program.compile_program(program.Signature.of(trainer, inputs), jax.local_devices()[0], 1)
    per_agent = jax.tree.map(lambda x: np.asarray(x)[None], inputs.per_agent)
    wave = compiled.run(
        compiled.start(per_agent, inputs.shared), per_agent, inputs.shared, 0, int(inputs.shared["iterations"])
    )
    return jax.tree.map(lambda x: x[0], wave.state)


def task_named(spec, **settings):
    identity, source = locate(spec)
    return load_task(identity | settings, source)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
