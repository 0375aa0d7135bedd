"""Read a study file. A section holds the keywords of the public function that it is named after."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import create_model

from rcai.declared import NOT_OPTIONS, Options
from rcai.errors import InputError
from rcai.inputs import Checked, check_keys, explained, listed, read_toml
from rcai.store.folder import NoAgents
from rcai.training.request import keywords

NAMES = (
    *("merge", "rename", "remove", "variant", "solve", "add", "robustness", "certify", "plot", "report"),
    *("episodes", "export", "animate", "frontier", "slurm"),
)


class StudyFile:
    """A study file whose keys are checked as they are asked for. `top` holds those before the first section."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._keys = read_toml(path)
        if not self._keys:
            raise InputError(f"{path} is empty. A study needs at least a line such as eta = [0, 0.01].")
        check_keys(self._keys, [*self.keys_of_a_variant(), *NAMES], str(path))
        self.top = self._with_paths({key: value for key, value in self._keys.items() if key not in NAMES})

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def keys_of_a_variant(self) -> list[str]:
        """Return the keys that a variant may have. With a user's learner any may be a setting, which that checks."""
        tables = [table for table in [self._keys, *listed(self._keys.get("variant"))] if isinstance(table, dict)]
        if any(":" in str(table.get("algo")) or table.keys() & {"like", "from_variant"} for table in tables):
            return [*keywords(), *(key for table in tables for key in table)]
        return list(keywords())

    def tables(self, name: str, keys: Iterable[str]) -> list[Options]:
        """Return the file's [name], or each of its [[name]]. They may hold only these `keys`."""
        tables = listed(self._keys.get(name))
        for table in tables:
            if not isinstance(table, dict):
                raise InputError(f"{self.path}: {name} must be a section. Start it with a line [[{name}]].")
            check_keys(table, keys, f"[{name}] of {self.path}")
        return [self._with_paths(table) for table in tables]

    def sections(self, function: Callable[..., Any], at_least_one: bool = False) -> list[Options]:
        """Return the keywords of each section that is named after `function`, with its defaults filled in."""
        tables = self.tables(function.__name__, keys_of(function))
        return [self.checked(function, table) for table in tables or [{}] * at_least_one]

    def commands(self, function: Callable[..., Any], at_least_one: bool = False) -> list[Options]:
        """As `sections`, for a command that works on a folder's agents, which also checks the values.

        Such a command checks its keywords before it opens the folder. So it is called on an empty one.
        """
        sections = self.sections(function, at_least_one)
        for section in sections:
            try:
                with TemporaryDirectory() as empty, suppress(NoAgents):
                    function(empty, **section)
            except InputError as error:
                raise InputError(f"{self.path}, [{function.__name__}]: {error}") from error
        return sections

    def checked(self, function: Callable[..., Any], table: Options) -> Options:
        """Check a table against the types of the function's parameters, and fill in its defaults."""
        with explained(f"{self.path}, [{function.__name__.removesuffix('_file')}]: "):
            return dict(_model_of(function)(**table))

    def _with_paths(self, table: Options) -> Options:
        """Make every path start from the study file's folder, wherever the command is run."""
        found = dict(table)
        for key, value in table.items():
            if isinstance(value, str):
                where, _, name = value.rpartition(":")
                if key in ("env", "controller", "algo") and where.endswith(".py"):
                    found[key] = f"{self.path.parent / Path(where).expanduser()}:{name}"
                elif key in ("file", "other", "output") or (key == "controller" and not where):
                    found[key] = str(self.path.parent / Path(value).expanduser())
        return found


def keys_of(function: Callable[..., Any]) -> list[str]:
    """Return the keys that a section for this function may have."""
    return list(_model_of(function).model_fields)


@cache
def _model_of(function: Callable[..., Any]) -> type[Checked]:
    fields: dict[str, Any] = {
        name: (_as_in_toml(each.annotation), ... if each.default is each.empty else each.default)
        for name, each in inspect.signature(function, eval_str=True).parameters.items()
        if name not in NOT_OPTIONS and each.kind is not each.VAR_KEYWORD
    }
    return create_model(function.__name__, __base__=Checked, **fields)


def _as_in_toml(annotation: Any) -> Any:
    """Narrow a type to lists and dictionaries. pydantic would check an Iterable only as it is used, and only once."""
    origin = get_origin(annotation)
    if origin in (UnionType, Union):
        return reduce(operator.or_, map(_as_in_toml, get_args(annotation)))
    container: Any = {Iterable: list, Sequence: list, Mapping: dict}.get(origin)
    return container[tuple(map(_as_in_toml, get_args(annotation)))] if container else annotation
