"""Call a controller of plain NumPy from a compiled program. Only a host task is slow enough for that to cost little."""

import math
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from rcai import callbacks
from rcai.envs.acting import View
from rcai.errors import InputError
from rcai.usercode.origins import blame

_GLOBAL_GENERATORS = threading.RLock()


@dataclass(frozen=True)
class Plain:
    """`function` gets an observation of the task's own types, and a NumPy generator as its key."""

    name: str
    function: Callable[..., Any]
    asks_for: list[str]
    task: Any
    active: Callable[[], AbstractContextManager[None]]
    """Around calls of `function`."""

    def suits(self) -> bool:
        """Whether to call it so. One that is written in JAX is compiled, as on any task."""
        view = _views_met(self.task)[0]
        wants_a_jax_key = False
        try:
            with self._calling():
                if not isinstance(self._called(0, view), jax.Array):
                    return True
        except Exception as error:
            wants_a_jax_key = "Generator" in str(error)
        try:
            with self._calling():
                asked = {name: getattr(view, name) for name in self.asks_for}
                jax.eval_shape(lambda *given: self.function(*given[:2], **given[2]), view.obs, jax.random.key(0), asked)
        except Exception:  # if both ways fail, this chooses the error to tell
            return not wants_a_jax_key
        return False

    def check(self) -> None:
        """Episodes take turns, so what it kept from one call would reach another episode."""
        calls = list(enumerate(_views_met(self.task)))
        with self._calling():
            forwards = [self._action(*call) for call in calls]
            backwards = [self._action(*call) for call in reversed(calls)]
        if not np.array_equal(forwards, backwards[::-1], equal_nan=True):
            raise InputError(
                f"{self.name} gives other actions when it is called in another order, but rcai runs many episodes at "
                "once. Let it keep nothing between calls, and draw only from its key or the global generators."
            )

    def __call__(self, view: View, key: Array) -> Array:
        seed = jax.random.bits(key, dtype=jnp.uint32)
        result = jax.ShapeDtypeStruct((math.prod(self.task.actions.shape),), jnp.float32)
        return callbacks.call(self._actions, result, seed, view._replace(signals=None))

    def _actions(self, seeds: np.ndarray, views: View) -> np.ndarray:
        actions = np.zeros((*seeds.shape, math.prod(self.task.actions.shape)), np.float32)
        with self._calling():
            for place in np.ndindex(seeds.shape):
                if views.over is None or not views.over[place]:
                    actions[place] = self._action(int(seeds[place]), _at(views, place))
        return actions

    def _action(self, seed: int, view: View) -> np.ndarray:
        with blame(self.name, f"calling it with (obs, key) at step {view.time}"):
            action = np.asarray(self._called(seed, view), np.float32)
        if action.size != math.prod(shape := self.task.actions.shape):
            raise InputError(f"{self.task.name} takes actions of shape {shape}, not {action.shape}.")
        return action.ravel()

    def _called(self, seed: int, view: View) -> Any:
        np.random.seed(seed)
        random.seed(seed)
        obs = jax.tree.map(_typed, view.obs, self.task.findings.episodes[0][0].obs)
        return self.function(obs, np.random.default_rng(seed), **{name: getattr(view, name) for name in self.asks_for})

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """The global generators are the caller's again afterwards."""
        with _GLOBAL_GENERATORS, self.active():
            states = np.random.get_state(), random.getstate()
            try:
                yield
            finally:
                np.random.set_state(states[0])
                random.setstate(states[1])


def _views_met(task: Any) -> list[View]:
    """Some that a host task has shown to random actions."""
    shape = getattr(task.actions, "counts", task.actions.size)
    views = []
    for episode in task.findings.episodes:
        spent = np.cumsum([now.cost for now in episode], dtype=np.float32)
        for time, now in enumerate(episode[:-1] or episode):
            mask = np.ones(shape, bool) if now.mask is None else now.mask.reshape(shape)
            views.append(View(now.obs, np.int32(time), spent[time], mask if task.findings.masked else None))
    return views


def _at(views: View, place: tuple[int, ...]) -> View:
    return jax.tree.map(lambda array: array[place], views)


def _typed(value: np.ndarray, like: np.ndarray) -> PyTree:
    return np.array(value if like.dtype.kind == "f" else np.round(value), like.dtype)[()]
