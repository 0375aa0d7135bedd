"""What long-running functions tell their caller. Only the command line prints it."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    title: str
    """The piece of work, such as "Training 20 agents of pendulum-rsac-stable on 2 × cpu"."""
    done: float
    """From 0 to 1."""
    cost: float = math.nan


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Ignore progress."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
