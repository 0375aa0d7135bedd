"""A task: an environment with named numeric parameters and a checked action space."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from rcai.deferred import jax
from rcai.errors import InputError, exactly, unknown
from rcai.simulation.observations import Encoding
from rcai.simulation.parameters import Slot, flattened, replaced, slots
from rcai.simulation.protocol import Environment, Reading, Step
from rcai.simulation.spaces import LARGEST_VALUE, Actions

HORIZON = "max_steps_in_episode"
MAX_HORIZON = 100_000


@dataclass(frozen=True)
class Task:
    """An environment at its default parameters, except for `overrides`.

    A task is hashable, so that a compiled program can be cached under it.
    """

    name: str
    env: Environment
    renamed: tuple[tuple[str, str], ...] = ()
    """Pairs of a field of the environment's params and the name that it has in rcai."""
    positive: tuple[str, ...] = ()
    non_negative: tuple[str, ...] = ()
    overrides: tuple[tuple[str, float], ...] = ()
    chances: tuple[str, ...] = ()
    """The parameters that lie between 0 and 1."""
    truncate_at_limit: bool = False
    """Whether the environment reports its time limit as terminal, though the task would go on."""
    one_hot: bool = False
    """Whether networks read a discrete observation as a one-hot vector."""
    encoding: Encoding = Encoding()  # noqa: RUF009 (it is frozen)
    """How the networks that train on it read an observation. A variant's record of its policy sets this."""
    masked: bool = True
    """Whether agents obey its action mask, if it has one. Those of release 0.2.0 did not."""
    horizon_is_measured: bool = False
    """Whether the environment states no length, so that the horizon is where its episodes were seen to end."""
    remarks: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """What loading it found that its user should know."""
    reading: Reading = Reading()  # noqa: RUF009 (a tuple)
    may_blow_up: bool = True
    """Whether its state can become NaN while its cost stays finite, so that each step must be checked."""
    float64: bool = False
    """Whether its reset and step run with JAX's 64-bit types on."""
    on_host: ClassVar[bool] = False
    """Whether it is a Gym task in plain Python. Workers then play its episodes, and `reset` and `step` go unused."""

    @cached_property
    def _defaults(self) -> Any:
        with self.arithmetic():
            return self.env.default_params

    @cached_property
    def _slots(self) -> dict[str, Slot]:
        return slots(self._defaults, dict(self.renamed))

    def slots_near(self, name: str) -> Mapping[str, Slot]:
        """The parameters among which `name` is looked up. A Gym task has more than it lists, and finds them by name."""
        return self._slots

    def value_of(self, name: str) -> float:
        """A parameter's value, even if `parameters` does not list it."""
        return self.parameters[name] if name in self.parameters else self.slots_near(name)[name].default

    @cached_property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter, under a name such as `mass`, `goal[0]` or `market.loss`."""
        return {name: slot.default for name, slot in self._slots.items()} | dict(self.overrides)

    @property
    def physics(self) -> dict[str, float]:
        """The parameters that a compiled program takes as inputs. They include nested ones only if changed."""
        changed = dict(self.overrides)
        return {
            name: value
            for name, value in self.parameters.items()
            if self.is_traced(name) and (name in changed or self._slots[name].is_field)
        }

    def is_whole(self, name: str) -> bool:
        return name == HORIZON or self._slots[name].whole

    def is_traced(self, name: str) -> bool:
        """Whether a new value needs no new compilation. Whole numbers may set shapes, so they do."""
        return name != HORIZON and self._slots[name].traced

    def can_be_drawn(self, name: str) -> bool:
        return self.is_traced(name)

    def canonical(self, name: str, also: tuple[str, ...] = ()) -> str:
        """A parameter's name in rcai. It may be given by its name in gymnax. A name in `also` passes as it is."""
        if name in also or name in self._slots or name == HORIZON:
            return name
        if (renamed := dict(self.renamed).get(name)) in self._slots:
            return str(renamed)
        known = self.slots_near(name)
        if same := [own for own in known if name in (own, own.replace("-", "_"))]:  # the command line turns - into _
            return same[0]
        if inner := [own for own in known if own.startswith(f"{name}.")]:
            raise InputError(f"{name} is a record. Name one of its numbers, such as '{inner[0]}'.")
        if elements := self._elements(name):
            raise InputError(f"{name} is an array. Name one of its elements, such as '{elements[0]}'.")
        raise unknown(f"parameter of {self.name}", name, list(dict.fromkeys([*self.parameters, *known, *also])))

    def _elements(self, array: str) -> list[str]:
        element = re.compile(rf"{re.escape(str(array))}(\[\d+\])+")
        return [] if array in self._slots else list(filter(element.fullmatch, self.slots_near(array)))

    def named(self, values: Mapping[str, Any], also: tuple[str, ...] = ()) -> dict[str, float]:
        """`values` under their names in rcai, with each array spread over its elements."""
        found: dict[str, float] = {}
        for given, value in flattened(values).items():
            names = [given] if given in (*also, HORIZON) else self._elements(given) or [self.canonical(given, also)]
            try:
                numbers = [float(number) for number in np.ravel(value)]
            except (TypeError, ValueError) as error:
                raise InputError(f"{given} must be a number or an array of numbers, not {value!r}.") from error
            if len(numbers) != len(names):
                need = "one number, with a point for decimals" if len(names) == 1 else f"{len(names)} numbers"
                raise InputError(f"{given} takes {need}, but has {len(numbers)} values.")
            found |= zip(names, numbers, strict=True)
        return found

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
        elif name in self.chances and not 0 <= value <= 1:
            need = "between 0 and 1"
        else:
            return
        raise InputError(f"{name} must be {need}, not {exactly(value)}.")

    def with_parameters(self, values: Mapping[str, Any]) -> "Task":
        named = self.named(values)
        for name, value in named.items():
            self.check(name, value)
        return dataclasses.replace(self, overrides=tuple(sorted((dict(self.overrides) | named).items())))

    def params(self, traced: Mapping[str, Any] | None = None) -> Any:
        """The environment's params object, with `traced` values in place of the task's own."""
        values = {name: int(value) if self.is_whole(name) else value for name, value in self.overrides}
        values |= traced or {}
        with self.arithmetic():
            return replaced(self._defaults, {self._slots[n]: value for n, value in values.items() if n in self._slots})

    def reset(self, key: Any, traced: Mapping[str, Any], training: bool = False) -> tuple[Any, Any]:
        """The environment's (obs, state), with `traced` values in place of the task's own."""
        with self.arithmetic():
            return self.env.reset(key, self.params(traced), training)

    def step(self, key: Any, state: Any, action: Any, traced: Mapping[str, Any]) -> Step:
        with self.arithmetic():
            return self.env.step(key, state, action, self.params(traced))

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """The task's own code runs within this.

        By default an accelerator rounds the factors of a matrix product to three digits, which spoils physics.
        """
        with jax.default_matmul_precision("float32"), jax.enable_x64(self.float64):
            yield

    @property
    def horizon(self) -> int:
        return int(self.parameters[HORIZON])

    @cached_property
    def actions(self) -> Actions:
        with self.arithmetic(), jax.ensure_compile_time_eval():
            return self.env.actions(self.params())
