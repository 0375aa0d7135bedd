"""The `rcai` program apart from its commands: how a command is registered, and how it fails and ends."""

import functools
import gc
import inspect
import io
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

import rcai
from rcai import floats
from rcai.cli.options import Declarations, as_parameter, keywords, of_users_learner
from rcai.cli.output import say, showing_warnings, warn
from rcai.declared import Declaration
from rcai.errors import InputError, RunError
from rcai.parsing import repeat_list_flags

NOT_CERTIFIED = 3
INTERRUPTED = 130
_SAVE_AS_THEY_GO = ("train", "run", "frontier", "robustness", "merge")
_NEED_AN_ACCELERATOR = ("train", "run", "frontier", "robustness", "certify", "episodes", "animate")
_DIR = Declaration("option", "The results folder. By default results.", annotation="str")
_TRUST = Declaration("option", "Agree to run code that the results folder stores.", annotation="bool")
_signalled = threading.Event()


@contextmanager
def _reported(command: str | None) -> Iterator[None]:
    """Turn any failure into one message and its exit status."""
    try:
        with showing_warnings():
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


class _PlainHelp:
    """Keeps Typer from showing `<bool>` after --help, as if that took a value."""

    def get_help_option(self, ctx: Any) -> Any:
        option = super().get_help_option(ctx)  # type: ignore[misc]
        option.metavar = ""
        return option


class _Group(_PlainHelp, TyperGroup):
    pass


class _Command(_PlainHelp, TyperCommand):
    """A command whose list options take several values after one flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = {flag for parameter in self.params if parameter.multiple for flag in parameter.opts}
        takes_file = any(parameter.param_type_name == "argument" for parameter in self.params)
        with _reported(self.name):
            args = repeat_list_flags(args, flags, takes_file)
        if self.name in ("train", "frontier") and _may_use_users_learner(args):
            ctx.ignore_unknown_options = ctx.allow_extra_args = True  # they are the learner's settings
        return super().parse_args(ctx, args)


def _may_use_users_learner(args: list[str]) -> bool:
    words = [part for word in args for part in word.split("=", 1)]
    names_a_file = any(flag == "--algo" and ":" in value for flag, value in itertools.pairwise(words))
    return names_a_file or "--like" in words or "--from" in words


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def command(options: Declarations | None = None, name: str | None = None) -> Callable[[Callable[..., None]], Any]:
    """Register a function as a command with these `options`, and with --dir, and --trust if it runs tasks.

    The function takes the results folder, then any arguments of its own as Typer declares them, and then as keywords
    the options that were given.
    """

    def register(function: Callable[..., None]) -> Callable[..., None]:
        called = name or function.__name__
        declared = {**(options or {}), "dir": _DIR, **({"trust": _TRUST} if called in rcai.RUN_TASKS else {})}
        _, *parameters = inspect.signature(function).parameters.values()
        parameters = [each for each in parameters if each.kind is not each.VAR_KEYWORD]

        @functools.wraps(function)
        def run(context: typer.Context, **typed: Any) -> None:
            with _reported(called), floats.in_float32():
                given = keywords(declared, typed) | of_users_learner(context.args)
                given |= {each.name: typed[each.name] for each in parameters}
                function(Path(given.pop("dir", "results")), **given)

        first = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
        every = [first, *parameters, *itertools.starmap(as_parameter, declared.items())]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in every}
        app.command(called, cls=_Command)(run)
        return function

    return register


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

    Everything is a cost, so lower is better. η is the aversion to risk.

    With η = 0 an agent minimises its mean cost. With η > 0 it minds costly episodes more, and with η < 0 less.

    \b
    rcai train --eta 0.01 --seeds 20
    rcai robustness --lengths 1.0 1.25 1.5
    rcai plot
    """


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
    """Run the command that the process was started with."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.argv[1:] and sys.argv[1] not in _NEED_AN_ACCELERATOR:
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
