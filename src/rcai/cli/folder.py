"""The commands that keep a results folder in order: list, remove, rename and merge."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import rcai
from rcai.cli import options as shared
from rcai.cli.options import RESULTS, flag
from rcai.cli.output import say, show_table, warn
from rcai.errors import InputError
from rcai.hints import command
from rcai.progress import counted


def eta_cells(dir: Path) -> Callable[[str, Iterable[float]], str]:
    """How a table shows the η of a variant, given its name. Some policies have none."""
    from rcai.stats.names import eta_cell
    from rcai.store.folder import Folder

    variants = Folder.open(dir).variants()
    return lambda name, etas: ", ".join(eta_cell(variants[name], eta) for eta in etas)


def list_variants(dir: shared.Dir = RESULTS) -> None:
    """Show the variants, and how their settings differ."""
    listed, etas = rcai.list_variants(dir).to_dict("records"), eta_cells(dir)
    counts = ["seeds", "agents", "unfinished", "evaluations"]
    rows = [
        [row["variant"], row["algo"], row["env"], etas(row["variant"], row["eta"])]
        + [f"{row[name]:,}" for name in counts]
        for row in listed
    ]
    show_table(f"Variants in {dir}", ["variant", "algo", "task", "η", *counts], rows)
    differing = [
        [row["variant"], ", ".join(_setting(key, value) for key, value in row["differs"].items())]
        for row in listed
        if row["differs"]
    ]
    if differing:
        show_table("Where the variants of a task differ", ["variant", "setting"], differing)


def _setting(key: str, value: Any) -> str:
    if isinstance(value, str):
        return f"{key}={value[:8] if key.endswith('_hash') else value}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def remove(
    name: Annotated[str, typer.Argument(help="The variant.")],
    yes: Annotated[bool, flag("--yes", "Do not ask.")] = False,
    dir: shared.Dir = RESULTS,
) -> None:
    """Delete a variant, with its agents, its code and its rows of every table."""
    doomed = rcai.remove(dir, name, dry_run=True)
    say(f"This deletes, for good, all that {dir} holds of '{name}':")
    for home in filter(Path.is_dir, doomed):
        say(f"  {home}, with its agents")
    tables = [path.parent for path in doomed if path.is_file()]
    for table in dict.fromkeys(tables):
        say(f"  {counted(tables.count(table), 'part')} of {table}")
    try:
        agreed = yes or typer.confirm("Delete it?")
    except typer.Abort:
        raise InputError("There was no answer, so nothing was deleted. Add --yes to delete without asking.") from None
    if not agreed:
        say("Nothing was deleted.")
        raise typer.Exit(1)
    rcai.remove(dir, name)
    say(f"Removed '{name}'.{_outdated(dir)}")


def rename(
    old: Annotated[str, typer.Argument(help="The variant.")],
    new: Annotated[str, typer.Argument(help="Its new name.")],
    dir: shared.Dir = RESULTS,
) -> None:
    """Give a variant another name."""
    rcai.rename(dir, old, new)
    say(f"Renamed '{old}' to '{new}'.{_outdated(dir)}")


def merge(
    other: Annotated[Path, typer.Argument(help="The results folder to copy from. It is not changed.")],
    dir: shared.Dir = RESULTS,
) -> None:
    """Copy another results folder's variants into this one. Each agent counts once.

    \b
    rcai merge from-the-cluster --dir results
    """
    merged = rcai.merge(dir, other)
    rows = [[name, f"{count:,}"] for name, count in merged.agents.items()]
    show_table(f"Copied from {other} to {dir}", ["variant", "agents added"], rows)
    for note in merged.notes:
        warn(note)
    say(f"Next: {command(dir, 'list')}")


def _outdated(dir: Path) -> str:
    has_outputs = any((dir.expanduser() / name).exists() for name in ("figures", "report"))
    return f" Renew the figures and the report with {command(dir, 'plot')} and {command(dir, 'report')}" * has_outputs
