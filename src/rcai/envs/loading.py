"""Turn what `--env` takes into a task, where that is a gymnax id or a user's class."""

import dataclasses
import hashlib
import importlib.util
import sys
import types
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import gymnax
from gymnax.environments.environment import Environment

from rcai.envs.check import blame, check_interface
from rcai.envs.gymnax_adapter import Gymnax
from rcai.envs.horizon import with_horizon
from rcai.envs.simulator import PERTURBATIONS
from rcai.envs.task import Task
from rcai.errors import InputError, unknown
from rcai.store.sources import Source, source_hash

# The tables use these as columns, so a parameter of the same name is called `env_<name>`.
_COLUMNS = ("variant", "eta", "seed", "episode", "cost", "eval_seed", "deterministic")
_RENAMED = tuple((name, f"env_{name}") for name in _COLUMNS + PERTURBATIONS)


def locate(spec: str, also: Iterable[str]) -> tuple[dict[str, Any], Source | None]:
    """The settings that identify `spec`, and its source if it is a user's class. `also` are other valid names."""
    if spec in gymnax.registered_envs:
        return {"env": spec, "env_hash": None}, None
    where, colon, class_name = spec.rpartition(":")
    if spec.endswith(".py"):
        raise InputError(f"Name the class too: {spec}:ClassName.")
    if not colon:
        raise unknown("task", spec, [*also, *gymnax.registered_envs])
    path = Path(where).expanduser() if where.endswith(".py") else _module_file(where)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the task's file {path}: {error.strerror}. Check the path.") from error
    name = f"{path.name if where.endswith('.py') else where}:{class_name}"
    return {"env": name, "env_hash": source_hash(source)}, source


def _module_file(module: str) -> Path:
    if "" not in sys.path:
        sys.path.append("")  # as under `python -m`, a module in the current folder is found
    with blame(module, "importing it"):
        found = importlib.util.find_spec(module)
    if found is None or not (found.origin or "").endswith(".py"):
        raise InputError(f"No Python module '{module}'. Install it, or give its file as file.py:Class.")
    return Path(str(found.origin))


def load(settings: Mapping[str, Any], source: Source | None) -> Task:
    """The task that `locate` found. With a `source`, this runs the user's code."""
    return _load(settings["env"], source)


def configure(task: Task, settings: Mapping[str, Any]) -> Task:
    """Apply the settings that every task takes, and refuse those that this one does not."""
    if settings.get("env_args") and not getattr(task.env, "takes_arguments", False):
        raise InputError(f"{task.name} has no constructor to take --env-arg. Set its parameters with --env-param.")
    if settings.get("hazard") and not hasattr(task.env, "hazard"):
        raise InputError("--hazard is for Playground's tasks, such as playground:CheetahRun. Leave it out.")
    task = with_horizon(task, settings.get("horizon"), settings.get("env_params") or {})
    return dataclasses.replace(task, truncate_at_limit=True) if settings.get("truncate_at_limit") else task


@cache
def _load(name: str, source: Source | None) -> Task:
    if source is None:
        with blame(name, "gymnax.make"):
            env = gymnax.make(name)[0]
    else:
        env = _instantiate(name, source)
    task = Task(name, Gymnax(env), renamed=_RENAMED, positive=("length",))
    check_interface(task)
    return task


def _instantiate(name: str, source: bytes) -> Environment:
    where, _, class_name = name.rpartition(":")
    module = types.ModuleType(f"_rcai_task_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = where
    if not where.endswith(".py"):
        with blame(name, "importing its package"):
            found = importlib.util.find_spec(where)
        module.__package__ = found.parent if found else ""  # so that its relative imports resolve
    sys.modules[module.__name__] = module  # dataclasses look their module up by name
    with blame(name, "running the file"):
        exec(compile(source, where, "exec"), vars(module))
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Environment) and value is not Environment
    }
    if class_name in classes:
        with blame(name, f"{class_name}()"):
            return classes[class_name]()
    if hasattr(module, class_name) or not classes:
        raise InputError(
            f"{where} defines no subclass of gymnax.environments.environment.Environment named {class_name}."
        )
    raise unknown(f"class in {where}", class_name, classes)
