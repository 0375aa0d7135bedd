"""A process that holds one copy of a Gym task, and does what the pool asks of it."""

import faulthandler
import math
import mmap
import os
import shutil
import signal
import struct
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rcai.errors import InputError
from rcai.tasks.gym import experience, policies
from rcai.tasks.gym.episode import Conditions, Episode, Policy, View, play
from rcai.tasks.gym.making import Change, Maker, Outline, Recipe
from rcai.tasks.gym.playing import Copy, Moment, OnCall
from rcai.tasks.gym.probe import Findings, Play, Sample, beginning, probe, sample, trace_of
from rcai.usercode.running import Code
from rcai.usercode.watching import Seen, watching

STATUS = struct.Struct("qq")
"""The file `PID.status` holds the seed and the step at which the task's code was last called, or −1."""

ANSWER, QUESTION, WARNING = range(3)
"""The kinds of message to the pool. A question is for a policy that acts in rcai's process."""

_FIRST_COMPARED_STEPS = 10
_COMPARED_STEPS = 1000


class StoredController(NamedTuple):
    """A controller whose code a variant keeps. The worker runs that code, and so calls the controller directly."""

    name: str
    identity: str
    run_code: Callable[[], Code]


class Steps(NamedTuple):
    """One episode, step by step. Each array has the steps on its first axis."""

    obs: np.ndarray
    actions: np.ndarray
    costs: np.ndarray
    signals: dict[str, np.ndarray]


class Server:
    """Each public method is a request."""

    def __init__(self, recipe: Recipe, on_call: OnCall, seen: Seen) -> None:
        self._recipe = recipe
        self._on_call = on_call
        self._seen = seen
        self._copy: Copy | None = None
        self._controllers: dict[str, Code] = {}

    @cached_property
    def _maker(self) -> Maker:
        return Maker(self._recipe)

    @cached_property
    def _defaults(self) -> Outline:
        env = self._maker.build({})
        outline = self._maker.outline(env)
        self._maker.close(env)
        return outline

    def _copy_at(self, changes: tuple[Change, ...]) -> Copy:
        """The one copy. It is built again if it cannot take these parameters."""
        if self._copy is None or not self._copy.suits(changes):
            self.close()
            self._on_call(-1, -1)
            self._copy = Copy(self._maker, self._defaults, changes, self._on_call)
        return self._copy

    def _player(self, conditions: Conditions, policy: Any = None, signals: Sequence[str] = ()) -> Play:
        """A function that plays the episode of a seed. With no policy, the actions are random."""
        if policy is None:
            policy = policies.AtRandom(self._copy_at(conditions.changes).actions)
        elif isinstance(policy, StoredController):
            policy = self._controller(policy, conditions)
        return lambda seed, watch: play(self._copy_at, conditions, policy, seed, signals, watch)

    def _controller(self, stored: StoredController, conditions: Conditions) -> Policy:
        actions = self._copy_at(conditions.changes).actions
        if stored.identity not in self._controllers:
            with self._maker.pausing():
                self._controllers[stored.identity] = stored.run_code()
        function = self._controllers[stored.identity].function()
        return policies.Function(stored.name, function, self._recipe.name, actions)

    def close(self) -> None:
        """Close the copy, so that the next episode meets a new one."""
        if self._copy is not None:
            self._copy.close()
        self._copy = None

    def outline(self, changes: tuple[Change, ...]) -> Outline:
        return self._maker.outline(self._copy_at(changes).env) if changes else self._defaults

    def parameter(self, name: str) -> Any:
        return self._maker.parameter(name)

    def probe(self, conditions: Conditions) -> Findings:
        alike = policies.AtRandom(self._copy_at(conditions.changes).actions, fixed_seed=1)
        return probe(self._player(conditions), self._player(conditions, alike), self.close, self._drawn_from)

    def sample(self, conditions: Conditions, *counts: int) -> Sample:
        return sample(self._player(conditions), *counts)

    def differs(self, one: tuple[Change, ...], other: tuple[Change, ...], horizon: int) -> bool:
        """Whether random episodes show a difference between the two, in what they cost, observe or allow."""

        def trace(changes: tuple[Change, ...], seeds: range, steps: int) -> list[Any]:
            player = self._player(Conditions(changes, horizon))
            found: list[Any] = []
            for seed in seeds:
                found += trace_of(beginning(player, seed, steps))
                if len(found) >= steps:
                    break
            return found

        # Most changes show at once, and each look builds the task twice.
        looks = (range(1, 2), _FIRST_COMPARED_STEPS), (range(1, 101), _COMPARED_STEPS)
        return any(trace(one, *look) != trace(other, *look) for look in looks)

    def episodes(
        self, conditions: Conditions, policy: Any, seeds: Sequence[int], signals: Sequence[str]
    ) -> list[Episode]:
        player = self._player(conditions, policy, signals)
        return [player(seed, None) for seed in seeds]

    def drawn_from(self, conditions: Conditions, policy: Any, seeds: Sequence[int]) -> list[bytes]:
        """`Copy.drawn_from` after each of these episodes."""
        return [self._drawn_from() for seed in seeds if self.episodes(conditions, policy, [seed], ())]

    def _drawn_from(self) -> bytes:
        return self._copy.drawn_from() if self._copy else b""

    def steps(
        self, conditions: Conditions, policy: Any, seeds: Sequence[int], signals: Sequence[str], most: float = math.inf
    ) -> list[Steps]:
        """Up to `most` steps of each of these episodes."""
        player = self._player(conditions, policy, signals)

        def recorded(seed: int) -> Steps:
            rows = []

            def watch(view: View, action: np.ndarray | None, now: Moment) -> bool:
                rows.append((view.flat, action, now.cost, [view.sums.get(name, 0.0) for name in signals]))
                return view.time >= most

            player(seed, watch)
            obs, actions, costs, sums = zip(*rows, strict=True)
            blank = np.full(math.prod(self._copy_at(conditions.changes).actions.shape), np.nan)
            taken = np.array([blank if action is None else action for action in actions[1:]], np.float32)
            of_signals = dict(zip(signals, np.diff(sums, axis=0).T, strict=True))
            return Steps(np.array(obs[:-1]), taken, np.array(costs[1:]), of_signals)

        return [recorded(seed) for seed in seeds]

    def collect(
        self, conditions: Conditions, explorer: experience.Explorer, columns: experience.Columns, *limits: Any
    ) -> experience.Experience:
        player = self._player(conditions, explorer, columns.signals)
        return experience.collect(player, explorer, columns, conditions.horizon, *limits)

    def surroundings(self) -> tuple[Seen, Mapping[str, str]]:
        """What the user's code has asked for, and the files of its modules."""
        code = self._maker.code
        with self._maker.pausing():
            return self._seen, code.module_files()


def main() -> NoReturn:
    """Requests come on standard input. Answers leave where standard output did, and the task prints to the errors."""
    folder = sys.argv[1]
    parent = int(sys.argv[2])
    requests = Connection(os.dup(0), writable=False)
    answers = Connection(os.dup(1), readable=False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in _outlasted():
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=partial(_as_any_process, answers, os._exit, warnings.showwarning))
    threading.Thread(target=_outlive_nobody, args=(folder, parent), daemon=True).start()
    on_call = _leave_last_words(Path(folder) / str(os.getpid()))
    warned = _gather_warnings()

    def ask_rcai(*question: Any) -> Any:
        answers.send((QUESTION, question))
        return requests.recv()

    policies.ask_rcai = ask_rcai

    with watching() as seen, suppress(EOFError, BrokenPipeError):  # rcai has been killed
        server = Server(requests.recv(), on_call, seen)
        while (request := requests.recv()) is not None:
            try:
                answer = getattr(server, request[0])(*request[1:])
            except InputError as error:
                answer = error
            while warned:
                answers.send((WARNING, warned.pop(0)))
            answers.send((ANSWER, answer))
        server.close()
        _end()
    _end(folder)


def _outlasted() -> tuple[int, ...]:
    """Slurm sends these signals to every process of a job, and rcai needs its workers until it has saved."""
    return signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2


def _gather_warnings() -> list[tuple[str, str, int]]:
    """A list that gains the first warning from each line of code, as (message, file, line), for the pool to show."""
    warned: list[tuple[str, str, int]] = []
    places = set()

    def gather(message: Warning | str, category: type[Warning], file: str, line: int, *_: Any) -> None:
        if (file, line) not in places:
            places.add((file, line))
            warned.append((str(message), file, line))

    warnings.showwarning = gather  # type: ignore[assignment]
    return warned


def _as_any_process(answers: Connection, leave: Any, show_warning: Any) -> None:
    """For a child that the task forks. If it held `answers` open, the pool would never learn of this one's end."""
    answers.close()
    faulthandler.disable()
    vars(os)["_exit"] = leave
    warnings.showwarning = show_warning
    for number in _outlasted():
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
