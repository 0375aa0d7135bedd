"""Code that looks around it: its copy finds what the original found, or is refused."""

import os
import shutil

import pytest
from toll_files import rate, write

from rcai import InputError
from rcai.store.sources import load_source, save_source
from rcai.tasks import loading, locate
from rcai.usercode import running

OPTIONAL = "try:\n    RATE = float(open({}).read())\nexcept OSError:\n    RATE = 5"
# How the task looks, and the file that raises its rate from 5 to 500.
LOOKS = {
    "marker": ({"top": "RATE = 500 if (HERE / 'HARD').exists() else 5"}, "HARD"),
    "marker in the current folder": ({"top": "RATE = 500 if os.path.isfile('HARD') else 5"}, "HARD"),
    "folder above": ({"top": "RATE = 500 if (HERE / '../hard').is_dir() else 5", "main": "a/toll.py"}, "hard/x"),
    "glob": ({"top": "RATE = 5 + 495 * len(list(HERE.glob('*.level')))"}, "a.level"),
    "optional file": ({"top": OPTIONAL.format("HERE / 'rate.txt'")}, "rate.txt"),
    "compiled code": ({"top": "RATE = float(os.popen(f'cat {HERE}/x 2>&- || echo 5').read())"}, "x"),
}


def put(file, text="500"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def stored(home, identity, source):
    """As another process would meet it."""
    save_source(home, source)
    running._RUNS.clear()
    return identity, load_source(home, identity["env_hash"])


@pytest.mark.parametrize("look", LOOKS)
def test_the_copy_finds_what_the_original_looks_for(tmp_path, monkeypatch, look):
    written, marker = LOOKS[look]
    spec = write(project := tmp_path / "project", **written)
    monkeypatch.chdir(project)
    assert rate(*locate(spec)) == 5
    put(project / marker)
    hard = locate(spec)
    assert rate(*hard) == rate(*stored(tmp_path / "hard", *hard)) == 500


def test_a_listed_folder_of_data_serves_every_parameter_and_gains_no_file(tmp_path):
    inside = "RATE = float(sorted((HERE / 'rates').glob('*.txt'))[-1 - params.level].read_text())"
    found = locate(write(tmp_path, inside=inside, **{"rates/a.txt": "3", "rates/b.txt": "4"}))
    assert [file.path for file in found[1].files()] == ["rates/b.txt"]
    put(tmp_path / "rates" / "c.txt")
    found = stored(tmp_path / "home", *found)
    assert [rate(*found, level=level) for level in (0, 1)] == [4, 3]


@pytest.mark.parametrize(
    "path", ["HERE / 'data/rate.txt'", "(HERE / 'data').resolve() / 'rate.txt'", "'data/rate.txt'"]
)
def test_a_data_folder_may_be_a_link(tmp_path, monkeypatch, path):
    spec = write(tmp_path / "project", f"RATE = float(open({path}).read())")
    put(tmp_path / "disk" / "rate.txt", "7")
    (tmp_path / "project" / "data").symlink_to(tmp_path / "disk")
    monkeypatch.chdir(tmp_path / "project")
    found = locate(spec)
    assert rate(*found) == 7
    shutil.rmtree(tmp_path / "disk")
    if "resolve" in path:  # the code then opens a path far from itself, so the copy holds only the file's hash
        with pytest.raises(InputError, match="missing or has changed"):
            rate(*stored(tmp_path / "home", *found))
    else:
        assert rate(*stored(tmp_path / "home", *found)) == 7


@pytest.mark.parametrize("others", [{}, {"shop/rates.py": "RATE = 99"}], ids=["alone", "with a namesake"])
def test_a_repository_may_have_a_stray_init_and_its_packages_name(tmp_path, monkeypatch, others):
    files = {"shop/__init__.py": "", "shop/shop/__init__.py": "", "shop/shop/rates.py": "RATE = 2"} | others
    spec = write(tmp_path, "from shop.rates import RATE", main="shop/shop/toll.py", **files)
    monkeypatch.syspath_prepend(tmp_path / "shop")
    assert rate(*locate(spec)) == 2


def test_an_environment_variable_is_not_tracked_and_os_is_left_alone(tmp_path, monkeypatch):
    functions = os.stat, type(os.environ).__getitem__
    spec = write(tmp_path, "RATE = float(os.getenv('TOLL_RATE', 5))")
    easy = locate(spec)
    monkeypatch.setenv("TOLL_RATE", "500")
    hard = locate(spec)
    assert hard == easy and rate(*hard) == 500
    assert functions == (os.stat, type(os.environ).__getitem__)


def test_a_cache_that_the_code_makes_does_not_change_its_identity(tmp_path):
    top = "F = HERE / 'cache/rate'; F.parent.mkdir(exist_ok=True); F.exists() or F.write_text('3')\n"
    spec = write(tmp_path, top + "RATE = float(F.read_text())")
    first = locate(spec)
    assert first[0] == locate(spec)[0] and rate(*first) == 3


def test_a_copy_that_differs_is_refused_though_only_a_rare_late_step_would_show_it(tmp_path):
    inside = "RATE = 1 + (state.time == 4) * (jax.random.uniform(key) < 1e-6) * len(str(HERE))"
    with pytest.raises(InputError, match="does not behave as the original does"):
        locate(write(tmp_path, inside=inside))


def test_what_a_callback_does_is_compared_too(tmp_path):
    top = "import numpy as np\ndef host(): return np.float32(len(str(HERE)))"
    spec = write(tmp_path / "project", top, "RATE = jax.pure_callback(host, jnp.float32(0))")
    with pytest.raises(InputError, match="does not behave as the original does"):
        locate(spec)


def test_an_original_that_differs_from_itself_goes_on_with_a_notice(tmp_path):
    found = locate(write(tmp_path, "import random; RATE = 1 + random.random()"))
    assert 1 <= rate(*found) <= 2 and loading.load(*found).remarks[0].kind == "differs-from-itself"
