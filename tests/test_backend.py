"""The compilation cache, in a process that has not been told where to keep it."""

import os
import subprocess
import sys

import jax
import pytest

from rcai.backend import caching, trim

XLA_CACHES = "jax_persistent_cache_enable_xla_caches"
TUNING = "xla_gpu_per_fusion_autotune_cache_dir"

COMPILES = """
import os
from pathlib import Path
import jax
from rcai import backend, devices

assert jax.jit(lambda x: 3 * x)(3) == 9  # the user's own work comes first
before = jax.config.values
assert before["jax_compilation_cache_dir"] is None
folder = Path(os.environ["XDG_CACHE_HOME"], "rcai")
backend.MAX_CACHE_BYTES = 10
with backend.caching():
    assert not (folder / "old-cache").exists()
    assert jax.config.values["jax_persistent_cache_enable_xla_caches"] == "none"

    assert jax.jit(lambda x: 2 * x)(3) == 6
    (entry,) = folder.glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    jax.clear_caches()
    assert jax.jit(lambda x: 2 * x)(3) == 6

assert jax.jit(lambda x: 4 * x)(3) == 12
assert jax.config.values == before and list(folder.glob("*lambda*-cache")) == [entry]
"""


def test_the_cache_is_rcais_alone_is_trimmed_and_a_truncated_entry_changes_no_result(tmp_path):
    (tmp_path / "rcai").mkdir()
    (tmp_path / "rcai" / "old-cache").write_bytes(bytes(100))
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    del env["JAX_COMPILATION_CACHE_DIR"]
    subprocess.run([sys.executable, "-c", COMPILES], env=env, check=True)


@pytest.mark.parametrize(
    ("configured", "in_environment", "expected"),
    [(TUNING, False, "none"), (TUNING, True, TUNING), ("all", False, "all")],
)
def test_the_cache_of_gpu_tuning_is_off_unless_the_user_chose(monkeypatch, configured, in_environment, expected):
    before = jax.config.values[XLA_CACHES]
    jax.config.update(XLA_CACHES, configured)
    if in_environment:
        monkeypatch.setenv(XLA_CACHES.upper(), configured)
    with caching():
        after = jax.config.values[XLA_CACHES]
    jax.config.update(XLA_CACHES, before)
    assert after == expected


def test_trimming_keeps_the_entries_used_last_and_other_files(tmp_path):
    for used, name in enumerate(["notes", "b-cache", "c-cache", "a-cache"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (used, used))
    (tmp_path / "empty-cache").touch()
    trim(tmp_path, 250)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "c-cache", "notes"]
