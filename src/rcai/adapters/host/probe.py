"""Play a few episodes of a host task with random actions: what does it return, and does it repeat?"""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rcai.adapters.host.making import Change
from rcai.adapters.host.playing import Copy, Moment, number_in
from rcai.envs.spaces import Box
from rcai.errors import InputError

BRIEF = 40
"""The steps of an episode that are compared."""
_SEEDS = (1, 2, 3, 4)

Path = tuple[str, ...]
"""The keys that lead to a number in `info`."""
Episode = list[Moment]


class Findings(NamedTuple):
    episodes: list[Episode]
    """Their first steps, without `info`."""
    signals: tuple[Path, ...]
    masked: bool
    repeats: bool
    """Whether an episode follows from its seed and its actions."""
    ignores_seed: bool
    """Whether, beside that, new copies play the same episode whatever their seeds."""
    needs_a_process: bool
    """Whether copies in one process disturb one another."""
    step_seconds: float


def play(
    copy: Copy, seed: int, horizon: int, changes: tuple[Change, ...], steps: int, actor: int = 0
) -> Iterator[Moment]:
    """The actions follow from `actor`, or else from the seed."""
    random = np.random.RandomState(actor or seed)  # unlike `default_rng`, it draws alike in every release of NumPy
    actions = copy.actions
    yield (now := copy.reset(seed, horizon, changes))
    while copy.time < min(steps, horizon) and not (now.terminated or now.truncated):
        if isinstance(actions, Box):
            action = random.uniform(actions.low, actions.high)
            action = action.round() if hasattr(actions, "whole") else action
        elif now.mask is None or now.mask.any():
            action = actions.table[
                np.argmax(random.uniform(1, 2, actions.size) * (1 if now.mask is None else now.mask))
            ]
        else:
            return
        yield (now := copy.step(np.ravel(action).astype(np.float32)))


def trace_of(episode: Episode) -> list[bytes]:
    """Equal for equal episodes."""
    return [np.array([now.cost, now.terminated, now.truncated, *now.flat], np.float32).tobytes() for now in episode]


def probe(new_copy: Callable[[], Copy], horizon: int, changes: tuple[Change, ...]) -> Findings:
    def brief(copy: Copy, seed: int, actor: int = 0) -> Iterator[Moment]:
        return play(copy, seed, horizon, changes, BRIEF, actor)

    signals: set[Path] = set()
    first = new_copy()
    episodes: list[Episode] = []
    steps = 0
    began = time.perf_counter()
    for seed in _SEEDS:  # the first is whole, since some numbers come only at the end
        episodes.append([])
        for now in play(first, seed, horizon, changes, BRIEF if steps else horizon):
            steps += 1
            signals.update(path for path in _paths(now.info) if first.time or path == ("scenario",))
            episodes[-1] += [now._replace(info={})] if first.time <= BRIEF else []
    seconds = (time.perf_counter() - began) / steps
    traces = dict(zip(_SEEDS, map(trace_of, episodes), strict=True))

    # Another copy meets them in another order, which shows what one episode leaves to the next.
    first.close()
    second = new_copy()
    repeats = all(trace_of(list(brief(second, seed))) == traces[seed] for seed in reversed(_SEEDS))
    second.close()
    third = new_copy()
    ignores_seed = not repeats and trace_of(list(brief(third, _SEEDS[-1], _SEEDS[0]))) == traces[_SEEDS[0]]
    copies = [third]
    try:
        copies.append(new_copy())
        in_turns = list(zip(*(brief(copy, seed) for copy, seed in zip(copies, _SEEDS, strict=False)), strict=False))
        alike = [trace_of([pair[i] for pair in in_turns]) == traces[_SEEDS[i]][: len(in_turns)] for i in (0, 1)]
        needs_a_process = third.env is copies[1].env or (repeats and not all(alike))
    except InputError:
        needs_a_process = True
    for copy in copies:
        copy.close()
    masked = any(now.mask is not None for episode in episodes for now in episode)
    return Findings(episodes, tuple(sorted(signals)), masked, repeats, ignores_seed, needs_a_process, seconds)


def _paths(info: Mapping[Any, Any]) -> Iterator[Path]:
    for key, value in info.items():
        if isinstance(key, str) and key != "TimeLimit.truncated":
            if isinstance(value, Mapping):
                yield from ((key, *rest) for rest in _paths(value))
            elif number_in(value) is not None:
                yield (key,)


def value_at(info: Any, path: Path) -> float | None:
    for key in path:
        info = info.get(key) if isinstance(info, Mapping) else None
    return number_in(info)
