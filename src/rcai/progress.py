"""What long-running functions tell their caller. Only the command line prints it."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

_UNITS = ("day", 86_400), ("hour", 3600), ("minute", 60)


class Progress(NamedTuple):
    title: str
    """The piece of work, such as "Training 20 agents of pendulum-rsac-stable on 2 × cpu"."""
    done: float
    """From 0 to 1."""
    cost: float = math.nan
    rewards: bool = False
    """Whether the user asked to see costs as rewards."""
    seconds: float = 0.0
    """The forecast for this piece of work, if there is one."""
    left: float = math.nan
    """The seconds that the whole command still needs, if they are known."""


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Ignore progress."""


def in_rewards(progress: OnProgress, rewards: bool) -> OnProgress:
    """Have `progress` told whether to show each cost as a reward."""
    return lambda step: progress(step._replace(rewards=rewards))


class Countdown:
    """An `OnProgress` that adds the time `left`. That is a forecast, corrected by the pace of the work so far."""

    def __init__(self, progress: OnProgress, seconds: float) -> None:
        self.seconds = seconds
        """The forecast for all that is still to do."""
        self._progress = progress
        self._taken = self._foretold = 2.0  # so that the first moments do not set the pace
        self._latest = Progress("", 0.0), 0.0

    def __call__(self, step: Progress) -> None:
        (before, then), now = self._latest, time.monotonic()
        self._latest = step, now
        if step.seconds and step.title == before.title and step.done > before.done:
            foretold = step.seconds * (step.done - before.done)
            self.seconds -= foretold
            if before.done:  # the first advance has waited for the compiler
                self._taken += now - then
                self._foretold += foretold
        left = max(self.seconds, step.seconds * (1 - step.done)) * self._taken / self._foretold
        self._progress(step._replace(left=left or math.nan))


def duration(seconds: float) -> str:
    """Return a forecast in words, such as "about 4 minutes"."""
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("second", 1))
    count = max(seconds / size, 1)
    return f"about {counted(round(count) if count < 10 else 5 * round(count / 5), unit)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
