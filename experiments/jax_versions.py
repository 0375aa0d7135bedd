"""The time of an update in one lane under this interpreter's JAX, with a small buffer and a large one."""

import platform

import jax
import numpy as np

from experiments.benchmark.limits import update_ms
from experiments.benchmark.runners import Work
from experiments.measure import save_part

rows = []
for hidden, buffer in ((64, 1000), (64, 1_000_000), (256, 1000)):
    ms = update_ms(Work(hidden, 1), 1, 1.5, buffer_size=buffer, steps=2_000_000)
    versions = {"versions": f"JAX {jax.__version__}, Python {platform.python_version()}"}
    rows.append(versions | {"hidden": hidden, "buffer": buffer, "ms": np.median(ms), "ms_high": max(ms)})
save_part("jax-versions", rows, "versions")
