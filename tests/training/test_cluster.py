"""Jobs through submitit's local executor. `make slurm-test` uses a real Slurm."""

import os
import signal
import subprocess
import sys

import pytest
import submitit
from support import TINY, TINY_FLAGS, assert_same_agents, installed, invoke, stand_in_for_slurm

import rcai
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder
from rcai.store.jobs import jobs_folder
from rcai.training import cluster

REQUEST = {"eta": [0, 0.01], "seeds": 3, "name": "tiny", **TINY}


@pytest.fixture
def slurm_commands(tmp_path, monkeypatch):
    return stand_in_for_slurm(tmp_path, monkeypatch)


def test_an_array_is_submitted_once_and_status_follows_the_queue(tmp_path, slurm_commands):
    folder, slurm = tmp_path / "results", rcai.Slurm(partition="gpu", time_limit=30, gpus=1, agents_per_job=4)
    assert rcai.train(folder, slurm=slurm, **REQUEST).jobs == ["7_0", "7_1"]
    script = (slurm_commands / "script").read_text()
    for line in ("--array=0-1", "--partition=gpu", "--time=30", "--gpus-per-node=1", "--requeue", sys.executable):
        assert line in script
    assert (tmp_path / "results.jobs").is_dir()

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

    def make_executor(folder, slurm, default_memory):
        executor = submitit.LocalExecutor(jobs_folder(folder))
        executor.update_parameters(timeout_min=10)
        return executor

    monkeypatch.setattr(submitit.LocalExecutor, "submit", lambda *a: jobs.append(submit(*a)) or jobs[-1])
    monkeypatch.setattr(cluster, "make_executor", make_executor)
    rcai.train(tmp_path / "jobs", slurm=rcai.Slurm(agents_per_job=4), **REQUEST)
    assert [job.result() for job in jobs] == [None, None]
    assert_same_agents(trained, tmp_path / "jobs")


def test_the_script_has_what_a_site_needs(tmp_path, slurm_commands, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "other")
    monkeypatch.setenv("SBATCH_PARTITION", "usual")
    site = ["--account", "lab", "--qos", "long", "--constraint", "a100|h100", "--cpus", "4", "--gpus", "1"]
    more = ["--sbatch", "gres=gpu:a100:1", "exclusive", "--sbatch=--comment=$(two words)"]
    result = invoke("train", "--seeds", "300", "--agents-per-job", "1", *site, *more, "--dir", tmp_path / "results")
    assert result.exit_code == 0, result.stderr
    script = (slurm_commands / "script").read_text()
    asked = {line.removeprefix("#SBATCH --") for line in script.splitlines()}
    assert {"account=lab", "qos=long", "constraint='a100|h100'", "mem=23G", "array=0-299%300"} <= asked
    assert {"gres=gpu:a100:1", "exclusive", "comment='$(two words)'"} <= asked
    assert "wckey" not in script and "gpus-per-node" not in script
    assert "--cpus-per-task=4" in next(line for line in asked if line.startswith("srun"))
    seen = (slurm_commands / "env").read_text().splitlines()
    assert "SBATCH_PARTITION=usual" in seen and "SBATCH_ACCOUNT=other" not in seen
    assert os.environ["SBATCH_ACCOUNT"] == "other"


def test_a_job_that_submits_passes_on_none_of_its_own_allocation(tmp_path, slurm_commands, monkeypatch):
    allocation = {"SLURM_JOB_ID": "3", "SLURM_MEM_PER_CPU": "900", "SLURM_CPU_BIND": "mask_cpu:0x1"}
    for name, value in (allocation | {"SLURM_CONF": "/site/slurm.conf"}).items():
        monkeypatch.setenv(name, value)
    rcai.train(tmp_path / "results", slurm=rcai.Slurm(), **REQUEST)
    seen = (slurm_commands / "env").read_text().splitlines()
    assert [line for line in seen if line.startswith("SLURM_")] == ["SLURM_CONF=/site/slurm.conf"]
    assert allocation.items() <= os.environ.items()


def test_submitting_starts_no_accelerator_and_leaves_the_jobs_their_own(tmp_path, slurm_commands, monkeypatch):
    """Any try to start this platform would fail."""
    monkeypatch.setenv("JAX_PLATFORMS", "absent")
    result = installed("train", *TINY_FLAGS, "--name", "tiny", "--gpus", "1", "--dir", tmp_path / "results")
    assert result.returncode == 0, result.stderr
    assert "JAX_PLATFORMS=absent" in (slurm_commands / "env").read_text().splitlines()
    assert Folder(tmp_path / "results").variants()["tiny"].device == "Slurm, 1 GPU a job"


@pytest.mark.parametrize("command", ["train", "run", "frontier"])
def test_the_login_nodes_memory_refuses_no_job(tmp_path, slurm_commands, monkeypatch, command):
    study = tmp_path / "study.toml"
    study.write_text("".join(f"{key} = {value}\n" for key, value in TINY.items()))
    words = [
        command,
        *([study] if command == "run" else ["--steps", 400, "--hidden", 8]),
        "--dir",
        tmp_path / "results",
    ]
    monkeypatch.setattr("rcai.devices.memory", lambda lanes: 1000)
    assert "GB are free" in invoke(*words).stderr
    invoke(*words, "--gpus", 2)
    assert "--gpus-per-node=2" in (slurm_commands / "script").read_text()
    trained = [variant for variant in Folder(tmp_path / "results").variants().values() if variant.is_trained]
    assert {variant.device for variant in trained} == {"Slurm, 2 GPUs a job"}


def test_only_the_default_memory_is_dropped_where_a_site_refuses_it(tmp_path, slurm_commands):
    refusal = 'if grep -q -e --mem= "$1"; then echo Memory specification can not be satisfied >&2; exit 1; fi'
    (slurm_commands / "sbatch-first").write_text(refusal)
    with pytest.raises(rcai.RunError, match="Slurm refused the jobs: Memory specification"):
        rcai.train(tmp_path / "results", slurm=rcai.Slurm(memory=8), **REQUEST)
    assert rcai.train(tmp_path / "results", slurm=rcai.Slurm(), **REQUEST).jobs == ["7"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sbatch": ["job-name=mine"]}, "cannot follow"),
        ({"sbatch": "time=5"}, "Give --time-limit"),
        ({"sbatch": ["-p gpu"]}, "long options"),
        ({"sbatch": ["comment=two\nlines"]}, "long options"),
        ({"sbatch": ["gres=gpu:1"]}, "with --gpus too"),
        ({"account": "two\nlines"}, "one line"),
        ({"gpus": True}, "whole number"),
    ],
)
def test_bad_options_are_refused(tmp_path, given, message):
    with pytest.raises(rcai.InputError, match=message):
        rcai.Slurm(**given).check(Folder(tmp_path))


def test_squeue_shows_hidden_jobs_and_may_fail_for_a_while(tmp_path, slurm_commands, monkeypatch):
    folder, asked = tmp_path / "results", slurm_commands / "asked"
    monkeypatch.setenv("SQUEUE_PARTITION", "mine")
    rcai.train(folder, slurm=rcai.Slurm(), **REQUEST)
    (slurm_commands / "queue").write_text("7\n")

    def fail(times):
        asked.write_text("")
        down = f'if [ "$(wc -l <{asked})" -le {times} ]; then echo Socket timed out >&2; exit 1; fi'
        (slurm_commands / "squeue-first").write_text(down)

    fail(2)
    assert rcai.status(folder).queued.sum() == 6
    assert "--all" in asked.read_text() and "mine" not in asked.read_text()
    fail(3)
    with pytest.raises(rcai.RunError, match="squeue failed: Socket timed out"):
        rcai.train(folder, slurm=rcai.Slurm(), **REQUEST)

    work = [(BatchStore(Folder(folder), Folder(folder).variants()["tiny"]), [(0.0, 0)])]
    (slurm_commands / "queue").write_text("")
    fail(10)
    with pytest.raises(rcai.RunError, match="ended with 1 agent unfinished"):
        cluster.wait_for(Folder(folder), work, lambda _: None)
    assert len(asked.read_text().splitlines()) == 11
    fail(10)
    monkeypatch.setattr(cluster, "OUTAGE_SECONDS", 0)
    with pytest.raises(rcai.RunError, match="squeue failed"):
        cluster.wait_for(Folder(folder), work, lambda _: None)


@pytest.fixture
def submitted(slurm_commands, monkeypatch):
    """The function and arguments of each job, to run in this process. Its signal handlers are put back."""
    calls, submit = [], submitit.SlurmExecutor.submit
    monkeypatch.setattr(submitit.SlurmExecutor, "submit", lambda self, *call: calls.append(call) or submit(self, *call))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR2)}
    yield calls
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_a_gpu_job_without_a_gpu_fails_at_once_and_the_wait_says_why(tmp_path, submitted, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    folder = Folder(tmp_path / "results")
    rcai.train(folder.path, slurm=rcai.Slurm(gpus=1), **REQUEST)
    job, *arguments = submitted[0]
    with pytest.raises(rcai.RunError, match="JAX found only the CPU"):
        job(*arguments)
    store = BatchStore(folder, folder.variants()["tiny"])
    assert store.all() == []
    with pytest.raises(rcai.RunError, match=r"1 agent unfinished.*extra `cuda`"):
        cluster.wait_for(folder, [(store, [(0.0, 0)])], lambda _: None)


@pytest.mark.parametrize("first", [signal.SIGTERM, signal.SIGUSR2])
def test_a_signalled_job_saves_before_it_requeues_and_resumes(trained, tmp_path, submitted, monkeypatch, first):
    folder, requeued = Folder(tmp_path / "jobs"), []
    rcai.train(folder.path, slurm=rcai.Slurm(), **REQUEST)
    job, *arguments = submitted[0]

    def saved_steps():
        return [batch.steps for batch in BatchStore(folder, folder.variants()["tiny"]).all() if not batch.finished]

    def failing_requeue(number, frame):
        requeued.append(saved_steps())
        raise subprocess.CalledProcessError(1, "scontrol")

    def signalled_save(*arguments, save=BatchStore.save, **keywords):
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.raise_signal(number)
        return save(*arguments, **keywords)

    def signal_and_stop(signals, now, stop_if_asked=cluster._Signals.stop_if_asked):
        if now.done > 0:
            patch.setattr(BatchStore, "save", signalled_save)
            signal.raise_signal(first)
        stop_if_asked(signals, now)

    signal.signal(signal.SIGUSR2, failing_requeue)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(cluster._Signals, "stop_if_asked", signal_and_stop)
        job(*arguments)
    (steps,) = saved_steps()
    assert steps > 0
    assert requeued == ([[steps]] if first == signal.SIGUSR2 else [])

    again = job.checkpoint(*arguments)
    again.function(*again.args)
    assert_same_agents(trained, folder.path)


@pytest.mark.parametrize(("pre_empted", "asked"), [("2026-01-01T00:00:00", 3), ("None", 1)])
def test_a_pre_empted_job_stays_until_slurm_ends_it(
    tmp_path, slurm_commands, submitted, monkeypatch, pre_empted, asked
):
    """One that left within its grace time would count as failed, and not be requeued."""
    log, scontrol = slurm_commands / "log", slurm_commands / "scontrol"
    state = f'$([ "$(wc -l <{log})" -lt 3 ] && echo RUNNING || echo COMPLETING)'
    scontrol.write_text(f"#!/bin/sh\necho >>{log}\necho JobId=7 JobState={state} PreemptTime={pre_empted}\n")
    scontrol.chmod(0o755)
    rcai.train(tmp_path / "results", slurm=rcai.Slurm(), **REQUEST)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr("rcai.training.worker.train_agents", lambda *_: sys.exit(cluster.TERMINATED))
    job, *arguments = submitted[0]
    with pytest.raises(SystemExit):
        job(*arguments)
    assert len(log.read_text()) == asked
