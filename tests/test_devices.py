"""rcai on other machines: in a container, without Unix's signals, and offline."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT

from rcai import devices


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A function that puts this process, on a machine of 64 cores, into cgroups with the given files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(devices, "CGROUPS", tmp_path)
    monkeypatch.setattr(devices, "OWN_CGROUPS", tmp_path / "own")

    def enter(memberships, files):
        for name, text in (files | {"own": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return enter


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/", {"cpu.max": "400000 100000"}, 4),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/docker/a1", {"cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 50000}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ("3:cpuset:/", {}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cores(container, memberships, files, cores):
    container(memberships, files)
    assert devices.cores() == cores


def test_a_system_without_cgroups_has_all_its_cores(container):
    assert devices.cores() == 64


@pytest.mark.parametrize(
    ("memberships", "file"), [("0::/job/step", "job/memory.max"), ("5:memory:/job", "memory/job/memory.limit_in_bytes")]
)
def test_a_memory_limit_counts_what_the_process_already_holds(container, monkeypatch, memberships, file):
    container(memberships, {file: 5000, "memory.max": "max"})
    monkeypatch.setattr(devices.psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=1000))
    assert devices.host_memory() == 4000


WITHOUT_UNIX = """
import os, pkgutil, signal
import jax, pandas  # libraries choose by the platform's name, which is still this machine's

for name in ("SIGUSR1", "SIGUSR2", "SIGKILL", "SIGHUP", "SIGALRM", "SIGCHLD", "SIGPIPE", "SIGQUIT"):
    vars(signal).pop(name, None)
for name in ("killpg", "setsid", "getpgid", "sched_getaffinity"):
    vars(os).pop(name, None)

import rcai

for module in pkgutil.walk_packages(rcai.__path__, "rcai."):
    if module.name not in ("rcai.__main__", "rcai.tasks.playground"):
        __import__(module.name)
assert rcai.evaluate(lambda obs, key: 0, env="CartPole-v1", episodes=2).shape == (2,)
"""


def test_without_the_signals_of_unix_every_module_imports_and_a_gymnax_task_runs():
    subprocess.run([sys.executable, "-c", WITHOUT_UNIX], check=True)


def test_the_accelerator_benchmark_skips_the_peers_that_are_absent(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    from experiments import accelerator

    monkeypatch.setattr(accelerator, "HAS_REJAX", accelerator.HAS_REJAX.replace("rejax", "no_such_package"))
    monkeypatch.setattr(accelerator, "in_a_process", lambda _: ("cpu", [1.0, 2.0, 3.0]))
    monkeypatch.setattr(accelerator, "find_spec", lambda name: name not in ("mujoco_playground", "optax"))
    given = SimpleNamespace(rehearse=True, rejax=sys.executable)
    assert [value for _, value, _ in accelerator.updates(given, tmp_path)] == [1.0, 2.0, 3.0]
    assert list(accelerator.playground(given, tmp_path)) == []
    with pytest.raises(SystemExit, match=r"pip download --no-deps 'optax[^' ]*'`"):
        accelerator.check_packages()
