"""A sweep of 8 points × 5 seeds beside 40 seeds of one point, each from an empty cache. Run it on an idle machine."""

import tempfile
from pathlib import Path

from experiments.measure import rcai_command, save

RUNS = {
    "40 seeds": "--seeds 40",
    "8 points × 5 seeds": "--seeds 5 --sweep lr=0.001,0.002,0.003,0.006 --sweep epsilon=0.03,0.1",
}

rows = []
for name, words in RUNS.items():
    with tempfile.TemporaryDirectory() as scratch:
        usage = rcai_command("train", *words.split(), "--dir", Path(scratch, "results"), cache=Path(scratch, "cache"))
        programs = len(list(Path(scratch, "cache").glob("*-cache")))
    rows.append({"work": name, "seconds": usage.seconds, "programs_cached": programs})
save("sweep-time", rows)
