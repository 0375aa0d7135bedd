"""The options that follow from the declarations of settings, and their values."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

from rcai import parsing
from rcai.cli.options import option
from rcai.declared import Declaration
from rcai.errors import InputError
from rcai.simulation.task_settings import TaskSettings

Declarations = Mapping[str, tuple[Declaration, Any]]
"""Each setting's declaration and type."""

_TASK, _LEARNER = "Task", "Learner (by default, as the preset, algorithm and task say)"


def of_the_task() -> Declarations:
    declared = TaskSettings.declarations().items()
    return {name: (each, TaskSettings.model_fields[name].annotation) for name, each in declared if each.help}


def annotations(declared: Declarations) -> dict[str, Any]:
    """For `options.taking`."""
    return {name: _annotation(name, declaration, _plain(kind)) for name, (declaration, kind) in declared.items()}


def values(declared: Declarations, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, as `rcai.train` takes them."""
    found = {}
    for name, (declaration, kind) in declared.items():
        if (value := given.get(name)) is None or value == []:
            continue
        if declaration.parse is not None:
            value = declaration.parse(value)
        elif declaration.several:
            value = parsing.numbers(value, _flag(name, declaration))
        elif _plain(kind) is float:
            value = parsing.number(value, _flag(name, declaration))
        found[name] = value
    return found


def of_own_learner(words: Sequence[str]) -> dict[str, Any]:
    """The options that rcai does not know: --NAME VALUE..., --NAME or --no-NAME. The learner's settings check them."""
    found: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            values = found[name.replace("-", "_")] = [value] if equals else []
        elif found:
            values.append(word)
        else:
            raise InputError(f"'{word}' belongs to no option.")
    given: dict[str, Any] = {}
    for name, values in found.items():
        literals = [parsing.literal(value, f"--{name}") for value in values]
        if not literals:
            given[name.removeprefix("no_")] = not name.startswith("no_")
        else:
            given[name] = literals if len(literals) > 1 else literals[0]
    return given


def sweep(words: Sequence[str] | None, declared: Declarations) -> dict[str, list[Any]] | None:
    """Each NAME=V1,V2. Layers are written as 64x64, and a setting that is no number takes its words."""
    groups: list[list[str]] = []
    for word in words or []:
        if "=" in word:
            groups.append([])
        if not groups:
            raise InputError(f"--sweep takes NAME=V1,V2, not '{word}'.")
        groups[-1].append(word)
    axes: dict[str, list[Any]] = {}
    for group in groups:
        name, _, first = group[0].partition("=")
        name, listed = name.strip().replace("-", "_"), [first, *group[1:]]
        is_text = name not in declared and first[:1].isalpha()  # for a setting of a user's learner
        kind = _plain(declared[name][1]) if name in declared else str if is_text else float
        if kind in (int, float):
            found: list[Any] = parsing.numbers(listed, f"--sweep {name}") or []
        else:
            found = " ".join(listed).replace(",", " ").split()
            found = [item.split("x") for item in found] if get_origin(kind) is tuple else found
        axes.setdefault(name, []).extend(found)
    return axes or None


def _plain(kind: Any) -> Any:
    """X, from `X | None`."""
    return next(part for part in get_args(kind) if part is not type(None)) if type(None) in get_args(kind) else kind


def _flag(name: str, declaration: Declaration) -> str:
    return declaration.flag or f"--{name.replace('_', '-')}"


def _annotation(name: str, declaration: Declaration, kind: Any) -> Any:
    typed: Any
    if declaration.parse is not None or declaration.several:
        typed, metavar = list[str], "X..."
    elif get_origin(kind) is Literal:
        typed, metavar = str, "|".join(get_args(kind))
    else:  # a real number is parsed here, so that a typographic minus works
        typed, metavar = {bool: (bool, ""), int: (int, "N"), float: (str, "X")}.get(kind, (str, "TEXT"))
    panel = declaration.panel or (_TASK if name in TaskSettings.model_fields else _LEARNER)
    shown = option(str(declaration.help), declaration.metavar or metavar, panel, _flag(name, declaration))
    return Annotated[typed | None, shown]
