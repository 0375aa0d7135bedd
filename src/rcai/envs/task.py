"""A task: an environment with named numeric parameters and a checked action space."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rcai.deferred import jax
from rcai.envs.protocol import Environment
from rcai.envs.spaces import LARGEST_VALUE, Actions
from rcai.errors import InputError, unknown

HORIZON = "max_steps_in_episode"
MAX_HORIZON = 100_000


@dataclass(frozen=True)
class Task:
    """`env` at its default parameters, but for `overrides`. Hashable, so it can key a compilation."""

    name: str
    env: Environment
    renamed: tuple[tuple[str, str], ...] = ()
    """(field of the environment's params, its name in rcai)"""
    positive: tuple[str, ...] = ()
    non_negative: tuple[str, ...] = ()
    overrides: tuple[tuple[str, float], ...] = ()

    @cached_property
    def _defaults(self) -> Any:
        return self.env.default_params

    @cached_property
    def _fields(self) -> dict[str, dataclasses.Field[Any]]:
        """The scalar numeric fields of the environment's params, by their names in rcai."""
        names = dict(self.renamed)
        return {
            names.get(field.name, field.name): field
            for field in dataclasses.fields(self._defaults)
            if isinstance(value := getattr(self._defaults, field.name), int | float | np.generic | jax.Array)
            and np.ndim(value) == 0
            and np.asarray(value).dtype.kind in "iuf"
        }

    @cached_property
    def parameters(self) -> dict[str, float]:
        """Every numeric parameter's value."""
        defaults = {name: float(getattr(self._defaults, field.name)) for name, field in self._fields.items()}
        return defaults | dict(self.overrides)

    def is_whole(self, name: str) -> bool:
        field = self._fields[name]
        holds_integer = np.asarray(getattr(self._defaults, field.name)).dtype.kind in "iu"
        return name == HORIZON or (holds_integer and field.type not in (float, "float"))

    def is_traced(self, name: str) -> bool:
        """Whether a new value needs no new compilation. Whole numbers may set shapes, so they do."""
        return not self.is_whole(name) and self._fields[name].metadata.get("pytree_node", True)

    def canonical(self, name: str, also: tuple[str, ...] = ()) -> str:
        """A parameter's name in rcai, given that or its name in gymnax, or one of `also`."""
        if name in also or name in self._fields:
            return name
        if (renamed := dict(self.renamed).get(name)) in self._fields:
            return str(renamed)
        raise unknown(f"parameter of {self.name}", name, [*self._fields, *also])

    def check(self, name: str, value: float) -> None:
        """Refuse a value that the parameter cannot take."""
        if not abs(value) < LARGEST_VALUE:
            need = f"a finite number, below {LARGEST_VALUE:g} in size"
        elif self.is_whole(name) and value != int(value):
            need = "a whole number"
        elif name == HORIZON and not 1 <= value <= MAX_HORIZON:
            need = f"between 1 and {MAX_HORIZON:,}"
        elif name in self.positive and value <= 0:
            need = "greater than 0"
        elif name in self.non_negative and value < 0:
            need = "at least 0"
        else:
            return
        raise InputError(f"{name} must be {need}, not {value:g}.")

    def with_parameters(self, values: Mapping[str, float]) -> "Task":
        overrides = dict(self.overrides)
        for given, value in values.items():
            name = self.canonical(given)
            self.check(name, value)
            overrides[name] = float(value)
        return dataclasses.replace(self, overrides=tuple(sorted(overrides.items())))

    def params(self, traced: Mapping[str, Any] | None = None) -> Any:
        """The environment's params object, with `traced` values in place of the task's own."""
        values = {name: int(value) if self.is_whole(name) else value for name, value in self.overrides}
        values |= {name: value for name, value in (traced or {}).items() if name in self._fields}
        return dataclasses.replace(self._defaults, **{self._fields[n].name: v for n, v in values.items()})

    @property
    def horizon(self) -> int:
        return int(self.parameters[HORIZON])

    @cached_property
    def actions(self) -> Actions:
        with jax.ensure_compile_time_eval():
            return self.env.actions(self.params())
