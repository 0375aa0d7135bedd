"""From what a user gave to a variant's settings, by way of the presets and defaults."""

from collections.abc import Mapping
from typing import Any

from rcai import agents, tasks
from rcai.agents.settings import Settings
from rcai.declared import Declaration
from rcai.errors import InputError, unknown
from rcai.inputs import explained

_UNNAMED = ("env_hash", "env_version", "started_from")
TABLES = ("env_params", "env_args", "randomize")
"""The settings that hold several values by name."""


def options() -> dict[str, tuple[Declaration, Any]]:
    """Each setting of any learner that a user can give, with its declaration and type."""
    found: dict[str, tuple[Declaration, Any]] = {}
    for algo in agents.LEARNERS:
        model = _model(algo)
        for name, declaration in model.declarations().items():
            if declaration.help is not None:
                found.setdefault(name, (declaration, model.model_fields[name].annotation))
    return found


def recorded(record: Mapping[str, Any]) -> Settings:
    """The settings that variant.json holds."""
    model = _model(record["algo"])
    with explained("The variant's record does not fit this rcai: "):
        return model(**{key: value for key, value in record.items() if key not in model.unused})


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`under | over`, except that `TABLES` merge by key. An empty table clears the one under it."""
    merged = {**under, **over}
    for table in TABLES:
        lower, upper = under.get(table), over.get(table)
        if upper and isinstance(lower, Mapping) and isinstance(upper, Mapping):
            # The upper keys come last, so that they also win over another spelling of the same parameter.
            merged[table] = {key: value for key, value in lower.items() if key not in upper} | dict(upper)
    return merged


def resolve(
    given: Mapping[str, Any], horizon: int = 1, inherited: Mapping[str, Any] | None = None
) -> tuple[Settings, str]:
    """The settings, and a readable name for them.

    The later wins: the learner's defaults, the preset, the task's defaults, another variant's `inherited`
    settings, and what was `given`. Last come the settings that the others leave no choice in.
    """
    given, inherited = dict(given), dict(inherited or {})
    algo, env = (str((inherited | given).get(k, d)) for k, d in (("algo", agents.DEFAULT), ("env", tasks.DEFAULT)))
    model, task = _model(algo), tasks.built_in(env)
    usual_preset = next((name for name in (task.presets if task else ()) if name in model.presets), "auto")
    if inherited:
        usual_preset = "auto" if inherited.get("auto") else "fast"
    preset = str(given.pop("preset", usual_preset))
    _check_preset(preset, algo, model)
    given = _own(given, algo, model)
    inherited = {key: value for key, value in inherited.items() if key not in model.unused}

    usual = {"algo": algo, "env": env, "auto": False, **model.presets[preset]}
    if task is not None:
        usual |= {"episodic": task.episodic, **({} if usual["auto"] else task.defaults.get(algo, {}))}
    with explained():
        values = dict(model(**usual | inherited | given))
        dependent = model.dependent(preset, values, given.keys(), horizon)
        usual |= {key: value for key, value in dependent.items() if key not in given}
        if usual["auto"] and "steps" in given:
            inherited = {key: value for key, value in inherited.items() if key not in dependent}
        if inherited.get("episodic") and not values["episodic"]:
            inherited.pop("gamma")
        for key, (value, reason) in model.forced(values).items():
            if key in given and values[key] != value:
                raise InputError(f"{reason}. Leave {_flag(key)} out.")
            usual[key] = given[key] = value
        settings, plain = model(**usual | inherited | given), model(**usual)

    words = [env.rpartition(":")[2], algo, *(describe(key, getattr(settings, key)) for key in model.named)]
    words += [f"{preset}-preset"] * (preset != usual_preset)
    words += [
        describe(key, value)
        for key, value in settings
        if value != getattr(plain, key) and key not in (*_UNNAMED, *model.named)
    ]
    return settings, "-".join(words + ["continued"] * bool(settings.started_from))


def _check_preset(preset: str, algo: str, model: type[Settings]) -> None:
    if preset not in model.presets:
        every = {name: None for each in agents.LEARNERS for name in _model(each).presets}
        if preset not in every:
            raise unknown("preset", preset, every)
        raise InputError(f"{algo} has no preset '{preset}', only {' and '.join(model.presets)}, so leave --preset out.")


def _own(given: dict[str, Any], algo: str, model: type[Settings]) -> dict[str, Any]:
    """`given`, less the other learners' settings that stand at values which do nothing."""
    for key in sorted(given.keys() - model.model_fields.keys()):
        if key in model.unused and given[key] == model.unused[key]:
            continue
        owners = [name for name in agents.LEARNERS if key in _model(name).model_fields]
        if not owners:
            raise unknown("setting", key, options())
        raise InputError(f"{key} is a setting of {', '.join(owners)}. With {algo}, leave {_flag(key)} out.")
    return {key: value for key, value in given.items() if key in model.model_fields}


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def describe(key: str, value: Any) -> str:
    """A setting as a word of a variant's name."""
    if isinstance(value, Mapping):
        return "-".join(f"{name}{_plain(each)}" for name, each in value.items())
    if key == "hidden":
        return "x".join(map(str, value))
    if isinstance(value, bool):
        return key if value else f"no-{key}"
    return value if isinstance(value, str) else f"{key}{value:.10g}"


def _plain(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ("to" if isinstance(value, tuple) and len(value) == 2 else "_").join(map(_plain, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _model(algo: str) -> type[Settings]:
    if algo not in agents.LEARNERS:
        raise unknown("algorithm", algo, agents.LEARNERS)
    return agents.LEARNERS[algo].Settings
