"""Play a few episodes of a Gym task with random actions, to learn what it returns.

What they show only shapes a learner's arrays, and gives early notices. Every later episode is read afresh.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rcai.tasks.gym.episode import Episode, View, Watcher
from rcai.tasks.gym.returns import number_in
from rcai.tasks.gym.stepper import TimeStep

BRIEF = 40
"""So many of an episode's first steps are kept."""

_FEWEST_EPISODES = 2
_MOST_EPISODES = 32
_ENOUGH_STEPS = 800
_KEPT_EPISODES = 4

_NO_SIGNALS = ("scenario", "TimeLimit.truncated")


class Findings(NamedTuple):
    """What some episodes of random actions showed. Only `probe` checks how they follow their seeds."""

    episodes: list[list[TimeStep]]
    """The first steps of the first few episodes, without `info`."""
    endings: list[Episode]
    costs: list[np.ndarray]
    """Those of each episode's steps."""
    signals: tuple[str, ...]
    masked: bool
    step_seconds: float
    repeats: bool = True
    """Whether those first steps came again on a new build of the task, from the same seeds and actions."""
    has_one_seed: bool = False
    """Whether it draws the same random numbers, and so plays the same episode, whatever seed it is given."""

    @property
    def follows_seeds(self) -> bool:
        """Whether an episode depends on its seed, and on nothing else."""
        return self.repeats and not self.has_one_seed

    @property
    def names_scenario(self) -> bool:
        """Whether the task returns info["scenario"]."""
        return any(episode.scenario is not None for episode in self.endings)

    @property
    def placeholder(self) -> int | str | None:
        """The first scenario that the task returns, if that is the same in all episodes."""
        first, *others = {episode.scenario for episode in self.endings}
        return None if others else first


Play = Callable[[int, Watcher | None], Episode]
"""Plays the episode that has a given seed."""


def sample(play: Play, fewest: int, most: int, enough_steps: int) -> Findings:
    """From `fewest` to `most` episodes, and no more than it takes to reach `enough_steps`."""
    endings: list[Episode] = []
    costs: list[list[float]] = []
    beginnings: list[list[TimeStep]] = []
    signals: set[str] = set()
    masked = False

    def watch(view: View, action: np.ndarray | None, now: TimeStep) -> None:
        nonlocal masked
        masked = masked or now.mask is not None
        if view.time <= BRIEF and len(beginnings) <= _KEPT_EPISODES:
            beginnings[-1].append(now._replace(info={}))
        if view.time:
            costs[-1].append(now.cost)
            signals.update(_signals_in(now.info, "info"))

    steps = 0
    began = time.perf_counter()
    while len(endings) < fewest or (len(endings) < most and steps < enough_steps):
        costs.append([])
        beginnings.append([])
        endings.append(play(1 + len(endings), watch))
        steps += endings[-1].steps
    seconds = (time.perf_counter() - began) / steps
    kept = beginnings[:_KEPT_EPISODES]
    return Findings(kept, endings, list(map(np.array, costs)), tuple(sorted(signals)), masked, seconds)


def probe(play: Play, play_alike: Play, build_again: Callable[[], None], drawn_from: Callable[[], bytes]) -> Findings:
    """Play the trial episodes. `play_alike` takes the same actions under every seed."""
    seen = sample(play, _FEWEST_EPISODES, _MOST_EPISODES, _ENOUGH_STEPS)

    # A new build meets the episodes in another order, which shows what one leaves to the next.
    build_again()
    pairs = list(zip(seen.endings, seen.episodes, strict=False))
    repeats = all(trace(play, [each.seed]) == _outward(steps) for each, steps in reversed(pairs))

    def is_alike(steps: float) -> bool:
        one, other = ((trace(play_alike, [seed], steps), drawn_from()) for seed in (1, 2))
        return one == other and bool(one[1])

    return seen._replace(repeats=repeats, has_one_seed=is_alike(BRIEF) and is_alike(math.inf))


def trace(play: Play, seeds: Sequence[int], steps: float = BRIEF) -> list[tuple[Any, ...]]:
    """A record of the first `steps` of these episodes, which stops once it holds so many."""
    seen: list[TimeStep] = []

    def watch(view: View, action: np.ndarray | None, now: TimeStep) -> bool:
        seen.append(now)
        return view.time >= steps

    for seed in seeds:
        if len(seen) < steps:
            play(seed, watch)
    return _outward(seen)


def _outward(steps: list[TimeStep]) -> list[tuple[Any, ...]]:
    """All that a policy sees or pays in these steps, in a form that can be compared."""
    return [(repr(now.cost), now.terminated, now.truncated, now.flat.tobytes(), repr(now.mask)) for now in steps]


def _signals_in(info: Mapping[Any, Any], prefix: str) -> Iterator[str]:
    for key, value in info.items():
        if isinstance(key, str) and not (prefix == "info" and key in _NO_SIGNALS):
            if isinstance(value, Mapping):
                yield from _signals_in(value, f"{prefix}.{key}")
            elif number_in(value) is not None:
                yield f"{prefix}.{key}"
