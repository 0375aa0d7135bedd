"""Tables and messages on standard output; progress and warnings on standard error."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rcai.notices import joined
from rcai.progress import Progress

T = TypeVar("T")
_LINE_SECONDS = 10.0
_LEFT_ALIGNED = ("variant", "setting", "verdict", "metric", "test", "data", "limit", "outcome", "policy")
_GAP = 2


def _console(stderr: bool = False) -> Console:
    # Markup is off, since names and paths are the user's text. A file or pipe has no width to wrap at.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 1000
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def say(message: str) -> None:
    _console().print(message, soft_wrap=True)


def warn(message: str, label: str = "Warning") -> None:
    colour = "red" if label == "Error" else "yellow"
    _console(stderr=True).print(Text.assemble((f"{label}: ", f"bold {colour}"), message), soft_wrap=True)


_warned: set[str] = set()
"""What the present command has warned of so far."""


def warn_once(messages: Iterable[str]) -> None:
    """Warn of each notice that this command has not shown yet, joining those of one kind."""
    new = [message for message in messages if message not in _warned]
    _warned.update(new)
    for message in joined(new):
        warn(message)


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Around a command. Python's warnings look like rcai's own."""
    _warned.clear()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn_once([str(message)])
        yield


def paragraph(text: str) -> None:
    """Like `say`, but broken between words, for text with numbers to read and no command to copy."""
    _console().print(text)


def show_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Cells break only between words. Where even that is too wide, each row becomes a block of lines."""
    console = _console()
    console.print(Text(f"\n{title}", "bold"))
    widths = _widths([header, *rows], console.width - _GAP * (len(header) - 1))
    if widths is None:
        for row in rows:
            console.print("".join(f"{name}: {cell}\n" for name, cell in zip(header, row, strict=True)))
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, _GAP - 1, 0, 0))
    for name, width in zip(header, widths, strict=True):
        table.add_column(name, justify="left" if name in _LEFT_ALIGNED else "right", width=width)
    for row in rows:
        table.add_row(*row)
    console.print(table)
    say("")


def _widths(rows: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Widths of columns that fit in `room` and hold every word whole, if there are any."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    least = [max((cell_len(word) for cell in column for word in cell.split()), default=0) for column in columns]
    if sum(least) > room:
        return None
    while sum(widths) > room:
        loosest = max(range(len(widths)), key=lambda i: widths[i] - least[i])
        widths[loosest] -= 1
    return widths


class _ProgressLines:
    """Describes progress, with the time left. Where there is no forecast, a clock starts at the first advance."""

    def __init__(self) -> None:
        self.title, self.first_done = "", 0.0
        self.origin: tuple[float, float] | None = None
        self.last_time, self.last_line = 0.0, ""

    def describe(self, progress: Progress) -> str:
        now = time.monotonic()
        if progress.title != self.title:
            self.title, self.first_done, self.origin = progress.title, progress.done, None
        if self.origin is None and progress.done > self.first_done:
            self.origin = now, progress.done
        parts = [f"{math.floor(100 * progress.done)}%"]
        if math.isfinite(progress.cost):
            parts.append(f"reward {0 - progress.cost:.7g}" if progress.rewards else f"cost {progress.cost:.7g}")
        left = progress.left
        if math.isnan(left) and self.origin and self.origin[1] < progress.done < 1 and now > self.origin[0] + 1:
            left = (now - self.origin[0]) * (1 - progress.done) / (progress.done - self.origin[1])
        if left >= 1 and progress.done < 1:
            parts.append(f"{timedelta(seconds=round(left))} left")
        return ", ".join(parts)

    def print(self, progress: Progress) -> None:
        """Print a line when a piece of work starts or ends, and now and then between."""
        is_notable = progress.title != self.title or progress.done == 1
        line = f"{progress.title}: {self.describe(progress)}"
        if line != self.last_line and (is_notable or time.monotonic() > self.last_time + _LINE_SECONDS):
            self.last_time, self.last_line = time.monotonic(), line
            _console(stderr=True).print(line, soft_wrap=True)


def with_progress(function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Call a public function, and show its progress: as a live bar on a terminal, and as plain lines elsewhere."""
    lines = _ProgressLines()
    if not sys.stderr.isatty():
        return function(*arguments, progress=lines.print, **options)
    from rich import progress as bars

    columns = bars.SpinnerColumn(), bars.BarColumn(30), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, console=_console(stderr=True), transient=True, refresh_per_second=4) as display:
        task = display.add_task("starting", total=1.0)

        def show(progress: Progress) -> None:
            if progress.title != lines.title:
                display.console.print(progress.title, soft_wrap=True)
            display.update(task, completed=min(progress.done, 0.9999), description=lines.describe(progress))

        return function(*arguments, progress=show, **options)
