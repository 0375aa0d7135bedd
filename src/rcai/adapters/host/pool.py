"""The processes in which a host task runs. They start when needed, and end when rcai returns to its user."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from rcai import callbacks, devices
from rcai.adapters.host.making import Recipe
from rcai.adapters.host.playing import place
from rcai.adapters.host.worker import STATUS
from rcai.errors import InputError
from rcai.usercode.origins import line_among

_PROGRAM = "from rcai.adapters.host.worker import main; main()"
_UNLESS_SET = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
"""Sets then have one order in every worker, and sums one order on every machine."""
_SECONDS_TO_CLOSE = 2.0


class Worker:
    """Several threads may ask at once. It answers in order."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self._name = recipe.name
        self._folder = folder
        its_requests, self._requests = Pipe(duplex=False)
        self._answers, its_answers = Pipe(duplex=False)
        own = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "TMPDIR": str(folder),
            "JAX_PLATFORMS": "cpu",
        }
        with its_requests, its_answers:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, folder, str(os.getpid())],
                stdin=its_requests.fileno(),
                stdout=its_answers.fileno(),
                env=_UNLESS_SET | dict(os.environ) | own,
                start_new_session=True,
            )
        self._sending = threading.Lock()
        self._receiving = threading.Lock()
        self._boxes: deque[list[Any]] = deque()
        self.episodes = 0
        self._send(recipe)

    def _send(self, message: object) -> None:
        with suppress(OSError):  # the answer will tell why it has gone
            self._requests.send(message)

    def ask(self, *request: object) -> Callable[[], Any]:
        """A function that waits for the answer. A fault of the task's is an InputError."""
        box: list[Any] = []
        with self._sending:
            self._boxes.append(box)
            self._send(request)

        def answer() -> Any:
            with self._receiving:
                while not box:
                    try:
                        received = self._answers.recv()
                    except (EOFError, OSError):
                        received = InputError(self._last_words())
                    self._boxes.popleft().append(received)
            if isinstance(box[0], InputError):
                raise box[0]
            return box[0]

        return answer

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    def _last_words(self) -> str:
        code = self._process.wait()
        how = f"with exit status {code}" if code >= 0 else f"by {signal.Signals(-code).name}"
        stem = self._folder / str(self._process.pid)
        when = line = ""
        with suppress(OSError):
            seed, step = STATUS.unpack(stem.with_suffix(".status").read_bytes())
            when = f", at {place(seed, step)}" if step >= 0 else ", while it was being built"
            frames = re.findall(r'File "(.*)", line (\d+)', stem.with_suffix(".stack").read_text())
            line = line_among(self._name, [(file, int(number)) for file, number in reversed(frames)], in_packages=True)
        cure = " The system ends a process so when memory runs out." if code == -signal.SIGKILL else ""
        return f"{self._name}: its process ended {how}{when}{line and ','}{line}.{cure}"

    def stop(self) -> None:
        with self._sending:
            self._send(None)

    def end(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_CLOSE)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class Pool:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._workers: list[Worker] = []
        self._folder: Path | None = None
        self.lock = threading.RLock()

    def idlest(self, alone: bool = False) -> Worker:
        """That with the fewest episodes. There is one a core, or one an episode for a task that must be `alone`."""
        with self.lock:
            living = [worker for worker in self._workers if worker.is_alive]
            found = min(living, key=lambda worker: worker.episodes, default=None)
            if found is None or (found.episodes and (alone or len(living) < devices.cores())):
                self._folder = self._folder or Path(tempfile.mkdtemp(prefix="rcai-host-"))
                callbacks.at_the_end(self.close)
                self._workers.append(found := Worker(self._recipe, self._folder))
            return found

    @property
    def is_idle(self) -> bool:
        return not any(worker.episodes for worker in self._workers)

    def close(self) -> None:
        with self.lock:
            for worker in self._workers:
                worker.stop()
            while self._workers:
                self._workers.pop().end()
            if self._folder is not None:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None
