"""Find what is wrong with a task before anything compiles, and say it in the task's own terms."""

import dataclasses
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from rcai.deferred import jax, jnp
from rcai.envs.task import HORIZON, Task
from rcai.errors import InputError

_REQUIRED = ("step_env", "reset_env", "default_params", "action_space", "observation_space")


@contextmanager
def blame(task_name: str, action: str) -> Iterator[None]:
    """Turn an exception in a task's code into one message, with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        file = task_name.rpartition(":")[0]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f" at line {lines[-1]}" if lines else ""
        reason = str(error).partition("\n")[0].rstrip(".")
        traced = isinstance(error, jax.errors.JAXTypeError)
        cure = " The task is traced by JAX: use jax.numpy and jnp.where, not NumPy and `if`." if traced else ""
        raise InputError(f"{task_name}: {action} failed{place} with {type(error).__name__}: {reason}.{cure}") from error


def check_interface(task: Task) -> None:
    """Check that the class defines what rcai calls, and that its episodes end."""
    from gymnax.environments.environment import Environment

    missing = [name for name in _REQUIRED if getattr(type(task.env.inner), name) is getattr(Environment, name)]
    if missing:
        raise InputError(f"{task.name} does not define {', '.join(missing)}. Add each to the class.")
    with blame(task.name, "default_params"):
        params = task.env.default_params
    if not dataclasses.is_dataclass(params) or HORIZON not in task.parameters:
        raise InputError(
            f"{task.name}: default_params must be a property that returns a dataclass with a number {HORIZON}."
        )
    task.check(HORIZON, task.parameters[HORIZON])


@cache
def check_dynamics(task: Task, also_traced: tuple[str, ...] = ()) -> Any:
    """Trace one reset and one step, without running them. Returns the observation's shapes."""
    with blame(task.name, "action_space"):
        actions = task.actions
    traced = task.physics | {name: task.parameters[name] for name in also_traced}
    key = jax.eval_shape(jax.random.key, 0)

    with blame(task.name, "reset_env"):
        start = jax.eval_shape(lambda k, p: task.env.reset(k, task.params(p), False), key, traced)
    if not isinstance(start, tuple | list) or len(start) != 2:
        raise InputError(f"{task.name}: reset_env must return two values: (obs, state).")
    obs, state = start

    def step(key: jax.Array, state: Any, traced: Any) -> Any:
        return task.env.step(key, state, actions.idle(), task.params(traced))

    with blame(task.name, "step_env"):
        result = jax.eval_shape(step, key, state, traced)
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise InputError(f"{task.name}: step_env must return (obs, state, reward, terminated, info).")
    for what, before, after in (("observation", obs, result[0]), ("state", state, result[1])):
        _check_alike(task.name, what, before, after)
    for what, value in (("reward", result[2]), ("terminated", result[3])):
        if getattr(value, "size", None) != 1:
            raise InputError(f"{task.name}: step_env must return one number as {what}, not {value}.")
    return obs


def raw_obs_size(task: Task) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(check_dynamics(task, ())))


@cache
def categories_of(task: Task) -> int:
    """How many values a discrete observation can take; 0 for any other kind."""
    if not hasattr(task.env, "categories") or raw_obs_size(task) != 1:
        return 0
    with blame(task.name, "observation_space"), jax.ensure_compile_time_eval():
        return int(task.env.categories(task.params()))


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
