"""A process that holds a Gym task, and does what the pool asks of it."""

import faulthandler
import math
import mmap
import os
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
from rcai.tasks.gym.builder import Builder, Outline
from rcai.tasks.gym.episode import Conditions, Episode, View, play
from rcai.tasks.gym.parameters import Change, Changes, name_of
from rcai.tasks.gym.returns import scenario_name
from rcai.tasks.gym.stepper import OnCall, Stepper, TimeStep
from rcai.tasks.gym.trials import BRIEF, Findings, Play, Seeding, judge_seeding, sample, trace
from rcai.usercode.running import Code
from rcai.usercode.watching import Seen

STATUS = struct.Struct("qq")
"""The file `PID.status` holds the seed and the step at which the task's code was last called, or −1."""

ANSWER, QUESTION, WARNING = range(3)
"""The kinds of message to the pool. A question is for a policy that acts in rcai's process."""

_FIRST_COMPARED_STEPS = 10
_COMPARED_STEPS = 1000
_COMPARED_SEEDS = range(1, 101)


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

    def __init__(self, code: Code, env_args: Mapping[str, Any], on_call: OnCall) -> None:
        self._code = code
        self._env_args = env_args
        self._on_call = on_call
        self._stepper: Stepper | None = None
        self._built_at: object = None
        self._controllers: dict[str, Code] = {}

    @cached_property
    def _builder(self) -> Builder:
        return Builder(self._code.again(), self._env_args)

    def _stepper_for(self, conditions: Conditions, drawn: Changes = ()) -> Stepper:
        """The task with these values of its randomised parameters. It is built again if it has other parameters."""
        changes = conditions.changes if conditions.in_place else conditions.changes + drawn
        if self._stepper is None or self._built_at != (changes, conditions.in_place):
            self.close()
            self._on_call(-1, -1)
            self._stepper = Stepper(self._builder, changes, self._on_call)
            self._built_at = changes, conditions.in_place
        if conditions.in_place and drawn:
            self._stepper.set(drawn)
        return self._stepper

    def _player(self, conditions: Conditions, policy: Any = None, signals: Sequence[str] = ()) -> Play:
        """A function that plays the episode of a seed. With no policy, the actions are random."""
        if policy is None:
            policy = policies.AtRandom(self._stepper_for(conditions).actions)
        elif isinstance(policy, StoredController):
            actions = self._stepper_for(conditions).actions
            if policy.identity not in self._controllers:
                self._controllers[policy.identity] = policy.run_code()
            function = self._controllers[policy.identity].function()
            policy = policies.Function(policy.name, function, self._code.name, actions)
        return lambda seed, watch: play(self._stepper_for, conditions, policy, seed, signals, watch)

    def close(self) -> None:
        """Close the task, so that the next episode meets a new one."""
        if self._stepper is not None:
            self._builder.close(self._stepper.stack)
        self._stepper = None

    def outline(self, changes: Changes) -> Outline:
        """What a new build shows at these parameters."""
        self.close()
        return self._builder.outline(self._stepper_for(Conditions(changes, 0)).stack)

    def parameter(self, name: str) -> dict[str, float]:
        """What `Builder.parameter` finds in a new build."""
        self.close()
        return self._builder.parameter(self._stepper_for(Conditions((), 0)).stack, name)

    def probe(self, conditions: Conditions) -> Findings:
        """What the trial episodes show.

        Brief episodes are played before and after them, and again on a new build, to see what one leaves to the next.
        """
        brief = conditions._replace(horizon=min(conditions.horizon, BRIEF), horizon_is_measured=False)
        alike = policies.AtRandom(self._stepper_for(conditions).actions, fixed_seed=1)
        before = self.episodes(brief, alike, (1, 2))
        found = self.sample(conditions)
        seeding = self.seeding(brief, alike, [*before, *self.episodes(brief, alike, (3, 4))][::-1])
        if seeding is Seeding.CONSTANT and conditions.horizon > BRIEF:  # the seed may matter only later
            seeding = self.seeding(conditions, alike, self.episodes(conditions, alike, (1, 2)))
        return found._replace(seeding=seeding)

    def seeding(
        self, conditions: Conditions, policy: Any, played: list[Episode], signals: Sequence[str] = (), anew: bool = True
    ) -> Seeding:
        """How these episodes, which `policy` has played, follow from their seeds. The task may be built `anew`."""
        if anew:
            self.close()
        player = self._player(conditions, policy, signals)
        return judge_seeding(player, played, lambda: self._stepper.generators.drawn_from() if self._stepper else b"")

    def sample(self, conditions: Conditions, *counts: int) -> Findings:
        """What more episodes of random actions show."""
        return sample(self._player(conditions), *counts)

    def differs(self, one: Conditions, other: Conditions) -> bool:
        """Whether random episodes show a difference between the two, in what they cost, observe or allow."""
        return any(
            trace(self._player(one), _COMPARED_SEEDS, steps) != trace(self._player(other), _COMPARED_SEEDS, steps)
            for steps in (_FIRST_COMPARED_STEPS, _COMPARED_STEPS)  # most changes show at once
        )

    def can_set_in_place(self, conditions: Conditions, may_renew: bool) -> bool:
        """Whether a task that has played at the lowest random values, and is set to the highest, acts as one built so.

        It does not if it keeps something that it computed from them, as a cache that its first step fills.
        Unless it `may_renew` what its constructor derives from them, the constructor must not read them at all.
        """
        lowest = tuple(Change(path, low) for path, low, _ in conditions.randomize)
        highest = tuple(Change(path, high) for path, _, high in conditions.randomize)
        if conditions.redraw_every and (passed := set(lowest) - set(self._builder.in_attributes(lowest))):
            raise InputError(
                f"{name_of(passed.pop().path)} is an argument of {self._code.name}'s constructor, so it is drawn only "
                "at a reset. Leave --redraw-every out."
            )
        traces = []
        for start in (lowest, highest):
            self.close()
            before = Conditions(conditions.changes + start, conditions.horizon, in_place=True)
            if self._stepper_for(before).has_derived and not may_renew:
                return False
            trace(self._player(before), [0], _COMPARED_STEPS)
            self._stepper_for(before, highest)
            traces.append(trace(self._player(before), _COMPARED_SEEDS, _COMPARED_STEPS))
        self.close()
        return traces[0] == traces[1]

    def episodes(
        self, conditions: Conditions, policy: Any, seeds: Sequence[int], signals: Sequence[str] = ()
    ) -> list[Episode]:
        """The totals of these episodes."""
        player = self._player(conditions, policy, signals)
        return [player(seed, None) for seed in seeds]

    def scenarios(self, conditions: Conditions, policy: Any, seeds: Sequence[int]) -> list[int | str | None]:
        """The scenarios of these episodes, each of which is left as soon as it has named its own."""
        player = self._player(conditions, policy)

        def is_named(view: View, action: np.ndarray | None, now: TimeStep) -> bool:
            return scenario_name(now.info.get("scenario")) not in (None, conditions.placeholder)

        return [player(seed, is_named).scenario for seed in seeds]

    def steps(
        self, conditions: Conditions, policy: Any, seeds: Sequence[int], signals: Sequence[str], most: float = math.inf
    ) -> list[Steps]:
        """Up to `most` steps of each of these episodes."""
        blank = np.full(math.prod(self._stepper_for(conditions).actions.shape), np.nan)
        player = self._player(conditions, policy, signals)

        def recorded(seed: int) -> Steps:
            rows: list[tuple[Any, ...]] = []

            def watch(view: View, action: np.ndarray | None, now: TimeStep) -> bool:
                del rows[view.time :]
                rows.append((view.flat, action, now.cost, [view.sums.get(name, 0.0) for name in signals]))
                return view.time >= most

            player(seed, watch)
            obs, actions, costs, sums = zip(*rows, strict=True)
            taken = np.array([blank if action is None else action for action in actions[1:]], np.float32)
            of_signals = dict(zip(signals, np.diff(sums, axis=0).T, strict=True))
            return Steps(np.array(obs[:-1]), taken, np.array(costs[1:]), of_signals)

        return [recorded(seed) for seed in seeds]

    def collect(
        self, conditions: Conditions, explorer: experience.Explorer, columns: experience.Columns, *limits: Any
    ) -> experience.Experience:
        """Training episodes, as `experience.collect` packs them."""
        player = self._player(conditions, explorer, columns.signals)
        return experience.collect(player, explorer, columns, conditions.horizon, *limits)

    def used(self) -> Seen:
        """The files and modules that the task has used."""
        return self._code.used()


def main() -> NoReturn:
    """Requests come on standard input. Answers leave where standard output did, and the task prints to the errors."""
    requests = Connection(os.dup(0), writable=False)
    answers = Connection(os.dup(1), readable=False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in _outlasted():
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=partial(_as_any_process, answers, os._exit, warnings.showwarning))
    threading.Thread(target=_outlive_nobody, args=(int(sys.argv[1]),), daemon=True).start()
    on_call = _leave_last_words(Path(os.environ["TMPDIR"], str(os.getpid())))
    warned = _gather_warnings()

    def ask_rcai(*question: Any) -> Any:
        answers.send((QUESTION, question))
        return requests.recv()

    policies.ask_rcai = ask_rcai

    with suppress(EOFError, BrokenPipeError):  # rcai has been killed
        code, env_args = requests.recv()
        server = Server(code, env_args, on_call)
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
    stack = os.open(stem.with_suffix(".stack"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    faulthandler.enable(stack, all_threads=False)
    leave = os._exit

    def leave_a_stack(code: int) -> NoReturn:
        faulthandler.dump_traceback(stack, all_threads=False)
        leave(code)

    vars(os)["_exit"] = leave_a_stack
    return partial(STATUS.pack_into, status, 0)


def _outlive_nobody(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    _end()


def _end() -> NoReturn:
    """End this process, and any that the task has started."""
    with suppress(OSError):
        sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)
    raise SystemExit
