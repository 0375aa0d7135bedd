# leaky.py, beside tank.py and leak.txt
from pathlib import Path

from tank import Params, Tank


def make(steps=20):
    leak = float((Path(__file__).parent / "leak.txt").read_text())
    return Tank(), Params(leak, steps)
