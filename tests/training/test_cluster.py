"""Jobs through submitit's local executor. `make slurm-test` uses a real Slurm."""

import os
import sys

import pytest
import submitit
from support import TINY, assert_same_agents, invoke

import rcai
from rcai.store.jobs import jobs_folder
from rcai.training import cluster

REQUEST = {"eta": [0, 0.01], "seeds": 3, "name": "tiny", **TINY}


@pytest.fixture
def slurm_commands(tmp_path, monkeypatch):
    """An sbatch that accepts any script as array 7, and an squeue that prints the file `queue`."""
    bin = tmp_path / "bin"
    bin.mkdir()
    scripts = {"sbatch": f'cp "$1" {bin}/script; echo Submitted batch job 7', "squeue": f"cat {bin}/queue", "srun": ""}
    for name, body in scripts.items():
        (bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (bin / name).chmod(0o755)
    (bin / "queue").write_text("")
    monkeypatch.setenv("PATH", f"{bin}{os.pathsep}{os.environ['PATH']}")
    return bin


def test_an_array_is_submitted_once_and_status_follows_the_queue(tmp_path, slurm_commands):
    folder, slurm = tmp_path / "results", rcai.Slurm(partition="gpu", time_limit=30, gpus=1, agents_per_job=4)
    assert rcai.train(folder, slurm=slurm, **REQUEST).jobs == ["7_0", "7_1"]
    script = (slurm_commands / "script").read_text()
    for line in ("--array=0-1", "--partition=gpu", "--time=30", "--gpus-per-node=1", "--requeue", sys.executable):
        assert line in script
    assert (tmp_path / "store.jobs").is_dir()

    (slurm_commands / "script").unlink()
    (slurm_commands / "queue").write_text("7_0\n7_1\n")
    assert (
        rcai.train(folder, slurm=slurm, **REQUEST).jobs == ["7_0", "7_1"] and not (slurm_commands / "script").exists()
    )
    (slurm_commands / "queue").write_text("7_1\n")
    assert rcai.status(folder)[["queued", "missing"]].sum().tolist() == [2, 4]
    assert "Nothing is working on 4 agents" in invoke("status", "--dir", folder).stdout


def test_jobs_that_end_without_their_agents_are_an_error(tmp_path, slurm_commands):
    with pytest.raises(rcai.RunError, match="ended with 6 agents unfinished"):
        rcai.train(tmp_path / "results", slurm=rcai.Slurm(wait=True), **REQUEST)


def test_jobs_give_the_tables_of_a_local_run(trained, tmp_path, slurm_commands, monkeypatch):
    jobs, submit = [], submitit.LocalExecutor.submit

    def make_executor(folder, slurm):
        executor = submitit.LocalExecutor(jobs_folder(folder))
        executor.update_parameters(timeout_min=10)
        return executor

    monkeypatch.setattr(submitit.LocalExecutor, "submit", lambda *a: jobs.append(submit(*a)) or jobs[-1])
    monkeypatch.setattr(cluster, "make_executor", make_executor)
    rcai.train(tmp_path / "jobs", slurm=rcai.Slurm(agents_per_job=4), **REQUEST)
    assert [job.result() for job in jobs] == [None, None]
    assert_same_agents(trained, tmp_path / "jobs")


def test_a_pre_empted_job_is_submitted_again_as_it_was():
    again = cluster.Job().checkpoint("path", "variant", [(0.0, 1)], None)
    assert isinstance(again.function, cluster.Job) and again.args == ("path", "variant", [(0.0, 1)], None)
