"""Kill training 60 times, repeat the command each time, and compare with an uninterrupted run."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil

from experiments.measure import rcai_command, same_results, save_part
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder

KILLS = {"rsac": 25, "rspg": 25, "host": 10}
COMMON = "train --eta 0 0.1 --seeds 3 --agents-per-batch 4 --hidden 16 16"
WORK = {"rsac": "--envs 4 --steps 40000 --batch-size 32", "rspg": "--algo rspg --steps 400000 --batch-size 4"}
WORK["host"] = "--env gym:Pendulum-v1 --envs 4 --steps 6000 --batch-size 32"
# The real program, but with a checkpoint after every short chunk, so that a few seconds hold many.
EAGER = """
from rcai.training import loop
loop.CHUNK_SECONDS, loop.CHECKPOINT_SECONDS, loop.CHECKPOINT_SHARE = 0.05, 0.0, 10.0
from rcai.cli.main import main
main()
"""


def saved_steps(folder):
    stores = [BatchStore(Folder(folder), variant) for variant in Folder(folder).variants().values()]
    return sum(batch.steps * len(batch.agents) for store in stores for batch in store.all())


def temporaries(folder):
    return {path for where in ("variants/*/batches", "*.parquet") for path in folder.glob(f"{where}/.*.tmp")}


def kill_once(words, folder, rng):
    """Returns what happened, or None if the command finished first."""
    before, old = saved_steps(folder), temporaries(folder)
    moment = rng.choices(("start-up", "training", "write"), (1, 3, 2))[0]
    how = rng.choice((signal.SIGKILL, signal.SIGTERM, signal.SIGINT)) if moment == "training" else signal.SIGKILL
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-c", EAGER, *words, "--dir", folder], **quiet)
    while moment != "start-up" and process.poll() is None and saved_steps(folder) == before:
        time.sleep(0.05)
    time.sleep(rng.uniform(0, 4 if moment == "start-up" else 0.4))
    while moment == "write" and process.poll() is None and temporaries(folder) <= old:
        pass
    before, began = saved_steps(folder) if moment != "write" else before, time.monotonic()
    workers = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.send_signal(how)
    if process.wait() == 0:
        return None
    stopped_in = time.monotonic() - began
    time.sleep(3 if workers else 0)
    assert not [each for each in workers if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    for table in folder.glob("*.parquet"):
        pd.read_parquet(table)
    lost, mid_write = saved_steps(folder) < before, bool(temporaries(folder) - old)
    return {"signal": how.name, "mid_write": mid_write, "lost": lost, "stopped_in": stopped_in}


def ordeal(algo):
    words, rng, kills, identical = f"{COMMON} {WORK[algo]}".split(), random.Random(algo), [], []
    with tempfile.TemporaryDirectory() as scratch:
        rcai_command(*words, "--dir", reference := Path(scratch, "reference"))
        while len(kills) < KILLS[algo]:
            folder = Path(scratch, str(len(identical)))
            while len(kills) < KILLS[algo] and (kill := kill_once(words, folder, rng)):
                kills.append(kill)
            rcai_command(*words, "--dir", folder)
            identical.append(same_results(folder, reference))
    kills = pd.DataFrame(kills)
    counts = {"kills": len(kills), "sigkill": (kills.signal == "SIGKILL").sum(), **kills[["mid_write", "lost"]].sum()}
    figures = {"slowest_stop_seconds": kills.stopped_in.max(), "runs": len(identical), "identical": sum(identical)}
    return {"algo": algo, **counts, **figures}


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(ordeal, sys.argv[1:] or WORK))
    save_part("kills", rows, "algo")
    assert all(row["identical"] == row["runs"] and not row["lost"] for row in rows)
