"""The `rcai` program: its commands, exit statuses and signals."""

import functools
import gc
import io
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

import rcai
from rcai import floats
from rcai.cli import add, analysis, certify, episodes, folder, frontier, options, solve, training
from rcai.cli.output import say, warn
from rcai.errors import InputError, RunError
from rcai.parsing import repeat_list_flags

INTERRUPTED = 130
_SAVE_AS_THEY_GO = ("train", "run", "frontier", "robustness", "merge")
_NEED_NO_ACCELERATOR = ("plot", "report", "solve", "add", "status", "export", "list", "remove", "rename", "merge")
_RUN_STORED_CODE = ("train", "robustness", "frontier", "certify", "episodes", "add", "run", "animate", "solve")
_signalled = threading.Event()


@contextmanager
def _reported(command: str | None) -> Iterator[None]:
    """Turn any failure into one message and its exit status."""
    try:
        yield
    except (typer.Exit, typer.TyperException, BrokenPipeError):
        raise
    except (KeyboardInterrupt, Exception) as error:
        if isinstance(error, KeyboardInterrupt) or _signalled.is_set():  # an import may disguise it
            if command in _SAVE_AS_THEY_GO:
                warn("Work so far is saved. Repeat the command to continue.", "Interrupted")
            else:
                warn("The command did not finish. Repeat it to start again.", "Interrupted")
            raise typer.Exit(INTERRUPTED) from None
        if os.environ.get("RCAI_DEBUG"):
            raise
        if isinstance(error, InputError | RunError):
            warn(str(error), "Error")
        else:
            reason = str(error).partition("\n")[0]
            warn(f"{type(error).__name__}: {reason} (Set RCAI_DEBUG=1 for the traceback.)", "Error")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


def _may_use_own_learner(args: list[str]) -> bool:
    words = [part for word in args for part in word.split("=", 1)]
    names_a_file = any(flag == "--algo" and ":" in value for flag, value in itertools.pairwise(words))
    return names_a_file or "--like" in words or "--from" in words


class Command(TyperCommand):
    """A command whose list options take several values after one flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = {flag for parameter in self.params if parameter.multiple for flag in parameter.opts}
        takes_file = any(parameter.param_type_name == "argument" for parameter in self.params)
        with _reported(self.name):
            args = repeat_list_flags(args, flags, takes_file)
        if self.name in ("train", "frontier") and _may_use_own_learner(args):
            ctx.ignore_unknown_options = ctx.allow_extra_args = True  # they are the learner's settings
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _reported(self.name), floats.in_float32():
            return super().invoke(ctx)


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"rcai {rcai.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Risk-sensitive reinforcement learning, over many seeds at once.

    Everything is a cost, so lower is better. η > 0 is risk-averse, and η < 0 risk-seeking.

    \b
    rcai train --eta 0.01 --seeds 20
    rcai robustness --lengths 1.0 1.25 1.5
    rcai plot
    """


def _with_trust(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the option --trust."""

    @options.taking({"trust": options.Trust})
    @functools.wraps(command)
    def trusting_command(*arguments: Any, trust: bool | None, **keywords: Any) -> None:
        from rcai.usercode.trust import trusting

        with trusting(bool(trust)):
            command(*arguments, **keywords)

    return trusting_command


for _function in (
    training.train,
    analysis.robustness,
    analysis.plot,
    analysis.report,
    frontier.frontier,
    certify.certify,
    episodes.episodes,
    solve.solve,
    add.add,
    training.run,
    training.status,
    analysis.export,
    analysis.animate,
    folder.list_variants,
    folder.remove,
    folder.rename,
    folder.merge,
):
    _command = _with_trust(_function) if _function.__name__ in _RUN_STORED_CODE else _function
    app.command("list" if _function is folder.list_variants else None, cls=Command)(_command)


def _interrupt(number: int, frame: Any) -> NoReturn:
    _signalled.set()
    raise KeyboardInterrupt


def _unraisable(event: Any) -> None:
    """Python drops an exception raised in a garbage-collector callback, and JAX has one: signal again."""
    if event.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(event)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.argv[1:] and sys.argv[1] in _NEED_NO_ACCELERATOR:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")  # on starting, JAX would take most of a GPU's memory
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    sys.unraisablehook = _unraisable
    gc.set_threshold(1_000_000)  # imports and tracing make millions of objects, and little garbage
    try:
        app(prog_name="rcai")
    finally:
        gc.freeze()  # searching them once more would add a second to the exit
        if _signalled.is_set():  # a thread may still be inside XLA, which a normal exit would wait for
            sys.stdout.flush()
            os._exit(INTERRUPTED)
