"""The policies that act in a worker. Each is sent there by pickle, and is in NumPy, which is quickest on one row."""

import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rcai.errors import InputError
from rcai.simulation.observations import Encoding
from rcai.simulation.spaces import Actions, Box, Discrete, WholeBox
from rcai.tasks.gym.episode import POLICY, View, generator
from rcai.usercode.controllers import asked_for, check_keeps_nothing, has_memory
from rcai.usercode.origins import blame

LOG_STD_RANGE = (-20.0, 2.0)
"""An actor's log σ is clipped to this."""

_DRAWN_AT_ONCE = 64

ask_rcai: Callable[..., Any]
"""Calls the function that came with the request, in rcai's own process. The worker sets it."""


@dataclass
class AtRandom:
    """Uniformly random actions, among those that the mask allows."""

    actions: Actions
    fixed_seed: int = 0
    """If not 0, it takes the same actions in every episode."""

    @cached_property
    def _random(self) -> np.random.RandomState:
        """Unlike `default_rng`, this draws alike in every release of NumPy, so trial episodes can be compared later."""
        return np.random.RandomState()

    def begin(self, seed: int, view: View) -> None:
        self._random.seed([self.fixed_seed or seed, POLICY])

    def act(self, view: View) -> np.ndarray:
        actions = self.actions
        if isinstance(actions, Box):
            action = self._random.uniform(actions.low, actions.high)
            return action.round() if isinstance(actions, WholeBox) else action
        scores = self._random.uniform(1, 2, actions.size)
        return np.ravel(actions.table[np.argmax(scores if view.mask is None else scores * view.mask)])


@dataclass
class Network:
    """An actor of rcai's. It acts as `policies.networks.act` does, and a test holds the two together."""

    actions: Actions
    layers: Sequence[tuple[np.ndarray, np.ndarray]]
    """Each layer's matrix and bias. With none, rcai's process computes the outputs, as for a user's own actor."""
    activation: str
    sampled: bool
    encoding: Encoding
    history: int = 0
    running: tuple[str, ...] = ()
    """The last inputs: each is `time`, `cost` or a signal's name for its sum so far, or empty for a zero."""
    masked: bool = False
    """Whether it obeys an action mask."""
    ignores_mask: bool = False
    """Whether it may take a forbidden action, since its user has been told that it was made without a mask."""

    def begin(self, seed: int, view: View) -> None:
        self._obs_size = view.flat.size
        self._noises = self._drawn(generator(seed, POLICY)) if self.sampled else None
        if self.history:
            self.earlier = np.tile(np.append(self._features(view.flat), np.zeros(self.actions.size)), self.history)

    def act(self, view: View) -> np.ndarray:
        self.noise = next(self._noises) if self._noises else None
        self.encoded = self.choose(self.outputs(self.inputs(view)), view)
        action = self._decoded(self.encoded, view)
        if self.history:
            taken = action if self._table is None else np.arange(self.actions.size) == self.encoded
            row = np.append(self._features(view.flat), taken)
            self.earlier = np.append(row, self.earlier[: -len(row)])
        return action

    def inputs(self, view: View) -> np.ndarray:
        """The vector that the network reads."""
        features = self._features(view.flat)
        if not (self.history or self.running):
            return features
        known = {"time": view.time, "cost": view.spent, **view.sums}
        running = [known.get(name, 0.0) for name in self.running]
        parts = (features, self.earlier, running) if self.history else (features, running)
        return np.concatenate(parts, dtype=np.float32)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The values of the network's last layer."""
        if not self.layers:
            return ask_rcai(x)
        for matrix, bias in self.layers[:-1]:
            x = x.dot(matrix)
            x += bias
            x = np.tanh(x) if self.activation == "tanh" else np.maximum(x, _ZERO)
        matrix, bias = self.layers[-1]
        return x.dot(matrix) + bias

    def choose(self, outputs: np.ndarray, view: View) -> Any:
        """The action as the network writes it: a list of numbers in [−1, 1], or the number of a discrete one."""
        if self._table is not None:
            scores = outputs if self.noise is None else outputs + self.noise
            if self.masked and view.mask is not None:
                scores = np.where(view.mask, scores, -np.inf)
            return int(scores.argmax())
        numbers = outputs.tolist()  # on a few numbers, plain Python is quicker than NumPy
        size = len(numbers) // 2
        if self.noise is None:
            return [math.tanh(mean) for mean in numbers[:size]]
        least, most = LOG_STD_RANGE
        return [
            math.tanh(numbers[i] + math.exp(min(max(numbers[size + i], least), most)) * noise)
            for i, noise in enumerate(self.noise)
        ]

    def _decoded(self, encoded: Any, view: View) -> np.ndarray:
        if self._table is None:
            action = np.array([middle + half * x for (middle, half), x in zip(self._ranges, encoded, strict=True)])
            return action.round() if isinstance(self.actions, WholeBox) else action
        if view.mask is not None and not view.mask[encoded] and not self.ignores_mask:
            raise InputError(
                f"The task's action mask forbids an action at step {view.time}, but its trial episodes showed no mask, "
                "so this policy was made without one. Have the task give a mask from its reset on, and train again."
            )
        return self._table[encoded]

    def _drawn(self, noise: np.random.Generator) -> Iterator[Any]:
        shape = _DRAWN_AT_ONCE, self.actions.size
        while True:
            yield from noise.standard_normal(shape).tolist() if self._table is None else noise.gumbel(size=shape)

    @cached_property
    def _features(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.encoding.encoder(self._obs_size)

    @cached_property
    def _table(self) -> np.ndarray | None:
        return self.actions.table.reshape(self.actions.size, -1) if isinstance(self.actions, Discrete) else None

    @cached_property
    def _ranges(self) -> list[tuple[float, float]]:
        box: Any = self.actions
        return [((high + low) / 2, (high - low) / 2) for low, high in zip(box.low, box.high, strict=True)]


_ZERO = np.zeros((), np.float32)


class InRcai:
    """A policy that cannot be sent to a worker, such as a caller's function. rcai's process acts for it."""

    def begin(self, seed: int, view: View) -> None:
        self._seed = seed

    def act(self, view: View) -> np.ndarray:
        return ask_rcai(self._seed, view)


def refusal(name: str, values: Sequence[float], step: int, task: str, actions: Actions) -> InputError:
    """The error for a controller that has returned `values`, which are no allowed action."""
    shown = ", ".join(np.format_float_positional(value, trim="-") for value in values).replace("nan", "NaN")
    if not isinstance(actions, Discrete):
        fault = f"the actions of {task} are numbers"
    elif list(values) in actions.table.reshape(actions.size, -1).tolist():
        fault = f"the action mask of {task} forbids that. Give the function an argument `mask`"
    else:
        fault = f"the actions of {task} are the whole numbers from {actions.table[0]} to {actions.table[-1]}"
    return InputError(f"{name} returned {shown} at step {step} of an episode, but {fault}.")


class Function:
    """A user's controller. Its key is a NumPy generator, unless it is written in JAX; a function is then compiled."""

    def __init__(self, name: str, function: Callable[..., Any], task: str, actions: Actions) -> None:
        self._name = name
        self._function = function
        self._task = task
        self._actions = actions
        self._asked_for = asked_for(function)
        self._size = math.prod(actions.shape)
        self._in_jax: Callable[..., Any] | None = None
        self._has_acted = False
        rows = actions.table.reshape(actions.size, -1).tolist() if isinstance(actions, Discrete) else []
        self._numbers = {tuple(row): number for number, row in enumerate(rows)}

    def begin(self, seed: int, view: View) -> None:
        self._seed = seed
        self._key = generator(seed, POLICY)

    def act(self, view: View, key: Any = None) -> np.ndarray:
        """A JAX task brings its own `key`."""
        asked = {name: self._shown(name, view) for name in self._asked_for}
        try:
            action = np.array(
                self._called(view, asked) if key is None else self._function(view.obs, key, **asked), float
            )
        except (Exception, SystemExit):
            with blame(self._name, f"calling it with (obs, key) at step {view.time}"):
                raise
        if action.size != self._size:
            raise InputError(f"{self._task} takes actions of shape {self._actions.shape}, not {action.shape}.")

        action = action.ravel()
        values = action.tolist()
        if self._numbers:
            number = self._numbers.get(tuple(values))
            is_allowed = number is not None and (view.mask is None or view.mask[number])
        else:
            is_allowed = not any(map(math.isnan, values)) or not np.isfinite(view.flat).all()
        if not is_allowed:
            raise refusal(self._name, values, view.time, self._task, self._actions)
        return action.round() if isinstance(self._actions, WholeBox) else action

    def _shown(self, name: str, view: View) -> Any:
        if name != "mask":
            return getattr(view, name)
        if not self._numbers:
            return None
        mask = np.ones(self._actions.size, bool) if view.mask is None else view.mask
        return mask.reshape(getattr(self._actions, "counts", -1))

    def _called(self, view: View, asked: dict[str, Any]) -> Any:
        if self._in_jax:
            return self._in_jax(view.obs, np.uint32(self._seed), np.int32(view.time), asked)
        is_first, self._has_acted = not self._has_acted, True
        try:
            action = self._function(view.obs, self._key, **asked)
        except Exception as error:
            if not (is_first and "jax" in sys.modules and (self._compile(view, asked) or "Generator" in str(error))):
                raise
            self._in_jax = self._in_jax or self._with_a_jax_key  # it wants a key, though JAX cannot trace it
            return self._called(view, asked)
        if is_first and "jax" in sys.modules and isinstance(action, sys.modules["jax"].Array):
            return self._called(view, asked) if self._compile(view, asked) else action
        return action

    def _with_a_jax_key(self, obs: Any, seed: Any, time: Any, asked: dict[str, Any]) -> Any:
        import jax

        return self._function(obs, jax.random.fold_in(jax.random.key(seed), time), **asked)

    def _compile(self, view: View, asked: dict[str, Any]) -> bool:
        """Compile the function, if JAX can trace it."""
        import jax

        if has_memory(self._function):
            return False
        try:
            check_keeps_nothing(self._name, self._function, self._with_a_jax_key, view.obs, np.uint32(0), 0, asked)
        except InputError:
            raise
        except Exception:
            return False
        self._in_jax = jax.jit(self._with_a_jax_key)
        return True


def seed_global_generators(seed: int) -> None:
    """For a controller that acts in rcai's process: they follow from the episode's seed, as its key does."""
    np.random.seed([seed, POLICY])
    random.seed(f"{seed} {POLICY}")


@contextmanager
def restoring_global_generators() -> Iterator[None]:
    """Leave the caller's generators as they were."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
