"""A task's own modules and data are found, kept and part of its identity."""

import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toll_files import rate, write

from rcai import InputError, RunError
from rcai.store.sources import File, Source, content_hash, load_source, save_source, source_hash
from rcai.tasks import loading, locate
from rcai.usercode import finding, running, workspace
from rcai.usercode.running import run_source

BESIDE = "RATE = float((Path(__file__).parent / '{}').read_text())"
LAYOUTS = {
    "sibling": ({"top": "from rates import RATE"}, "rates.py", "RATE = {}"),
    "imported while stepping": ({"inside": "from rates import RATE"}, "rates.py", "RATE = {}"),
    "folder": ({"top": "from lib.rates import RATE"}, "lib/rates.py", "RATE = {}"),
    "package": (
        {"top": "from .rates import RATE", "main": "a/toll.py", "a/__init__.py": ""},
        "a/rates.py",
        "RATE = {}",
    ),
    "data": ({"top": BESIDE.format("rate.txt")}, "rate.txt", "{}"),
    "data above": ({"inside": BESIDE.format("../d/rate.txt"), "main": "a/toll.py"}, "d/rate.txt", "{}"),
    "data in the current folder": ({"top": "import numpy; RATE = numpy.loadtxt('rate.txt')"}, "rate.txt", "{}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_versions_stay_apart_and_outlive_their_originals(tmp_path, monkeypatch, layout):
    written, other, text = LAYOUTS[layout]
    project = tmp_path / "my project"
    project.mkdir()
    monkeypatch.chdir(project)
    identities = []
    for value in (2, 3):
        identity, source = locate(write(project, **written, **{other: text.format(value)}))
        assert str(tmp_path) not in str(source.manifest())
        save_source(tmp_path / "before" / str(value), source)
        identities.append(identity)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "rate.txt").write_text("99")
    shutil.rmtree(project)
    moved = (tmp_path / "before").rename(tmp_path / "after")
    kept = [(each, load_source(moved / str(n), each["env_hash"])) for n, each in zip((2, 3), identities, strict=True)]
    assert [rate(*each) for each in (*kept, kept[0])] == [2, 3, 2]
    assert not {"rates", "lib", "a"} & set(sys.modules)

    next((moved / "2" / "env_files").rglob("rate*.*")).write_text("5")
    with pytest.raises(RunError, match=r"rates?\.(py|txt) is damaged"):
        load_source(moved / "2", identities[0]["env_hash"])


def test_a_module_that_the_caller_imported_earlier_is_read_afresh_and_left_alone(tmp_path, monkeypatch):
    write(tmp_path, "from tariff import RATE", **{"tariff.py": "RATE = 1"})
    monkeypatch.syspath_prepend(tmp_path)
    import tariff

    (tmp_path / "tariff.py").write_text("RATE = 20")
    assert rate(*locate("toll:Toll")) == 20
    assert sys.modules.pop("tariff") is tariff and tariff.RATE == 1


def test_a_package_hides_an_installed_one_that_was_imported_earlier(tmp_path):
    files = {"hypothesis/__init__.py": "", "hypothesis/rates.py": "RATE = 4"}
    assert rate(*locate(write(tmp_path, "from hypothesis.rates import RATE", **files))) == 4
    assert sys.modules["hypothesis"].given is given


def test_a_single_file_is_its_own_source_whatever_lies_beside_it(tmp_path):
    top = "import gymnax; RATE = 1; gymnax.register('Toll-test', dict)"
    spec = write(tmp_path, top, **{"unused.py": "", "__init__.py": ""})
    try:
        identity, source = locate(spec)
        assert source.is_one_file and rate(identity, source) == 1
        assert identity == {"env": "toll.py:Toll", "env_hash": content_hash((tmp_path / "toll.py").read_bytes())}
    finally:
        sys.modules["gymnax"].registered_envs.remove("Toll-test")


def test_a_file_at_an_absolute_path_is_not_copied_but_must_not_change(tmp_path, monkeypatch):
    spec = write(tmp_path / "code", inside="RATE = self.table")
    (table := tmp_path / "table.txt").write_text("4" + " " * 2000)
    chosen = {"env_args": {"table": str(table)}}
    identity, source = locate(spec, **chosen)
    assert not source.files("kept") and loading.load(identity | chosen, source).remarks[0].kind == "file-not-copied"
    assert rate(identity | chosen, source) == 4

    _, unloaded = locate(write(tmp_path / "code", "RATE = 1"), **chosen)
    running._RUNS.clear()
    table.write_text("5")
    assert locate(spec, **chosen)[1] != unloaded
    with pytest.raises(InputError, match="missing or has changed"):
        loading.load(identity | chosen, unloaded)


def test_a_large_file_is_read_where_it_lies_and_must_not_change(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "MAX_BYTES", 1000)
    found = locate(write(tmp_path, BESIDE.format("rate.txt"), **{"rate.txt": "1" + " " * 2000}))
    assert not found[1].files("kept") and rate(*found) == 1
    (tmp_path / "rate.txt").write_text("2" + " " * 2000)
    with pytest.raises(InputError, match="missing or has changed"):
        rate(*found)


def test_an_error_in_a_sibling_is_given_with_its_file_and_line(tmp_path):
    with pytest.raises(InputError, match=r"line 2 of rates\.py with ZeroDivisionError"):
        locate(write(tmp_path, "from rates import RATE", **{"rates.py": "\nRATE = 1 / 0"}))


def test_an_installed_package_is_identified_by_its_version(tmp_path, monkeypatch):
    files = {"tolls/__init__.py": "", "tolls/rate.txt": "6", "tolls-1.0.dist-info/top_level.txt": "tolls"}
    write(site := tmp_path / "site-packages", BESIDE.format("rate.txt"), main="tolls/toll.py", **files)
    (about := site / "tolls-1.0.dist-info" / "METADATA").write_text("Name: tolls\nVersion: 1.0")
    monkeypatch.syspath_prepend(site)
    (tmp_path / "mine.py").write_text("from tolls.toll import Toll\ndef make():\n    return Toll()")
    for spec in ("tolls.toll:Toll", f"{tmp_path}/mine.py:make"):
        identity, source = locate(spec)
        assert (identity["env_version"], rate(identity, source)) == ("tolls==1.0", 6)
    about.write_text("Name: tolls\nVersion: 2.0")
    with pytest.raises(InputError, match=r"pip install tolls==1\.0"):
        loading.load(identity, source)


def test_a_function_is_kept_with_what_it_imports_when_called(tmp_path):
    (tmp_path / "gains.py").write_text("K = 3")
    (tmp_path / "control.py").write_text("def act(obs, key):\n    from gains import K\n    return K * obs")

    def use(code):
        code.bound(code.get("function"))(1, None)

    name, source = finding.find_source(f"{tmp_path}/control.py:act", use)
    (tmp_path / "gains.py").unlink()
    assert (name, run_source(name, source).function()(2, None)) == ("control.py:act", 6)
    with pytest.raises(InputError, match="Did you mean 'act'"):
        run_source("control.py:acts", source).function()


@given(st.lists(st.text("ab ", max_size=3), max_size=4), st.binary(max_size=4))
def test_line_ends_change_the_hash_of_binary_data_only(lines, binary):
    def hashed(end, data):
        text = end.join([*lines, "last"]).encode()
        contents = {"b.csv": text, "c.npy": b"\0" + binary + data}
        kept = tuple(File("kept", path, content_hash(content), content) for path, content in contents.items())
        return source_hash(Source(text, "a.py", first_read=kept))

    assert hashed("\n", b"\n") == hashed("\r\n", b"\n") != hashed("\n", b"\r\n")
