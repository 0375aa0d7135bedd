"""Turn what `--env` takes into a task, where that is a gymnax id, a gym:ID, a Playground task or a user's code."""

import dataclasses
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from rcai import floats
from rcai.deferred import import_gymnax
from rcai.errors import InputError, unknown
from rcai.notices import Notice
from rcai.simulation.survey import with_horizon
from rcai.simulation.task import Task
from rcai.store.sources import File, Source, source_hash
from rcai.tasks.fingerprinting import behaviour, check_fingerprint, fixed_part
from rcai.tasks.foreign import refuse_name
from rcai.tasks.gym import PREFIX as GYM
from rcai.tasks.gym.task import GymTask, gym_task
from rcai.tasks.hazards import PLACES
from rcai.usercode.finding import Exercise, find_source, packaged_data, with_files_read
from rcai.usercode.origins import MAIN_MODULE, is_input, is_installed
from rcai.usercode.privacy import is_secret_file, refuse_secrets
from rcai.usercode.running import Code, run_source
from rcai.usercode.telling import notices_on

PLAYGROUND = "playground"
_OPENED_BY_COMPILED_CODE = (".h5", ".hdf5", ".nc", ".parquet", ".feather", ".arrow", ".xml")


def locate(
    spec: str,
    also: Iterable[str],
    env_args: Mapping[str, Any] | None = None,
    env_params: Mapping[str, Any] | None = None,
) -> tuple[dict[str, Any], Source | None]:
    """The settings that identify `spec`, and its source if it is a user's. `also` are other valid names.

    A user's task is built here, with `env_args`, and traced at `env_params`. That shows which files it needs,
    and whether its copy is the same task.
    """
    refuse_secrets(env_args)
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
    return _locate_users(spec, _text(env_args), env_params or {})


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
        return _locate_users(spec.removeprefix(GYM), env_args, env_params, GYM)
    task = _registered(spec, env_args)
    with suppress(InputError):  # whoever runs the task reports its fault
        behaviour(task)
    seen = task.env.seen
    versions = _versions(_distributions(_modules_of(task) | {top}))
    identity = {"env": spec, "env_hash": None, "env_version": versions or None, "host": True}
    here = Path("task.py").absolute()
    paths = {*seen.read.values(), *_named_for_compiled_code(env_args)} - set(seen.written.values())
    if not any(is_input(Path(path), here, is_near=False) and not is_secret_file(Path(path)) for path in paths):
        return identity, None
    # The task reads a file of the user's. Its copy holds no code, but only the hash of each such file.
    exercise = _exercise(env_args, env_params, GYM, [])
    source, trial = with_files_read(spec.removeprefix(GYM), Source(b"", "", in_place=True), exercise)
    if trial.failure is not None:
        raise trial.failure
    return (identity | {"env_hash": source_hash(source)}, source) if source.outside else (identity, None)


@cache
def _registered(name: str, env_args: str) -> GymTask:
    """An installed task of Gym's registry."""
    return gym_task(name, json.loads(env_args), Code(name))


def texts_among(value: Any) -> list[str]:
    """Every text in an argument, however deep."""
    if isinstance(value, Mapping | list | tuple):
        return [
            text for each in (value.values() if isinstance(value, Mapping) else value) for text in texts_among(each)
        ]
    return [value] if isinstance(value, str) else []


def _named_for_compiled_code(env_args: str) -> list[str]:
    """The files that arguments name, and that a library may open without Python's knowing."""
    texts = texts_among(json.loads(env_args))
    return [text for text in texts if text.endswith(_OPENED_BY_COMPILED_CODE) and os.path.isfile(text)]


def data_read(task: Task, source: Source | None) -> list[File]:
    """The data files that a task is known to read: all but its code, and those that are named as secrets."""
    files = source.files() if source else []
    found = [file for file in files if not (file.path.endswith(".py") or is_secret_file(Path(file.path)))]
    packaged = source.packaged if source else ()
    if source is None and isinstance(task, GymTask) and task.findings:  # its trial episodes show what it reads
        packaged = packaged_data(task.env.seen)
    return [*found, *(File("outside", name, digest) for name, digest in packaged)]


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


def _exercise(env_args: str, env_params: Mapping[str, Any], prefix: str, built: list[Task]) -> Exercise:
    """A function that builds the task of some code, adds it to `built`, and returns how it behaves."""

    def exercise(code: Code) -> object:
        if built and isinstance(built[-1], GymTask):  # only the last run's worker goes on to train or evaluate
            built[-1].env.pool.close()
        task = _users_task(code, env_args, prefix)
        built.append(task)
        with code.starting():
            for path in filter(os.path.isfile, _named_for_compiled_code(env_args)):
                Path(path).open("rb").close()
        return behaviour(task.with_parameters(fixed_part(task, env_params)))

    return exercise


def with_other_arguments(settings: Mapping[str, Any], source: Source) -> Source:
    """A stored copy of a task, with the files that it reads under `settings`, whose arguments are not its own."""
    prefix = GYM if settings["env"].startswith(GYM) else ""
    exercise = _exercise(_text(settings["env_args"]), settings["env_params"], prefix, [])
    with floats.loading_task(bool(settings.get("float64"))):
        found, trial = with_files_read(settings["env"].removeprefix(prefix), source, exercise)
    if trial.failure is not None:
        raise trial.failure
    return dataclasses.replace(found, fingerprint=None)


def _locate_users(
    spec: str, env_args: str, env_params: Mapping[str, Any], prefix: str = ""
) -> tuple[dict[str, Any], Source]:
    built: list[Task] = []
    exercise = _exercise(env_args, env_params, prefix, built)
    (name, source), float64 = floats.in_own_precision(spec.rpartition(":")[0], lambda: find_source(spec, exercise))
    modules = {module for task in built for module in _modules_of(task)}
    where = name.rpartition(":")[0]
    if source.in_place:
        modules.add(where)
    identity: dict[str, Any] = {"env": prefix + name, "env_hash": source_hash(source)}
    if any(task.is_gym for task in built):
        identity["host"] = True
    elif float64:
        identity["float64"] = True
    if versions := _versions(_distributions(modules)):
        identity["env_version"] = versions
    return identity, source


@cache
def _users_task(code: Code, env_args: str, prefix: str) -> Task:
    """With the `prefix` gym:, the code registers the task."""
    if prefix:
        return gym_task(prefix + code.name, json.loads(env_args), code)
    import_gymnax()
    from rcai.tasks.gymnax.building import own_task

    return own_task(code, json.loads(env_args))


def _distributions(modules: Iterable[str]) -> set[str]:
    """The installed packages that define these modules, other than those that every task rests on."""
    tops = {module.partition(".")[0] for module in modules if not module.startswith(MAIN_MODULE)}
    tops -= {"gymnax", "rcai", *sys.stdlib_module_names}
    installed = [top for top in tops if top and is_installed(_file_of(top) or "own.py")]
    return {distribution for top in installed for distribution in _providers(top)}


def _providers(package: str) -> list[str]:
    """The distributions that install a package. Most have its name, and a search of all the others is slow."""
    namesakes = [each.name for each in metadata.distributions(name=package)]
    return namesakes or metadata.packages_distributions().get(package, [])


def _file_of(module: str) -> str | None:
    """A Gym task's modules are imported in other processes."""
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
        return _load_users(settings, source)


def _load_users(settings: Mapping[str, Any], source: Source) -> Task:
    name = settings["env"]
    env_args = _text(settings.get("env_args"))
    prefix = GYM if name.startswith(GYM) else ""
    first_args = _text(source.fingerprint.env_args) if source.fingerprint else env_args
    code = run_source(name.removeprefix(prefix), source, first_args)
    if source.fingerprint:
        check_fingerprint(name, source.fingerprint, _users_task(code, first_args, prefix))
    if env_args != first_args:  # a new variant starts from this copy, and the files that it reads are not the old one's
        code = run_source(name.removeprefix(prefix), dataclasses.replace(source, home=None), env_args)
    return _with_remarks(_users_task(code, env_args, prefix), notices_on(name, source))


@cache
def _with_remarks(task: Task, remarks: tuple[Notice, ...]) -> Task:
    return dataclasses.replace(task, remarks=task.remarks + remarks)


@cache
def _load(name: str, env_args: str, hazard: str | None) -> Task:
    if name.startswith(f"{PLAYGROUND}:"):
        from rcai.tasks.playground import playground_task

        return playground_task(name, hazard)
    if name.startswith(GYM):
        return _registered(name, env_args)

    import_gymnax()
    from rcai.tasks.gymnax.building import registered_task

    return registered_task(name, json.loads(env_args))


def configure(task: Task, settings: Mapping[str, Any]) -> Task:
    """Apply the settings that every task takes, and refuse those that this one does not."""
    if settings.get("env_args") and not task.env.takes_arguments:
        raise InputError(f"{task.name} has no constructor to take --env-arg. Set its parameters with --env-param.")
    if settings.get("hazard") and not task.env.takes_hazard:
        raise InputError("--hazard is for Playground's tasks, such as playground:CheetahRun. Leave it out.")
    task = with_horizon(task, settings.get("horizon"), settings.get("env_params") or {})
    return dataclasses.replace(task, truncate_at_limit=True) if settings.get("truncate_at_limit") else task
