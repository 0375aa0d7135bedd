"""Commands that a message suggests, quoted so that they can be pasted."""

import os
import shlex
from pathlib import Path


def command(dir: str | os.PathLike[str], *words: object) -> str:
    folder = [] if Path(dir) == Path("results") else ["--dir", str(dir)]
    return shlex.join(["rcai", *map(str, words), *folder])
