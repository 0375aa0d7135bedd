"""A study on Slurm whose two jobs are stopped mid-run, against the same study run locally. See `make slurm-test`.

Slurm pre-empts one job, which sends it SIGTERM. The other gets the signal that warns of its time limit.
"""

import subprocess
import tempfile
import time
import tomllib
from pathlib import Path

import rcai
from experiments.measure import RCAI, ROOT, rcai_command, same_results, save
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.training.cluster import live_jobs

STUDY = ROOT / "experiments" / "studies" / "slurm.toml"
STEPS = tomllib.loads(STUDY.read_text(encoding="utf-8"))["steps"]


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def record_has(job, text):
    return text in slurm("scontrol", "show", "job", job)


def steps_saved(folder, job):
    variant, agents = live_jobs(folder)[job]
    batches = BatchStore(folder, folder.variants()[variant]).all()
    return max((batch.steps for batch in batches if agents[0] in batch.agents), default=0)


def wait_until(condition, study):
    while not condition():
        assert study.poll() is None, "the study ended too early"
        time.sleep(0.5)


def stop_both_jobs(folder, study):
    """A row for each job: how it was stopped, and the steps that were saved before and after."""
    wait_until(lambda: len(live_jobs(folder)) == 2, study)
    jobs = list(live_jobs(folder))
    wait_until(lambda: all(steps_saved(folder, job) for job in jobs), study)
    before = {job: steps_saved(folder, job) for job in jobs}
    print(rcai.status(folder.path).to_string(index=False))

    slurm("sbatch", "--partition=urgent", "--mem=1", "--output=/dev/null", "--wrap=sleep 1")
    wait_until(lambda: any(record_has(job, " PreemptTime=2") for job in jobs), study)
    pre_empted, warned = sorted(jobs, key=lambda job: not record_has(job, " PreemptTime=2"))
    slurm("scancel", "--signal=USR2", warned)

    rows = []
    for job, signal in ((warned, "SIGUSR2"), (pre_empted, "SIGTERM")):
        wait_until(lambda job=job: record_has(job, "Restarts=1") and not record_has(job, "COMPLETING"), study)
        rows.append({"signal": signal, "saved_before": before[job], "resumed_at": steps_saved(folder, job)})
    return rows


with tempfile.TemporaryDirectory() as scratch:
    cluster, local = Path(scratch, "cluster"), Path(scratch, "local")
    study = subprocess.Popen([*RCAI, "run", STUDY, "--dir", cluster, "--partition", "test", "--agents-per-job", "1"])
    try:
        rows = stop_both_jobs(Folder(cluster), study)
        assert study.wait() == 0
    except AssertionError:
        print(slurm("scontrol", "show", "job"), *(log.read_text() for log in Path(f"{cluster}.jobs").glob("*log.*")))
        raise
    finally:
        study.terminate()
    rcai_command("run", STUDY, "--dir", local)
    identical = same_results(cluster, local, ("agents", "training", "robustness"))
save("slurm", [row | {"identical": identical} for row in rows])
assert identical and all(row["saved_before"] < row["resumed_at"] < STEPS for row in rows)
