import atexit
import gc
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

# Tests share compiled programs with the commands that they start, and leave the user's cache alone.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir()) / "rcai-test-cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["OMP_NUM_THREADS"] = "1"  # every core has a worker already
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command that a test starts would compile rcai's source
# What the tests trust stays out of the user's own record.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="rcai-test-state-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)

# Most programs here run for a moment, so optimising them is most of a test's time. See the fixture `optimised`.
QUICK = ["--xla_llvm_disable_expensive_passes=true", "--xla_cpu_parallel_codegen_split_count=1"]
if version("jax").startswith("0.10."):
    QUICK.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join([*QUICK, "--xla_backend_optimization_level=0", os.getenv("XLA_FLAGS", "")]).strip()
gc.set_threshold(1_000_000)  # as the program does

import jax
import pytest
from hypothesis import settings
from support import TINY, leave_figures_blank

import rcai
from rcai.usercode.trust import trusting

jax.jit(abs)(1)  # XLA reads its flags once, and must do so before `optimised` hides them
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def _module_path(tmp_path_factory):
    return tmp_path_factory.mktemp("module")


@pytest.fixture
def tmp_path(_module_path):
    """A copy of a task links to all that lies beside each of its folders, so no folder holds a thousand others."""
    return Path(tempfile.mkdtemp(prefix="test-", dir=_module_path))


@pytest.fixture(scope="module")
def optimised():
    """rcai compiles as it does for a user. For the tests that learn, or that run many episodes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("XLA_FLAGS")
        yield


@pytest.fixture
def trusted():
    """For the tests that run the code in tests/data."""
    with trusting():
        yield


@pytest.fixture
def rank_promotion():
    """For other people's tasks, which may rely on it."""
    jax.config.update("jax_numpy_rank_promotion", "allow")
    yield
    jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built and saved, but left blank. Drawing takes most of their time, and tests/reporting checks it."""
    leave_figures_blank(monkeypatch)


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "results"
    rcai.train(folder, eta=[0, 0.01], seeds=3, name="tiny", **TINY)
    return folder


@pytest.fixture
def trained(_trained, tmp_path):
    """A copy of a folder with the variant "tiny": η = 0 and 0.01, seeds 0 to 2."""
    return shutil.copytree(_trained, tmp_path / "results")
