"""A process that holds copies of one host task, and does what the pool asks of them."""

import faulthandler
import hashlib
import itertools
import mmap
import os
import shutil
import signal
import struct
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rcai.adapters.host import probe
from rcai.adapters.host.making import Change, Maker, Outline, Recipe
from rcai.adapters.host.playing import Copy, Moment, OnCall
from rcai.errors import InputError
from rcai.usercode.watching import Seen, watching

HEAD = 4
"""An episode's state is so many words: its seed, its steps, and a digest of all so far, which is 0 once it is over."""
STATUS = struct.Struct("qq")
"""The file `PID.status` holds the seed and the step at which the task's code was last called, or −1."""
SCENARIO = ("scenario",)
NO_SCENARIO = -(2**31)
_COMPARED_STEPS = 1000
_OUTLASTED = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class Setup(NamedTuple):
    """What episodes share. A row of float32 goes in, and a record of 32-bit words comes out.

    A step's row is the action and then the `drawn` values. A reset's has the seed's bits in the first place.
    """

    changes: tuple[Change, ...]
    drawn: tuple[Change, ...]
    horizon: int
    must_end: bool
    """Whether it is an error to reach the horizon before the task ends itself."""
    obs_size: int
    mask_size: int
    signals: tuple[probe.Path, ...]

    @property
    def widths(self) -> tuple[int, ...]:
        """Of the parts of a record: head, scenario, (cost, terminated, truncated), observation, mask, signals."""
        return HEAD, 1, 3, self.obs_size, self.mask_size, len(self.signals)


class _Episode:
    def __init__(self, copy: Copy, setup: Setup) -> None:
        self.copy = copy
        self.setup = setup
        self._digest = b""
        self._scenario = NO_SCENARIO
        self.is_over = False
        self.changes: tuple[Change, ...] = ()

    def redraw(self, row: np.ndarray) -> None:
        """An attribute is set only when it is drawn anew, since the task may change it in between."""
        if (changes := _at(self.setup, row)) != self.changes:
            self.copy.set(tuple(each for each in changes if each.name in {drawn.name for drawn in self.setup.drawn}))
            self.changes = changes

    def record(self, row: np.ndarray, now: Moment) -> bytes:
        setup = self.setup
        has_ended = now.terminated or now.truncated
        self.is_over = has_ended or self.copy.time >= setup.horizon
        if self.is_over and setup.must_end and not has_ended:
            raise InputError(
                f"The episode with seed {self.copy.seed} goes on after {setup.horizon} steps, where random episodes "
                "had ended. Give the most that an episode may have, as --horizon N."
            )
        if now.flat.size != setup.obs_size:
            raise InputError(f"An observation has {now.flat.size} numbers, and another had {setup.obs_size}.")
        if now.info and self._scenario == NO_SCENARIO and (named := probe.value_at(now.info, SCENARIO)) is not None:
            self._scenario = int(named) if named % 1 == 0 and abs(named) < 2**31 else NO_SCENARIO

        outcome = np.array([now.cost, now.terminated, now.truncated], np.float32).tobytes() + now.flat.tobytes()
        self._digest = hashlib.blake2b(self._digest + row.tobytes() + outcome, digest_size=8).digest()
        head = struct.pack(
            "II8si", self.copy.seed, self.copy.time, b"" if self.is_over else self._digest, self._scenario
        )
        mask = [1] * setup.mask_size if now.mask is None or not setup.mask_size else now.mask
        signals = [probe.value_at(now.info, path) or 0.0 for path in setup.signals]
        return head + outcome + np.array([*mask, *signals], np.float32).tobytes()


def _at(setup: Setup, row: np.ndarray) -> tuple[Change, ...]:
    values = row[len(row) - len(setup.drawn) :].tolist()
    return setup.changes + tuple(each._replace(value=value) for each, value in zip(setup.drawn, values, strict=True))


class Server:
    """Each public method is a request."""

    def __init__(self, recipe: Recipe, on_call: OnCall, seen: Seen) -> None:
        self._recipe = recipe
        self._on_call = on_call
        self._seen = seen
        self._idle: list[Copy] = []
        self._busy: dict[int, _Episode] = {}

    @cached_property
    def _maker(self) -> Maker:
        return Maker(self._recipe)

    @cached_property
    def _defaults(self) -> Outline:
        env = self._maker.build({})
        outline = self._maker.outline(env)
        self._maker.close(env)
        return outline

    def _new_copy(self, changes: tuple[Change, ...]) -> Copy:
        self._on_call(-1, -1)
        return Copy(self._maker, self._defaults, changes, self._on_call)

    def _copy(self, changes: tuple[Change, ...]) -> Copy:
        while self._idle:
            if (copy := self._idle.pop()).suits(changes):
                return copy
            copy.close()
        return self._new_copy(changes)

    def outline(self, changes: tuple[Change, ...]) -> Outline:
        if not changes:
            return self._defaults
        self._idle.append(copy := self._copy(changes))
        return self._maker.outline(copy.env)

    def probe(self, changes: tuple[Change, ...], horizon: int) -> probe.Findings:
        self.close_idle()
        return probe.probe(partial(self._new_copy, changes), horizon, changes)

    def differs(self, one: tuple[Change, ...], other: tuple[Change, ...], horizon: int) -> bool:
        """Whether random episodes show a difference between the two, in what they cost, observe or allow."""
        steps = 0
        for seed in itertools.count(1):
            traces = []
            for changes in (one, other):
                self._idle.append(copy := self._copy(changes))
                episode = list(probe.play(copy, seed, horizon, changes, _COMPARED_STEPS))
                traces.append((probe.trace_of(episode), [repr(now.mask) for now in episode]))
            steps += len(episode)
            if traces[0] != traces[1] or steps > _COMPARED_STEPS or seed == 100:
                break
        return traces[0] != traces[1]

    def surroundings(self) -> tuple[Seen, Mapping[str, str]]:
        """What the user's code has asked for, and the files of its modules."""
        code = self._maker.code
        with self._maker.pausing():
            return self._seen, code.module_files()

    def reset(self, numbers: list[int], rows: bytes, setup: Setup) -> bytes:
        records = []
        for number, row in zip(numbers, np.frombuffer(rows, np.float32).reshape(len(numbers), -1), strict=True):
            changes = _at(setup, row)
            self._busy[number] = episode = _Episode(self._copy(changes), setup)
            episode.changes = changes
            records.append(episode.record(row, episode.copy.reset(int(row.view(np.uint32)[0]), setup.horizon, changes)))
        return b"".join(records)

    def step(self, numbers: list[int], rows: bytes) -> bytes:
        records = []
        for number, row in zip(numbers, np.frombuffer(rows, np.float32).reshape(len(numbers), -1), strict=True):
            episode = self._busy[number]
            drawn = len(episode.setup.drawn)
            if drawn:
                episode.redraw(row)
            records.append(episode.record(row, episode.copy.step(row[: len(row) - drawn])))
            if episode.is_over:
                self.forget([number])
        return b"".join(records)

    def forget(self, numbers: list[int]) -> None:
        self._idle += [self._busy.pop(number).copy for number in numbers if number in self._busy]

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()


def main() -> NoReturn:
    """Requests come on standard input. Answers leave where standard output did, and the task prints to the errors."""
    folder = sys.argv[1]
    parent = int(sys.argv[2])
    requests = Connection(os.dup(0), writable=False)
    answers = Connection(os.dup(1), readable=False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Slurm signals every process of a job, and rcai needs this one until it has saved.
    for number in _OUTLASTED:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=partial(_as_any_process, answers, os._exit))
    threading.Thread(target=_outlive_nobody, args=(folder, parent), daemon=True).start()
    on_call = _leave_last_words(Path(folder) / str(os.getpid()))

    with watching() as seen, suppress(EOFError, BrokenPipeError):  # rcai has been killed
        server = Server(requests.recv(), on_call, seen)
        while (request := requests.recv()) is not None:
            try:
                answer = getattr(server, request[0])(*request[1:])
            except InputError as error:
                answer = error
            answers.send(answer)
        server.close_idle()
        _end()
    _end(folder)


def _as_any_process(answers: Connection, leave: Any) -> None:
    """For a child that the task forks. If it held `answers` open, the pool would never learn of this one's end."""
    answers.close()
    faulthandler.disable()
    vars(os)["_exit"] = leave
    for number in _OUTLASTED:
        signal.signal(number, signal.SIG_DFL)


def _leave_last_words(stem: Path) -> OnCall:
    """If the task ends this process, two files say in which episode, and at which line."""
    with stem.with_suffix(".status").open("w+b") as file:
        file.write(STATUS.pack(-1, -1))
        file.flush()
        status = mmap.mmap(file.fileno(), STATUS.size)
    stack = os.open(stem.with_suffix(".stack"), os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack, all_threads=False)
    leave = os._exit

    def leave_a_stack(code: int) -> NoReturn:
        faulthandler.dump_traceback(stack, all_threads=False)
        leave(code)

    vars(os)["_exit"] = leave_a_stack
    return partial(STATUS.pack_into, status, 0)


def _outlive_nobody(folder: str, parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    _end(folder)


def _end(orphaned_folder: str | None = None) -> NoReturn:
    """With any process that the task has started."""
    with suppress(OSError):
        sys.stdout.flush()
    if orphaned_folder:
        shutil.rmtree(orphaned_folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
    raise SystemExit
