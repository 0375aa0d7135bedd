"""Signals, kills, full disks, damaged files and rival processes."""

import errno
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import TINY, TINY_FLAGS, assert_same_agents, batches, invoke, table

import rcai
from rcai.store import files
from rcai.store.batches import BatchStore

LONG = ["--steps", "1000000", "--hidden", "8", "--batch-size", "8", "--buffer-size", "300", "--log-every", "200"]
REQUEST = {"eta": [0, 0.01], "seeds": 3, "name": "tiny", **TINY}
PROGRAM = """
import json, os, sys
from rcai.cli.main import main
from rcai.training import loop

loop.CHECKPOINT_SECONDS = 0.3
for line in sys.stdin:
    setup, *sys.argv[1:] = json.loads(line)
    exec(setup)
    try:
        main()
    except SystemExit as end:
        print("exit", end.code, flush=True)
"""


class Program:
    """Another process, which runs one `rcai` command after another. Starting one takes longer than any test here."""

    process = None

    def start(self, *words, setup=""):
        if self.process is None or self.process.poll() is not None:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self.process = subprocess.Popen([sys.executable, "-c", PROGRAM], text=True, **streams)
        print(json.dumps([setup, *map(str, words)]), file=self.process.stdin, flush=True)

    def status(self):
        """Wait for the command to end, with its process or without."""
        for line in self.process.stdout:
            assert "Traceback" not in line
            if line.startswith("exit"):
                return int(line.split()[1])
        return self.process.wait()


@pytest.fixture(scope="module")
def program():
    yield (program := Program())
    if program.process:
        program.process.kill()


RECORDING = """
import time
from pathlib import Path
from rcai.store.batches import BatchStore

def recording(store, batch, save=BatchStore.save, **groups):
    if batch.finished:  # it holds its first batch until its rival has one too
        with open({own!r}, "a") as file:
            file.writelines(f"{{agent}}\\n" for agent in batch.agents)
        deadline = time.monotonic() + 200
        while not Path({other!r}).exists() and time.monotonic() < deadline:
            time.sleep(0.05)
    save(store, batch, **groups)

BatchStore.save = recording
"""


def test_two_commands_on_one_folder_share_the_work(program, trained, tmp_path, monkeypatch):
    words = ["train", "--eta", "0", "0.01", "--seeds", "3", "--name", "tiny", "--agents-per-batch", "2", *TINY_FLAGS]
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    program.start(*words, "--dir", tmp_path / "shared", setup=RECORDING.format(own=theirs, other=ours))
    monkeypatch.setattr(BatchStore, "save", BatchStore.save)
    exec(RECORDING.format(own=ours, other=theirs), {})
    assert (invoke(*words, "--dir", tmp_path / "shared").exit_code, program.status()) == (0, 0)
    one, two = (Path(record).read_text().splitlines() for record in (ours, theirs))
    assert one and two and len(one + two) == len(set(one + two)) == 6
    assert_same_agents(trained, tmp_path / "shared")


@pytest.mark.parametrize(
    ("sent", "status", "setup"),
    [(signal.SIGTERM, 130, "os._exit = sys.exit"), (signal.SIGKILL, -9, ""), (signal.SIGINT, 130, "")],
    ids=["SIGTERM, whose process stays for the next", "SIGKILL", "SIGINT"],
)
def test_a_signal_leaves_readable_tables_and_no_lock(program, tmp_path, undrawn, sent, status, setup):
    program.start("train", "--seeds", "2", "--dir", tmp_path, *LONG, setup=setup)
    try:
        deadline = time.monotonic() + 200
        while not (list(tmp_path.glob("agents.parquet/[!.]*")) and table(tmp_path, "agents").steps.min() >= 400):
            assert program.process.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        assert rcai.status(tmp_path).running.tolist() == [2]
        if sent == signal.SIGINT:  # until the signal, the three runs are alike
            assert [path.stem for path in rcai.plot(tmp_path)] == ["pendulum-training", "pendulum-diagnostics"]
    finally:
        program.process.send_signal(sent)
    assert program.status() == status
    assert rcai.status(tmp_path).interrupted.tolist() == [2]
    assert set(table(tmp_path, "agents").status) == {"partial"}


@pytest.mark.parametrize("survives", range(8))
def test_a_crash_before_any_write_loses_nothing(trained, tmp_path, monkeypatch, survives):
    replace, writes = Path.replace, iter(range(100))

    def crashing(self, target):
        if next(writes) >= survives:
            raise OSError(errno.ENOSPC, "full")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", crashing)
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # a killed process cannot clean up
        with pytest.raises(rcai.RunError, match=r"Cannot write .*crashed.*No space left.*repeat the command"):
            rcai.train(tmp_path / "crashed", **REQUEST)
    rcai.train(tmp_path / "crashed", **REQUEST)
    assert_same_agents(trained, tmp_path / "crashed")


def test_a_full_disk_spares_finished_agents(trained, monkeypatch):
    before = table(trained, "agents")
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "full")))
    result = invoke("train", "--eta", "0.5", "--dir", trained, *TINY_FLAGS)
    assert result.exit_code == 1 and "Free some space" in result.stderr
    assert table(trained, "agents").equals(before) and not list(trained.rglob("*.tmp"))


def truncate(path):
    path.write_bytes(path.read_bytes()[:200])
    return path


@pytest.mark.parametrize("name", ["agents", "training"])
def test_a_truncated_table_is_rebuilt_without_training(trained, _trained, name):
    truncate(next((trained / f"{name}.parquet").iterdir()))
    assert rcai.train(trained, **REQUEST).trained == 0
    assert_same_agents(trained, _trained)


def test_a_truncated_checkpoint_is_named_and_its_cure_retrains_only_its_agents(trained):
    rcai.train(trained, eta=0.5, seeds=2, **TINY)
    store, found = batches(trained)
    path = truncate(store.path(next(batch for batch in found if (0.5, 0) in batch.agents)))
    with pytest.raises(rcai.RunError, match=f"{path.name} is damaged.*Delete it"):
        rcai.train(trained, **REQUEST)
    path.unlink()
    assert rcai.train(trained, eta=[0, 0.5], seeds=3, **TINY).trained == 3
    assert len(table(trained, "agents")) == 9


def test_a_truncated_evaluation_is_named(trained):
    rcai.robustness(trained, lengths=[1], episodes=5)
    part = truncate(next((trained / "robustness.parquet").iterdir()))
    with pytest.raises(rcai.RunError, match=f"{part.name} is damaged.*rcai robustness"):
        rcai.report(trained)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_flock_is_refused_by_name(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    result = invoke("train", "--dir", tmp_path / "results", *TINY_FLAGS)
    assert result.exit_code == 2 and "no file locks (flock" in result.stderr and "space" not in result.stderr
    assert not (tmp_path / "results" / "rcai.json").exists()


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    files.write_bytes(tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), files.replacing(tmp_path / "file") as temporary:
        temporary.write_bytes(b"ne")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def replace_set(folder, *names):
    with files.replacing_folder(folder) as temporary:
        for name in names:
            (temporary / name).write_text(name)


def test_a_set_of_outputs_is_replaced_whole_or_not_at_all(tmp_path):
    replace_set(tmp_path / "set", "a", "b")
    with pytest.raises(rcai.RunError, match="Cannot write"):
        replace_set(tmp_path / "set", "c", "no/such")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "set"]
    replace_set(tmp_path / "set", "c")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["c", "set"]


@pytest.mark.parametrize(("renames", "left"), [(1, "old"), (2, "new")])
def test_a_kill_while_a_set_is_swapped_is_healed_by_the_next_call(tmp_path, renames, left):
    replace_set(tmp_path / "set", "old")
    script = f"""if True:
        import os, pathlib, sys
        from rcai.store import files
        done = []
        pathlib.Path.rename = lambda *paths: done.append(os.rename(*paths)) or len(done) < {renames} or os._exit(9)
        with files.replacing_folder(pathlib.Path(sys.argv[1])) as temporary:
            (temporary / "new").touch()
    """
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "set"], check=False).returncode == 9
    with pytest.raises(KeyboardInterrupt), files.replacing_folder(tmp_path / "set"):
        raise KeyboardInterrupt
    assert sorted(path.name for path in tmp_path.rglob("*")) == [left, "set"]
