"""Make a command's options from their one declaration, and turn what was typed into Python's keywords.

An option is declared either as a parameter of a public function, with its help in the `Args:` of the docstring,
or as a field of a `Declared` model. Its flag, and how its value is typed, follow from its name and its type.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

import rcai
from rcai import parsing
from rcai.declared import NOT_OPTIONS, Declaration, Options
from rcai.errors import InputError
from rcai.hints import flag_of
from rcai.training.request import built_in_settings

Declarations = Mapping[str, Declaration]

_ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n     +.*)*)", re.MULTILINE)
_METAVARS = {bool: "", int: "N", float: "X"}
_IN_ANY_CASE = ("metric", "format")


def options_of(public_name: str, panel: str | None = None) -> dict[str, Declaration]:
    """Return the options that a public function declares by its keywords, or a public dataclass by its fields.

    They are read from the source, since importing it would import JAX, which `--help` must not wait for.
    """
    source = Path(str(find_spec(rcai.MODULES[public_name]).origin)).read_text(encoding="utf-8")  # type: ignore[union-attr]
    (alone,) = re.findall(rf"^(?:def|class) {public_name}\b.*?(?=\n\n\n|\Z)", source, re.MULTILINE | re.DOTALL)
    definition: Any = ast.parse(alone).body[0]  # parsing every command's whole file would slow each start
    described = dict(_ARGUMENT.findall(ast.get_docstring(definition) or ""))
    options = {}
    for name, annotation, default in _optional_parameters(definition):
        if name not in NOT_OPTIONS:
            help = " ".join(described.get(name, "").replace("`", "").split())
            kind = ast.unparse(annotation)
            negatable = "bool" in kind and ast.unparse(default) != "False"
            options[name] = Declaration("option", help, panel=panel, negatable=negatable, annotation=kind)
    return options


def _optional_parameters(definition: ast.FunctionDef | ast.ClassDef) -> list[tuple[str, Any, Any]]:
    """Return the name, the annotation and the default of each parameter that has a default."""
    if isinstance(definition, ast.ClassDef):
        fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
        return [(ast.unparse(field.target), field.annotation, field.value) for field in fields]
    signature = definition.args
    defaults = [*signature.defaults, *signature.kw_defaults]
    parameters = [*signature.args, *signature.kwonlyargs][-len(defaults) :]
    return [(each.arg, each.annotation, default) for each, default in zip(parameters, defaults, strict=True)]


def in_panel(panel: str, options: Declarations) -> dict[str, Declaration]:
    """Put the options that name no panel of their own into this one."""
    return {name: replace(each, panel=each.panel or panel) for name, each in options.items()}


def as_parameter(name: str, option: Declaration) -> Parameter:
    """Return the parameter from which Typer makes the option. Its value is None unless the option is given."""
    kind = _kind(option)
    flag = flag_of(name)
    metavar = _METAVARS.get(kind, "FILE" if "Path" in option.annotation else name.upper())
    if choices := re.findall(r"'(\w+)'[,\]]", option.annotation):
        metavar = "|".join(choices)

    typed: Any = str if kind is float else kind  # `keywords` reads real numbers, so that a typographic minus works
    if _is_table(option):
        typed, metavar = list[str], _TABLES.get(name, ("NAME=VALUE",))[0] + "..."
    elif _is_list(option):
        typed, metavar = list[str], f"{metavar}..."
    elif option.negatable:
        flag = f"{flag}/--no-{flag[2:]}"
    shown = typer.Option(flag, help=option.help, metavar=option.metavar or metavar, rich_help_panel=option.panel)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[typed | None, shown])


def keywords(options: Declarations, typed: Options) -> Options:
    """Return the options that were given, as the command's function takes them."""
    return {name: _read(name, each, typed[name]) for name, each in options.items() if typed[name] not in (None, [])}


def _read(name: str, option: Declaration, typed: Any) -> Any:
    flag = flag_of(name)
    kind = _kind(option)
    if _is_table(option):
        return _TABLES[name][1](typed) if name in _TABLES else parsing.env_args(typed, flag)
    if not _is_list(option):
        return parsing.number(typed, flag) if kind is float else typed.lower() if name in _IN_ANY_CASE else typed
    if kind is str:
        return [item for word in typed for item in _names(word)] if name in (*_IN_ANY_CASE, "algo") else typed
    numbers = parsing.numbers(typed, flag)
    if kind is int and not all(number.is_integer() for number in numbers):
        raise InputError(f"{flag} takes whole numbers, not {' '.join(typed)}.")
    return [kind(number) for number in numbers]


def _names(word: str) -> list[str]:
    """Split rcai's own names, as in `mean,CVaR`. A user's FILE.py:CLASS stays as it is."""
    return [word] if ":" in word else word.lower().replace(",", " ").split()


def _mentions(option: Declaration, *types: str) -> bool:
    return not set(re.findall(r"\w+", option.annotation)).isdisjoint(types)


def _kind(option: Declaration) -> type:
    """Return the type of one value of the option."""
    return next((kind for kind in (bool, float, int) if _mentions(option, kind.__name__)), str)


def _is_table(option: Declaration) -> bool:
    return _mentions(option, "dict", "Mapping")


def _is_list(option: Declaration) -> bool:
    return option.several or _mentions(option, "list", "tuple", "Iterable", "Sequence", "Collection")


def of_users_learner(words: Sequence[str]) -> Options:
    """Read the options that rcai does not know: --NAME VALUE..., --NAME or --no-NAME. The learner checks them."""
    found: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            values = found[name.replace("-", "_")] = [value] if equals else []
        elif found:
            values.append(word)
        else:
            raise InputError(f"'{word}' belongs to no option.")
    given: Options = {}
    for name, values in found.items():
        literals = [parsing.literal(value, f"--{name}") for value in values]
        if not literals:
            given[name.removeprefix("no_")] = not name.startswith("no_")
        else:
            given[name] = literals if len(literals) > 1 else literals[0]
    return given


def _sweep(words: Sequence[str]) -> dict[str, list[Any]]:
    """Read each NAME=V1,V2. Layers are written as 64x64, and a setting that is no number takes its words."""
    axes: dict[str, list[Any]] = {}
    for name, values in parsing.by_name(words, "--sweep", "NAME=V1,V2").items():
        setting = built_in_settings().get(name)
        items = " ".join(values).replace(",", " ").split()
        if setting and _mentions(setting, "tuple"):
            axes[name] = [item.split("x") for item in items]
        elif _kind(setting) in (int, float) if setting else not values[0][:1].isalpha():
            axes[name] = parsing.numbers(values, f"--sweep {name}")
        else:
            axes[name] = items
    return axes


_TABLES: dict[str, tuple[str, Any]] = {
    "env_params": ("NAME=VALUE", parsing.env_params),
    "vary": ("NAME=V1,V2", partial(parsing.assignments, option="--vary", form="NAME=V1,V2")),
    "randomize": ("NAME=LOW,HIGH", parsing.ranges),
    "sweep": ("NAME=V1,V2", _sweep),
}
"""How the tables of numbers are typed and read. Any other table holds Python's literals."""
