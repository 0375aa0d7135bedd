import os
import shutil
import tempfile
from pathlib import Path

# Tests share compiled programs with the commands that they start, and leave the user's cache alone.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(tempfile.gettempdir()) / "rcai-test-cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"

import jax
import pytest
from hypothesis import settings
from support import TINY

import rcai

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rank_promotion():
    """For other people's tasks, which may rely on it."""
    jax.config.update("jax_numpy_rank_promotion", "allow")
    yield
    jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "results"
    rcai.train(folder, eta=[0, 0.01], seeds=3, name="tiny", **TINY)
    return folder


@pytest.fixture
def trained(_trained, tmp_path):
    """A copy of a folder with the variant "tiny": η = 0 and 0.01, seeds 0 to 2."""
    return shutil.copytree(_trained, tmp_path / "results")
