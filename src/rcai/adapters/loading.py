"""Turn what `--env` takes into a task, where that is a gymnax id, a gym:ID, a Playground task or a user's code."""

import dataclasses
import importlib.util
import json
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from rcai import floats
from rcai.adapters.foreign import refuse_name
from rcai.adapters.hazards import PLACES
from rcai.adapters.host import making
from rcai.deferred import import_gymnax
from rcai.envs.horizon import with_horizon
from rcai.envs.task import Task
from rcai.errors import InputError, unknown
from rcai.store.fingerprints import Program
from rcai.store.sources import Source, proof_of, source_hash
from rcai.usercode.finding import find_source
from rcai.usercode.origins import is_installed
from rcai.usercode.proving import remarks_on, remarks_on_earlier
from rcai.usercode.running import Code, run_source

PLAYGROUND = "playground"
GYM = making.PREFIX


def locate(
    spec: str,
    also: Iterable[str],
    env_args: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
) -> tuple[dict[str, Any], Source | None]:
    """The settings that identify `spec`, and its source if it is a user's. `also` are other valid names.

    A user's task is built here, with `env_args`, and traced at `env_params`. That shows which files it needs,
    and proves that its copy is the same task.
    """
    where, colon, wanted = spec.rpartition(":")
    if where == PLAYGROUND and (wanted in PLACES or not Path(f"{PLAYGROUND}.py").exists()):
        return _locate_playground(wanted), None
    if spec.startswith(GYM):
        return _locate_registered(spec, _text(env_args), env_params or {})

    registered = import_gymnax().registered_envs
    if spec in registered:
        return {"env": spec, "env_hash": None}, None
    if spec.endswith(".py"):
        raise InputError(f"Name the class too: {spec}:ClassName.")
    refuse_name(spec)
    if not colon:
        raise unknown("task", spec, [*also, *registered])
    return _locate_own(spec, _text(env_args), env_params or {})


def _locate_playground(wanted: str) -> dict[str, Any]:
    if wanted not in PLACES:
        raise unknown("task of Playground's dm_control suite", wanted, PLACES)
    _need_playground()
    return {"env": f"{PLAYGROUND}:{wanted}", "env_hash": None, "env_version": _versions([PLAYGROUND])}


def _locate_registered(spec: str, env_args: str, env_params: Mapping[str, Any]) -> tuple[dict[str, Any], Source | None]:
    """gym:ID, or gym:PACKAGE:ID. A package that is not installed is the user's own code, of which a copy is kept."""
    package = spec.removeprefix(GYM).rpartition(":")[0]
    top = package.partition(".")[0]
    found = None if package.endswith(".py") or not top else importlib.util.find_spec(top)
    if package and not (found and is_installed(found.origin or "own.py")):
        return _locate_own(spec.removeprefix(GYM), env_args, env_params, GYM)
    versions = _versions(_distributions(_modules_of(_load(spec, env_args, None)) | {top}))
    return {"env": spec, "env_hash": None, "env_version": versions or None, "host": True}, None


def _modules_of(task: Any) -> set[str]:
    """Those that define its classes."""
    from rcai.adapters.gymnax_base import layers

    if task.on_host:
        return set(task.outline.modules)
    return {kind.__module__ for layer in layers(task.env.inner) for kind in type(layer).__mro__}


def _need_playground() -> None:
    if importlib.util.find_spec("mujoco_playground") is None:
        raise InputError("MuJoCo Playground is not installed. Install it: pip install 'rcai[playground]'.")


def _text(values: Mapping[str, Any] | None) -> str:
    return json.dumps(values or {}, sort_keys=True)


def _locate_own(
    spec: str, env_args: str, env_params: Mapping[str, Any], prefix: str = ""
) -> tuple[dict[str, Any], Source]:
    from rcai.envs.fingerprinting import behaviour, fixed_part

    built: list[Any] = []

    def exercise(code: Code) -> Program:
        task: Any = _own_task(code, env_args, prefix)
        built.append(task)
        try:
            return behaviour(task.with_parameters(fixed_part(task, env_params)))
        finally:
            if task.on_host:
                task.env.close()

    (name, source), float64 = floats.in_own_precision(spec.rpartition(":")[0], lambda: find_source(spec, exercise))
    modules = {module for task in built for module in _modules_of(task)}
    where = name.rpartition(":")[0]
    if not where.endswith(".py") and (proof := proof_of(source)) and proof.in_place:
        modules.add(where)
    identity: dict[str, Any] = {"env": prefix + name, "env_hash": source_hash(source)}
    if any(task.on_host for task in built):
        identity["host"] = True
    elif float64:
        identity["float64"] = True
    if versions := _versions(_distributions(modules)):
        identity["env_version"] = versions
    return identity, source


@cache
def _own_task(code: Code, env_args: str, prefix: str) -> Task:
    """With the `prefix` gym:, the code registers the task."""
    import_gymnax()
    from rcai.adapters.gymnax_tasks import own_task
    from rcai.adapters.host.task import host_task

    return host_task(prefix + code.name, json.loads(env_args), code) if prefix else own_task(code, json.loads(env_args))


def _distributions(modules: Iterable[str]) -> set[str]:
    """The installed packages that define these modules, other than those that every task rests on."""
    tops = {module.partition(".")[0] for module in modules} - {"gymnax", "rcai", "_rcai_code", *sys.stdlib_module_names}
    installed = [top for top in tops if top and is_installed(_file_of(top) or "own.py")]
    providers = metadata.packages_distributions() if installed else {}
    return {distribution for top in installed for distribution in providers.get(top, ())}


def _file_of(module: str) -> str | None:
    """A host task's modules are imported in other processes."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    return getattr(importlib.util.find_spec(module), "origin", None)


def _versions(distributions: Iterable[str]) -> str:
    return " ".join(f"{name}=={metadata.version(name)}" for name in sorted(distributions))


def _check_versions(name: str, recorded: str) -> None:
    for requirement in recorded.split():
        distribution, _, version = requirement.partition("==")
        found = next((each.version for each in metadata.distributions(name=distribution)), "none")
        if found != version:
            raise InputError(
                f"{name} was trained with {distribution} {version}, but {found} is installed, so it may be another "
                f"task now. Run pip install {requirement}, or train again without --like."
            )


def load(settings: Mapping[str, Any], source: Source | None) -> Task:
    """The task that `locate` found. With a `source`, this runs the user's code."""
    name = settings["env"]
    if source is None and name.startswith(f"{PLAYGROUND}:"):
        _need_playground()
    _check_versions(name, settings.get("env_version") or "")
    if source is None:
        return _load(name, _text(settings.get("env_args")), settings.get("hazard"))
    with floats.loading_task(bool(settings.get("float64"))):
        return _load_own(settings, source)


def _load_own(settings: Mapping[str, Any], source: Source) -> Task:
    name = settings["env"]
    env_args = _text(settings.get("env_args"))
    prefix = GYM if name.startswith(GYM) else ""
    code = run_source(name.removeprefix(prefix), source)
    if (proof := proof_of(source)) and proof.fingerprint:
        from rcai.envs.fingerprinting import check_fingerprint

        check_fingerprint(name, proof.fingerprint, _own_task(code, _text(proof.fingerprint.env_args), prefix))
    return _with_remarks(_own_task(code, env_args, prefix), remarks_on(name, source) + doubts(settings, source))


def doubts(settings: Mapping[str, Any], source: Source | None) -> tuple[str, ...]:
    """Why the copy of a task that an earlier release kept may be another task here."""
    if source is None or proof_of(source):
        return ()
    return _remarks_on_earlier(settings["env"], source, _text(settings.get("env_args")), Path.cwd())


@cache
def _remarks_on_earlier(name: str, source: Source, env_args: str, current_folder: Path) -> tuple[str, ...]:
    return remarks_on_earlier(name, source, lambda code: _own_task(code, env_args, ""))


@cache
def _with_remarks(task: Task, remarks: tuple[str, ...]) -> Task:
    return dataclasses.replace(task, remarks=task.remarks + remarks)


@cache
def _load(name: str, env_args: str, hazard: str | None) -> Task:
    if name.startswith(f"{PLAYGROUND}:"):
        from rcai.adapters.playground import playground_task

        return playground_task(name, hazard)
    if name.startswith(GYM):
        from rcai.adapters.host.task import host_task

        return host_task(name, json.loads(env_args))

    import_gymnax()
    from rcai.adapters.gymnax_tasks import registered_task

    return registered_task(name, json.loads(env_args))


def configure(task: Task, settings: Mapping[str, Any]) -> Task:
    """Apply the settings that every task takes, and refuse those that this one does not."""
    if settings.get("env_args") and not getattr(task.env, "takes_arguments", False):
        raise InputError(f"{task.name} has no constructor to take --env-arg. Set its parameters with --env-param.")
    if settings.get("hazard") and not hasattr(task.env, "hazard"):
        raise InputError("--hazard is for Playground's tasks, such as playground:CheetahRun. Leave it out.")
    task = with_horizon(task, settings.get("horizon"), settings.get("env_params") or {})
    return dataclasses.replace(task, truncate_at_limit=True) if settings.get("truncate_at_limit") else task
