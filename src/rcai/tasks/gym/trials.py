"""Play a few episodes of a Gym task with random actions, to learn what it returns.

What they show only shapes a learner's arrays, and gives early notices. Every later episode is read afresh.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from rcai.tasks.gym.episode import Episode, View, Watcher
from rcai.tasks.gym.returns import number_in
from rcai.tasks.gym.stepper import TimeStep

BRIEF = 40
"""So many of an episode's first steps are kept."""

_KEPT_EPISODES = 4
_NO_SIGNALS = ("scenario", "TimeLimit.truncated")


class Seeding(Enum):
    """How the episodes of a task depend on their seeds."""

    FOLLOWED = "An episode depends on its seed, and on nothing else."
    NO_CHANCE = "All episodes are the same, and the task draws no random number."
    CONSTANT = "All episodes are the same, since the task seeds its generators with a constant."
    IGNORED = "An episode does not come again from its seed."


NO_SAMPLE = frozenset({Seeding.CONSTANT, Seeding.IGNORED})


class Findings(NamedTuple):
    """What some episodes of random actions showed."""

    first_steps: list[list[TimeStep]]
    """Those of the first few episodes, without `info`."""
    totals: list[Episode]
    costs: list[np.ndarray]
    """Those of each episode's steps."""
    signals: tuple[str, ...]
    masked: bool
    step_seconds: float
    seeding: Seeding = Seeding.FOLLOWED
    """It is checked only for the trial episodes."""

    @property
    def repeats(self) -> bool:
        """Whether the same seed and actions give the same episode."""
        return self.seeding is not Seeding.IGNORED

    @property
    def follows_seeds(self) -> bool:
        """Whether episodes with different seeds are a fair sample, in whichever order they are played."""
        return self.seeding not in NO_SAMPLE

    @property
    def names_scenario(self) -> bool:
        """Whether the task returns info["scenario"]."""
        return any(episode.scenario is not None for episode in self.totals)

    @property
    def placeholder(self) -> int | str | None:
        """The first scenario that the task returns, if that is the same in all episodes."""
        first, *others = {episode.scenario for episode in self.totals}
        return None if others else first


Play = Callable[[int, Watcher | None], Episode]
"""Plays the episode that has a given seed."""


def sample(play: Play, fewest: int = 2, most: int = 32, enough_steps: int = 800) -> Findings:
    """From `fewest` to `most` episodes, and no more than it takes to reach `enough_steps`."""
    totals: list[Episode] = []
    costs: list[list[float]] = []
    first_steps: list[list[TimeStep]] = []
    signals: set[str] = set()
    masked = False

    def watch(view: View, action: np.ndarray | None, now: TimeStep) -> None:
        nonlocal masked
        masked = masked or now.mask is not None
        if view.time == 0:
            costs[-1], first_steps[-1] = [], []
        if view.time <= BRIEF and len(first_steps) <= _KEPT_EPISODES:
            first_steps[-1].append(now._replace(info={}))
        if view.time:
            costs[-1].append(now.cost)
            signals.update(_signals_in(now.info, "info"))

    steps = 0
    began = time.perf_counter()
    while len(totals) < fewest or (len(totals) < most and steps < enough_steps):
        costs.append([])
        first_steps.append([])
        totals.append(play(1 + len(totals), watch))
        steps += totals[-1].steps
    seconds = (time.perf_counter() - began) / steps
    kept = first_steps[:_KEPT_EPISODES]
    return Findings(kept, totals, list(map(np.array, costs)), tuple(sorted(signals)), masked, seconds)


def suspects(episodes: Sequence[Episode], signals: Sequence[str]) -> list[Episode]:
    """The episodes to play again, the latest first. A generator that rcai cannot find may drive only a rare event.

    So they are the two costliest, the cheapest, the last, that with the most of each signal, and one unlike the last.
    """
    by_cost = np.argsort([each.cost for each in episodes], kind="stable")
    of_signals = [np.argmax([abs(each.sums.get(name, 0.0)) for each in episodes]) for name in signals]
    unlike = next((number for number, each in enumerate(episodes) if each[1:] != episodes[-1][1:]), 0)
    numbers = {*by_cost[-2:], by_cost[0], len(episodes) - 1, *of_signals, unlike}
    return [episodes[int(number)] for number in sorted(numbers, reverse=True)]


def judge_seeding(play: Play, episodes: Sequence[Episode], drawn_from: Callable[[], bytes]) -> Seeding:
    """Play these episodes again. If they are all alike, what the task has `drawn_from` in each tells why."""
    are_alike = len(episodes) > 1 and all(each[1:] == episodes[0][1:] for each in episodes)
    drawn = set()
    for each in episodes:
        if not each.is_like(play(each.seed, None)):
            return Seeding.IGNORED
        if are_alike:
            drawn.add(drawn_from())
    if len(drawn) != 1:  # a rare event may never have happened
        return Seeding.FOLLOWED
    return Seeding.NO_CHANCE if drawn == {b""} else Seeding.CONSTANT


def trace(play: Play, seeds: Sequence[int], steps: int) -> list[tuple[Any, ...]]:
    """All that a policy sees or pays in these episodes, in a form that can be compared. It stops after `steps`."""
    seen: list[tuple[Any, ...]] = []

    def watch(view: View, action: np.ndarray | None, now: TimeStep) -> bool:
        seen.append((repr(now.cost), now.terminated, now.truncated, now.flat.tobytes(), repr(now.mask)))
        return view.time >= steps

    for seed in seeds:
        if len(seen) < steps:
            play(seed, watch)
    return seen


def _signals_in(info: Mapping[Any, Any], prefix: str) -> Iterator[str]:
    for key, value in info.items():
        if isinstance(key, str) and not (prefix == "info" and key in _NO_SIGNALS):
            if isinstance(value, Mapping):
                yield from _signals_in(value, f"{prefix}.{key}")
            elif number_in(value) is not None:
                yield f"{prefix}.{key}"
