"""The time of an agent-update under this interpreter's JAX, with a small buffer and a large one."""

import platform

import jax
import numpy as np

from experiments.benchmark.limits import updater
from experiments.benchmark.runners import Work
from experiments.measure import save_part

CASES, ROUNDS = ((64, 1000, 400), (64, 1_000_000, 400), (256, 1000, 50)), 15

runs = [updater(Work(hidden, 1), 1, buffer_size=buffer, steps=2_000_000) for hidden, buffer, _ in CASES]
times = np.array([[run(case[2]) for run, case in zip(runs, CASES, strict=True)] for _ in range(ROUNDS)])
versions = {"versions": f"JAX {jax.__version__}, Python {platform.python_version()}"}
rows = [
    versions | {"hidden": hidden, "buffer": buffer, "ms": np.median(ms), "ms_low": ms.min(), "ms_high": ms.max()}
    for (hidden, buffer, _), ms in zip(CASES, times.T, strict=True)
]
save_part("jax-versions", rows, "versions")
