"""The compilation cache, in a process that has not been told where to keep it."""

import os
import subprocess
import sys

from rcai.backend import trim

COMPILES = """
import sys, warnings
from pathlib import Path
import jax
from rcai import backend

warnings.simplefilter("error")
backend.MAX_CACHE_BYTES = 10
backend.configure()
folder = Path(jax.config.values["jax_compilation_cache_dir"])
assert not (folder / "old-cache").exists()

def compile_afresh():
    jax.clear_caches()
    assert jax.jit(lambda x: 2 * x)(3) == 6
    (entry,) = folder.glob("*lambda*-cache")
    return entry

entry = compile_afresh()
size = entry.stat().st_size
entry.write_bytes(entry.read_bytes()[: size // 2])
assert compile_afresh().stat().st_size > 0.9 * size
jax.config.update("jax_raise_persistent_cache_errors", True)
compile_afresh()
"""


def test_the_cache_is_trimmed_and_a_truncated_entry_is_written_again(tmp_path):
    (tmp_path / "rcai").mkdir()
    (tmp_path / "rcai" / "old-cache").write_bytes(bytes(100))
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    del env["JAX_COMPILATION_CACHE_DIR"]
    subprocess.run([sys.executable, "-c", COMPILES], env=env, check=True)


def test_trimming_keeps_the_entries_used_last_and_other_files(tmp_path):
    for used, name in enumerate(["notes", "b-cache", "c-cache", "a-cache"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (used, used))
    trim(tmp_path, 250)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "c-cache", "notes"]
