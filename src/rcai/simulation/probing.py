"""What can be learned of a task from its traced program, without running it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from rcai.deferred import jax, jnp
from rcai.simulation.protocol import Step
from rcai.simulation.task import HORIZON, Task


def _first_steps(task: Task, key: Any, traced: dict[str, Any], with_info: bool) -> tuple[Any, ...]:
    """Both resets and a step: all of a task's code that rcai runs."""
    start = task.reset(key, traced)
    state = jax.tree.map(jnp.asarray, start[1])
    step = task.step(key, state, task.actions.idle(), traced)
    return start, task.reset(key, traced, training=True), step if with_info else step._replace(signals={}, arrays={})


def _inputs_used(task: Task, function: Callable[[dict[str, Any]], Any], inputs: dict[str, Any]) -> frozenset[str]:
    from jax.interpreters.partial_eval import dce_jaxpr

    with task.arithmetic():
        program = jax.make_jaxpr(function)(inputs).jaxpr
        _, used = dce_jaxpr(program, [True] * len(program.outvars))
    return frozenset(name for name, is_used in zip(sorted(inputs), used, strict=True) if is_used)


def reads(task: Task, name: str, with_info: bool) -> bool:
    """Whether anything that a reset or a step returns depends on the traced parameter `name`."""
    return name in _read(task, tuple(sorted({*task.physics, name})), with_info)


@cache
def _read(task: Task, names: tuple[str, ...], with_info: bool) -> frozenset[str]:
    inputs = {name: task.parameters[name] for name in names}
    return _inputs_used(task, lambda traced: _first_steps(task, jax.random.key(0), traced, with_info), inputs)


@cache
def program_text(task: Task, with_info: bool) -> str:
    """The task's compiled form. Two values of a fixed parameter that give the same text act alike."""

    def run(key: Any, traced: dict[str, Any]) -> Any:
        return _first_steps(task, key, traced, with_info)

    with task.arithmetic():
        return str(jax.jit(run).lower(jax.eval_shape(jax.random.key, 0), task.physics).as_text())


@cache
def end_reads_limit(task: Task) -> bool:
    """Whether the environment's `terminated` depends on its parameter `max_steps_in_episode`."""
    if task.on_host:
        return False

    def terminated(traced: dict[str, Any]) -> Any:
        step: Step = _first_steps(task, jax.random.key(0), traced, with_info=False)[-1]
        return step.terminated

    try:
        return HORIZON in _inputs_used(task, terminated, {HORIZON: task.horizon})
    except (TypeError, IndexError):  # the limit sets a shape, so it cannot be traced
        return False
