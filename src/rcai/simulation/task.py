"""A task: an environment with named parameters, and what tracing its reset and step shows of it."""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.errors import InputError, exactly, unknown
from rcai.notices import Notice
from rcai.simulation.info import TaskInfo
from rcai.simulation.observations import Encoding, entries_of, locate_categories
from rcai.simulation.parameters import Slot, flattened, members, replaced, slots
from rcai.simulation.protocol import SCENARIO, Environment, Reading, Step
from rcai.simulation.spaces import LARGEST_VALUE, Actions, Discrete, WholeBox
from rcai.store.sources import File, Source
from rcai.usercode.origins import blame
from rcai.usercode.running import Code
from rcai.usercode.telling import data_in, notices_on

HORIZON = "max_steps_in_episode"
MAX_HORIZON = 100_000
MASK_IN_INFO = "info.action_mask"
_MASK_SOURCES = (
    "obs.action_mask",
    "action_masks()",
    MASK_IN_INFO,
    "obs.action_masks",
    "obs.mask",
    "action_mask()",
    "get_action_mask()",
)
"""Where a JAX task may give its action mask. The first that has a mask which fits the actions is obeyed."""

Ranges = tuple[tuple[str, float, float], ...]
"""Randomised parameters, each as (name, low, high)."""


class Shapes(NamedTuple):
    """The shapes and types of what a JAX task returns."""

    obs: Any
    state: Any
    """Each part has a type that holds both its first and its later values."""
    step: Step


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
    encoding: Encoding = Encoding()  # noqa: RUF009 (it is frozen)
    """How the networks that train on it read an observation. A variant's record of its policy sets this."""
    masked: bool = True
    """Whether agents obey its action mask, if it has one. Some stored policies were trained without it."""
    horizon_is_measured: bool = False
    """Whether the environment states no length, so that the horizon is where its episodes were seen to end."""
    code: Code | None = dataclasses.field(default=None, compare=False)
    """The user's code that defines a JAX task. Its modules are active whenever the task runs."""
    source: Source | None = dataclasses.field(default=None, compare=False)
    """The copy from which a user's task was loaded."""
    default_args: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    """The defaults of the class or function that builds it, as far as they can be stored."""
    reading: Reading = Reading()  # noqa: RUF009 (it is frozen)
    may_blow_up: bool = True
    """Whether its state can become NaN while its cost stays finite, so that each step must be checked."""
    float64: bool = False
    """Whether its reset and step run with JAX's 64-bit types on."""
    is_gym: ClassVar[bool] = False
    """Whether it is a Gym task in plain Python. Workers then play its episodes, and nothing of it is traced."""

    @cached_property
    def _slots(self) -> dict[str, Slot]:
        return slots(self.env.default_params, dict(self.renamed))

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
    def traced_parameters(self) -> dict[str, float]:
        """The parameters that a compiled program takes as inputs. They include nested ones only if changed."""
        changed = dict(self.overrides)
        return {
            name: value
            for name, value in self.parameters.items()
            if self.is_traced(name) and (name in changed or self._slots[name].is_field)
        }

    def is_whole(self, name: str) -> bool:
        """Whether the parameter takes only whole numbers."""
        return name == HORIZON or self._slots[name].whole

    def is_traced(self, name: str) -> bool:
        """Whether a new value needs no new compilation. Whole numbers may set shapes, so they do."""
        return name != HORIZON and self._slots[name].traced

    def can_be_drawn(self, name: str) -> bool:
        """Whether `--randomize` can give the parameter a new value in each episode."""
        return self.is_traced(name)

    def canonical(self, name: str, also: tuple[str, ...] = ()) -> str:
        """A parameter's name in rcai. It may be given by its name in gymnax. A name in `also` passes as it is."""
        if name in also or name in self._slots or name == HORIZON:
            return name
        if (renamed := dict(self.renamed).get(name)) in self._slots:
            return str(renamed)
        known = self.slots_near(name)
        if same := [each for each in known if name in (each, each.replace("-", "_"))]:  # the CLI turns - into _
            return same[0]
        if inner := [each for each in known if each.startswith(f"{name}.")]:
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
        """The same task with these parameters changed, once they are checked."""
        named = self.named(values)
        for name, value in named.items():
            self.check(name, value)
        return dataclasses.replace(self, overrides=tuple(sorted((dict(self.overrides) | named).items())))

    def params(self, traced: Mapping[str, Any] | None = None) -> Any:
        """The environment's params object, with `traced` values in place of the task's own."""
        values = {name: int(value) if self.is_whole(name) else value for name, value in self.overrides}
        values |= traced or {}
        changed = {self._slots[name]: value for name, value in values.items() if name in self._slots}
        with self.arithmetic():
            return replaced(self.env.default_params, changed)

    def reset(self, key: Any, traced: Mapping[str, Any], training: bool = False) -> tuple[Any, Any]:
        """The environment's (obs, state), with `traced` values in place of the task's own."""
        with self.arithmetic():
            return self.env.reset(key, self.params(traced), training)

    def step(self, key: Any, state: Any, action: Any, traced: Mapping[str, Any]) -> Step:
        """The environment's step, with `traced` values in place of the task's own."""
        with self.arithmetic():
            return self.env.step(key, state, action, self.params(traced))

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """The task's own code runs within this.

        By default an accelerator rounds the factors of a matrix product to three digits, which spoils a simulation.
        """
        modules = self.code.active() if self.code else nullcontext()
        with jax.default_matmul_precision("float32"), jax.enable_x64(self.float64), modules:
            yield

    @property
    def remarks(self) -> tuple[Notice, ...]:
        """The ways in which the copy of its code falls short."""
        return notices_on(self.name, self.source) if self.source else ()

    def data_read(self) -> list[File]:
        """The data files that it is known to read."""
        return data_in(self.source) if self.source else []

    @property
    def horizon(self) -> int:
        """The most steps that an episode may have."""
        return int(self.parameters[HORIZON])

    @cached_property
    def actions(self) -> Actions:
        """The action space. Unlike `info`, it needs no tracing and no trial episodes."""
        with blame(self.name, "action_space"), self.arithmetic(), jax.ensure_compile_time_eval():
            return self.env.actions(self.params())

    @property
    @cache  # noqa: B019 (equal tasks share one description)
    def info(self) -> TaskInfo:
        """The task's description. Asking for it checks the task, and may refuse it."""
        shapes = self.shapes()
        why_no_gradient = None
        if isinstance(self.actions, Discrete | WholeBox):
            why_no_gradient = "its actions are discrete"
        elif self.float64:
            why_no_gradient = "it runs in float64, which rcai does not differentiate"
        return TaskInfo(
            horizon=self.horizon,
            actions=self.actions,
            observation=shapes.obs,
            encoding=self.encoding_for(shapes.obs),
            signals=tuple(sorted(shapes.step.signals.keys() - {SCENARIO})),
            names_scenario=SCENARIO in shapes.step.signals,
            has_mask=self.mask_source is not None,
            why_no_gradient=why_no_gradient,
        )

    def encoding_for(self, obs: Any) -> Encoding:
        """How a new policy would read observations that have the shapes of `obs`."""
        with blame(self.name, "observation_space"), self.arithmetic(), jax.ensure_compile_time_eval():
            declared = self.env.categories(self.params())
        return Encoding(locate_categories(declared, obs) if declared else (), entries_of(obs))

    def check_signals(self, names: Iterable[str]) -> None:
        """Refuse any of these signals that the task does not report."""
        for name in names:
            if name == SCENARIO:
                raise InputError(f"{SCENARIO} names the data that an episode replays, so it has no sum.")
            if self.is_gym:  # It may report a signal only rarely, so its episodes decide.
                continue
            if not self.info.signals:
                raise InputError(f"{self.name} has no signal {name}: its step's info holds no number.")
            if name not in self.info.signals:
                raise unknown(f"signal of {self.name}", name, self.info.signals)

    def notes(self, changed: Mapping[str, float]) -> tuple[Reading, list[Notice]]:
        """How its steps are read, and any notices that only its kind of task has, with these parameters `changed`."""
        return self.reading, []

    @cache  # noqa: B019
    def shapes(self, also_traced: tuple[str, ...] = ()) -> Shapes:
        """Trace one reset and one step of a JAX task, without running them, and refuse it if they do not agree."""
        action = jax.eval_shape(self.actions.idle)
        traced = self.traced_parameters | {name: self.parameters[name] for name in also_traced}
        key = jax.eval_shape(jax.random.key, 0)

        with self.arithmetic():
            with blame(self.name, "reset_env"):
                obs, state = jax.eval_shape(self.reset, key, traced)
            if self.env.has_training_reset:
                with blame(self.name, "reset_for_training"):
                    jax.eval_shape(partial(self.reset, training=True), key, traced)
            with blame(self.name, "step_env"):
                step = jax.eval_shape(self.step, key, state, action, traced)
            with blame(self.name, "observation_space"), jax.ensure_compile_time_eval():
                declared = self.env.declared_shape(self.params())

            _check_alike(self.name, "observation", obs, step.obs)
            _check_alike(self.name, "state", state, step.state)
            _check_observation(self.name, obs, step.obs, declared)
            return Shapes(obs, jax.tree.map(_wider, state, step.state), step)

    @property
    @cache  # noqa: B019
    def mask_source(self) -> str | None:
        """Where a JAX task gives the action mask that agents obey, such as "obs.action_mask"."""
        if self.is_gym or not (self.masked and isinstance(self.actions, Discrete)):
            return None
        step = self.shapes().step
        for source in _MASK_SOURCES:
            flags = None
            with suppress(Exception), self.arithmetic():  # `check_mask_is_obeyed` refuses a mask that cannot be read.
                flags = jax.eval_shape(partial(_mask_in, self, source), step, self.traced_parameters)
            if flags is not None and jax.eval_shape(self.actions.allowed, flags) is not None:
                return source
        return None

    def mask_after(self, step: Step, traced: Mapping[str, Any]) -> Any:
        """A flag for each action that is allowed after `step`, or None if the task has no mask.

        A reset comes as a step without `info`, and so allows every action if the mask lies there.
        """
        if self.mask_source is None or not isinstance(self.actions, Discrete):
            return None
        flags = _mask_in(self, self.mask_source, step, traced)
        return jnp.ones(self.actions.size, bool) if flags is None else self.actions.allowed(flags)


def _check_observation(task_name: str, first: Any, later: Any, declared: Any) -> None:
    if any(jnp.issubdtype(leaf.dtype, jnp.complexfloating) for leaf in jax.tree.leaves((first, later))):
        raise InputError(f"{task_name}: the observation is complex. Return its real and imaginary parts.")
    size = sum(leaf.size for leaf in jax.tree.leaves(first))
    if declared is not None and math.prod(jax.tree.leaves(declared)) != size:
        raise InputError(
            f"{task_name}: observation_space has shape {declared}, "
            f"but reset_env returns an observation of {size} numbers. Make them agree."
        )


def _check_alike(task_name: str, what: str, from_reset: Any, from_step: Any) -> None:
    if len({jax.tree.structure(from_reset), jax.tree.structure(from_step)}) > 1:
        raise InputError(f"{task_name}: reset_env and step_env return a different kind of {what}.")
    for (path, a), b in zip(jax.tree.leaves_with_path(from_reset), jax.tree.leaves(from_step), strict=True):
        name = what + jax.tree_util.keystr(path)
        if a.size != b.size:
            raise InputError(
                f"{task_name}: {name} has shape {a.shape} from reset_env but {b.shape} from step_env. Make them agree."
            )
        if what == "state" and jnp.issubdtype(b.dtype, jnp.floating) > jnp.issubdtype(a.dtype, jnp.floating):
            raise InputError(
                f"{task_name}: {name} is {a.dtype} from reset_env but {b.dtype} from step_env. "
                "Start it as a float, such as 0.0."
            )


def _wider(first: Any, later: Any) -> Any:
    """A counter that starts as False, or a float32 that goes on in float64, must not be cut back at each step."""
    if first.dtype == later.dtype or np.can_cast(later.dtype, first.dtype):
        return first
    return jax.ShapeDtypeStruct(first.shape, jnp.result_type(first.dtype, later))


def _mask_in(task: Task, source: str, step: Step, traced: Mapping[str, Any]) -> Any:
    """What `source` holds, as booleans, or None. A mask in several parts becomes one row."""
    if source.startswith("obs."):
        given = members(step.obs).get(source.removeprefix("obs."))
    elif source.endswith("()"):
        with task.arithmetic():
            given = task.env.call_mask_method(source.removesuffix("()"), step.obs, step.state, task.params(traced))
    else:
        given = [array for name, array in sorted(step.arrays.items()) if f"{name}.".startswith(f"{source}.")]
    if not (parts := jax.tree.leaves(given)):
        return None
    flags = parts[0] if len(parts) == 1 else jnp.concatenate([jnp.ravel(part) for part in parts])
    return jnp.asarray(flags) > 0.5
