"""Turn what `--env` takes into a task, where that is a gymnax id, a gym:ID, a Playground task or a user's code."""

import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from rcai import floats
from rcai.deferred import import_gymnax
from rcai.errors import InputError, unknown
from rcai.simulation.survey import with_horizon
from rcai.simulation.task import Task
from rcai.store.sources import Source, source_hash
from rcai.tasks import BUILT_IN
from rcai.tasks.fingerprinting import behaviour, check_fingerprint, fixed_part
from rcai.tasks.gym import PREFIX as GYM
from rcai.tasks.gym.task import GymTask, gym_task
from rcai.tasks.hazards import PLACES
from rcai.usercode.finding import Exercise, find_source, with_files_read
from rcai.usercode.origins import MAIN_MODULE, is_input, is_installed, where_of
from rcai.usercode.privacy import is_secret_file, refuse_secrets
from rcai.usercode.running import Code, run_source

PLAYGROUND = "playground"
_NO_CODE = Source(b"", "", in_place=True)
_OPENED_BY_COMPILED_CODE = (".h5", ".hdf5", ".nc", ".parquet", ".feather", ".arrow", ".xml")


def locate(
    spec: str, env_args: Mapping[str, Any], env_params: Mapping[str, Any]
) -> tuple[dict[str, Any], Source | None]:
    """The settings that identify `spec`, and its source if it is a user's.

    A user's task is built here, with `env_args`, and traced at `env_params`. That shows which files it needs,
    and whether its copy is the same task.
    """
    refuse_secrets(env_args)
    where, colon, wanted = spec.rpartition(":")
    if where == PLAYGROUND and (wanted in PLACES or not Path(f"{PLAYGROUND}.py").exists()):
        return _locate_playground(wanted), None
    if spec.startswith(GYM):
        return (_locate_users if _is_users_package(where_of(spec)) else _locate_registered)(spec, env_args, env_params)

    registered = import_gymnax().registered_envs
    if spec in registered:
        return {"env": spec, "env_hash": None}, None
    if spec.endswith(".py"):
        raise InputError(f"Name the class too: {spec}:ClassName.")
    _refuse_foreign_name(spec, registered)
    if not colon:
        raise unknown("task", spec, [*BUILT_IN, *registered])
    return _locate_users(spec, env_args, env_params)


def _refuse_foreign_name(spec: str, of_gymnax: Iterable[str]) -> None:
    """Refuse what looks like a name from Playground, Brax or Gymnasium, and say what to write in its place."""
    if spec in PLACES:
        raise InputError(f"{spec} is a task of MuJoCo Playground. Write playground:{spec}.")
    library, _, name = spec.replace("/", ":").rpartition(":")
    if library.lower() == "brax":
        raise InputError(
            f"{spec} is a name from Brax, which rcai cannot run. "
            "Use gym:ID, a gymnax id, a task of MuJoCo Playground as playground:NAME, or your own class."
        )
    known = () if library else importlib.import_module("gymnasium").registry
    stems = {each.partition("-")[0] for each in known} - {each.partition("-")[0] for each in of_gymnax}
    if library.lower() in ("gym", "gymnasium") or name.partition("-")[0] in stems:
        raise InputError(f"{spec} is a name from Gymnasium. Write gym:{name}.")


def _locate_playground(wanted: str) -> dict[str, Any]:
    if wanted not in PLACES:
        raise unknown("task of Playground's dm_control suite", wanted, PLACES)
    _need_playground()
    version = f"{PLAYGROUND}=={metadata.version(PLAYGROUND)}"
    return {"env": f"{PLAYGROUND}:{wanted}", "env_hash": None, "env_version": version}


def _is_users_package(package: str) -> bool:
    """Whether the PACKAGE of gym:PACKAGE:ID is not installed, and so is the user's own code."""
    return package.endswith(".py") or bool(package and not _is_installed(package))


def _locate_registered(
    spec: str, env_args: Mapping[str, Any], env_params: Mapping[str, Any]
) -> tuple[dict[str, Any], Source | None]:
    """An installed task of Gym's registry."""
    task: Any = _installed_task(spec, _text(env_args), None)
    with suppress(InputError):  # whoever runs the task reports its fault
        behaviour(task)
    versions = _versions_of(_modules_of(task) | {where_of(spec)})
    identity = {"env": spec, "env_hash": None, "env_version": versions or None, "host": True}
    seen, here = task.env.code.seen, Path("task.py").absolute()
    paths = {*seen.read.values(), *_named_for_compiled_code(env_args)} - set(seen.written.values())
    if not any(is_input(Path(path), here, is_near=False) and not is_secret_file(Path(path)) for path in paths):
        return identity, None
    # The task reads a file of the user's. Its copy holds no code, but only the hash of each such file.
    source = with_other_arguments(identity | {"env_args": env_args, "env_params": env_params}, _NO_CODE)
    return (identity | {"env_hash": source_hash(source)}, source) if source.first_read else (identity, None)


def texts_among(value: Any) -> list[str]:
    """Every text in an argument, however deep."""
    if isinstance(value, Mapping | list | tuple):
        return [
            text for each in (value.values() if isinstance(value, Mapping) else value) for text in texts_among(each)
        ]
    return [value] if isinstance(value, str) else []


def _named_for_compiled_code(env_args: Mapping[str, Any]) -> list[str]:
    """The files that arguments name, and that a library may open without Python's knowing."""
    return [text for text in texts_among(env_args) if text.endswith(_OPENED_BY_COMPILED_CODE) and os.path.isfile(text)]


def _modules_of(task: Any) -> set[str]:
    """Those that define its classes."""
    if isinstance(task, GymTask):
        return set(task.outline.modules)
    from rcai.tasks.gymnax.adapter import layers

    return {kind.__module__ for layer in layers(task.env.inner) for kind in type(layer).__mro__}


def _need_playground() -> None:
    if importlib.util.find_spec("mujoco_playground") is None:
        raise InputError("MuJoCo Playground is not installed. Install it: pip install 'rcai[playground]'.")


def _text(values: Mapping[str, Any] | None) -> str:
    return json.dumps(values or {}, sort_keys=True)


def _exercise(env_args: Mapping[str, Any], env_params: Mapping[str, Any], built: list[Task]) -> Exercise:
    """A function that builds the task of some code, adds it to `built`, and returns how it behaves."""

    def exercise(code: Code) -> object:
        if built and isinstance(built[-1], GymTask):  # only the last run's worker goes on to train or evaluate
            built[-1].env.pool.close()
        built.append(task := _users_task(code, _text(env_args)))
        with code.starting():
            for path in _named_for_compiled_code(env_args):
                Path(path).open("rb").close()
        return behaviour(task.with_parameters(fixed_part(task, env_params)))

    return exercise


def with_other_arguments(settings: Mapping[str, Any], source: Source) -> Source:
    """A stored copy of a task, with the files that it reads under `settings`, whose arguments are not its own."""
    exercise = _exercise(settings["env_args"], settings["env_params"], [])
    with floats.loading_task(bool(settings.get("float64"))):
        found, trial = with_files_read(settings["env"], source, exercise, _text(settings["env_args"]))
    if trial.failure is not None:
        raise trial.failure
    return dataclasses.replace(found, fingerprint=None)


def _locate_users(
    spec: str, env_args: Mapping[str, Any], env_params: Mapping[str, Any]
) -> tuple[dict[str, Any], Source]:
    built: list[Task] = []
    exercise = _exercise(env_args, env_params, built)
    find = partial(find_source, spec, exercise, _text(env_args))
    (name, source), float64 = floats.in_own_precision(where_of(spec), find)
    modules = {module for task in built for module in _modules_of(task)}
    if source.in_place:
        modules.add(where_of(name))
    identity: dict[str, Any] = {"env": name, "env_hash": source_hash(source)}
    if any(task.is_gym for task in built):
        identity["host"] = True
    elif float64:
        identity["float64"] = True
    if versions := _versions_of(modules):
        identity["env_version"] = versions
    return identity, source


@cache
def _users_task(code: Code, env_args: str) -> Task:
    if code.name.startswith(GYM):  # the code registers the task
        return gym_task(code, json.loads(env_args))
    import_gymnax()
    from rcai.tasks.gymnax.building import own_task

    return own_task(code, json.loads(env_args))


def _is_installed(module: str) -> bool:
    """Whether the package of a module is installed. A Gym task's modules are imported only in other processes."""
    top = module.partition(".")[0]
    if top in sys.modules:
        return is_installed(getattr(sys.modules[top], "__file__", None) or "own.py")
    return is_installed(getattr(importlib.util.find_spec(top), "origin", None) or "own.py")


def _versions_of(modules: Iterable[str]) -> str:
    """Those of the installed packages that define these modules, other than those that every task rests on."""
    tops = {module.partition(".")[0] for module in modules if not module.startswith(MAIN_MODULE)}
    distributions = set()
    for top in filter(_is_installed, tops - {"", "gymnax", "rcai", *sys.stdlib_module_names}):
        namesakes = [each.name for each in metadata.distributions(name=top)]  # a search of all the others is slow
        distributions.update(namesakes or metadata.packages_distributions().get(top, []))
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
        return _installed_task(name, _text(settings.get("env_args")), settings.get("hazard"))
    with floats.loading_task(bool(settings.get("float64"))):
        return _load_users(settings, source)


def _load_users(settings: Mapping[str, Any], source: Source) -> Task:
    name = settings["env"]
    env_args = _text(settings.get("env_args"))
    first_args = _text(source.fingerprint.env_args) if source.fingerprint else env_args
    code = run_source(name, source, first_args)
    if source.fingerprint:
        check_fingerprint(name, source.fingerprint, _users_task(code, first_args))
    if env_args != first_args:  # a new variant starts from this copy, and the files that it reads are not the old one's
        code = run_source(name, dataclasses.replace(source, home=None), env_args)
    return dataclasses.replace(_users_task(code, env_args), source=source)


@cache
def _installed_task(name: str, env_args: str, hazard: str | None) -> Task:
    if name.startswith(f"{PLAYGROUND}:"):
        from rcai.tasks.playground import playground_task

        return playground_task(name, hazard)
    if name.startswith(GYM):
        return gym_task(Code(name), json.loads(env_args))

    import_gymnax()
    from rcai.tasks.gymnax.building import registered_task

    return registered_task(name, json.loads(env_args))


def configure(task: Task, settings: Mapping[str, Any]) -> Task:
    """Apply the settings that every task takes, and refuse those that this one does not."""
    is_of_playground = task.source is None and task.name.startswith(f"{PLAYGROUND}:")
    if settings.get("env_args") and (is_of_playground or task.name in BUILT_IN):
        raise InputError(f"{task.name} has no constructor to take --env-arg. Set its parameters with --env-param.")
    if settings.get("hazard") and not is_of_playground:
        raise InputError("--hazard is for Playground's tasks, such as playground:CheetahRun. Leave it out.")
    task = with_horizon(task, settings.get("horizon"), settings.get("env_params") or {})
    return dataclasses.replace(task, truncate_at_limit=True) if settings.get("truncate_at_limit") else task
