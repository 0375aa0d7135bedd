"""The temporary folder in which copies of users' code run, and the small process that clears it away.

That process runs this file. It waits until rcai's process has ended, in whatever way, so even a killed command leaves
nothing behind. This file imports only the standard library, so that it starts at once.
"""

import atexit
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = "rcai-code-"
UNPACKED_AT = 1_000_000_000
"""The modification time of each unpacked file. Any other file in a copy was written by the user's code."""


@functools.cache
def folder() -> Path:
    """The temporary folder of this process."""
    path = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
    cleaner = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert cleaner.stdin is not None
    atexit.register(cleaner.wait)
    atexit.register(cleaner.stdin.close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=cleaner.stdin.close)
    return path


def _rescue_outputs(workspace: Path) -> None:
    """Move what the code wrote unseen, as compiled code does, to where the original would have written it."""
    inside, original = map(Path, (workspace / "original").read_text().split("\0"))
    for parent, _, names in os.walk(workspace / "files"):
        for file in (Path(parent, name) for name in names if Path(parent).name != "__pycache__"):
            target = Path(os.path.normpath(original / os.path.relpath(file, inside)))
            if not file.is_symlink() and file.stat().st_mtime != UNPACKED_AT and not target.exists():
                with contextlib.suppress(OSError):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(file, target)


def _clear_away(path: Path) -> None:
    sys.stdin.read()
    for marker in path.glob("*/original"):
        with contextlib.suppress(OSError):
            _rescue_outputs(marker.parent)
    for _ in range(3):  # a worker that has not yet ended may still write
        shutil.rmtree(path, ignore_errors=True)


if __name__ == "__main__":
    _clear_away(Path(sys.argv[1]))
