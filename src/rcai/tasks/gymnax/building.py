"""Make a task of a gymnax environment or of a user's code, in whichever way its author wrote it."""

import dataclasses
import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jax
from gymnax.environments.environment import Environment

from rcai import floats
from rcai.errors import InputError
from rcai.simulation.float64 import is_wide
from rcai.simulation.simulator import RENAMED
from rcai.simulation.task import Task
from rcai.tasks.gym.task import gym_task, is_gym_class
from rcai.tasks.gymnax.adapter import Gymnax, has_plain_step, is_environment
from rcai.tasks.gymnax.reading import with_reading
from rcai.usercode.origins import MAIN_MODULE, blame, check_arguments, default_arguments
from rcai.usercode.privacy import fit_to_store
from rcai.usercode.running import Code


def registered_task(name: str, env_args: Mapping[str, Any]) -> Task:
    """The task that gymnax has registered under `name`."""
    import gymnax

    with blame(name, "gymnax.make"):
        env, _ = gymnax.make(name, **_arguments(env_args))
    return _adapted(name, env, None)


def own_task(code: Code, env_args: Mapping[str, Any]) -> Task:
    """The task of a user's class, of a function that returns an environment or (env, params), or of an instance."""
    name = code.name
    where, _, wanted = name.rpartition(":")
    named = code.get("class", _may_make_a_task)
    kind = named if isinstance(named, type) else type(named)
    if is_gym_class(kind) and isinstance(named, type):
        return gym_task(code, env_args)
    made, arguments = named, _arguments(env_args)
    if callable(named) and not (is_gym_class(kind) or is_environment(named)):
        check_arguments(name, named, arguments)
        with blame(name, f"{wanted}()"), code.starting():
            made = named(**arguments)
    elif arguments:
        raise InputError(f"{name} is already built, so it takes no --env-arg. Name its class, or a function.")
    env, params = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if is_gym_class(type(made)):  # it runs in other processes, which build their own
        with suppress(Exception):
            made.close()
        return gym_task(code, env_args)
    with blame(name, "action_space"), code.active():
        found = is_environment(env)
    if not found:
        raise InputError(
            f"In {where}, {wanted} is no subclass of gymnax.environments.environment.Environment "
            "or gymnasium.Env, and no function that returns one. Name one of those."
        )
    task = _adapted(name, env, params, code, floats.task_gets_float64() or jax.enable_x64.value)
    if not (task.float64 or _fault(task)) and any(map(is_wide, jax.tree.leaves(task.shapes().state))):
        task = _adapted(name, env, params, code, float64=True)  # it switches float64 on around its own steps
    task = dataclasses.replace(task, default_args={} if made is named else fit_to_store(default_arguments(named)))
    return task if _fault(task) else with_reading(task, env)


def _may_make_a_task(value: Any) -> bool:
    if isinstance(value, type):
        return (issubclass(value, Environment) and value is not Environment) or is_gym_class(value)
    return inspect.isfunction(value) and value.__module__.startswith(MAIN_MODULE)


def _arguments(env_args: Mapping[str, Any]) -> dict[str, Any]:
    """A list becomes a tuple, which can be a shape, and a static argument of `jit`."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in env_args.items()}


def _adapted(name: str, env: Any, params: Any, code: Code | None = None, float64: bool = False) -> Task:
    """The first reading of `env` that JAX can trace; if there is none, the one whose fault is worth telling."""

    def read(is_legacy: bool = False, as_arrays: bool = False) -> Task:
        adapter = Gymnax(env, params, is_legacy, as_arrays)
        return Task(name, adapter, renamed=RENAMED, positive=("length",), float64=float64, code=code)

    task = read()
    params = _checked_params(name, env, task)  # the other readings share them
    if is_legacy := "too many values to unpack" in (_fault(task) or ""):
        task = read(is_legacy)
    if _fault(task) and not _fault(other := read(is_legacy, as_arrays=True)):
        return other
    return task


def _fault(task: Task) -> str | None:
    """Why JAX cannot trace the task, or None if it can."""
    try:
        task.shapes()
    except InputError as error:
        return str(error)
    return None


def _checked_params(name: str, env: Any, task: Task) -> Any:
    """Make the default params, at the task's precision, or refuse an environment that lacks a part."""
    required = ("step_env", "reset_env", "action_space") if has_plain_step(env) else ("action_space",)
    if missing := [each for each in required if getattr(type(env), each, None) is getattr(Environment, each)]:
        raise InputError(f"{name} does not define {', '.join(missing)}. Add each to the class.")
    with blame(name, "default_params"), task.arithmetic():
        params = task.env.default_params
    is_record = dataclasses.is_dataclass(params) or hasattr(params, "_fields") or params is None
    if not is_record or isinstance(params, type):
        raise InputError(f"{name}: default_params must be a property that returns a dataclass.")
    return params
