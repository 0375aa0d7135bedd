"""The built-in tasks. Each is one module with a `BuiltIn` named `TASK`, and one line in `BUILT_IN`."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcai.simulation.task import Task
    from rcai.store.sources import Source
    from rcai.tasks.builtin.spec import BuiltIn

BUILT_IN = {
    "pendulum": "rcai.tasks.builtin.pendulum",
    "lqg": "rcai.tasks.builtin.lqg",
    "cliff": "rcai.tasks.builtin.cliff",
    "inventory": "rcai.tasks.builtin.inventory",
    "hedge": "rcai.tasks.builtin.hedge",
    "put": "rcai.tasks.builtin.put",
    "point-mass": "rcai.tasks.builtin.point_mass",
    "maze": "rcai.tasks.builtin.maze",
}
DEFAULT = next(iter(BUILT_IN))
_ALIASES = {"Pendulum-v1": DEFAULT}


def built_in(name: str) -> BuiltIn | None:
    """None for any other task. Importing a task's module starts no JAX backend."""
    return import_module(BUILT_IN[name]).TASK if name in BUILT_IN else None


def locate(
    spec: str, env_args: Mapping[str, Any] | None = None, env_params: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], Source | None]:
    """What `--env` names: the settings that identify it, which hold no directory, and any code of the user's."""
    from rcai.tasks import loading

    spec = _ALIASES.get(spec, spec)
    if spec in BUILT_IN:
        return {"env": spec, "env_hash": None}, None
    return loading.locate(spec, env_args or {}, env_params or {})


def load_task(settings: Mapping[str, Any], source: Source | None = None) -> Task:
    """The task that a variant's `settings` name, at its own default parameters. A `source` is run."""
    from rcai.tasks import loading

    known = built_in(settings["env"])
    return loading.configure(known.task if known else loading.load(settings, source), settings)
