"""Code that looks around it: its copy finds what the original found, wherever it runs, or is refused."""

import os
import shutil

import pytest
from toll_files import rate, write

from rcai import InputError
from rcai.adapters import loading
from rcai.store.sources import load_source, save_source, source_hash
from rcai.usercode.finding import find_source
from rcai.usercode.running import forget, run_source
from rcai.usercode.watching import watching

OPTIONAL = "try:\n    RATE = float(open({}).read())\nexcept OSError:\n    RATE = 5"
# How the task looks, and the file that raises its rate from 5 to 500.
LOOKS = {
    "marker": ({"top": "RATE = 500 if (HERE / 'HARD').exists() else 5"}, "HARD"),
    "marker in the current folder": ({"top": "RATE = 500 if os.path.isfile('HARD') else 5"}, "HARD"),
    "marker while stepping": ({"inside": "RATE = 500 if os.access(HERE / 'HARD', os.F_OK) else 5"}, "HARD"),
    "folder above": ({"top": "RATE = 500 if (HERE / '../hard').is_dir() else 5", "main": "a/toll.py"}, "hard/x"),
    "glob": ({"top": "RATE = 5 + 495 * len(list(HERE.glob('*.level')))"}, "a.level"),
    "glob of the current folder": ({"top": "RATE = 5 + 495 * len(glob.glob('*/*.level'))"}, "more/a.level"),
    "sizes": ({"top": "RATE = 5 + sum(165 * p.stat().st_size for p in HERE.iterdir() if 'x' == p.stem)"}, "x.bin"),
    "optional file": ({"top": OPTIONAL.format("HERE / 'rate.txt'")}, "rate.txt"),
    "optional file in the current folder": ({"top": OPTIONAL.format("'rate.txt'")}, "rate.txt"),
}


def put(file, text="500"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def stored(home, identity, source):
    """As another process would meet it."""
    save_source(home, source)
    forget(identity["env"], source)
    return identity, load_source(home, identity["env_hash"])


@pytest.mark.parametrize("look", LOOKS)
def test_a_file_that_is_only_looked_for_makes_another_task_in_any_folder(tmp_path, monkeypatch, look):
    written, marker = LOOKS[look]
    spec = write(project := tmp_path / "project", **written)
    monkeypatch.chdir(project)
    easy = loading.locate(spec, ())
    put(project / marker)
    hard = loading.locate(spec, ())
    assert easy[0]["env_hash"] == source_hash(easy[1].main) != hard[0]["env_hash"]

    put(project / "results" / "rcai.json")
    put(project / "train.log")
    assert loading.locate(spec, ())[0] == hard[0]
    assert rate(*stored(tmp_path / "easy", *easy)) == 5
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    assert rate(*stored(tmp_path / "hard", *hard)) == 500


def test_a_file_that_only_one_parameter_reads_is_kept_there_and_never_taken_for_absent(tmp_path):
    spec = write(tmp_path, inside="RATE = 500 if params.level and (HERE / 'HARD').exists() else 5", HARD="")
    assert rate(*loading.locate(spec, (), env_params={"level": 1}), level=1) == 500
    with pytest.raises(InputError, match="looks for HARD, which its copy lacks"):
        rate(*loading.locate(spec, ()), level=1)


def test_a_listed_folder_of_data_is_kept_for_every_parameter(tmp_path):
    inside = "RATE = float(sorted((HERE / 'rates').glob('*.txt'))[-1 - params.level].read_text())"
    found = loading.locate(write(tmp_path, inside=inside, **{"rates/a.txt": "3", "rates/b.txt": "4"}), ())
    assert [rate(*found, level=level) for level in (0, 1)] == [4, 3]


@pytest.mark.parametrize(
    "path", ["HERE / 'data/rate.txt'", "(HERE / 'data').resolve() / 'rate.txt'", "'data/rate.txt'"]
)
def test_a_data_folder_may_be_a_link(tmp_path, monkeypatch, path):
    spec = write(tmp_path / "project", f"RATE = float(open({path}).read())")
    put(tmp_path / "disk" / "rate.txt", "7")
    (tmp_path / "project" / "data").symlink_to(tmp_path / "disk")
    monkeypatch.chdir(tmp_path / "project")
    found = loading.locate(spec, ())
    shutil.rmtree(tmp_path / "disk")
    assert rate(*stored(tmp_path / "home", *found)) == 7


@pytest.mark.parametrize("others", [{}, {"shop/rates.py": "RATE = 99"}], ids=["alone", "with a namesake"])
def test_a_repository_may_have_a_stray_init_and_its_packages_name(tmp_path, monkeypatch, others):
    files = {"shop/__init__.py": "", "shop/shop/__init__.py": "", "shop/shop/rates.py": "RATE = 2"} | others
    spec = write(tmp_path, "from shop.rates import RATE", main="shop/shop/toll.py", **files)
    monkeypatch.syspath_prepend(tmp_path / "shop")
    assert rate(*loading.locate(spec, ())) == 2


def test_an_environment_variable_counts_only_where_it_matters(tmp_path, monkeypatch):
    spec = write(tmp_path, "RATE = float(os.getenv('TOLL_RATE', 5)); TOKEN = os.environ.get('TOLL_TOKEN')")
    easy = loading.locate(spec, ())
    monkeypatch.setenv("TOLL_TOKEN", "secret")
    assert loading.locate(spec, ())[0] == easy[0]
    monkeypatch.setenv("TOLL_RATE", "500.125")
    hard = loading.locate(spec, ())
    assert hard[0] != easy[0] and "500.125" not in str(hard[1].manifest())
    assert [rate(*stored(tmp_path / "home", *each)) for each in (easy, hard)] == [5, 500.125]
    assert os.environ["TOLL_RATE"] == "500.125"
    monkeypatch.delenv("TOLL_RATE")
    with pytest.raises(InputError, match="environment variable TOLL_RATE, which is unset or has changed"):
        rate(*hard)


def test_watching_does_not_wear_out_and_leaves_os_as_it_was():
    stat = os.stat
    for _ in range(1100):
        with watching() as seen:
            os.getenv("TOLL_RATE")
        assert seen.variables == {"TOLL_RATE"}
    assert os.stat is stat


def test_a_cache_that_the_code_makes_does_not_change_its_identity(tmp_path):
    top = "F = HERE / 'cache/rate'; F.parent.mkdir(exist_ok=True); F.exists() or F.write_text('3')\n"
    spec = write(tmp_path, top + "RATE = float(F.read_text())")
    first = loading.locate(spec, ())
    assert first[0] == loading.locate(spec, ())[0] and rate(*first) == 3


def test_the_code_may_write_a_log_beside_itself(tmp_path):
    spec = write(tmp_path, "RATE = (HERE / 'logs/run.txt').write_text('four')", **{"logs/old.txt": ""})
    assert rate(*loading.locate(spec, ())) == 4


def test_a_copy_that_differs_is_refused_though_only_a_rare_late_step_would_show_it(tmp_path):
    inside = "RATE = 1 + (state.time == 4) * (jax.random.uniform(key) < 1e-6) * len(HERE.name)"
    with pytest.raises(InputError, match=r"does not behave as the original does \(a constant of size 7 is now"):
        loading.locate(write(tmp_path / "project", inside=inside), ())


def test_what_a_callback_does_is_compared_too(tmp_path):
    top = "import numpy as np\ndef host(): return np.float32(len(HERE.name))"
    spec = write(tmp_path / "project", top, "RATE = jax.pure_callback(host, jnp.float32(0))")
    with pytest.raises(InputError, match="does not behave as the original does"):
        loading.locate(spec, ())


def test_a_file_that_compiled_code_opens_works_from_its_own_folder_or_is_refused(tmp_path, monkeypatch):
    spec = write(tmp_path, "import subprocess; RATE = float(subprocess.check_output(['cat', HERE / 'x']))", x="8")
    with pytest.raises(InputError, match=r"fails where the original runs .* Path.read_bytes"):
        loading.locate(spec, ())
    monkeypatch.chdir(tmp_path)
    found = loading.locate(spec, ())
    assert rate(*found) == 8 and "from its folder" in loading.load(*found).remarks[0]


def test_an_original_that_differs_from_itself_goes_on_with_a_remark(tmp_path):
    found = loading.locate(write(tmp_path, "import random; RATE = 1 + random.random()"), ())
    assert 1 <= rate(*found) <= 2 and "differs from one run" in loading.load(*found).remarks[0]


def test_code_that_is_no_task_keeps_all_that_it_looks_for(tmp_path, monkeypatch):
    put(tmp_path / "a.level")
    put(tmp_path / "code.py", "import glob\nCOUNT = len(glob.glob('*.level'))")
    monkeypatch.chdir(tmp_path)
    name, source = find_source("code.py:COUNT")
    put(tmp_path / "results" / "rcai.json")
    assert find_source("code.py:COUNT")[1] == source
    monkeypatch.chdir(tmp_path / "results")
    assert run_source(name, source).get("number") == 1
