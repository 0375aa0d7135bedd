"""What the measuring scripts share. Run each from the repository's root: python -m experiments.NAME"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

ROOT = Path(__file__).parent.parent
RCAI = (sys.executable, "-m", "rcai")
RELEASES = {"0.1.0": "482ad9b", "0.2.0": "f543f02", "0.3.0": "8c7b46f"}
SUMMARIES = ROOT / "experiments" / "summaries"


class Usage(NamedTuple):
    seconds: float
    peak_gb: float


def peak_gb(process):
    """Wait for `process`, and return the most memory that it held."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * 1024 / 1e9  # Linux counts in KiB


@contextmanager
def release(version):
    """Yields the source folder of an earlier release, from this repository's history. Its experiments lie beside it."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASES[version], "src", "experiments"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        compileall.compile_dir(folder, quiet=1)  # as an installed package is
        yield Path(folder, "src")


def rcai_command(*words, cache=None, source=None, script=None):
    """Time one real command from outside. `cache` is a folder for JAX's compilation cache; `source`, another rcai.

    A `script` runs in the program's place.
    """
    program = (sys.executable, "-c", script) if script else RCAI
    env = os.environ | ({"JAX_COMPILATION_CACHE_DIR": str(cache), **_AS_BY_DEFAULT} if cache else {})
    env |= {"PYTHONPATH": str(source)} if source else {}
    began = time.perf_counter()
    process = subprocess.Popen([*program, *map(str, words)], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with process.stderr:
        said = process.stderr.read().decode()
    peak = peak_gb(process)
    if process.returncode:
        raise RuntimeError(f"{process.args} exited with {process.returncode}:\n{said}")
    return Usage(time.perf_counter() - began, peak)


_AS_BY_DEFAULT = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.3"}


def save(name, rows):
    frame = pd.DataFrame(rows)
    frame.to_csv(SUMMARIES / f"{name}.csv", index=False, float_format="%.5g")
    print(frame.to_string(index=False, float_format="{:.4g}".format))


def save_part(name, rows, key):
    """Replace the summary's rows that share a value of `key` with `rows`, so that a study can run in pieces."""
    frame, path = pd.DataFrame(rows), SUMMARIES / f"{name}.csv"
    if path.exists():
        kept = pd.read_csv(path)
        frame = pd.concat([kept[~kept[key].isin(frame[key])], frame]).sort_values(key, kind="stable")
    save(name, frame)


def same_results(one, other, tables=("agents", "training")):
    """Whether two folders hold identical tables and bit-identical policies."""
    from rcai.store.batches import BatchStore
    from rcai.store.folder import Folder

    def rows(path, name):
        table = pd.read_parquet(Path(path) / f"{name}.parquet").drop(columns="device", errors="ignore")
        return table.sort_values(list(table), ignore_index=True)

    def policies(path):
        return {
            (name, agent): {key: array.tobytes() for key, array in (weights or {}).items()}
            for name, variant in Folder(path).variants().items()
            for agent, weights in BatchStore(Folder(path), variant).policies()
        }

    return policies(one) == policies(other) and all(rows(one, name).equals(rows(other, name)) for name in tables)
