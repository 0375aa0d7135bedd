"""The work of a command grows in proportion to the variants. It is counted in files opened or listed."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from invented import costs, invent
from support import TINY, batches

import rcai
from rcai.store.batches import BatchStore
from rcai.store.folder import Folder

SIZES = (2, 4, 6)
COMMANDS = {
    "list": rcai.list_variants,
    "status": rcai.status,
    "merge into a new folder": lambda path: rcai.merge(f"{path}-new", path),
    "merge into a copy": lambda path: rcai.merge(shutil.copytree(path, f"{path}-copy"), path),
    "rename": lambda path: rcai.rename(path, "v0", "other"),
    "remove": lambda path: rcai.remove(path, "v0"),
}


def work(command, *arguments):
    """The records and parts that it reads, and the entries of the folders that it lists."""
    done = []

    def counting(function, amount):
        def counted(*given, **options):
            done.append(amount(given[0]))
            return function(*given, **options)

        return counted

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "glob", counting(Path.glob, lambda path: len(os.listdir(path)) if path.is_dir() else 0))
        for owner, name in ((Path, "read_bytes"), (pq, "read_schema"), (pq, "ParquetFile")):
            patch.setattr(owner, name, counting(getattr(owner, name), lambda _: 1))
        command(*arguments)
    return sum(done)


def assert_in_proportion(amounts):
    few, some, many = amounts
    assert 0 < some - few == many - some


@pytest.fixture(scope="module")
def invented(tmp_path_factory):
    path = tmp_path_factory.mktemp("sizes")
    for count in range(1, max(SIZES) + 1):
        invent(path / "growing", f"v{count - 1}", {0: costs(count, 2, episodes=2)}, lr=count)
        shutil.copytree(path / "growing", path / str(count))
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_on_a_folder(invented, tmp_path, name):
    copies = [shutil.copytree(invented / str(count), tmp_path / str(count)) for count in SIZES]
    assert_in_proportion([work(COMMANDS[name], copy) for copy in copies])


def test_a_finished_sweep_and_its_evaluation(_trained, tmp_path):
    model, found = batches(_trained)
    sweeps, evaluations = [], []
    for count in SIZES:
        folder = Folder(tmp_path / str(count))
        folder.create()
        rates = [0.01 * (i + 1) for i in range(count)]
        for lr in rates:
            variant = replace(model.variant, name=f"lr {lr}", settings=model.variant.settings | {"lr": lr})
            store = BatchStore(folder, folder.register(variant))
            for batch in found:
                store.save(batch, **model.groups(batch))
        sweeps.append(work(partial(rcai.train, seeds=1, sweep={"lr": rates}, **TINY), folder.path))
        evaluations.append(work(partial(rcai.robustness, lengths=[1.25], episodes=5), folder.path))
        assert len(folder.variants()) == count
    assert_in_proportion(sweeps)
    assert_in_proportion(evaluations)
