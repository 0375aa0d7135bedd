"""The options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from rcai.tasks import BUILT_IN

Command = TypeVar("Command", bound=Callable[..., None])


def option(help: str, metavar: str | None = None, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


def flag(name: str, help: str, panel: str | None = None) -> Any:
    """An option without a value. Typer would show `<bool>` as if it took one."""
    return option(help, "", panel, name)


_OTHER_TASKS = "a gymnax id, gym:ID, playground:NAME or file.py:Class"
RESULTS = Path("results")
Dir = Annotated[Path, option("The results folder.", "DIR", None, "--dir")]
Variants = Annotated[list[str] | None, option("Only these variants. By default, all.", "NAME...")]
Env = Annotated[
    str | None,
    option(f"{', '.join(BUILT_IN)} (by default the first), {_OTHER_TASKS}.", "TASK"),
]
EnvParams = Annotated[list[str] | None, option("Change a parameter of the task.", "NAME=VALUE...")]
Name = Annotated[str | None, option("The variant's name. By default, derived from its settings.", "TEXT")]
EvalSeed = Annotated[int, option("Sets the starts and noise of every training seed's episodes.", "N")]
Deterministic = Annotated[bool, flag("--deterministic", "Take the policy's mode, not a sample.")]
Rewards = Annotated[bool, flag("--rewards", "Show costs with the other sign, as rewards.")]
Unit = Annotated[str, option("The cost's unit, such as $ or kWh.", "TEXT")]
Trust = Annotated[bool | None, flag("--trust", "Run code that the results folder stores, though you have not before.")]
Output = Annotated[Path | None, option("The file to write. By default, one in the results folder.", "FILE")]


def taking(extra: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Give a command these options too, by name and annotation. They arrive in its `**` argument, None if absent."""

    def extend(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        more = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in extra.items()]
        command.__signature__ = inspect.Signature([*own, *more])  # type: ignore[attr-defined]
        command.__annotations__ |= extra
        return command

    return extend
