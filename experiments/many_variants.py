"""Does every command grow in proportion? CPU time and peak memory on folders of 20 and 200 variants.

One variant is trained, and the others are copies of it at other learning rates. Each command runs in a process of its
own, which first runs it on two variants, so that neither importing nor compiling counts.
`python -m experiments.many_variants merge list` measures just those.
"""

import dataclasses
import gc
import multiprocessing
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import rcai
from experiments.measure import save_part
from rcai.store.batches import BatchStore
from rcai.store.episodes import EvaluationProtocol, save_evaluation
from rcai.store.folder import Folder

SIZES = (20, 200)
WARM_UP = 2
TRAINING = {"eta": [0, 0.01], "seeds": 3, "steps": 400, "hidden": [8], "batch_size": 8, "buffer_size": 300}
LENGTHS = (1.0, 1.5)
EPISODES = 50


def rates(count):
    return [round(0.001 + i * 1e-5, 5) for i in range(count)]


COMMANDS = {
    "list": lambda path, _: rcai.list_variants(path),
    "status": lambda path, _: rcai.status(path),
    "merge": lambda path, _: rcai.merge(f"{path}-merged", path),
    "rename": lambda path, _: rcai.rename(path, "v1", "other"),
    "remove": lambda path, _: rcai.remove(path, "v1"),
    "export": lambda path, _: rcai.export(path, variant="v1", eta=0, seed=0),
    "robustness": lambda path, _: rcai.robustness(path, lengths=[1.25], episodes=4),
    "train --sweep, finished": lambda path, count: rcai.train(path, sweep={"lr": rates(count)}, **TRAINING),
    "report --no-figures": lambda path, _: rcai.report(path, figures=False),
    "plot": lambda path, _: rcai.plot(path),
}


def build(path, count, model):
    """A finished and evaluated sweep of `count` learning rates, each with the weights of the store `model`."""
    folder = Folder(path)
    folder.create()
    rng = np.random.default_rng(0)
    agents = model.ended()
    requested = [request | {"swept": ["lr"]} for request in model.variant.requested]
    for i, lr in enumerate(rates(count)):
        settings = model.variant.settings | {"lr": lr}
        variant = dataclasses.replace(model.variant, name=f"v{i}", settings=settings, requested=requested)
        store = BatchStore(folder, folder.register(variant))
        for batch in model.all():
            store.save(batch, **model.groups(batch))
        for length in LENGTHS:
            costs = rng.exponential(100 * length, (len(agents), EPISODES))
            save_evaluation(folder, variant, EvaluationProtocol(0, False), {"length": length}, agents, costs)


def kilobytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(command, built, count):
    """CPU seconds, and the megabytes by which the process grew at its peak."""
    with tempfile.TemporaryDirectory() as scratch:
        small, full = (shutil.copytree(built / str(size), Path(scratch, str(size))) for size in (WARM_UP, count))
        COMMANDS[command](small, WARM_UP)
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # Linux measures the peak afresh
        before = kilobytes("VmRSS")
        began = time.process_time()
        COMMANDS[command](full, count)
        return time.process_time() - began, (kilobytes("VmHWM") - before) / 1000


def main(commands):
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch)
        name = rcai.train(built / "model", **TRAINING).variant
        model = BatchStore(folder := Folder(built / "model"), folder.get(name))
        for count in (WARM_UP, *SIZES):
            build(built / str(count), count, model)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for command in commands:
                row = {"command": command}
                for count in SIZES:
                    seconds, megabytes = pool.submit(measure, command, built, count).result()
                    row |= {f"cpu_seconds_{count}": seconds, f"peak_mb_{count}": megabytes}
                few, many = (row[f"cpu_seconds_{count}"] for count in SIZES)
                rows.append(row | {"time_ratio": many / few})
    save_part("many-variants", rows, "command")


if __name__ == "__main__":
    main([name for name in COMMANDS if name.split()[0] in sys.argv[1:]] or list(COMMANDS))
