"""Signals, kills, full disks, damaged files and rival processes."""

import errno
import fcntl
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

LONG = ["--steps", "1000000", "--hidden", "8", "--batch-size", "8", "--buffer-size", "300", "--log-every", "200"]
REQUEST = {"eta": [0, 0.01], "seeds": 3, "name": "tiny", **TINY}


def started(folder):
    """A long `rcai train` that has checkpointed and is training on."""
    script = "from rcai.training import loop; from rcai.cli.main import main; loop.CHECKPOINT_SECONDS = 0.3; main()"
    words = [sys.executable, "-c", script, "train", "--seeds", "2", "--dir", folder, *LONG]
    process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
    while not (list(folder.glob("agents.parquet/[!.]*")) and table(folder, "agents").steps.min() >= 400):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.2)
    return process


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_signal_leaves_readable_tables_and_no_lock(tmp_path, sent, status):
    process = started(tmp_path)
    try:
        assert rcai.status(tmp_path).running.tolist() == [2]
        if sent == signal.SIGINT:  # until the signal, the three runs are alike
            assert [path.stem for path in rcai.plot(tmp_path)] == ["pendulum-training", "pendulum-diagnostics"]
    finally:
        process.send_signal(sent)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == status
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


RIVAL = """
import sys, time
from pathlib import Path
from rcai.cli.main import main
from rcai.store.batches import BatchStore

record, other = map(Path, (sys.argv.pop(), sys.argv.pop()))
save = BatchStore.save

def recording(store, batch, **groups):
    if batch.finished:  # it holds its first batch until its rival has one too
        with record.open("a") as file:
            file.writelines(f"{agent}\\n" for agent in batch.agents)
        while not other.exists():
            time.sleep(0.05)
    save(store, batch, **groups)

BatchStore.save = recording
main()
"""


def test_two_commands_on_one_folder_share_the_work(trained, tmp_path):
    words = ["train", "--eta", "0", "0.01", "--seeds", "3", "--name", "tiny", "--agents-per-batch", "2", *TINY_FLAGS]
    records = [tmp_path / "one", tmp_path / "two"]
    command = [sys.executable, "-c", RIVAL, *words, "--dir", tmp_path / "shared"]
    rivals = [subprocess.Popen([*command, *pair]) for pair in (records, records[::-1])]
    try:
        assert [rival.wait(timeout=300) for rival in rivals] == [0, 0]
    finally:
        for rival in rivals:
            rival.kill()
    one, two = (record.read_text().splitlines() for record in records)
    assert one and two and len(one + two) == len(set(one + two)) == 6
    assert_same_agents(trained, tmp_path / "shared")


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
