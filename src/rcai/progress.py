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
    rewards: bool = False
    """Whether the user asked to see costs as rewards."""


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Ignore progress."""


def in_rewards(progress: OnProgress, rewards: bool) -> OnProgress:
    """Have `progress` told whether to show each cost as a reward."""
    return lambda step: progress(step._replace(rewards=rewards))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
