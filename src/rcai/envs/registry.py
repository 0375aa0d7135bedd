"""Turn what `--env` takes into a task: a built-in name, a gymnax id, or a user's class."""

import hashlib
import importlib.util
import sys
import types
from functools import cache
from pathlib import Path

import gymnax
from gymnax.environments.classic_control.pendulum import Pendulum
from gymnax.environments.environment import Environment

from rcai.envs.check import blame, check_interface
from rcai.envs.cliff import Cliff
from rcai.envs.lqg import LQG
from rcai.envs.simulator import PERTURBATIONS
from rcai.envs.task import Task
from rcai.errors import InputError, unknown

BUILT_IN = {
    "pendulum": Task(
        "pendulum",
        Pendulum(),
        renamed=(("l", "length"),),
        positive=("length", "m", "dt", "max_speed", "max_torque"),
    ),
    "lqg": Task("lqg", LQG(), positive=("Q", "R", "limit"), non_negative=("Sigma",)),
    "cliff": Task("cliff", Cliff(), non_negative=("noise",)),
}

# The tables use these as columns, so a parameter of the same name is called `env_<name>`.
_COLUMNS = ("variant", "eta", "seed", "episode", "cost", "eval_seed", "deterministic")
_RENAMED = tuple((name, f"env_{name}") for name in _COLUMNS + PERTURBATIONS)


def locate(spec: str) -> tuple[str, bytes | None]:
    """The name to record for `spec`, which holds no directory, and its source if it is a user's class."""
    if spec == "Pendulum-v1":
        return "pendulum", None
    if spec in BUILT_IN or spec in gymnax.registered_envs:
        return spec, None
    where, colon, class_name = spec.rpartition(":")
    if spec.endswith(".py"):
        raise InputError(f"Name the class too: {spec}:ClassName.")
    if not colon:
        raise unknown("task", spec, [*BUILT_IN, *gymnax.registered_envs])
    path = Path(where).expanduser() if where.endswith(".py") else _module_file(where)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the task's file {path}: {error.strerror}. Check the path.") from error
    return f"{path.name if where.endswith('.py') else where}:{class_name}", source


def _module_file(module: str) -> Path:
    if "" not in sys.path:
        sys.path.append("")  # as under `python -m`, a module in the current folder is found
    with blame(module, "importing it"):
        found = importlib.util.find_spec(module)
    if found is None or not (found.origin or "").endswith(".py"):
        raise InputError(f"No Python module '{module}'. Install it, or give its file as file.py:Class.")
    return Path(str(found.origin))


@cache
def load_task(name: str, source: bytes | None = None) -> Task:
    """The task that `locate` found. With a `source`, this runs the user's code."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if source is None:
        with blame(name, "gymnax.make"):
            env = gymnax.make(name)[0]
    else:
        env = _instantiate(name, source)
    task = Task(name, env, renamed=_RENAMED, positive=("length",))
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
