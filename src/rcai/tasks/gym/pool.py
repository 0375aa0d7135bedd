"""The processes in which a Gym task runs. They start when needed, and end when rcai returns to its user."""

import os
import re
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from rcai import cleanup
from rcai.errors import InputError
from rcai.tasks.gym.episode import TaskFailure
from rcai.tasks.gym.stepper import place
from rcai.tasks.gym.worker import QUESTION, STATUS, WARNING
from rcai.usercode import scratch
from rcai.usercode.origins import line_among
from rcai.usercode.running import Code

_PROGRAM = "import gc; gc.disable(); from rcai.tasks.gym.worker import main; gc.freeze(); gc.enable(); main()"
"""Imports leave no garbage, and looking for it would slow the start."""
_UNLESS_SET = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
"""Sets then have one order in every worker, and sums one order on every machine."""
_SECONDS_TO_CLOSE = 2.0

_shown: set[tuple[str, int]] = set()
"""The file's name and the line of each warning that a task has given, so that all its workers show it only once."""


class Worker:
    """The handle of one worker process. One thread at a time may ask it."""

    def __init__(self, code: Code, env_args: Mapping[str, Any]) -> None:
        self._name = code.name
        its_requests, self._requests = Pipe(duplex=False)
        self._answers, its_answers = Pipe(duplex=False)
        settings = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "TMPDIR": str(scratch.folder()),
            "JAX_PLATFORMS": "cpu",
        }
        with its_requests, its_answers:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(os.getpid())],
                stdin=its_requests.fileno(),
                stdout=its_answers.fileno(),
                env=_UNLESS_SET | dict(os.environ) | settings,
                start_new_session=True,
            )
        self.is_busy = False
        """Whether a request is under way, or was left half-way."""
        self._send((code, env_args))

    def _send(self, message: object) -> None:
        with suppress(OSError):  # the answer will tell why it has gone
            self._requests.send(message)

    def ask(self, *request: object, reply: Callable[..., Any] | None = None) -> Any:
        """The answer to a request. `reply` answers the worker's questions. A fault of the task's is an InputError."""
        self.is_busy = True
        self._send(request)
        while True:
            try:
                kind, content = self._answers.recv()
            except (EOFError, OSError):
                raise TaskFailure(self._last_words()) from None
            if kind == QUESTION and reply:
                self._send(reply(*content))
            elif kind == WARNING:
                _show_once(*content)
            else:
                break
        self.is_busy = False
        if isinstance(content, InputError):
            raise content
        return content

    def _last_words(self) -> str:
        code = self._process.wait()
        how = f"with exit status {code}" if code >= 0 else f"by {signal.Signals(-code).name}"
        stem = scratch.folder() / str(self._process.pid)
        when = line = ""
        with suppress(OSError):
            seed, step = STATUS.unpack(stem.with_suffix(".status").read_bytes())
            when = f", at {place(seed, step)}" if step >= 0 else ", while it was being built"
            frames = re.findall(r'File "(.*)", line (\d+)', stem.with_suffix(".stack").read_text())
            line = line_among(self._name, [(file, int(number)) for file, number in reversed(frames)], in_packages=True)
        cure = " The system ends a process so when memory runs out." if code == -signal.SIGKILL else ""
        return f"{self._name}: its process ended {how}{when}{line and ','}{line}.{cure}"

    def stop(self) -> None:
        """Ask it to close the task and to end. `end` waits for that."""
        if not self.is_busy:
            self._send(None)

    def end(self) -> None:
        """End its process, and any that the task has started."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self.is_busy else _SECONDS_TO_CLOSE)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _show_once(message: str, file: str, line: int) -> None:
    if (Path(file).name, line) not in _shown:
        _shown.add((Path(file).name, line))
        cleanup.at_the_end(_shown.clear)
        warnings.warn_explicit(message, UserWarning, file, line)


class Pool:
    """The workers of one task. It has as many as there have been threads that wanted one at the same time."""

    def __init__(self, code: Code, env_args: Mapping[str, Any]) -> None:
        self._task = code, env_args
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._lock = threading.RLock()
        self._held = threading.local()

    @contextmanager
    def lent(self, fresh: bool = False) -> Iterator[Worker]:
        """A worker for this thread alone. A `fresh` one is a new process, which ends afterwards.

        A thread that holds a worker already gets the same one, so that it cannot start another once rcai has stopped.
        """
        held: Worker | None = getattr(self._held, "worker", None)
        if held is not None and not fresh:
            yield held
            return
        with self._lock:
            worker = self._idle.pop() if self._idle and not fresh else self._started()
        self._held.worker = worker
        try:
            yield worker
        finally:
            self._held.worker = held
            self._take_back(worker, keep=not (fresh or worker.is_busy))

    def _started(self) -> Worker:
        cleanup.at_the_end(self.close)
        self._workers.append(Worker(*self._task))
        return self._workers[-1]

    def _take_back(self, worker: Worker, keep: bool) -> None:
        with self._lock:
            if worker not in self._workers:
                return
            if keep:
                self._idle.append(worker)
                return
            self._workers.remove(worker)
        worker.stop()
        worker.end()

    def close(self) -> None:
        """End all workers. Others start when they are needed."""
        with self._lock:
            self._idle.clear()
            for worker in self._workers:
                worker.stop()
            while self._workers:
                self._workers.pop().end()
