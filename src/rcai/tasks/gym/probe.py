"""Play a few episodes of a Gym task with random actions, to learn what it returns.

What they show only shapes a learner's arrays, and gives early notices. Every later episode is read afresh.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rcai.tasks.gym.episode import Episode, View, Watcher
from rcai.tasks.gym.playing import Moment, number_in

BRIEF = 40
"""So many of an episode's first steps are kept."""

_FEWEST_EPISODES = 2
_MOST_EPISODES = 32
_ENOUGH_STEPS = 800
_KEPT_EPISODES = 4

_NO_SIGNALS = ("scenario", "TimeLimit.truncated")


class Findings(NamedTuple):
    episodes: list[list[Moment]]
    """The first steps of the first few episodes, without `info`."""
    endings: list[Episode]
    costs: list[np.ndarray]
    """Those of each episode's steps."""
    signals: tuple[str, ...]
    masked: bool
    repeats: bool
    """Whether those first steps came again on a new copy of the task, from the same seeds and actions."""
    has_one_seed: bool
    """Whether it draws the same random numbers, and so plays the same episode, whatever seed it is given."""
    step_seconds: float

    @property
    def follows_seeds(self) -> bool:
        return self.repeats and not self.has_one_seed

    @property
    def names_scenario(self) -> bool:
        return any(episode.scenario is not None for episode in self.endings)


class Sample(NamedTuple):
    """All the steps of some random episodes."""

    endings: list[Episode]
    costs: list[np.ndarray]
    signals: frozenset[str]
    masked: bool
    beginnings: list[list[Moment]]


Play = Callable[[int, Watcher | None], Episode]
"""Plays the episode that has a given seed."""


def sample(play: Play, fewest: int, most: int, enough_steps: int, first_seed: int = 1) -> Sample:
    """From `fewest` to `most` episodes, and no more than it takes to reach `enough_steps`."""
    endings: list[Episode] = []
    costs: list[list[float]] = []
    beginnings: list[list[Moment]] = []
    signals: set[str] = set()
    masked = False

    def watch(view: View, action: np.ndarray | None, now: Moment) -> None:
        nonlocal masked
        masked = masked or now.mask is not None
        if view.time <= BRIEF and len(beginnings) <= _KEPT_EPISODES:
            beginnings[-1].append(now._replace(info={}))
        if view.time:
            costs[-1].append(now.cost)
            signals.update(_signals_in(now.info, "info"))

    steps = 0
    while len(endings) < fewest or (len(endings) < most and steps < enough_steps):
        costs.append([])
        beginnings.append([])
        endings.append(play(first_seed + len(endings), watch))
        steps += endings[-1].steps
    return Sample(endings, list(map(np.array, costs)), frozenset(signals), masked, beginnings[:_KEPT_EPISODES])


def probe(play: Play, play_alike: Play, build_again: Callable[[], None], drawn_from: Callable[[], bytes]) -> Findings:
    """`play_alike` takes the same actions under every seed. `drawn_from` is that of the copy that last played."""
    began = time.perf_counter()
    seen = sample(play, _FEWEST_EPISODES, _MOST_EPISODES, _ENOUGH_STEPS)
    seconds = (time.perf_counter() - began) / sum(episode.steps for episode in seen.endings)

    # A new copy meets the episodes in another order, which shows what one leaves to the next.
    build_again()
    pairs = list(zip(seen.endings, seen.beginnings, strict=False))
    repeats = all(trace_of(beginning(play, each.seed)) == trace_of(steps) for each, steps in reversed(pairs))

    def is_alike(steps: float) -> bool:
        one, other = ((trace_of(beginning(play_alike, seed, steps)), drawn_from()) for seed in (1, 2))
        return one == other and bool(one[1])

    has_one_seed = is_alike(BRIEF) and is_alike(math.inf)
    signals = tuple(sorted(seen.signals))
    return Findings(seen.beginnings, seen.endings, seen.costs, signals, seen.masked, repeats, has_one_seed, seconds)


def beginning(play: Play, seed: int, steps: float = BRIEF) -> list[Moment]:
    """What the reset and the first steps of an episode return."""
    moments: list[Moment] = []

    def watch(view: View, action: np.ndarray | None, now: Moment) -> bool:
        moments.append(now._replace(info={}))
        return view.time >= steps

    play(seed, watch)
    return moments


def trace_of(moments: list[Moment]) -> list[tuple[Any, ...]]:
    """Equal for steps that are equal in all that a policy sees or pays."""
    return [(repr(now.cost), now.terminated, now.truncated, now.flat.tobytes(), repr(now.mask)) for now in moments]


def _signals_in(info: Mapping[Any, Any], prefix: str) -> Iterator[str]:
    for key, value in info.items():
        if isinstance(key, str) and not (prefix == "info" and key in _NO_SIGNALS):
            if isinstance(value, Mapping):
                yield from _signals_in(value, f"{prefix}.{key}")
            elif number_in(value) is not None:
                yield f"{prefix}.{key}"
