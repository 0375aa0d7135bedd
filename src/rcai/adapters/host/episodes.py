"""The episodes under way of a host task at one setting.

A compiled program holds only an episode's head: its seed, its steps, and a digest. This finds the copy of the task
that the head belongs to. It also keeps each episode's actions, from which another process can bring it back.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rcai import callbacks
from rcai.adapters.host.pool import Pool, Worker
from rcai.adapters.host.worker import HEAD, Setup
from rcai.errors import InputError, RunError

_numbers = itertools.count()
_WORTH_SHARING = 0.004
"""Seconds. To wake a second process for less work than this costs more than it saves."""


@dataclass
class _Live:
    worker: Worker
    number: int
    rows: list[bytes]
    """The reset's, and each step's."""


class Episodes:
    """Arrays are of uint32, with any axes in front. Two episodes with equal heads can stand in for each other."""

    def __init__(self, pool: Pool, setup: Setup, action_size: int, alone: bool) -> None:
        self._pool = pool
        self._alone = alone
        self.step_seconds = 0.0
        """About how long the task takes for one. It decides where episodes run, and never what they give."""
        self.setup = setup
        self.row_size = action_size + len(setup.drawn)
        self.record_size = sum(setup.widths)
        self._live: dict[bytes, list[_Live]] = defaultdict(list)

    def replace(self, given: np.ndarray) -> np.ndarray:
        """[*head, wanted, *row] → record. A trainer may leave an episode before its end, which frees its copy."""
        self.forget(given[given[..., HEAD] > 0][..., :HEAD])
        with self._pool.lock:
            fellows = [self._live.get(head.tobytes()) for head in given[..., :HEAD].reshape(-1, HEAD)]
            home = next((each[0].worker for each in fellows if each), None)
        return self.reset(given[..., HEAD:], home)

    def reset(self, given: np.ndarray, home: Worker | None = None) -> np.ndarray:
        """[wanted, *row] → record. One that is not wanted is over from the start.

        Episodes that are stepped together stay in one process, their `home`, unless their steps take long.
        """
        flat = given.reshape(-1, 1 + self.row_size)
        stay_together = not self._alone and len(flat) * self.step_seconds < _WORTH_SHARING
        started = {}
        callbacks.at_the_end(self._clear)
        with self._pool.lock:
            for i in np.flatnonzero(flat[:, 0]).tolist():
                home = home if home and stay_together else self._pool.idlest(self._alone)
                started[i] = _Live(home, next(_numbers), [flat[i, 1:].tobytes()])
                home.episodes += 1
        return self._ask("reset", started, len(flat), self.setup).reshape(*given.shape[:-1], -1)

    def step(self, given: np.ndarray) -> np.ndarray:
        """[*head, *row] → record. An episode that is over costs no step."""
        flat = given.reshape(-1, HEAD + self.row_size)
        moving = {}
        for i in np.flatnonzero(flat[:, 2:HEAD].any(1)).tolist():
            moving[i] = self._take(flat[i, :HEAD]) or self._start_again(flat[i])
            moving[i].rows.append(flat[i, HEAD:].tobytes())
        return self._ask("step", moving, len(flat)).reshape(*given.shape[:-1], -1)

    def _take(self, head: np.ndarray) -> _Live | None:
        key = head.tobytes()
        with self._pool.lock:
            waiting = self._live.pop(key, [])
            if len(waiting) > 1:
                self._live[key] = waiting[:-1]
        return waiting[-1] if waiting else None

    def _start_again(self, given: np.ndarray) -> _Live:
        """A program may draw one start for several episodes."""
        seed, steps = given[:2]
        row = np.zeros(self.row_size, np.uint32)
        row[0] = seed
        row[self.row_size - len(self.setup.drawn) :] = given[len(given) - len(self.setup.drawn) :]
        if steps == 0:
            self.reset(np.array([1, *row], np.uint32))
        if live := self._take(given[:HEAD]):
            return live
        raise RunError(f"A host task cannot go back to step {steps} of the episode with seed {seed}.")

    def _ask(self, request: str, episodes: dict[int, _Live], count: int, *more: object) -> np.ndarray:
        places: dict[Worker, list[int]] = defaultdict(list)
        for i, live in episodes.items():
            places[live.worker].append(i)
        answers = [
            worker.ask(request, [episodes[i].number for i in own], b"".join(episodes[i].rows[-1] for i in own), *more)
            for worker, own in places.items()
        ]
        records = np.zeros((count, self.record_size), np.uint32)
        for own, answer in zip(places.values(), answers, strict=True):
            try:
                records[own] = np.frombuffer(answer(), np.uint32).reshape(len(own), -1)
            except InputError as error:
                raise RunError(str(error)) from None
        goes_on = np.any(records[:, 2:HEAD], axis=1)
        with self._pool.lock:
            for i, live in episodes.items():
                if goes_on[i]:
                    self._live[records[i, :HEAD].tobytes()].append(live)
                else:
                    live.worker.episodes -= 1
        return records

    def journal(self, heads: np.ndarray) -> np.ndarray:
        """[..., horizon + 1, row]: all that these episodes were given."""
        journal = np.zeros((*heads.shape[:-1], self.setup.horizon + 1, self.row_size), np.uint32)
        for place in np.ndindex(heads.shape[:-1]):
            if waiting := self._live.get(heads[place].tobytes()):
                rows = np.frombuffer(b"".join(waiting[0].rows), np.uint32).reshape(-1, self.row_size)
                journal[place][: len(rows)] = rows
        return journal

    def replay(self, heads: np.ndarray, journal: np.ndarray) -> bool:
        """Bring these episodes back. If the task does not repeat them all to the bit, none is kept."""
        wanted = heads.reshape(-1, HEAD)
        journal = journal.reshape(len(wanted), -1, self.row_size)
        now = self.reset(np.column_stack([wanted[:, 2:].any(1), journal[:, 0]]))[:, :HEAD]
        for step in range(1, wanted[:, 1].max() + 1):
            behind = step <= wanted[:, 1]
            now[behind] = self.step(np.hstack([now, journal[:, step]])[behind])[:, :HEAD]
        if not (is_same := bool((now[:, 2:] == wanted[:, 2:]).all())):
            self.forget(now)
        return is_same

    def forget(self, heads: np.ndarray) -> None:
        """Free the copies that are in these episodes."""
        for live in filter(None, map(self._take, np.reshape(heads, (-1, HEAD)))):
            live.worker.ask("forget", [live.number])
            with self._pool.lock:
                live.worker.episodes -= 1

    def _clear(self) -> None:
        """Once the workers have ended."""
        self._live.clear()
