"""What a JAX task's traced program shows without being run: which parameters it reads, and where its chance is from.

A task is traced once, and the traced program then plays every episode. So a random number that does not come from the
episode's key is drawn once, and is the same in all episodes. Many episodes would then say nothing about that chance.
"""

import gc
import itertools
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rcai.deferred import jax, jnp
from rcai.notices import Notice
from rcai.simulation.task import HORIZON, Task

IGNORES_SEED = "ignores-seed"
ONE_EPISODE = "one-episode"

_EPISODES = 7919
"""The task is traced for this many keys at once. Whatever depends on the key then has an axis of this odd length."""
_DRAWS = ("random_bits", "random_gamma")
"""The operations of JAX on which all its samplers rest."""


def first_steps(task: Task, key: Any, traced: dict[str, Any], action: Any = None, with_info: bool = True) -> Any:
    """Both resets and a step, which are all of a task's code that rcai runs. The action is idle, unless it is given."""
    start = task.reset(key, traced)
    step = task.step(
        key, jax.tree.map(jnp.asarray, start[1]), task.actions.idle() if action is None else action, traced
    )
    return start, task.reset(key, traced, training=True), step if with_info else step._replace(signals={}, arrays={})


@cache
def inputs_read(task: Task, names: tuple[str, ...], with_info: bool = True, end_only: bool = False) -> frozenset[str]:
    """Those of these parameters on which anything that a reset or a step returns depends, or else `terminated`."""
    from jax.interpreters.partial_eval import dce_jaxpr

    def run(traced: dict[str, Any]) -> Any:
        returned = first_steps(task, jax.random.key(0), traced, with_info=with_info)
        return returned[-1].terminated if end_only else returned

    with task.arithmetic():
        program = jax.make_jaxpr(run)({name: task.parameters[name] for name in names}).jaxpr
        _, used = dce_jaxpr(program, [True] * len(program.outvars))
    return frozenset(name for name, is_used in zip(sorted(names), used, strict=True) if is_used)


@cache
def program_text(task: Task, with_info: bool) -> str:
    """The task's compiled form. Two values of a fixed parameter that give the same text act alike."""
    run = jax.jit(lambda key, traced: first_steps(task, key, traced, with_info=with_info))
    with task.arithmetic():
        return str(run.lower(jax.eval_shape(jax.random.key, 0), task.traced_parameters).as_text())


@cache
def end_reads_limit(task: Task) -> bool:
    """Whether the environment's `terminated` depends on its parameter `max_steps_in_episode`."""
    try:
        return not task.is_gym and bool(inputs_read(task, (HORIZON,), end_only=True))
    except (TypeError, IndexError):  # the limit sets a shape, so it cannot be traced
        return False


class Sources(NamedTuple):
    """Which sources of random numbers a task's reset and step use."""

    given_key: bool
    """The key that they are given, or one that is derived from it."""
    fixed_key: bool
    """A key that is the same in every episode, such as `jax.random.key(42)`."""
    python: bool
    """A generator of NumPy or of Python's `random`."""


def frozen_chance(task: Task) -> list[Notice]:
    """A notice if the JAX task draws a random number that is the same in every episode."""
    sources = _sources_of(task)
    if not (sources.python or sources.fixed_key):
        return []
    source = "a generator of NumPy or Python" if sources.python else "a fixed key"
    fact = (
        f"The reset or step of {task.name} draws from {source}, and not from the key that it is given. "
        "Every episode meets the same draw, so the episodes are no random sample, and support no certificate."
    )
    cure = "Draw all chance from that key, with jax.random. Draw what should stay fixed once, in the constructor."
    return [Notice(IGNORES_SEED, fact, cure)]


def without_chance(task: Task, costs: np.ndarray) -> list[Notice]:
    """A notice if the episodes of the JAX task that had these `costs` are all one and the same.

    Equal costs alone do not show that, since a task may draw a rare event that happened never to occur.
    """
    return [] if len(np.unique(costs)) > 1 or any(_sources_of(task)) else [one_episode(task.name)]


def one_episode(task: str) -> Notice:
    """The notice for a task of either kind that has no chance."""
    return Notice(
        ONE_EPISODE,
        f"All episodes of {task} were one and the same, and it was seen to draw no random number. "
        "So their count adds nothing to what one episode shows.",
        "If the task has any chance, draw it from the key or the seed that its reset is given.",
    )


@cache
def _sources_of(task: Task) -> Sources:
    from jax.interpreters.partial_eval import dce_jaxpr

    def opening(keys: jax.Array, action: jax.Array, traced: dict[str, Any]) -> Any:
        """Two steps, since the first may put a key into the state that only the second uses."""
        start = task.reset(keys[0], traced)
        first = task.step(keys[1], jax.tree.map(jnp.asarray, start[1]), action, traced)
        return start, first, task.step(keys[2], jax.tree.map(jnp.asarray, first.state), action, traced)

    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), (_EPISODES, 3)))
    action = jax.eval_shape(task.actions.idle)
    # Under a new value of this context, JAX runs the Python code even of functions that it has traced before.
    with _tracing_context()(object()), task.arithmetic(), _watching_generators() as python_draws:
        program = jax.make_jaxpr(jax.vmap(opening, (0, None, None)))(keys, action, task.traced_parameters).jaxpr
    used, _ = dce_jaxpr(program, [True] * len(program.outvars))
    follow_the_key = {_EPISODES in draw.invars[0].aval.shape for draw in _draws_in(used)}
    return Sources(given_key=True in follow_the_key, fixed_key=False in follow_the_key, python=bool(python_draws))


@cache
def _tracing_context() -> Any:
    return jax.make_user_context()


def _draws_in(program: Any) -> Iterator[Any]:
    from jax.extend.core import jaxprs_in_params

    for operation in program.eqns:
        if operation.primitive.name in _DRAWS:
            yield operation
        for inner in jaxprs_in_params(operation.params):
            yield from _draws_in(inner)


@contextmanager
def _watching_generators() -> Iterator[list[object]]:
    """Yields a list, which at the end holds each generator of NumPy or Python that was drawn from, wherever it is kept.

    A profiler sees the calls to Python's generators, and the request for entropy of any that is made without a seed.
    It cannot see into NumPy, so the states of NumPy's generators are compared.
    """
    kinds = _with_subclasses(np.random.BitGenerator) | _with_subclasses(np.random.RandomState)
    objects = gc.get_objects()  # there may be millions, so no Python code runs for each
    of_numpy = list(itertools.compress(objects, map(kinds.__contains__, map(type, objects))))
    before = [_state_of(each) for each in of_numpy]
    drawn_from: list[object] = []

    def on_call(frame: object, event: str, function: Any) -> None:
        if event == "c_call" and (function is os.urandom or issubclass(type(function.__self__), random.Random)):
            drawn_from.append(function.__self__)

    is_free = sys.getprofile() is None  # a user's own profiler is left alone
    if is_free:
        sys.setprofile(on_call)
    try:
        yield drawn_from
    finally:
        if is_free:
            sys.setprofile(None)
    drawn_from += [each for each, state in zip(of_numpy, before, strict=True) if _state_of(each) != state]


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


def _state_of(generator: Any) -> list[object]:
    """A `RandomState` has more state than its bit generator: it keeps every second normal number for the next call."""
    state = generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state
    return [np.asarray(part).tolist() for part in jax.tree.leaves(state)]
