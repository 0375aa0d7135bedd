"""A study on Slurm with one job requeued mid-run, against the same study run locally. See `make slurm-test`."""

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


def steps_saved(folder, agent):
    stores = [BatchStore(Folder(folder), variant) for variant in Folder(folder).variants().values()]
    return max((b.steps for store in stores for b in store.all() if agent in b.agents), default=0)


def wait_until(condition, study):
    while not condition():
        assert study.poll() is None, "the study ended too early"
        time.sleep(0.5)


with tempfile.TemporaryDirectory() as scratch:
    cluster, local, first = Path(scratch, "cluster"), Path(scratch, "local"), (0.0, 0)
    study = subprocess.Popen([RCAI, "run", STUDY, "--dir", cluster, "--partition", "test", "--agents-per-job", "2"])
    wait_until(lambda: steps_saved(cluster, first) > 0, study)
    print(rcai.status(cluster).to_string(index=False))
    jobs, requeued_at = live_jobs(Folder(cluster)), steps_saved(cluster, first)
    job = next(job for job, (_, agents) in jobs.items() if first in agents)
    subprocess.run(["scontrol", "requeue", job], check=True)

    def restarted():
        record = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True, check=True).stdout
        return "Restarts=1" in record and "JobState=RUNNING" in record

    wait_until(restarted, study)
    resumed_at = steps_saved(cluster, first)
    assert study.wait() == 0
    rcai_command("run", STUDY, "--dir", local)
    identical = same_results(cluster, local, ("agents", "training", "robustness"))
save("slurm", [{"jobs": len(jobs), "saved_at_requeue": requeued_at, "resumed_at": resumed_at, "identical": identical}])
assert identical and requeued_at <= resumed_at < tomllib.loads(STUDY.read_text(encoding="utf-8"))["steps"]
